"""Gridded surveys, read as measurements: window by window, at their own nodes, never warped."""

import math
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from oceangrid.errors import InputError, ParameterError
from oceangrid.formats.archives import iterate_members
from oceangrid.formats.grids import reader
from oceangrid.formats.grids.base import UNCERTAINTY_VARIABLE_KEY, GridFile
from oceangrid.formats.grids.registry import GRID_FORMATS, find_grid_format
from oceangrid.formats.netcdf_file import HDF5_SIGNATURE
from oceangrid.formats.uncertainty import parse_uncertainty
from oceangrid.grid.lazy import MappedValues, WindowedValues
from oceangrid.grid.projection import NativeGrid
from oceangrid.grid.region import Region
from oceangrid.grid.units import (
    MAX_MAGNITUDES,
    ROLE_UNITS,
    get_conversion_factor,
    normalize_unit,
    scale_values,
)
from oceangrid.grid.window import Window
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import wrap_longitude
from oceangrid.storage.path import StoragePath

NO_DATA_VALUE = -9999.0  # marks empty cells in many grids that do not declare it
_HEAD_BYTES = 8192
_USUAL_VARIABLES = {
    "elevation": ("elevation", "depth", "bathymetry", "z"),
    "gravity": ("gravity", "faa", "z"),
}


@dataclass(frozen=True, eq=False)
class SurveyNodes:
    """The non-empty nodes of a window, as one-dimensional arrays.

    Parameters
    ----------
    lon, lat : float64 array
        WGS 84 positions in degrees. Longitudes lie in the range of the survey's `region`.
    value : float32 array
        Values in m or mGal, negated if the file declares them positive down.
    uncertainty : float32 array
        One standard deviation in the same unit; NaN where unknown.
    index : int64 array
        Flat indices in the whole grid, whose rows and columns ascend.
    """

    lon: Array
    lat: Array
    value: Array
    uncertainty: Array
    index: Array


@dataclass(frozen=True, eq=False)
class SurveyGrid:
    """A gridded survey in its native CRS. It is picklable.

    Parameters
    ----------
    name : str
        The file's path, without secrets.
    region : Region
        Bounding box of the cells, in degrees.
    grid : NativeGrid
        Values in m or mGal.
    uncertainty : WindowedValues or float
        Standard deviations on the same nodes, or one for all of them; NaN if unknown.
    """

    name: str
    region: Region
    grid: NativeGrid
    uncertainty: WindowedValues | float

    def list_windows(self, max_cells: int) -> list[Window]:
        """Return disjoint windows that cover the grid, of at most `max_cells` cells each."""
        if max_cells < 1:
            raise ParameterError(f"Invalid max_cells={max_cells!r}: expected max_cells >= 1.")
        row_count, column_count = self.grid.window.shape
        width = min(column_count, max(math.isqrt(max_cells), max_cells // row_count))
        return list(self.grid.window.split(max_cells // width, width))

    def get_window_region(self, window: Window) -> Region:
        """Return the bounding box of the cells of `window`, in degrees, without reading them."""
        return self.grid.compute_region(window)

    def read_nodes(self, window: Window) -> SurveyNodes:
        """Return the nodes of `window` that have a value."""
        values = np.asarray(self.grid.values[window.slices])
        rows, columns = np.nonzero(~np.isnan(values) & (abs(values) != -NO_DATA_VALUE))
        lon, lat = self.grid.to_degrees(rows + window.row_start, columns + window.column_start)
        if isinstance(self.uncertainty, float):
            uncertainty = np.full(len(rows), self.uncertainty, np.float32)
        else:
            uncertainty = np.asarray(self.uncertainty[window.slices])[rows, columns]
            uncertainty[uncertainty <= 0] = np.nan  # BAG writes 0 for "unknown"
        lon = wrap_longitude(lon, self.region.centre)
        index = (rows + window.row_start) * self.grid.x.size + columns + window.column_start
        return SurveyNodes(lon, lat, values[rows, columns], uncertainty, index)


def find_survey_dataset(path: StoragePath, encoding: str | None = None) -> xr.Dataset | None:
    """Open `path` if it is a raster, or an archive of one, and not a table of points.

    A file whose format is not recognised gives None, and the track reader then reports the cause.
    """
    try:
        with path.translate_read_errors():
            if reader.is_grid_directory(path):
                if not any((path / name).exists() for name in ("zarr.json", ".zgroup")):
                    return None
            elif (is_raster := _is_raster_format(path, encoding)) is None:
                dataset = reader.open_dataset(path, encoding)
                return dataset if _has_gridded_variable(dataset) else None
            elif not is_raster:
                return None
    except InputError:
        return None
    return reader.open_dataset(path, encoding)


def _is_raster_format(path: StoragePath, encoding: str | None) -> bool | None:
    """Return whether the first bytes are a raster's; None if the format may contain points too."""
    member = next(iterate_members(path, reader.has_grid_suffix, _HEAD_BYTES), None)
    if member is None or not (head := member.read_head()):
        return False
    if head.startswith(HDF5_SIGNATURE):  # detection needs the whole of an HDF5 file
        return None
    grid_format = find_grid_format(GridFile(member, head, encoding))
    if grid_format is GRID_FORMATS[-1]:
        return False
    return None if grid_format.can_contain_points else True


def _has_gridded_variable(dataset: xr.Dataset) -> bool:
    """Return whether some variable has two dimensions with coordinates."""
    dims = {coordinate.dims[0] for coordinate in dataset.coords.values() if coordinate.ndim == 1}
    names = reader.list_grid_variables(dataset)
    return any(len(dims & set(dataset[name].dims)) >= 2 for name in names)


def open_survey_grid(
    path: StoragePath,
    quantity: str,
    *,
    variable: str | None = None,
    units: str | None = None,
    crs: str | None = None,
    encoding: str | None = None,
    uncertainty: float | str | None = None,
    dataset: xr.Dataset | None = None,
) -> SurveyGrid:
    """Open a gridded survey lazily.

    Parameters
    ----------
    path : StoragePath
        A file in any grid format.
    quantity : {"elevation", "gravity"}
        What the grid contains.
    variable : str, optional
        Variable or band, if the file contains several.
    units : str, optional
        Unit of the values. It overrides the file's.
    crs, encoding : str, optional
        As for `read_grid`.
    uncertainty : float or str, optional
        One standard deviation in m or mGal, or the variable or band that contains it. The default
        is the uncertainty layer of a BAG or S-102 file, and unknown otherwise.
    dataset : xarray.Dataset, optional
        The file, if it is open already.

    Returns
    -------
    SurveyGrid
    """
    if quantity not in _USUAL_VARIABLES:
        raise ParameterError(f"Invalid quantity={quantity!r}: expected 'elevation' or 'gravity'.")
    dataset = reader.open_dataset(path, encoding) if dataset is None else dataset
    if uncertainty is None:
        uncertainty = dataset.attrs.get(UNCERTAINTY_VARIABLE_KEY)
    else:
        uncertainty = parse_uncertainty(uncertainty)
    layer = None
    candidates = dataset
    if isinstance(uncertainty, str):
        layer = reader.select_variable(dataset, path, uncertainty)
        candidates = dataset.drop_vars(str(layer.name))
    array = reader.select_variable(candidates, path, variable, _USUAL_VARIABLES[quantity])
    grid = reader.wrap_variable(dataset, array, path, crs)
    grid = replace(grid, units=units or grid.units)
    deviations: WindowedValues | float = uncertainty if isinstance(uncertainty, float) else np.nan
    if layer is not None:
        layer_grid = reader.wrap_variable(dataset, layer, path, crs)
        if (layer_grid.x, layer_grid.y) != (grid.x, grid.y):
            raise InputError(f"{path}: {layer.name} and {array.name} are on different nodes.")
        has_own_unit = normalize_unit(str(layer.attrs.get("units", "")))
        layer_units = layer_grid.units if has_own_unit else grid.units
        layer_grid = replace(layer_grid, units=layer_units, positive_down=False)
        deviations = _convert_units(layer_grid, quantity).values
    converted = _convert_units(grid, quantity)
    return SurveyGrid(grid.name, grid.compute_region(), converted, deviations)


def _convert_units(grid: NativeGrid, quantity: str) -> NativeGrid:
    standard = ROLE_UNITS[quantity]
    factor = get_conversion_factor(standard, grid.units, f"The {quantity} grid {grid.name}")
    arguments = (-factor if grid.positive_down else factor, MAX_MAGNITUDES[standard])
    values = MappedValues(grid.values, scale_values, arguments)
    return replace(grid, values=values, units=standard, positive_down=False)
