"""Scores of predictions against measurements."""

import numpy as np

from oceangrid.numerics.jit import Array
from oceangrid.tasks import GRAVITY, Task

type Scores = dict[str, float | None]


def compute_scores(predicted: Array, measured: Array, task: Task) -> Scores:
    """Compute the statistics of `predicted` minus `measured`, where `predicted` is not NaN.

    `median` and `p95` are of the absolute error. `mape`, `within_6` and `beyond_9` are percentages.
    An undefined statistic is None.
    """
    has_prediction = ~np.isnan(np.asarray(predicted, float))
    measured = np.asarray(measured, float)[has_prediction]
    error = np.asarray(predicted, float)[has_prediction] - measured
    if len(error) == 0:
        return dict.fromkeys(compute_scores(np.ones(1), np.ones(1), task)) | {"n": 0}
    statistics = {
        "rmse": np.sqrt(np.mean(error**2)),
        "mae": np.mean(abs(error)),
        "bias": np.mean(error),
        "std": np.std(error, ddof=1) if len(error) > 1 else None,
        "median": np.median(abs(error)),
        "p95": np.quantile(abs(error), 0.95),
        "min": error.min(),
        "max": error.max(),
        "r2": 1 - np.mean(error**2) / measured.var() if np.ptp(measured) else None,
    }
    if task == GRAVITY:
        statistics["within_6"] = 100 * np.mean(abs(error) <= 6)
        statistics["beyond_9"] = 100 * np.mean(abs(error) > 9)
    else:
        statistics["mape"] = 100 * np.mean(abs(error / measured))
    return {"n": len(error)} | {
        name: None if value is None else float(value) for name, value in statistics.items()
    }
