"""How well chains have mixed. A diagnostic can show that they have not, but never that they have."""

import numpy as np

from messagepassing.arrays import Floats

ROUNDING = 1e-12  # relative differences in a trace below this are not variation


def r_hat(means: Floats, variances: Floats, length: int) -> Floats:
    """√((within + between) / within), from the mean and plain variance of each run along axis 0.

    With the halves of each chain as runs this is split R-hat (Gelman and others 2013). It is 1 for a
    constant, and infinite where runs that never move disagree.
    """
    within = variances.mean(axis=0) * length / (length - 1)
    pooled = variances.mean(axis=0) + means.var(axis=0, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(pooled == 0, 1.0, np.sqrt(pooled / within))


def trace_r_hat(traces: Floats) -> float:
    """R-hat of one quantity, with a row for each run."""
    centred = _centred(traces)
    return float(r_hat(centred.mean(axis=1), centred.var(axis=1), traces.shape[1]))


def autocorrelation_time(traces: Floats) -> float:
    """τ = 1 + 2 Σ_t ρ(t), with a row for each chain: τ steps are worth one independent sample.

    The sum is Geyer's (1992) initial monotone sequence. Correlations are about the mean of all chains, so
    chains that disagree give a τ near their length.
    """
    centred, length = _centred(traces), traces.shape[1]
    if not centred.any():
        return 1.0
    spectrum = np.abs(np.fft.rfft(centred, 2 * length)) ** 2
    covariances = np.fft.irfft(spectrum.mean(axis=0))[: length - length % 2]
    pairs = (covariances / covariances[0]).reshape(-1, 2).sum(axis=1)
    return max(float(2 * np.minimum.accumulate(pairs).clip(min=0).sum() - 1), 1 / length)


def _centred(traces: Floats) -> Floats:
    if np.ptp(traces) <= ROUNDING * np.abs(traces).max():
        return np.zeros(traces.shape)
    return traces - traces.mean()
