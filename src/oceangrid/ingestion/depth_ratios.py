"""The ratios to the true depth that common faults produce."""

from oceangrid.schema import QualityFlag

METRES_PER_FATHOM = 1.8288
METRES_PER_FOOT = 0.3048
_DEPTH_RATIOS = {
    QualityFlag.FATHOMS_FOR_METRES: 1 / METRES_PER_FATHOM,
    QualityFlag.FEET_FOR_METRES: 1 / METRES_PER_FOOT,
    QualityFlag.DOUBLED_DEPTH: 2.0,
    QualityFlag.HALVED_DEPTH: 0.5,
}


def identify_depth_ratio(ratio: float, tolerance: float = 0.05) -> QualityFlag | None:
    """Return the fault whose ratio is closest to `ratio`, if within the relative `tolerance`."""
    deviations = {flag: abs(ratio / expected - 1) for flag, expected in _DEPTH_RATIOS.items()}
    closest = min(deviations, key=deviations.__getitem__)
    return closest if deviations[closest] < tolerance else None
