"""The grid cache: the window of each input grid that a region needs, as chunked Zarr."""

import math
import uuid
from collections.abc import Callable
from functools import partial

import numpy as np

from oceangrid.grid.chunk_cache import CachedValues
from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.region import Region
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window
from oceangrid.grid.xarray_adapter import build_coordinates
from oceangrid.numerics.sphere import compute_longitude_scale
from oceangrid.storage.digests import compute_digest
from oceangrid.storage.path import StoragePath
from oceangrid.storage.records import FORMAT, CachedGridRecord
from oceangrid.storage.zarr_arrays import ArrayLayout, StoredArray, create_group

CHUNK = 512  # well below the tile size, since a halo reads the neighbouring chunks again
BAND = (4 * CHUNK, 16 * CHUNK)  # the shape that is in memory at once: 64 MiB
_INTERPOLATION_NODE_COUNT = 4
_VARIABLE_NAME = "z"

# Calls a function with each band of a grid, here or on workers.
type BandMapper = Callable[[Callable[[Window], None], list[Window]], object]


def _open_stored_grid(spec: GridSpec, array: StoredArray, name: str, units: str) -> LazyGrid:
    """Open an ingested grid. A tile reads it several times, so recent chunks stay decoded."""
    return LazyGrid(spec, CachedValues(array, spec.shape, (CHUNK, CHUNK)), name, units)


def compute_required_window(grid: LazyGrid, region: Region, margin: float) -> Window:
    """Return the nodes needed for `region` and a halo of `margin` degrees of arc around it."""
    spec = grid.spec
    padding = grid.fill_ring_count + _INTERPOLATION_NODE_COUNT
    latitudes = [region.south - margin, region.north + margin]
    longitude_margin = margin * float(compute_longitude_scale(latitudes).max())
    half_width = (region.east - region.west) / 2 + longitude_margin
    rows, centre_column = spec.to_indices(region.centre, latitudes)
    if spec.is_periodic:  # columns are counted in the region's own longitude range
        centre_column = spec.lon.to_index(region.centre)
    columns = centre_column + np.array([-half_width, half_width]) / spec.lon.step
    window = Window.from_indices(np.floor(rows), np.floor(columns)).pad(padding, padding)
    if window.shape[1] >= (spec.lon.size if spec.is_periodic else 360 / spec.lon.step):
        window = Window(window.row_start, window.row_stop, 0, spec.lon.size)
    return spec.clip_window(window)


def _copy_band(grid: LazyGrid, window: Window, target: StoredArray, band: Window) -> None:
    target[band.get_slices_in(window)] = grid.read(band)


def store_grid(
    grid: LazyGrid, window: Window, target: StoragePath, name: str, map_bands: BandMapper
) -> LazyGrid:
    """Write a window of `grid` as a new Zarr group, band by band. A failure leaves no files."""
    spec = grid.spec.select_window(window)
    sizes = dict(zip(("lat", "lon"), spec.shape, strict=True))
    attrs = {"units": grid.units} if grid.units else None
    layout = ArrayLayout(name, sizes, np.float32, (CHUNK, CHUNK), attrs=attrs)
    values = StoredArray(target / name)
    try:
        create_group(target, build_coordinates(spec), {"oceangrid_format": FORMAT}, [layout])
        map_bands(partial(_copy_band, grid, window, values), list(window.split(*BAND)))
    except BaseException:
        target.remove()
        raise
    return _open_stored_grid(spec, values, grid.name, grid.units)


class GridCache:
    """Ingested grids, by a key that changes when their source does."""

    def __init__(self, directory: StoragePath) -> None:
        self.directory = directory

    def _get_record_path(self, key: object) -> StoragePath:
        return self.directory / f"{compute_digest([FORMAT, key])[:24]}.json"

    def find(self, key: object, name: str) -> LazyGrid | None:
        """Return the grid that was ingested under `key`, if all its chunks are still stored."""
        if not (record := CachedGridRecord.read_if_valid(self._get_record_path(key))):
            return None
        spec = GridSpec(record.lon, record.lat)
        values = StoredArray(self.directory / record.store_name / _VARIABLE_NAME)
        if values.count_objects() != math.prod(math.ceil(size / CHUNK) for size in spec.shape):
            return None
        return _open_stored_grid(spec, values, name, record.units)

    def discard(self, key: object) -> None:
        """Remove the record for `key`, so that its grid is ingested again."""
        self._get_record_path(key).remove()

    def add(self, key: object, grid: LazyGrid, window: Window, map_bands: BandMapper) -> LazyGrid:
        """Ingest a window of `grid`. Its record is written last, so a partial copy is unused."""
        target = self.directory / f"{uuid.uuid4().hex[:16]}.zarr"
        stored = store_grid(grid, window, target, _VARIABLE_NAME, map_bands)
        record = CachedGridRecord(
            lon=stored.spec.lon, lat=stored.spec.lat, store_name=target.name, units=grid.units
        )
        record.write(self._get_record_path(key))
        return stored
