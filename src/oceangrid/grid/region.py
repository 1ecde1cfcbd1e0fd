"""Geographic regions, and parsers for regions, positions and spacings."""

import math
import re
from dataclasses import dataclass
from typing import Any

from oceangrid.errors import ParameterError

_UNITS_PER_DEGREE = {"d": 1, "m": 60, "s": 3600}


@dataclass(frozen=True)
class Region:
    """A longitude-latitude bounding box.

    Attributes
    ----------
    west, east : float
        Longitudes in degrees, with west < east. Across the antimeridian, `east` exceeds 180.
    south, north : float
        Latitudes in degrees, with south < north.
    """

    west: float
    east: float
    south: float
    north: float

    def __str__(self) -> str:
        return f"{self.west:g}..{self.east:g}°E, {self.south:g}..{self.north:g}°N"

    @property
    def bounds(self) -> list[float]:
        """West, east, south and north, in degrees."""
        return [self.west, self.east, self.south, self.north]

    @property
    def centre(self) -> float:
        """The central longitude, in degrees."""
        return (self.west + self.east) / 2

    def pad_degrees(self, degrees: float) -> Region:
        """Move each edge outwards by `degrees`, without clipping at the poles."""
        return Region(
            self.west - degrees, self.east + degrees, self.south - degrees, self.north + degrees
        )

    def intersects(self, other: Region) -> bool:
        """Return whether the regions overlap or touch, with longitudes compared modulo 360."""
        centre_distance = abs((self.centre - other.centre + 180) % 360 - 180)
        is_disjoint = 2 * centre_distance > self.east - self.west + other.east - other.west + 1e-9
        return not is_disjoint and self.south <= other.north and other.south <= self.north


def parse_region(value: Any) -> Region:
    """Parse `[west, east, south, north]` in degrees, GMT's `"w/e/s/n"`, or `"global"`."""
    if isinstance(value, Region):
        return value
    bounds = value
    if isinstance(value, str):
        if value.strip().lower() == "global":
            return Region(-180.0, 180.0, -90.0, 90.0)
        bounds = re.split("[/,]", value)
    try:
        west, east, south, north = map(float, bounds)
    except TypeError, ValueError:
        raise ParameterError(
            f'Invalid region={value!r}: expected [west, east, south, north] in degrees or "global".'
        ) from None
    prefix = f"Invalid region=[{west:g}, {east:g}, {south:g}, {north:g}]"
    if not (-90 <= south <= 90 and -90 <= north <= 90):
        raise ParameterError(
            f"{prefix}: expected latitudes in -90..90. The order is west, east, south, north."
        )
    if not (-360 <= west <= 360 and -360 <= east <= 720) or east - west > 360:
        raise ParameterError(
            f"{prefix}: expected west in -360..360, east in -360..720 and east - west <= 360."
        )
    if south == north or west == east or west == east + 360:
        raise ParameterError(f"{prefix}: it is empty, because two opposite edges coincide.")
    if south > north:
        raise ParameterError(f"{prefix}: the latitudes are inverted; expected south < north.")
    if west > east and not 180 <= west - east < 360:
        raise ParameterError(
            f"{prefix}: the longitudes are inverted; expected west < east. Swap them, or set "
            f"east to {east + 360:g} for a region that spans more than 180 degrees."
        )
    return Region(west, east + 360 * (east < west), south, north)


def parse_position(value: Any) -> tuple[float, float]:
    """Parse a (longitude, latitude) pair or a `"lon/lat"` string, in degrees."""
    try:
        lon, lat = map(float, re.split("[/,]", value) if isinstance(value, str) else value)
    except TypeError, ValueError:
        raise ParameterError(f"Invalid position {value!r}: expected lon/lat in degrees.") from None
    if not (abs(lon) <= 360 and abs(lat) <= 90):
        raise ParameterError(
            f"Invalid position {lon:g}/{lat:g}: expected lon in -360..360 and lat in -90..90. "
            "Longitude comes first."
        )
    return lon, lat


def parse_spacing(value: Any) -> float:
    """Parse a GMT-style spacing such as `"15s"`, `"2.5m"` or `"0.1d"` into degrees."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([dms])", str(value).strip().lower())
    if not match or not float(match[1]):
        raise ParameterError(
            f"Invalid spacing={value!r}: expected a positive number and a unit, such as "
            '"15s" (arc-seconds), "1m" (arc-minutes) or "0.1d" (degrees).'
        )
    return float(match[1]) / _UNITS_PER_DEGREE[match[2]]


def format_spacing(degrees: float) -> str:
    """Format a spacing in GMT style, in the largest unit in which it is at least 1."""
    units = (unit for unit, factor in _UNITS_PER_DEGREE.items() if degrees * factor >= 1 - 1e-9)
    unit = next(units, "s")
    return f"{degrees * _UNITS_PER_DEGREE[unit]:.10g}{unit}"


def count_steps(length: float, step: float) -> int:
    """Count the steps that cover `length`: at least 1, with a tolerance of 0.001 steps."""
    return max(1, math.ceil(length / step - 1e-3))
