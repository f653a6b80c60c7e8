from ilc_env.statistics import MAX_CORRELATION, effective_samples, mean, median  # noqa: F401
from ilc_env.validation import PerChannel, count, per_channel  # noqa: F401


def correlation_matrix(correlation: float, horizon: int):  # type: ignore[no-untyped-def]
    import numpy as np

    times = np.arange(horizon)
    return (correlation**times)[np.abs(times[:, None] - times)]
