"""Every number that steers the provers, with its reason. None can make a bound wrong, only loose or late."""

# `solve`

FINISHING_SHARE = 0.03  # of the time limit, kept for the provers to stop and the certificate to be written
POLL_SECONDS = 0.05  # between looks at the deadline; too short for a person to notice
UNUSABLE_SHARE = 0.5  # turns double, so a search that ends with less of its time left had none for another

# The ledger

SCORE_ROUNDING = 1e-13  # relative; an assignment that gains no more is not worth checking
LATTICE_MARGIN = (
    1e-3  # of the spacing; a cutoff stays so far below the next possible score, clear of rounding
)

# Presolving

PROPAGATION_ROUNDS = 200  # zeros spread one factor a round; longer chains are left to the provers
SMALL_BUCKET = 64  # entries of a table that is always cheap to make
MOST_COMPONENTS = 32  # each needs a ledger, so the smallest beyond this many are solved as one

# The scheduler

FIRST_TURN_SECONDS = 0.1  # long enough to get past a prover's set-up; later turns double
HEAD_START_SECONDS = 0.15  # charged to each rival in advance, so that those of small weight start late
LONGEST_TURN_SHARE = 0.6  # of the time left, so that the turn's result can still be checked
PAR_PROGRESS = 0.04  # a turn that closes this share of the gap leaves its prover's weight as it is
LEAST_REWARD = 0.15  # a prover that has stalled keeps some time, since bounds often fall in jumps
MOST_REWARD = 6.0  # one lucky turn must not starve the others
WORKING_MEMORY_SHARE = 0.6  # for the rivals at work; those that wait keep their tables in the rest
