"""Base surfaces: what a remove-restore method subtracts from the measurements and adds back."""

from functools import partial
from typing import Annotated, ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from oceangrid.grid.lazy import ComputedValues, LazyGrid
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window
from oceangrid.methods.base import StoredParameters
from oceangrid.methods.context import PredictionContext
from oceangrid.methods.remove_restore.regional_surface import build_base_spec, fit_regional_surface
from oceangrid.methods.remove_restore.smith_sandwell import WINDOW_KM, build_smith_sandwell_surface
from oceangrid.numerics.jit import Array
from oceangrid.numerics.potential_fields import SLAB_MGAL
from oceangrid.numerics.shrinkage import compute_pseudo_huber_loss, estimate_loss_scale
from oceangrid.progress import log
from oceangrid.tracks.points import PointValues
from oceangrid.validation.splits import assign_folds, split_into_groups

FOLD_COUNT = 4
_DENSITY_CONTRASTS = np.geomspace(300, 20_000, 41)  # kg/m³
_DEFAULT_DENSITY_CONTRAST = 1700.0  # basalt against sea water


class ReferenceBase(StoredParameters):
    """The reference, moved by `shift` (degrees east and north)."""

    depends_on_all_points: ClassVar[bool] = False
    kind: Literal["reference"] = "reference"
    shift: tuple[float, float] = (0.0, 0.0)

    def build(self, context: PredictionContext, points: PointValues) -> LazyGrid:
        """Build the surface for a job's grids and measurements."""
        return context.grids["reference"].shift(*self.shift)

    def describe(self) -> str:
        """Describe the surface for the report."""
        if not any(self.shift):
            return "The base surface was the reference."
        east, north = (60 * degrees for degrees in self.shift)
        return f"The reference was moved {east:.2f}′ east and {north:.2f}′ north to fit the ships."


class RegionalBase(StoredParameters):
    """A smooth surface through the measurements."""

    depends_on_all_points: ClassVar[bool] = True
    kind: Literal["regional"] = "regional"

    def build(self, context: PredictionContext, points: PointValues) -> LazyGrid:
        """Build the surface for a job's grids and measurements."""
        return fit_regional_surface(points.lon, points.lat, points.value, context.spec)

    def describe(self) -> str:
        """Describe the surface for the report."""
        return "The base surface was a regional surface through the ship data."


class GravityGeologicBase(StoredParameters):
    """Gravity as a slab with the contrast `density` (kg/m³), on a regional surface."""

    depends_on_all_points: ClassVar[bool] = True
    kind: Literal["gravity_geologic"] = "gravity_geologic"
    density: float

    def build(self, context: PredictionContext, points: PointValues) -> LazyGrid:
        """Build the surface for a job's grids and measurements."""
        metres_per_mgal = 1 / (SLAB_MGAL * self.density)
        residual = points.value - metres_per_mgal * _sample_gravity(context, points)
        regional = fit_regional_surface(points.lon, points.lat, residual, context.spec)
        spec = build_base_spec(context.spec)
        read = partial(_add_slab, regional, context.grids["gravity"], metres_per_mgal, spec)
        return LazyGrid(spec, ComputedValues(read))

    def describe(self) -> str:
        """Describe the surface for the report."""
        return (
            "The base surface was gravity-geologic: gravity as a slab with a density contrast of "
            f"{self.density:.0f} kg/m³, plus a regional surface through the soundings' residuals."
        )


class SmithSandwellBase(StoredParameters):
    """Low-passed soundings plus band-passed gravity."""

    depends_on_all_points: ClassVar[bool] = True
    kind: Literal["smith_sandwell"] = "smith_sandwell"

    def build(self, context: PredictionContext, points: PointValues) -> LazyGrid:
        """Build the surface for a job's grids and measurements."""
        return build_smith_sandwell_surface(context.grids["gravity"], points, context.spec)

    def describe(self) -> str:
        """Describe the surface for the report."""
        return (
            "After Smith and Sandwell (1994), the soundings were low-passed at 160 km, and gravity "
            "was band-passed, continued downward, and added at a scale estimated in windows of "
            f"{WINDOW_KM:g} km."
        )


type BaseSurface = Annotated[
    ReferenceBase | RegionalBase | GravityGeologicBase | SmithSandwellBase,
    Field(discriminator="kind"),
]


def _sample_gravity(context: PredictionContext, points: PointValues) -> Array:
    return np.nan_to_num(context.grids["gravity"].sample(points.lon, points.lat, filled=True))


def _add_slab(
    regional: LazyGrid, gravity: LazyGrid, metres_per_mgal: float, spec: GridSpec, window: Window
) -> Array:
    slab = np.float32(metres_per_mgal) * np.nan_to_num(gravity.resample(spec, window))
    return regional.resample(spec, window) + slab


def list_inner_folds(points: pd.DataFrame, seed: int) -> list[Array]:
    """List the test mask of each inner fold of spatial blocks; none if there is only one block."""
    folds = assign_folds(split_into_groups(points, "blocks", FOLD_COUNT), FOLD_COUNT, seed + 1)
    return [folds == fold for fold in np.unique(folds)] if np.ptp(folds) else []


def fit_density_contrast(context: PredictionContext, points: PointValues, seed: int) -> float:
    """Choose the density contrast, in kg/m³, that best predicts withheld inner blocks."""
    if not (test_masks := list_inner_folds(points.to_table(), seed)):
        return _DEFAULT_DENSITY_CONTRAST

    def compute_out_of_fold_residuals(values: Array) -> Array:
        residual = values.astype(float)
        for test_mask in test_masks:
            train = points[~test_mask]
            surface = fit_regional_surface(train.lon, train.lat, values[~test_mask], context.spec)
            test = points[test_mask]
            residual[test_mask] -= surface.sample(test.lon, test.lat, filled=True)
        return residual

    elevation = compute_out_of_fold_residuals(points.value)
    gravity = compute_out_of_fold_residuals(_sample_gravity(context, points))
    loss_scale = estimate_loss_scale(elevation)
    losses = [
        compute_pseudo_huber_loss(elevation - gravity / (SLAB_MGAL * density), loss_scale).mean()
        for density in _DENSITY_CONTRASTS
    ]
    best = int(np.argmin(losses))
    log.info(
        "A density contrast of %.0f kg/m³ predicts inner blocks best", _DENSITY_CONTRASTS[best]
    )
    if best in (0, len(_DENSITY_CONTRASTS) - 1):
        log.warning("That is the end of the range searched, so gravity tells little about depth.")
    return float(_DENSITY_CONTRASTS[best])
