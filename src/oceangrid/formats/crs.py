"""Validation of the `crs` setting."""

from functools import cache

import pyproj

from oceangrid.errors import ParameterError


def parse_crs(text: str | int | pyproj.CRS) -> str:
    """Return `text` as a string, if PROJ reads it as a projected or geographic CRS."""
    try:
        crs = pyproj.CRS.from_user_input(text)
    except pyproj.exceptions.CRSError:
        crs = None
    if crs is None or not (crs.is_projected or crs.is_geographic):
        raise ParameterError(
            f"Invalid crs={text!r}: expected a projected or geographic coordinate reference "
            'system, as an authority code such as "EPSG:32619", a PROJ string or WKT.'
        )
    return text.strip() if isinstance(text, str) else crs.to_string()


@cache
def is_projected(crs: str) -> bool:
    """Return whether the coordinates of `crs` are lengths and not angles."""
    return pyproj.CRS(crs).is_projected
