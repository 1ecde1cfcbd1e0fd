"""The inputs that differ between two versions, and the nearest of them to each changed cell."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from oceangrid.grid.region import Region
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.window import Window
from oceangrid.numerics.jit import Array
from oceangrid.numerics.sphere import to_cartesian
from oceangrid.schema import QualityFlag
from oceangrid.storage.path import StoragePath
from oceangrid.storage.records import Manifest
from oceangrid.storage.tables import PartitionedTable, read_optional_table, read_table
from oceangrid.storage.versions import Version
from oceangrid.workflow.fingerprints import get_portable_settings

# A cell is attributed to the nearest changed cruise or survey within one of these distances.
SOLE_CAUSE_RADIUS_KM = 500.0  # if nothing else differs
SHARED_CAUSE_RADIUS_KM = 10.0  # if the model, a grid or the software differs too
_CACHED_PARTITION_COUNT = 8


@lru_cache(maxsize=_CACHED_PARTITION_COUNT)
def _read_partition(
    file: StoragePath, key: str, selection: frozenset[object], block_degrees: float
) -> pd.DataFrame:
    """Reduce the rows whose `key` is in `selection` to a row per source and block.

    Versions are immutable, so the result is cached. Format 1 has no `value` column.
    """
    table = read_table(file, ["lon", "lat", key, *(["value"] if key == "source_id" else [])])
    table = table[table[key].isin(selection)].reindex(columns=["lon", "lat", key, "value"])
    blocks = [np.floor(table[axis].to_numpy() / block_degrees) for axis in ("lon", "lat")]
    groups = table.astype({"value": float}).groupby([table[key].to_numpy(), *blocks], sort=False)
    columns = {name: (name, "mean") for name in ("lon", "lat")} | {"key": (key, "first")}
    return groups.agg(**columns, size=("value", "size"), sum=("value", "sum"))


@dataclass(frozen=True, eq=False)
class _SourcePositions:
    """The measured positions of some sources of a version. `names` is by the column `key`."""

    partitions: list[tuple[Region, StoragePath]]
    key: str
    names: dict[object, str]

    @classmethod
    def from_version(cls, version: Version, sources: pd.DataFrame | None, names: set[str]) -> Self:
        if sources is None:  # format 1
            table = PartitionedTable(version.tracks)
            key = "cruise"
            names_by_key: dict[object, str] = {name: name for name in names}
        else:
            table = PartitionedTable(version.measurements)
            key = "source_id"
            ids = sources.source_id[sources.index.isin(names)]
            names_by_key = dict(zip(ids, ids.index, strict=True))
        boxes = table.boxes if names_by_key else []
        partitions = [(box, table.get_partition_path(index)) for index, box in enumerate(boxes)]
        return cls(partitions, key, names_by_key)

    def read(self, spec: GridSpec, block_degrees: float) -> pd.DataFrame:
        """Return the blocks in `spec`: `lon`, `lat`, `name`, and the records' `size` and `sum`."""
        tables = [
            _read_partition(file, self.key, frozenset(self.names), block_degrees)
            for box, file in self.partitions
            if box.intersects(spec.region)
        ]
        if not tables:
            return pd.DataFrame()
        blocks = pd.concat(tables, ignore_index=True)
        blocks = blocks[spec.contains_points(blocks.lon, blocks.lat)]
        return blocks.assign(name=blocks["key"].map(self.names)).drop(columns="key")


def _read_sources(version: Version) -> pd.DataFrame | None:
    """Return the cruises and surveys by name, or None for format 1."""
    sources = read_optional_table(version.sources)
    if sources is None:
        return None
    return sources[sources.kind != "reference"].drop_duplicates("name").set_index("name")


def _describe_sources(manifest: Manifest, sources: pd.DataFrame | None) -> dict[str, object]:
    """Map each source to a value that differs if a cruise's points or any source's flag does."""
    flags = {} if sources is None else sources.flag.to_dict()
    return {
        name: (manifest.cruise_digests.get(name), flags.get(name, QualityFlag.ACCEPTED))
        for name in [*manifest.cruise_digests, *flags]
    }


def _list_global_causes(before: Manifest, after: Manifest) -> list[str]:
    """List the differences that can change any cell."""
    old, new = (get_portable_settings(manifest.recipe) for manifest in (before, after))
    causes = [f"{key} setting" for key in ("region", "spacing") if old[key] != new[key]]
    is_comparable = before.has_comparable_digests(after)
    for role in {**old["grids"], **new["grids"]}:
        has_new_content = before.grid_digests.get(role) != after.grid_digests.get(role)
        if old["grids"].get(role) != new["grids"].get(role) or (is_comparable and has_new_content):
            causes.append(f"{role} grid")
    is_same_format = before.format == after.format  # a migration changes a model's digest
    if is_same_format:
        is_new_model = before.model_digest != after.model_digest
    else:
        is_new_model = before.trained_at != after.trained_at
    if is_new_model:
        causes.append("new model")
    if before.software_version != after.software_version or not is_same_format:
        causes.append("oceangrid release")
    return causes


@dataclass(frozen=True, eq=False)
class Attribution:
    """The possible causes of a difference between two versions.

    `source_changes` has "added", "withdrawn" or "changed" by name, for the cruises and surveys
    that are known to differ. A survey has no stored digest, so one that is in both versions is
    compared by its records near each window.
    """

    global_causes: list[str]
    source_changes: dict[str, str]
    positions: list[_SourcePositions]

    @classmethod
    def from_versions(cls, versions: list[Version], manifests: list[Manifest]) -> Self:
        """Compare the inputs of an earlier and a later version, in that order."""
        tables = [_read_sources(version) for version in versions]
        old, new = map(_describe_sources, manifests, tables, strict=True)
        changes = {name: "added" for name in new if name not in old}
        changes |= {name: "withdrawn" for name in old if name not in new}
        if manifests[0].has_comparable_digests(manifests[1]):
            changes |= {name: "changed" for name in new if name in old and old[name] != new[name]}
        names = set(changes).union(
            *(table.index[table.kind == "survey"] for table in tables if table is not None)
        )
        positions = [
            _SourcePositions.from_version(version, table, names)
            for version, table in zip(versions, tables, strict=True)
        ]
        return cls(_list_global_causes(*manifests), changes, positions)

    def find_nearest_sources(
        self, spec: GridSpec, window: Window, block_side: int, lon: Array, lat: Array
    ) -> pd.Categorical:
        """Name the nearest changed source to each position in `window`; NaN if none is near.

        Measurements are located to blocks of `block_side` cells a side.
        """
        radius_km = SHARED_CAUSE_RADIUS_KM if self.global_causes else SOLE_CAUSE_RADIUS_KM
        padded = spec.select_window(spec.pad_window_km(window, radius_km))
        tables = [source.read(padded, block_side * spec.lat.step) for source in self.positions]
        tables = [table for table in tables if len(table)]
        if not tables:
            return pd.Categorical([None] * len(lon), pd.Index([], "str"))
        points = pd.concat(tables, keys=range(len(tables)), names=["version", None])
        totals = points.groupby(["name", "version"])[["size", "sum"]].sum().reset_index()
        differing = totals.drop_duplicates(["name", "size", "sum"], keep=False).name
        points = points[points.name.isin([*self.source_changes, *differing])]
        codes, names = pd.factorize(points.name)
        tree = KDTree(to_cartesian(points.lon, points.lat), balanced_tree=False)
        nearest = tree.query(to_cartesian(lon, lat), distance_upper_bound=radius_km)[1]
        return pd.Categorical.from_codes(np.append(codes, -1)[nearest], names)
