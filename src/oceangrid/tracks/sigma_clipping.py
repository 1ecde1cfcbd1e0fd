"""The 3σ rules of the two papers. Each is a single pass over all cruises together."""

import numpy as np

from oceangrid.numerics.jit import Array


def find_signed_outliers(difference: Array) -> Array:
    """Apply the gravity paper's rule: mask each `difference` over 3σ from the mean."""
    return abs(difference - np.nanmean(difference)) > 3 * np.nanstd(difference)


def find_absolute_outliers(difference: Array) -> Array:
    """Apply the bathymetry paper's rule: mask magnitudes above their mean plus 3σ."""
    magnitude = abs(difference)
    return magnitude > np.nanmean(magnitude) + 3 * np.nanstd(magnitude)


def summarise_differences(stage: str, difference: Array) -> dict[str, object]:
    """Compute the statistics of `difference`, ignoring NaN, as a table row labelled `stage`."""
    valid = difference[~np.isnan(difference)].astype(float)
    statistics = {
        "min": valid.min(),
        "max": valid.max(),
        "mean": valid.mean(),
        "std": valid.std(),
        "rms": np.sqrt(np.mean(valid**2)),
    }
    return {"stage": stage, "n": len(valid)} | {
        name: float(value) for name, value in statistics.items()
    }
