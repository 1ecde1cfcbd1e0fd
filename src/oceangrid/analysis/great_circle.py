"""Great-circle lines, and the positions of points relative to them."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from oceangrid.errors import ParameterError, RecipeError
from oceangrid.grid.region import parse_position
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import EARTH_RADIUS_KM, to_cartesian, to_geographic

type Position = tuple[float, float]

_ENDPOINT_TOLERANCE_KM = 1e-6


def parse_endpoints(start: Any, end: Any) -> tuple[Position, Position]:
    """Parse the arguments `start` and `end` into (lon, lat) pairs in degrees."""
    return _parse_endpoint("start", start), _parse_endpoint("end", end)


def _parse_endpoint(parameter_name: str, value: Any) -> Position:
    try:
        return parse_position(value)
    except RecipeError:
        raise ParameterError(
            f'Invalid {parameter_name}={value!r}: expected (lon, lat) or "lon/lat" in degrees, '
            "with |lon| <= 360 and |lat| <= 90."
        ) from None


@dataclass(frozen=True, eq=False)
class GreatCircleLine:
    """An arc of length `length_km`.

    The rows of `basis` are unit vectors: to the start, along the arc there, and to its left.
    """

    basis: Array
    length_km: float

    @classmethod
    def from_endpoints(cls, start: Position, end: Position) -> Self:
        """Return the shorter arc between two (lon, lat) positions in degrees."""
        start_vector = to_cartesian(*start) / EARTH_RADIUS_KM
        end_vector = to_cartesian(*end) / EARTH_RADIUS_KM
        normal = np.cross(start_vector, end_vector)
        if (sine := float(np.linalg.norm(normal))) < 1e-9:
            raise ParameterError(
                f"Invalid start={start!r} and end={end!r}: expected positions that are neither "
                "equal nor antipodal."
            )
        basis = np.array([start_vector, np.cross(normal / sine, start_vector), normal / sine])
        return cls(basis, EARTH_RADIUS_KM * math.atan2(sine, start_vector @ end_vector))

    def sample_points(self, step_km: float) -> pd.DataFrame:
        """Sample `km`, `lon` and `lat` at most `step_km` apart, including both endpoints."""
        distance_km = np.linspace(0, self.length_km, math.ceil(self.length_km / step_km) + 1)
        angle = distance_km / EARTH_RADIUS_KM
        lon, lat = to_geographic(np.c_[np.cos(angle), np.sin(angle)] @ self.basis[:2])
        return pd.DataFrame({"km": distance_km, "lon": lon, "lat": lat})

    def select_nearby_points(self, points: pd.DataFrame, within_km: float) -> pd.DataFrame:
        """Select points near the arc, sorted by `km` along it. `offset_km` is positive left."""
        x, y, offset_km = self.basis @ to_cartesian(points.lon, points.lat).T
        distance_km = EARTH_RADIUS_KM * np.arctan2(y, x)
        is_near = (
            (abs(offset_km) <= within_km)
            & (distance_km > -_ENDPOINT_TOLERANCE_KM)
            & (distance_km < self.length_km + _ENDPOINT_TOLERANCE_KM)
        )
        return points.assign(km=distance_km, offset_km=offset_km)[is_near].sort_values("km")
