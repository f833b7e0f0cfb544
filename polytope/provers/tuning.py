"""The numbers that steer the provers, each with its reason. A bad one makes bounds loose, never wrong."""

# `solve`
FINISHING_SHARE = 0.03  # of the time limit, kept for the provers to stop and the certificate to be written
UNUSABLE_SHARE = 0.5  # turns double, so a search that ends with less of its time left had none for another
COMPILING_SHARE = 0.7  # of the time limit: compiling counts against a limit that leaves the search the rest

# Answers without a search: direct.py
DIRECT_SHARE = 0.5  # of the time left; if the machine is so slow, the search still gets the rest
DIRECT_ENTRIES = 2**20  # in all buckets: 10 ms, past which planned contraction or a relaxation is quicker
PATIENT_ENTRIES = 2**25  # half a second and 300 MB: as long as loading the kernels, and less than compiling
DIRECT_ENTRIES_PER_COPY = 20_000  # more for each further component of a shape, which a search takes singly
DIRECT_VARIABLES = 1000  # of a component; on a longer one, vectorised rounds beat a step for each variable
PLAIN_ORDER_VARIABLES = 100  # on more, the kernel's min-fill is quicker, if it is loaded
DIRECT_DISTINCT_VARIABLES = 20_000  # in one component of each shape, which takes a second or two

# Easy maxima: narrowing.py
NARROWING_SHARE = 0.2  # of the time left; the search must still have most of it
MOST_NARROWING_SECONDS = 1.0  # it shows no bound meanwhile, and the kernels would have loaded twice over
MOST_NARROWING_ENTRIES = 2**23  # a sweep of more is too slow for that, and a kernel's is three times faster
MOST_NARROWING_WORK = 2**31  # entries × variables: the gap, and so the sweeps, grow with the variables
NARROWING_BYTES_PER_ENTRY = 100  # the tables once for each direction, with their indices and messages
PATIENT_NARROWING_DENSITY = 4  # couplings for each variable; with more, the relaxation is seldom tight
PATIENT_NARROWING_ENTRIES = 2**16  # a hundred sweeps of so many take a fifth as long as loading the kernels
LEAST_NARROWING_SWEEPS, MOST_NARROWING_SWEEPS = 3, 100  # to judge progress by; and before PDHG does better
NARROWING_SWEEPS_PER_BATCH_SWEEP = 4  # done so far: decoding costs a sweep, so it gets ever rarer
NARROWING_STALL = 0.985  # if each sweep leaves more of the gap, a hundred will not close it
NARROWING_SAVING = 0.7  # of the entries: dropping them costs about four sweeps
LEAST_NARROWING_SAVING = 30_000  # entries; a sweep of fewer is nearly all overhead

# One plan for many questions: shared_plan.py, prepared.py and rows.py
PLANNED_VARIABLES = 5000  # on more, planning is a small part of a solve
PLANNED_ENTRIES = 2**22  # in all buckets; a search for each question would take about as long as these
PREPARED_USES = 10  # that a prepared tree is annealed for, since a loop's length is not known
KEPT_PLANS = 64  # a loop over more queries than this plans each again
ROWS_WORTH_ANNEALING = 5e9  # entries in all rows' buckets: seconds, of which the kernel's tree saves a third
PLAIN_SWEEPS = 100  # of annealing in Python, which take about 50 ms; longer sums have the kernel
ENTRIES_PER_PLAIN_SWEEP = 1e6  # of all rows' tables, so that annealing takes less time than they do
ROTATED_SHARE = 1e-3  # of all entries: a step with fewer products is not worth a move in Python
PRODUCT_SHARE = 0.1  # of the time of an entry, for a·b + c within a matrix product
CHOSEN_ROW_SECONDS = 0.2  # if a row takes longer, the ancestors of chosen marginals may be far quicker
BLOCK_ENTRIES = 2**22  # in all the tables of a block of rows; on fewer, the steps' own cost shows
LEAST_BLOCK_ROWS = 64  # fewer make NumPy's innermost loops too short
MOST_BLOCK_ENTRIES = 2**25  # 270 MB, whatever the memory limit allows
BLOCK_ENTRY_BYTES = 32  # the tables of the way up and of the way down, with room for their products

# The ledger
SCORE_ROUNDING = 1e-13  # relative; an assignment that gains no more is not worth checking
LATTICE_MARGIN = 1e-3  # of the spacing; it keeps a cutoff below the next possible score, clear of rounding

# Presolving
PROPAGATION_ROUNDS = 200  # zeros spread one factor a round; longer chains are left to the provers
EARLY_COMPACTING_SHARE = 0.2  # of the states: dropping so many first makes spreading zeros a third cheaper
EARLY_COMPACTING_ENTRIES = 10_000  # that those states hold at least, or the further step costs more
CHEAP_ROUND_ENTRIES = 2**17  # copying so many takes a few milliseconds, which fewer variables always repay
SMALL_BUCKET = 64  # entries of a table that is always cheap to make
LEAST_SIMPLIFIED_SHARE = 0.01  # of the variables: after a round of logic that removes fewer, none follows
MOST_COMPONENTS = 32  # each needs a ledger, so the smallest beyond this many are solved as one

# The scheduler
FIRST_TURN_SECONDS = 0.1  # long enough to get past a prover's set-up; later turns double
UNLIMITED_TURN_SECONDS = 5.0  # a first turn in order where there is no time limit; it suits most components
HEAD_START_SECONDS = 0.15  # charged to each rival in advance, so that those of small weight start late
LONGEST_TURN_SHARE = 0.6  # of the time left, so that the turn's result can still be checked
PAR_PROGRESS = 0.04  # a turn that closes this share of the gap leaves its prover's weight as it is
LEAST_REWARD = 0.15  # a prover that has stalled keeps some time, since bounds often fall in jumps
MOST_REWARD = 6.0  # one lucky turn must not starve the others
EVEN_SHARES = 1.25  # of a thread's share of the variables: a larger component would leave the others idle
WORKING_MEMORY_SHARE = 0.6  # for the rivals at work; those that wait keep their tables in the rest

# Shared tables: fields/
FIELD_SUM_ENTRIES = 2**23  # up to so many, the general provers' better bounds on a sum come soon enough
FIELD_SHARE = 0.3  # of the time, if the tables could be written out for the general provers instead
FIELD_BATCH_SHARE = 0.15  # of the sweeps so far, between two roundings; a rounding costs about a sweep
FIELD_MILESTONES = (1e-3, 1e-4)  # relative gaps to prove at once; wider ones pass sooner than a check would
FIELD_CHECK_SWEEPS = 10  # what checking the messages costs at most, until it has been timed
FIELD_CHECK_SHARE = 0.1  # of the time, for checks between those
FIELD_NEAR_GAP = 1e-4  # relative; from here on few enough variables are undecided to hand them over
FIELD_STALL_SHARE = 0.02  # of the gap: if doubling the sweeps closes less, more sweeps will not help
FIELD_KEPT = 0.2  # the weight with which variables keep their beliefs, so that most tables have one maximum
FIELD_KEPT_SWEEPS = 12  # for that to spread
FIELD_FRACTION = 0.9  # of a whole score: what is rounded away, less room for single precision
FIELD_NOISE = 1e-6  # relative; a gap this small may be all rounding in single precision
FIELD_TIES_SHARE = 0.9  # if doubling the sweeps leaves more of what was open, ties are not the cause
FOCUS_MARGIN = 2  # rings of neighbours that join the undecided variables, so that the solution fits the rim
FOCUS_ENTRIES_PER_STEP = 2e-4  # for each label of an edge swept so far; it evens the time of the two sides
FOCUS_BYTES_PER_ENTRY = 300  # the exact provers hold several problems at a time
FIELD_RESIDUAL = 1e-3  # messages and probabilities that move less no longer move a bound on ln Z visibly
FIELD_ESTIMATE_SWEEPS = 30  # of BP, for the estimates

# MAP: map/portfolio.py
LOCAL_RELAXATION_SHARE = 0.5  # of the time, before the other provers join; it closes most models alone
LEAST_LOCAL_RELAXATION_SECONDS = 0.1  # so that a small component's short turn does not cut it off
RELAX_AGAIN_SHARE = 0.6  # of the entries: a problem reduced to so few is cheap to relax again at once
ONE_COMPONENT_SHARE = 0.8  # with so many of the variables in one, splitting is not worth losing the cutoff
CHEAP_BRANCHING_ENTRIES = 50_000  # beyond these a node is dear, and the weight of branching falls
NARROW_LOG_TABLE = 45  # log2 of the largest table of an elimination that mini-buckets can still come near
NARROW_ANNEALED_LOG_TABLE = 40  # the same after annealing, which leaves many tables near the largest
NARROW_TRIAL_SWEEPS = 1000  # of that annealing: 50 ms on a pedigree, and enough to come near its width
NARROW_TRIAL_SHARE = 0.05  # of the time left, for it; a narrow model that is taken for wide loses far more
MOST_NARROW_TRIAL_SECONDS = 0.5  # so that a long time limit does not delay the provers
TREE_PROOF_BYTES_PER_SECOND = 2.5e6  # keeps the size of a certificate in proportion to the time limit
LEAST_TREE_PROOF_BYTES = 1e7  # a certificate of this size burdens nobody
# A weight is a share of the time before progress is measured. The heaviest prover takes the first turn.
NARROW_BUCKETS_WEIGHT = 6.0  # on a narrow model they usually finish the proof
COMPONENTS_WEIGHT = 6.0  # for all of them together, beside the searches of the whole given problem
BRANCH_AND_CUT_WEIGHT = 3.0  # the main prover of sparse binary pairwise models
DENSE_SPINS_WEIGHT = 12.0  # on a dense one, nothing else comes near the semidefinite bound
DENSE_CUTS_WEIGHT = 1.5  # unless most of its couplings are weak
BRANCH_ON_STATES_WEIGHT = 3.0  # the main prover of models with wider tables
ASSIGNMENTS_WEIGHT = 1.5  # a better cutoff helps every other prover
SEMIDEFINITE_WEIGHT = 0.8  # its first turn is long, so it starts late
WIDE_BUCKETS_WEIGHT = 0.7  # on a wide model they are usually loose
CLUSTERS_WEIGHT = 0.6  # each round makes every later sweep dearer
NARROW_BUCKETS_PATIENCE = 16.0  # turns that a round may last, since one that is cut short proves nothing
WIDE_BUCKETS_PATIENCE = 2.0  # fewer, where a round is unlikely to finish the proof

# MAP: map/branch_and_bound.py
LEAF_POLL_SECONDS = 0.02  # a thread that waits for a leaf must still notice a stop
BEST_FIRST_MEMORY_SHARE = 0.5  # past it the tree dives, which adds few open leaves; the proof needs the rest
TREE_REPORTING_SHARE = 0.02  # of the time, for joining bounds, which holds the GIL and the tree
BARE_LEAF_BYTES_PER_ENTRY = 24  # of an open leaf with no warm start: its tables and their radii
MOST_TREE_PROOF_BYTES = 1e9  # keeps the certificate well under the size that `check` accepts

# Clusters: crew.py, errands.py, map/farming.py
JOB_SECONDS = 1.0  # long beside a round trip of some 20 ms, and short enough to keep the incumbent fresh
JOB_SECONDS_PER_THREAD = 0.01  # at work, so that Dask's client sees at most 100 jobs a second
SHORT_JOB_SECONDS = 0.1  # with no leaf to spare, and as much again for each that waits for a thread
LEAVES_IN_RESERVE = 2  # for each thread of the cluster; with fewer, no job waits behind another
LONGEST_JOB_SECONDS = 60.0  # for one leaf to close or split; then it comes back with the bound that it has
JOB_SHARE = 0.5  # of the time left, so that a reply can still be replayed
COMPONENT_JOB_SECONDS = 5.0  # a maximum that takes longer is better shared out leaf by leaf
SUM_JOB_SECONDS = 600.0  # a sum's bounds start afresh in each job, so there is one, and it is long
WORKER_PATIENCE_SECONDS = 60.0  # a worker that is later than this has hung
WORKER_PATIENCE_FACTOR = 10.0  # times a job's expected length, since the worker may be slower, or busy

# Resuming: saving.py, resuming.py
LEAST_SECONDS_BETWEEN_SAVES = 5.0  # a shorter run has little to lose
SAVING_SHARE = 0.02  # of one thread's time
AFRESH_WEIGHT = 0.05  # beside a resumed tree, which was the best prover when its run was stopped

# MAP: map/branch_and_cut.py
ROOT_ROUNDS_PER_ROUNDING = 6  # the best cut is usually found at the root, so it is sought often there
LEAF_ROUNDS_PER_ROUNDING = 18  # below the root, annealing seldom finds more
ROOT_STALL_ROUNDS = 30  # over which progress is measured; every leaf gains from the root's, so it is patient
LEAF_STALL_ROUNDS = 4  # a leaf starts warm, and settles soon
CUTTING_STALL_SHARE = 0.1  # of a leaf's gap: if those rounds close less, splitting gains more
CUT_CHECKING_SHARE = 0.05  # of the time, for checking the bounds that a long run shows on its way
LEAST_SECONDS_BETWEEN_CUT_CHECKS = 0.5  # a user needs news no more often
CUTTING_BYTES_PER_FACTOR = 1500  # the pool and the searches of one relaxation at work
CUT_LEAF_BYTES_PER_ITEM = 12  # of an open leaf's pool
CUT_LEAF_BYTES_PER_ENTRY = 24  # of its tables, with their radii and its relaxed cut

# MAP: map/binary_pairwise.py and map/branch_on_spins.py
MOST_BRANCHED_SPINS = 2500  # a measurement takes time cubic in them, and cannot be interrupted
LEAST_SPIN_DENSITY = 2.5  # pairs for each variable; on a planar grid cycles leave it nothing to add
SPIN_ROOT_SECONDS = 0.5  # before any rival is set up; most models of 100 variables close sooner
LEAST_SPIN_ROUNDS = 4  # between two measurements of a leaf's bound, each of which costs about as much
SPIN_ROUNDS_GROWTH = 0.4  # of the rounds so far, if that is more, so that a long descent is seldom measured
SETTLING_ITERATIONS = 25  # before a measurement; each further attempt takes so many more than the last
REOPENING_ITERATIONS = 150  # for random vectors to come to rest at the multipliers of a saved leaf
MOST_SETTLINGS = 4  # after these, better multipliers gain more than a better rest
SETTLING_SHARE = 0.4  # of a leaf's gap: another attempt must promise so much
SPIN_PATIENCE = 0.013  # for each node: a leaf splits once its gap is over so many times its recent progress
SPLITTABLE_SPINS = 300  # among more a tree seldom closes, so patience grows by the square of the ratio
ROOT_HYPERPLANES, LEAF_HYPERPLANES = 8, 2  # the best assignment is usually found at the root
TIGHT_SPIN_SHARE = 3e-5  # of Σ|couplings|: rounds in single precision close a smaller gap only slowly
SPIN_ROOM_SHARE = 0.2  # of the gap: with more between the best spins and the cutoff, plain rounds close it
LEAST_SPIN_DOUBT = 1e-3  # so that the masses still choose a split when all vectors are parallel
SPIN_CHECKING_SHARE = 0.25  # of the time, for measuring and checking the bounds that a long descent shows

# MAP: map/branch_on_states.py
CONTENDER_LOSS_SHARE = 0.03  # of the gap: a state within about so much of the best is worth branching on
LEAF_BYTES_PER_ENTRY = 120  # the tables, their radii and the cached arrays of their layout

# MAP: map/cost_networks.py
MOST_PACKING_STATES = 12_000  # the search for cliques holds a flag for each two
COST_ROOT_SHARE = 0.2  # of the time, for each of these that suits, before the other provers start
FIRST_CLIQUE_BRANCHINGS = 4  # a root that is nearly tight needs no more
MOST_SOFT_ARC_ENTRIES = 2e7  # with every table as wide as the widest
TRIAL_WORK = 2e9  # 40 ms, which a model that message passing would close hardly feels
TRIAL_DIVES = 5  # a search with room for fewer nodes than so many for each variable will not finish
PROMISING_SKIPS = 8  # each subtree that the trial skipped about doubles the whole
SHRUNK_SHARE = 0.5  # of the entries; a search on whole costs is about twice as fast
LEAST_CLUSTERED_DENSITY = 3  # pairs for each variable, which no planar model has; mini-buckets suit those
MOST_SOFT_ARC_VARIABLES = 1000  # with more, a step hardly ends one dive, and clustering takes cubic time
STABLE_SETS_WEIGHT = 10.0  # a round that is cut short is lost, so it needs long turns
BRANCH_ON_CLIQUES_WEIGHT = 5.0  # the main prover of packing problems
PROMISING_SOFT_ARCS_WEIGHT = 30.0  # it lowers no bound until it ends, so it soon has the least reward
SOFT_ARCS_WEIGHT = 1.0  # where it is unlikely to end
FALLING_CEILINGS_WEIGHT = 1.0  # it earns more wherever the relaxations say little
NESTED_CLUSTERS_WEIGHT = 5.0  # their bound is often the best, where the relaxation says little
VARIABLE_NEIGHBOURHOODS_WEIGHT = 3.0  # a better assignment shrinks every tree

# MAP: map/soft_arc_search.py. Work counts the entries of the tables once for each node; 5e10 take a second.
SOFT_ARC_PAIR_WORK = 700  # what a table costs beside its entries
SOFT_ARC_WORK_PER_CALL = 2e9  # between two looks at the clock
SOFT_ARC_WORK_PER_LEAF = 4e9  # checked in under a second, in batches wide enough to hide NumPy's overhead
LEAST_SOFT_ARC_NODES = 200  # enough to reach the bottom of a small tree
SOFT_ARC_BYTES_PER_ENTRY = 40  # both directions of each table in singles, and the copies that arrange them
SOFT_ARC_STACK_BYTES = 64  # for each number of a node, so that the stack takes a sixteenth of the memory
GAP_SHARE_OF_CAP = 0.75  # messages overshoot the gap, and cutting them off at the cap weakens the bound
LEAST_CEILING_SHARE = 0.05  # of the gap; a smaller step does not repay its check
MOST_CEILING_SHARE = 0.5  # of the gap; the search grows fast as its ceiling nears the incumbent
FALSE_SOLUTION_SHARE = 0.2  # of the nodes, given up at each: it leaves a part open, and ties come in floods

# MAP: map/nested_clusters.py
FIRST_CLUSTER_SIZE = 12.0  # variables; so few are solved in milliseconds, even with dozens of states
CLUSTER_SIZE_GROWTH = 1.3  # a level takes several times as long as the one inside it
MOST_CLUSTER_SIZE = 64  # each level copies the tables, and larger clusters are seldom solved
FIRST_CLUSTER_WORK = 1e9  # a few times what it costs to set a search up
CLUSTER_WORK_GROWTH = 4.0  # so that the failed attempts take a third of the last
MOST_CLUSTER_WORK = 1e12  # a larger search would be one step of minutes

# MAP: map/variable_neighbourhoods.py
NEIGHBOURHOOD_WORK = 3e8  # about what it costs to set a search up
NEIGHBOURHOOD_PATIENCE = 12  # failures in a row; later descents try the same places again
PLANTED_SHARE = 0.8  # of the clusters' optima, so that two which clash are also tried apart

# MAP: map/nearly_tight.py
LEAST_EARLY_PURSUIT_ENTRIES = 200_000  # with fewer, the relaxation is solved in full in well under a second
FIRST_PURSUIT_ROUNDS = 2  # of PDHG; after one, the beliefs point to few clusters
NEARLY_TIGHT_SHARE = 0.05  # of the gap before any message
PURSUIT_STALL_SHARE = 0.8  # of the gap: after a round that leaves more, the other provers should start

# MAP: map/stable_sets.py
LEAST_COLOURING_DENSITY = 0.05  # of all pairs; in a sparser graph the classes are small, and cuts do better
MILD_PENALTY = 1.1  # of the largest gain: it keeps the optimum, and lets annealing pass through conflicts
STABLE_SET_ANNEALING_SWEEPS = 1000  # a search that starts without a good set takes several times the nodes
LEAST_ROUND_GROWTH = 3.0  # in nodes, so that the earlier rounds take half as long as the last

# MAP: map/branch_on_cliques.py
PACKING_BYTES_PER_PAIR = 3  # of states: whether they exclude each other, and the cliques being grown
CLIQUE_ROOT_STALL_SHARE = 0.01  # of the gap, over three rounds of cuts; every leaf gains from the root's
LEAST_CLIQUE_LEAF_SECONDS = 0.5  # a leaf overruns a shorter turn, rather than lose its dive
CLIQUE_STALL_SHARE = 0.3  # below the root, splitting soon gains more

# MAP: map/local_relaxation.py
TRWS_SWEEPS_PER_ROUNDING = 15  # so that rounding takes a small share of the time
POLISHED_ENTRIES_RATIO = 3  # a problem reduced by more is polished itself: local search reads every entry
TRWS_STALL_SHARE = 0.25  # of the gap: after a batch that closes less, PDHG or a split gains more
PDHG_ROUNDS = 10  # rounds grow in length, so more would crowd out the other provers
PDHG_SETTLED_SHARE = 0.02  # of the gap: PDHG is not worth another round if it promises less
PDHG_SETTLED_INFEASIBILITY = 0.05  # beliefs that disagree by more make that promise unreliable

# MAP: map/sum_of_squares.py
SQUARE_COEFFICIENT_BITS = 14  # finer than ADMM's own accuracy, and short in a certificate
LEAST_ADMM_ITERATIONS = 40  # before these the multiplier is not worth checking
ADMM_TURN_SHARE = 0.75  # the rest of a turn is for checking the squares, and passing messages on them
PDHG_ROUNDS_AFTER_SQUARES = 2  # the squares have done most of the work
MOST_SEMIDEFINITE_STATES = 2000  # an iteration takes time cubic in the states, and cannot be interrupted
LEAST_SEMIDEFINITE_DENSITY = 4  # pairs for each variable; on sparser models clusters and cycles do better

# The relaxations `sdp`, `sdp-cycle` and `log-det`
MOST_CONIC_ORDER = 20  # of the matrix; Clarabel's time grows as its sixth power, and ADMM's as the third
MOST_CONIC_ENTRIES = 20_000  # as for a program with entropies
MOMENT_SOLVING_SHARE = 0.7  # of the time; the rest is for finding and checking a feasible point
MOMENT_CHECK_GROWTH = 1.5  # of ADMM's iterations between checks, which each cost about ten
MOMENT_BALANCED_SHARE = 0.7  # of ADMM's time; then it favours feasibility, which the lower end needs
MOMENT_LAST_VIOLATION_WEIGHT = 100.0  # against the dual residual, in that last part
MOMENT_CLOSED = 1e-8  # relative; an assignment this near the bound is the optimum, to ADMM's accuracy
MOMENT_UNUSED = 1e-8  # a belief below this in a penalty is the solver's noise
MOMENT_CENTRED = 1e-7  # ADMM's residual; far enough below the next number to tell zeros from the rest
MOMENT_LEAST_POSITIVE = 1e-4  # at the centre; the square root of a solver's tolerance is noise on a thin set
MOMENT_MOST_DIVISOR = 24  # zeros tie states together by small whole numbers
MOMENT_WHOLE = 0.01  # how near to whole such a number must come out
MOMENT_LEAST_STEP = 1e-10  # towards the centre; it covers the rounding to whole counts
MOMENT_STEP_GROWTH = 4.0  # after a refusal, so the point loses at most this many times what it must

# MAP: map/primal_heuristics.py
STRICT_ROUNDING_PASSES = 3  # a stricter pass than these seldom finds a possible assignment
STRICT_ROUNDING_RATIO = 5.0  # each pass divides the slack allowed by this, so the three span two decades
FIRST_ANNEALING_SWEEPS = 300  # attempt k has k times as many, so that early attempts are quick
FIRST_NEIGHBOURHOOD_STEPS = 10  # these grow in the same way, and for the same reason

# MAP: map/reducing.py
REDUCTION_REPEAT_SHARE = 0.95  # of the states: after a pass that leaves more, another would not pay

# ln Z and marginals: partition/strategy.py
HOPELESS_SUM = 100  # a sum that takes this many times the time left will not come within it
BRIEF_ROUGH_BOUND_SECONDS = 0.4  # before a hopeless sum, since the provers that follow do the same and more
SUM_PRESOLVE_SHARE = 0.5  # of the time left, as are those below; only huge models use it up
PROBING_SHARE = 0.15  # it shrinks logical models a lot, and others not at all
ESTIMATE_SHARE = 0.08  # belief propagation settles in a few dozen sweeps, or never
ROUGH_BOUND_OF_SUM = 0.25  # of the time of a sum that should finish, for which it is only a fallback
ROUGH_BOUND_SHARE = 0.6  # its one round ends far sooner, except on models too large for anything else
VALUE_ALONE_SHARE = 0.4  # for an exact ln Z, where that is easier than what was asked for
SUM_REWEIGHTING_SHARE = 0.4  # the mini-buckets that follow on its tables gain more
WALKS_ALONE_SHARE = 0.5  # walks are many short NumPy calls, which crawl beside another thread

# ln Z and marginals: partition/contraction.py
CONTRACTION_STEP_CALLS = 30  # the NumPy calls and bookkeeping in one step of `contract`
CONTRACTION_SLOWDOWN = 2.5  # on the basic speeds, which are measured on tables that stay in cache
CONTRACTION_SCALING = 0.7  # n threads are taken to be n to this power times as fast on large tables
MOST_CONTRACTION_GAIN = 4.0  # from threads; beyond it the memory's bandwidth may be the limit
SLICED_SECONDS = 1.0  # a shorter sum has little to lose if it is stopped, and each slice has its set-up
CHEAP_SLICING = 1.04  # times the work, for one split; past it, threads that share each product lose less
WORKERS_SLICING = 1.5  # the same while trusted workers lack a slice, since they cannot share a product
LEAST_SLICES = 8  # so that a stop loses an eighth at most
SLICES_PER_THREAD = 4  # so that the threads end at about the same time
MOST_SLICES_AT_ONCE = 64  # from one variable; more are made one at a time, since each holds a problem
CONTRACTION_MEMORY_SHARE = 0.8  # the rest is for the problems that conditioning makes
TREE_SEARCH_SHARE = 0.4  # of the time that the best tree would take; searching longer seldom repays itself
TREE_SEARCH_LIMIT = 0.25  # of the time left, so that bounds still get most of it if no tree will do
TREE_SEARCH_REACH = 1e5  # gains shrink: after r rounds, at most the r-th root of this is still to be had
FIRST_TREE_SWEEPS = 100  # about as dear as finding the order; each round doubles it
MOST_TREE_SWEEPS = 6400  # beyond this, fresh orders gain more than slower cooling
TREE_HEATS = (0.5, 0.25, 0.7)  # rounds start from each in turn, since no one heat suits all graphs
LAST_TREE_HEAT = 0.04  # hardly any dearer rotation is taken at this heat

# ln Z and marginals: partition/exact.py
SHORT_SUM_SECONDS = 2.0  # a sum that is quicker is tried with no rough bound to fall back on
SHORT_SUM_SHARE = 0.15  # of the time left, likewise: the prediction may be out by a factor of four
SHORT_SUM_ATTEMPT_SHARE = 0.65  # if it takes longer after all, the rest of the time goes to bounds
FACTORS_PER_SUMMING_ROUND = 200  # a vectorised round of elimination costs about as much as so many steps
LONG_MODEL_FACTORS = 4000  # with more, and thin tables, rounds beat step-by-step contraction
THIN_MODEL_WIDTH = 6  # log2 of a table so small that a step on it is all overhead
CARRY_BACK_BYTES = 150  # kept for each entry of each problem that variables were summed out of
FLAT_TABLE_SPREAD = 1e-4  # in logs: rows of probabilities printed to five digits sum to 1 within this
PROBE_PASSES = 10  # over the entries for each state, until its zeros have spread

# Search with components and caching: counting.py and partition/zeros.py
MOST_COUNTED_BOOLEANS = 20_000  # the checker's rows of implications grow with their square: 250 MB
LEAST_TIED_SHARE = 0.5  # of the variables, in couplings with zeros; with fewer, the search only enumerates
LEAST_LOGICAL_SHARE = 0.9  # of the couplings; pedigrees have fewer, and there contraction is far quicker
LOGICAL_COUNTING_SHARE = 0.7  # of the time; the rest checks the graph, or goes to other bounds
UNGUARDED_COUNTING_SHARE = 0.2  # of that, before a rough bound, which quick searches should not pay for
WEIGHTED_COUNTING_SHARE = 0.15  # on other models that contraction cannot reach; on pedigrees it seldom ends
BACKBONE_SHARE = 0.5  # of the search's time; if it takes more, a SAT solver is the better hope
COUNTING_PRESOLVE_SHARE = 0.3  # of the time left, for each simplification
WHOLE_CLAUSE_ENTRIES = 2**12  # in the table of a clause that is put together from a chain
HOPED_CONTRACTION_GAIN = 0.02  # on the entries of a min-fill order, by annealing and matrix products
LEAST_COUNTING_SECONDS = 0.01  # if contraction may be as quick as this, there is no search
NARROW_FORMULA_WIDTH = 28  # a wider order is never as quick as a brief search
BRIEF_COUNTING_SECONDS = 0.1  # before a contraction is planned, and about as long as that plan may take
RIVAL_COUNTING_SHARE = 0.25  # of the time of a planned contraction: the most that the search adds to it
COUNTING_TRIAL_SHARE = 0.05  # of the time left, in which a search may be twice as deep as it could finish
COUNTING_TRIAL_SECONDS = 2.0  # at most
HOPED_CACHE_DOUBLINGS = 10  # untried branches at the top that cost nothing; searches that end have under 8
PART_CHECK_SHARE = 0.05  # of the time left, to check the graph that is kept in case the search does not end
COUNTING_ORDER_TRIES = 3  # a narrower order saves more search than these cost
COUNTING_ORDER_SHARE = 0.1  # of the time left
WIDEST_COUNTING_ORDER = 256  # zeros leave few states on a separator, so a very wide order still guides well
DECOMPOSITION_WEIGHT = 30.0  # in live neighbours, for each doubling of a subtree; 10 and 100 do about as well
ACTIVITY_WEIGHT = 2.0  # in live neighbours, for each recent conflict
QUERY_PRIORITY = 1e9  # above any score, since maximised variables must go first
GRAPH_ITEMS_PER_SECOND = 600_000  # of the time limit; each step or child takes about 7 bytes of certificate
LEAST_GRAPH_SECONDS = 10.0  # a shorter limit allows as large a graph as this one
CHECKED_ITEM_ENTRIES = 120  # the checker's work for each step or child, in gathered entries
CHECKED_WORD_ENTRIES = 3  # and for each word of its row
LEAF_PLAN_ENTRIES = 200_000  # the work of planning a leaf and setting it up
LEAF_TABLE_ENTRIES = 3000  # the checker's work for each Boolean and each cube of a leaf
LEAF_ENTRY_ENTRIES = 1.25  # and for each entry of a bucket
REFUSED_LEAF_ENTRIES = 200_000  # of such work goes by for each plan that fails, so that those cost little
MOST_LEAF_ENTRIES = 2**22  # in all its buckets; larger tables fall out of the cache
LEAF_ENTRY_BYTES = 64  # so that a leaf takes at most a fifth of the memory

# Sums around an assignment: partition/witnesses.py and strategy.py
FIRST_WITNESS_SHARE = 0.6  # of the time left: without a lower bound, a better upper one is worth little
FIRST_WITNESS_SECONDS = 5.0  # a harder formula goes on beside the other provers, which might refute it
WITNESS_DECODING_SHARE = 0.05  # of that: decoding succeeds soon or never, and saves loading the SAT solver
MOST_PROBABLE_SHARE = 0.2  # of the time; the last, so that a sum that closes by bounds does not wait for it
LEAST_MOST_PROBABLE_SECONDS = 1.0  # or as long as the bounds took: a run short of memory must still end
WITNESS_MAXIMUM_SHARE = 0.7  # of that, for the search; the rest is for the sums around what it finds
FIRST_WITNESS_SUM_SHARE = 0.5  # of the time that the search for an assignment has left
FIRST_FIXED_SHARE = 0.03  # of the variables; each one fixed forces others, so small steps keep more of Z
FIXED_SHARE_GROWTH = 1.25  # so that the densest model needs no more than 17 steps
WITNESS_SUM_LOG_WORK = 25  # log2 of the entries: a tenth of a second; larger sums gain little for their time

# Ancestors, and factor marginals: partition/strategy.py, ancestors.py and factor_marginals.py
BARREN_SPREADS = (5e-2, 1e-4, 1e-9)  # of rows' log-sums: printed to two digits, to five, and in full
LEAST_BARREN_SHARE = 0.1  # of the variables: dropping fewer is not worth widening every marginal
ROUGH_ANCESTORS_SHARE = 0.4  # of the time, if the rows miss 1 by too much to close the gap
ANCESTORS_SHARE = 0.5  # of the time, for variable after variable; the rest is for those that lie deep
ANCESTOR_SUM_SHARE = 0.2  # of that, for one sum, so that a slow one does not starve the others
ANCESTOR_FAILURES = 6  # in a row: later variables have more ancestors still
FACTOR_SUM_SHARE = 0.8  # only an exact sum gives narrow bounds on factors

# The k best assignments: ranking.py
FIRST_RANKING_SECONDS = 0.5  # enough to eliminate a narrow model, which then needs no MAP search
RANKING_MAP_SHARE = 0.4  # of the time: the best assignment is the start of everything else
RANKING_NEIGHBOURS_SHARE = 0.1  # single changes are cheap, and give a threshold to prune against
RANKING_PRUNING_SHARE = 0.3  # the search of what is left needs the most

# ln Z and marginals: partition/marginals.py
RARE_STATE_ODDS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-6, 1e-9)  # each sum keeps more states, until one is too slow
LEAST_RESTRICTED_SUM_SECONDS = 0.05  # good bounds on some variables beat useless ones on all
FIRST_WALK_THRESHOLD = 0.1  # hardly past the neighbours, so that every variable soon has some bound
WALK_DEEPENING = 3.0  # each round divides the threshold by this, and takes about this much longer
WALK_TRIAL_SHARE = 0.2  # of their time: enough to tell whether the couplings are too strong for walks
VAGUE_WALK_WIDTH = 0.5  # walks that leave this mean width after their trial hardly gain by going deeper

# Dense sums: partition/dense.py
LEAST_DENSITY = 2.2  # couplings for each variable; on plane grids, mini-buckets and walks do better
MOST_SPINS = 2000  # a step of Newton's method is cubic in them, and cannot be interrupted
ALIKE_TOLERANCE = 1e-12  # relative; variables that differ by no more than rounding count as alike
MOST_GROUP_SHARE = 0.75  # of the variables: with more groups, their counts are no easier to sum
COUNTS_SHARE = 0.5  # of the time left, for that sum
DENSE_SHARE = 0.5  # of the time left; on 200 variables, parabolas need only a fifth of a second
PARABOLAS_BELOW_SHARE = 0.25  # of that; the lower bound has rivals, and the upper one none
SPIN_START_SWEEPS = 1000  # of annealing: with strong couplings the lower bound stays near its start
SPIN_LEAST_GAIN = 2e-5  # for each variable, in a pass of the lower bound; all later ones add a few times that
SPIN_BARRIERS = (1.0, 0.2, 4e-2, 8e-3, 1e-3)  # each costs the bound at most so much for each variable
SPIN_SETTLED = 0.02  # of that cost: after a step that promises less, the next barrier gains more
LOG_DET_GAP = 0.9  # of the most entropy: the relaxation has not been seen to improve on a narrower gap
MOST_LOG_DET_STATES = 600  # with more, ADMM's two eigendecompositions leave it too few iterations

# ln Z from walks: partition/weitz.py
CHAIN_SHARE = 0.6  # of the time left, while they lead; where marginals are wanted, a third of that
CHAIN_TRIAL_SHARE = 0.1  # of that, for rounds that do not yet improve on the other bounds
CHAIN_DEEPENING = 5.0  # of the threshold in a round, which then takes two or three times as long
CHAIN_GROWTH_MARGIN = 1.3  # on the last round's growth in time, which rises as set-up counts for less
CHAIN_LEAST_PROGRESS = 0.3  # of the gap in a round; with less, the couplings are too strong for walks

# Mini-buckets: mini_buckets/rounds.py
ROUND_GROWTH = 4  # of the time from one round to the next, so that the earlier ones waste a third at most
FIRST_ROUND_SECONDS = 0.05  # enough to settle an easy model
MINI_BUCKET_FACTOR_CALLS = 50  # NumPy calls to plan for a factor and check it, whatever its size
MATCHING_READS = 5.5  # of each entry in a pass over maximised variables, until a pass has been timed
MAXIMUM_MATCHING_READS = 1.5  # for MAP, whose passes are nearly all vectorised
ROUND_ORDERING_SHARE = 0.1  # a better order gains little once most cliques pass the limit
ROUND_ANNEALING_SHARE = 0.25  # at most; on a pedigree it makes the cliques a thousand times smaller
ROUND_MATCHING_SHARE = 0.45  # leaves as much for the check and the search
MATCHING_PASSES = 12  # that a round should have time for; with fewer, smaller tables do better
LEAST_TIMED_PASS_SECONDS = 0.004  # a shorter pass says little about the speed of a long one
MOST_LIMIT_GROWTH = 8  # in a round of MAP: small tables are timed in the cache, and so flatter large ones
PLAN_OVERSHOOT = 2  # a plan with more than this many times the work wanted is made again
MATCHING_STALL = 0.005  # of the gap; a smaller gain is worth less than the search that it delays
MATCHING_CATCH_UP = 0.25  # of its lag behind the last plan; a plan that gains less will be discarded anyway
MATCHING_PATIENCE = 4  # passes over which that gain is measured, since one pass may go uphill
CLOSING_SEARCH_GAIN = 0.3  # of the gap: after a search that closes more, widening beats larger tables
CLOSING_SEARCH_SHARE = 0.3  # of the next round's time, for that; the time grows slowly near the end
FIRST_SEARCH_WIDTH = 256  # a narrower search is no faster, being all overhead
SEARCH_WIDENING = 16  # so that the searches before the last cost next to nothing
LEAST_SEARCH_WIDENING = 2  # a search that is hardly wider only repeats the last
SEARCH_TIME_MARGIN = 1.25  # on the time that a wider search is expected to take; one cut short is lost

# Mini-buckets: mini_buckets/sums.py
MOST_MEAN_FIELD_PASSES = 50  # it nearly always stalls sooner
REVERSE_HOLDER_WEIGHT = -2.0  # nearer 0, a mini-bucket counts for little more than its least entry
MEAN_FIELD_START_SWEEPS = 100  # of annealing: mean field stays near its start, so a good one pays
MEAN_FIELD_SETUP_SHARE = 0.1  # of a round's overhead: what decoding and set-up take, with no way to stop
MEAN_FIELD_SHARE = 0.3  # of a round's time; the mini-buckets serve both sides, so they get more
MEAN_FIELD_READS = 55  # of each entry of its tables, over the several passes that it needs
MEAN_FIELD_LAG = 0.25  # of the gap: trailing the best lower bound by more, it will not catch up
MEAN_FIELD_ENTRY_BYTES = 64  # an entry, its belief, and the checker's copies of both

# Marginal MAP: marginal_map/portfolio.py
LONE_ROUND_SHARE = 0.1  # of the time left: shorter rounds of mini-buckets run alone, and settle most problems
LONE_ROUND_SECONDS = 0.5  # at most; pruning makes better use of a longer round
MMAP_OWN_THREAD_WEIGHT = 8.0  # about that of the other methods together, so that it keeps a thread
MMAP_EARLY_WEIGHT = 3.0  # MAP's long run starts early, or it would be short
MMAP_FIRST_MAP_SECONDS = 1.0  # at most, since the methods after pruning wait for it
EXACT_ANNEALING_WEIGHT = 4.0  # before that, where annealing ranks truly and so finds the best candidates
MMAP_USUAL_WEIGHT = 2.0  # for the methods that often help
MMAP_LATE_WEIGHT = 0.6  # for those that suit only a few models
MMAP_HEURISTIC_ITERATIONS = 50  # their assignments settle long before their messages
MMAP_LOCAL_STEPS = 5  # between sums, which cost more than a step
MMAP_LOCAL_PATIENCE = 4  # walks in a row that may fail, since each has other random cells
MMAP_CANDIDATE_SHARE = 0.1  # of the time left, as are those below; several methods need one such turn
MMAP_MAXIMUM_SHARE = 0.7  # MAP cannot be resumed, so it gets one long run where its bound could win
MMAP_REFINING_SHARE = 0.5  # a candidate is worth only as much as its sum is proved to be
MMAP_REWEIGHTING_SHARE = 0.35  # the mini-buckets that follow on its tables gain more
NEW_CANDIDATE_SHARE = 0.3  # of the time left, for its exact sum; better candidates may follow
MMAP_LOGICAL_SHARE = 0.6  # for the search with a cache, on a formula; it stops sooner if it is hopeless

# Marginal MAP: pruning.py, probing.py and annealing.py in marginal_map/
AMPLE_PRUNING_SHARE = 0.15  # of the query's choices; after so many go, tables of the same size prune again
PROMISING_MARGIN = 0.3  # of the gap: if so many states lose this much, larger tables will drop them
PRUNING_PASSES = 18  # on grids these prune twice as much as half as many on tables twice the size
PRUNING_PATIENCE, PRUNING_STALL = 3, 0.04  # passes, and the share of the gap that they must close
PRUNING_OVERHEADS = 6  # the least time for a round, in those of planning and checking; less prunes little
EXACT_AFTER_PRUNING = 40  # times a round's work: summing that once takes about as long as the round's passes
LEAST_PRUNING_GROWTH = 1.3  # of the tables' entries, after a round that dropped little
WIDEST_PRUNING_SEARCH = 2**16  # wider ones are left to branch and bound, which sizes them to the time
PROMISING_PRUNING_SHARE = 0.5  # of the time left, for one round; it is of no use unless another follows
DOUBTFUL_PRUNING_SHARE = 0.25  # of branch and bound's next round, where the last pruning looked hopeless
PRUNING_GROWTH = 2  # of a round's time while pruning is promising, since several more rounds must follow
QUERY_PART_SHARE = 0.06  # of the time left, for each MAP of the query alone; a looser one only prunes less
PROBING_QUERY_SHARE = 0.35  # of the time left, for all the sums of one round
PROBING_LAG = 0.5  # of the gap: a decoupled bound that is further above the ledger's prunes nothing
PROBE_READS = 12  # of each entry of a sum's tables, and of the model's
ANNEALED_BLOCK, POLISHED_BLOCK = 4, 512  # joint states: small blocks move fast, and large ones rank exactly
ANNEALING_HEAT = 0.28  # of a typical coupling's spread; colourings freeze just below it
ANNEALING_COOLING = 2.2  # the ratio of the first temperature to the last; polishing covers the rest
POLISHING_COLDEST = 0.02  # nats: well below the differences that entropy makes between tied assignments
ANNEALING_SWEEPS, POLISHING_SWEEPS = 14_000, 400  # on a colouring, about one such run in three is optimal
LONGEST_ANNEALING_SECONDS = 0.3  # on a larger model, the other methods find better candidates
ANNEALING_READS = 4  # of an entry, for each that a sweep visits
MMAP_ANNEALING_SHARE = 0.25  # of the time left, at least: the long run of MAP may follow a turn
MMAP_ANNEALING_PATIENCE = 20  # runs in a row that may fail, while they come near the best
MMAP_ANNEALING_LAG = 0.25  # of the gap: a run that ends further below the best is the last

# Tree reweighting: tree_reweighting.py
TRW_BYTES_PER_TERM = 400  # of the consistency matrix, with its transpose and L-BFGS's history
TRW_MAX_COVER = 500  # forests; each costs a pass in every iteration, and an elimination in every check
TRW_EXTRA_FORESTS = 30  # that Frank–Wolfe may add, for the same reason
TRW_ROUND_ITERATIONS = 25  # of L-BFGS; few, since the next round's inequalities move the optimum
TRW_LEAST_VIOLATION = 0.02  # a smaller one may be only the error of unconverged beliefs
TRW_SEPARATING_SHARE = 1 / 8  # of the time left, so that one search for cycles cannot starve the descent
TRW_CHEAP_ROUNDS = 3  # before the beliefs are good enough to choose long cycles and forests by
TRW_COOLING = 0.7  # of the maxima's temperature in each round; slow enough for the messages to follow
TRW_COLDEST = 0.05  # below it the dual is too sharp for L-BFGS
TRW_PATIENCE = 8  # rounds over which progress is judged, since a new forest can raise the bound at first
TRW_LEAST_PROGRESS = 0.005  # of the gap; below it, the time is better spent by other provers
TRW_CHECKING_SHARE = 0.3  # of the time at most; only a check improves the ledger, but it does not descend
TRW_CHECK_RESERVE = 1.5  # times the last check's seconds, kept back so that the final one fits

# The decoding LP: decoding.py
DECODING_SHARE = 0.5  # of the time at most; branching may still close what cuts cannot
DECODING_PATIENCE = 8  # rounds of cuts over which progress is judged, since a tied optimum survives a few
DECODING_LEAST_PROGRESS = 0.002  # of a bit's mean gain in those rounds; less never closes a gap in time

# `relax`: relaxing.py and relaxations/
RELAX_SOLVING_SHARE = 0.8  # of the time; the rest is kept for proving the bound
RELAX_GRACE_SECONDS = 0.25  # a step that ends so little late is worth its bound; all of a small model's do
RELAX_READS_PER_SLOT = 4  # in a pass, beside one for each entry, since small tables cost more for their size
RELAX_LINEAR_SETUP_PASSES = 70  # to spread zeros, build the constraints, and sweep once
RELAX_LINEAR_CHECK_PASSES = 70  # to shift by the duals, and to check that the shift holds for beliefs
RELAX_TRW_SETUP_PASSES = 100  # to check the forests, and to build and evaluate the dual
RELAX_TRW_CHECK_PASSES = 160  # to shift by the duals, and to eliminate each forest
RELAX_REGION_SETUP_PASSES = 100  # over the regions, to check them and to start the double loop
RELAX_DECODING_PASSES = 35  # to find an assignment
RELAX_POINT_PASSES = 100  # to round beliefs once, and to check the point
RELAX_FIRST_SOLVER_SHARE = 0.6  # of that, before the other of cvxpy and PDHG gets its turn
RELAX_DESCENT_ITERATIONS = 300  # of L-BFGS between two searches for cycles; each restart loses its memory
RELAX_DESCENT_ERROR = 1e-5  # of consistency: the dual's value, which is flat there, resolves little less
RELAX_LOOP_TOLERANCE = 1e-12  # a tangent's bound is only as accurate as the logs of the beliefs
RELAX_HEAD_START_SHARE = 0.3  # of the time, for the dual, which proves a bound even if Clarabel times out
RELAX_POLISHING_ITERATIONS = 100  # of L-BFGS; enough to make up for the conic solver's rough duals
RELAX_VIOLATIONS = [10 ** (-k / 3) for k in range(3, 13)]  # the worst first, which cure many lesser ones
RELAX_SPARE_SLACK = 0.01  # an idle inequality this close to tight may yet be needed
RELAX_LEAST_MULTIPLIER = 1e-7  # an interior-point method leaves idle inequalities less than this

# Fixed points: fixed_points/
FIXED_POINT_VANISHING = 1e-6  # a smaller belief may be a zero that BP's messages were only approaching
FIXED_POINT_TRUSTED = 1e-4  # users round their beliefs, so the logs of smaller ones count for less
FIXED_POINT_SWEEPS = 1000  # from the given beliefs, where Newton's method is too costly or goes astray
FIXED_POINT_ACCURACY = 1e-12  # of a centre's residual; about what the checker's own rounding adds
FIXED_POINT_USABLE = 1e-5  # a centre with a larger residual is not worth the test
FIXED_POINT_FACTORISED = 50_000  # unknowns; beyond them even estimating a factorisation's cost takes seconds
FIXED_POINT_STEPS = 60  # of Levenberg–Marquardt; runs that end well seldom take over 30
FIXED_POINT_DAMPINGS = 1e-14, 1e-6, 1e4  # least, first and most; the least keeps gauge directions solvable
FIXED_POINT_STALL = 1e-3  # a step that gains a smaller share of the squares has found their floor
FIXED_POINT_SPREADS = 100, 3000  # of the widths: above the first, inverse rows give a much larger box
FIXED_POINT_FIRST_ROWS = 16  # of the inverse; each round then adds half as many as there are
FIXED_POINT_RANKING_ROUNDS = 30  # of power iteration, which need only show where the strong loops are
FIXED_POINT_MOST_ENTRIES = 10**7  # of a preconditioner, which make about 100 MB of certificate
FIXED_POINT_PAIR_COST = 200  # indexed additions that a proof takes, at least, for two messages into an entry
FIXED_POINT_LEAST_GAIN = 0.99  # a centre no nearer than this share of the best radius is the same point
CONTRACTION_ROUNDS, CONTRACTION_PATIENCE = 200, 10  # of power iteration: in all, and without progress
CONTRACTION_PROGRESS = 1e-3  # of the rate's distance from 1
CONCAVITY_MARGIN = 1e-5  # of entropy that each region keeps; far above the linear program's tolerance

# Exactly feasible points: relaxations/rounding.py
ROUNDING_SMALL_TOTALS = (2, 720_720)  # most vertices are halves, or have denominators of 16 or less
ROUNDING_TOTAL = 2**44  # leaves nine bits for the denominators that elimination finds
ROUNDING_LEAST_TOTAL = 2**28  # a coarser point would lose more than mixing does
ROUNDING_NOISE = 1e-7  # the most that a solver's error is taken to be
ROUNDING_REPAIRABLE = 1e-4  # the largest violation that is repaired by an equation, and not by mixing
ROUNDING_LEAST_ERROR = 1e-11  # assumed even of a point that shows none, so that its noise is above 0
ROUNDING_LEAST_BELIEF = 1e-12  # some 20 counts; fewer could not absorb a correction
ROUNDING_SEPARATION = 1e-14  # cycles' lengths are sums of doubles
ROUNDING_GROWTH = 8  # of the interior point's share; each try costs an elimination
ROUNDING_REPAIRS = 6  # eliminations for one share
ROUNDING_COLUMNS_PER_ROW = 4  # enough to keep a table's rows and columns connected
ROUNDING_PIVOT_SHARE = 0.1  # of the largest belief in a row, as in threshold pivoting
