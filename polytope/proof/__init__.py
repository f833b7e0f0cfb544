"""The checker: all that a sceptic has to read. `docs/certificate.md` specifies it, and lists what it trusts.

rounding      arithmetic that accounts for its errors
derivation    problems, bounds, and the `rule` decorator that records each step
rules/        the inference rules
questions     the question asked, its further terms, and the form of its answer
verdict       the problem that it poses, and what a bound on it amounts to
certificate   the steps as a file
checking      replays the steps against a model, and limits the memory that they keep
"""
