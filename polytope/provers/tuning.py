"""Every number that steers the provers, with its reason. None can make a bound wrong, only loose or late."""

# `solve`

FINISHING_SHARE = 0.03  # of the time limit, kept for the provers to stop and the certificate to be written
POLL_SECONDS = 0.05  # between looks at the deadline; too short for a person to notice
UNUSABLE_SHARE = 0.5  # turns double, so a search that ends with less of its time left had none for another

# The scheduler

FIRST_TURN_SECONDS = 0.1  # long enough to get past a prover's set-up; later turns double
HEAD_START_SECONDS = 0.15  # charged to each rival in advance, so that those of small weight start late
LONGEST_TURN_SHARE = 0.6  # of the time left, so that the turn's result can still be checked
PAR_PROGRESS = 0.04  # a turn that closes this share of the gap leaves its prover's weight as it is
LEAST_REWARD = 0.15  # a prover that has stalled keeps some time, since bounds often fall in jumps
MOST_REWARD = 6.0  # one lucky turn must not starve the others
WORKING_MEMORY_SHARE = 0.6  # for the rivals at work; those that wait keep their tables in the rest
