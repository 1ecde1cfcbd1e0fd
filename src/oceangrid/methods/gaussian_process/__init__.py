"""The gap predictor: a drift plus a Gaussian process whose parameters vary with position.

`docs/gap-model.md` gives the equations. Importing this package, and predicting, need no torch.
"""

from oceangrid.methods.gaussian_process.fitting import (
    can_replace_base,
    create_local_process,
    fit_process,
)
from oceangrid.methods.gaussian_process.geometry import get_halo_degrees, get_influence_radius_km
from oceangrid.methods.gaussian_process.node_kriging import estimate_node_costs
from oceangrid.methods.gaussian_process.prediction import (
    find_read_window,
    predict_window,
)
from oceangrid.methods.gaussian_process.state import (
    ProcessInputs,
    ProcessSettings,
    ProcessState,
    describe_fit,
)

__all__ = [
    "ProcessInputs",
    "ProcessSettings",
    "ProcessState",
    "can_replace_base",
    "create_local_process",
    "describe_fit",
    "estimate_node_costs",
    "find_read_window",
    "fit_process",
    "get_halo_degrees",
    "get_influence_radius_km",
    "predict_window",
]
