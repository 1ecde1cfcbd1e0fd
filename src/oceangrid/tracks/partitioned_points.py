"""Points in stored partitions, of which a task loads only those near it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from oceangrid.grid.chunk_cache import MemoryCache
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window
from oceangrid.parallel.executor import Executor
from oceangrid.storage.partitions import Partition
from oceangrid.tracks.points import PointColumns, PointSource

_MAX_CACHE_BYTES = 160_000_000  # for one source, in each worker process


def _load_mapped[Points, Mapped](
    load: Callable[[Partition], Points], function: Callable[[Points], Mapped], partition: Partition
) -> Mapped:
    return function(load(partition))


@dataclass(frozen=True, eq=False)
class PartitionedPointSource[Points: PointColumns](PointSource[Points]):
    """Points of which a task loads only the partitions near it."""

    points_type: type[Points]
    partitions: list[Partition]
    load: Callable[[Partition], Points]
    _cache: MemoryCache = field(default_factory=lambda: MemoryCache(_MAX_CACHE_BYTES), init=False)

    def _load_cached(self, partition: Partition) -> Points:
        return self._cache.load(partition.index, partial(self.load, partition))

    def map_parts[Mapped: PointColumns](
        self, mapped_type: type[Mapped], function: Callable[[Points], Mapped]
    ) -> PointSource[Mapped]:
        load = partial(_load_mapped, self._load_cached, function)
        return PartitionedPointSource(mapped_type, self.partitions, load)

    def select_in_window(self, spec: GridSpec, window: Window) -> Points:
        region = spec.select_window(window).region
        return self.points_type.concatenate(
            [
                self._load_cached(partition).select_in_window(spec, window)
                for partition in self.partitions
                if partition.box.intersects(region)
            ]
        )


def _load_subsample[Points: PointColumns](
    load: Callable[[Partition], Points], stride: int, partition: Partition
) -> Points:
    points = load(partition)
    return points[np.arange(0, len(points), stride)]  # a slice would keep all of them in memory


def open_point_source[Points: PointColumns](
    source: PartitionedPointSource[Points], executor: Executor
) -> tuple[PointSource[Points], Points]:
    """Return the source, in memory if it is small, and an even subsample of a partition's size."""
    load = partial(_load_subsample, source.load, len(source.partitions))
    subsamples = executor.map_partitions(load, source.partitions, "Indexing measurements")
    subsample = source.points_type.concatenate(subsamples)
    return (subsample if len(source.partitions) < 2 else source), subsample
