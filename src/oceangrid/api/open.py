"""Reading of published outputs."""

import json
from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr

from oceangrid.config.recipe import build_recorded_spec
from oceangrid.errors import ParameterError
from oceangrid.model.origin import OutputLike, attach_origin, locate_output, locate_version
from oceangrid.parallel import overviews
from oceangrid.storage.path import StoragePath
from oceangrid.storage.records import LatestPointer, Manifest, Metrics
from oceangrid.storage.versions import OutputStore, find_version
from oceangrid.storage.zarr_arrays import open_dataset
from oceangrid.workflow.ledger import read_ledger


def open(
    path: OutputLike,
    version: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    *,
    overview: int | None = None,
) -> xr.Dataset:
    """Open a result lazily.

    Parameters
    ----------
    path : str, os.PathLike or xarray.Dataset
        The `output` of a recipe, or the directory of one version: a local path or an fsspec URL.
        A Dataset from this function stands for the version that it was opened from.
    version : str, optional
        A version's id. By default, the latest.
    storage_options : dict, optional
        Options for fsspec, such as ``{"anon": True}``.
    overview : int, optional
        Open the means over blocks of this many cells a side: 8, 32, 128 and so on. Only a grid of
        over 4096 cells a side has overviews.

    Returns
    -------
    xarray.Dataset
        Dask-backed, on ascending ``(lat, lon)`` in degrees. Each variable has its `units`, and
        its CRS in the coordinate `spatial_ref`.

    Raises
    ------
    OutputError
        If there is no such version. Reading values from a missing or damaged shard also raises it.
    ParameterError
        If the grid has no such `overview`.
    """
    locate = locate_version if version is None else locate_output
    stored = find_version(locate(path, storage_options), version)
    if overview is None:
        return attach_origin(open_dataset(stored.grid), stored)
    spec = build_recorded_spec(Manifest.read(stored.manifest).recipe)
    if overview not in (factors := overviews.list_overview_factors(spec)):
        expected = f"one of {factors}" if factors else "None, as this grid has no overviews"
        raise ParameterError(f"Invalid overview={overview!r}: expected {expected}.")
    return attach_origin(open_dataset(stored.overviews / str(overview)), stored)


def versions(path: OutputLike, storage_options: Mapping[str, Any] | None = None) -> pd.DataFrame:
    """List the versions of an output.

    Parameters
    ----------
    path : str, os.PathLike or xarray.Dataset
        The `output` of a recipe, or a Dataset that `open` returned for it.
    storage_options : dict, optional
        Options for fsspec, such as ``{"anon": True}``.

    Returns
    -------
    pandas.DataFrame
        One row per version, oldest first, indexed by id. Columns: `latest` (bool), `method`, `rmse`
        and `reference_rmse` on the withheld points (m or mGal; missing if the reference contains
        them), `changes` from its parent, `held_back` (the gate's reason, or "") and `promoted_at`
        (the last promotion, or "").
    """
    output = OutputStore(locate_output(path, storage_options))
    pointer = LatestPointer.read_if_valid(output.pointer)
    if not (manifests := output.read_manifests()):
        only_version = find_version(output.root)
        manifests = {only_version: Manifest.read(only_version.manifest)}
    promotion_times = {p.version: p.promoted_at for p in output.read_promotions().values()}
    rows = []
    for version, manifest in manifests.items():
        metrics = Metrics.read_if_valid(version.metrics)
        validation = metrics.validation if metrics else None
        rows.append(
            {
                "version": version.id,
                "latest": pointer is not None and version.id == pointer.version,
                "method": manifest.method,
                "rmse": validation.get_rmse("model") if validation else None,
                "reference_rmse": validation.get_rmse("reference")
                if validation and not validation.baseline
                else None,
                "changes": "; ".join(manifest.changes),
                "held_back": manifest.hold_reason or "",
                "promoted_at": promotion_times.get(version.id, ""),
            }
        )
    return pd.DataFrame(rows).set_index("version")


def describe_output(location: StoragePath, name: str | None = None) -> dict[str, Any]:
    """Return one version's manifest, scores and ledger, and the output's history."""
    version = find_version(location, name)
    output = OutputStore(location)
    manifests = output.read_manifests().values()
    return Manifest.read(version.manifest).to_dict() | {
        "output": str(location),
        "validation": Metrics.read(version.metrics).to_dict()["validation"],
        "ledger": json.loads(read_ledger(version).to_json(orient="records")),
        "versions": [manifest.version for manifest in manifests],
        "history": [
            {"version": m.version, "changes": m.changes, "held_back": m.hold_reason}
            for m in manifests
        ],
        "promotions": [promotion.summarise() for promotion in output.read_promotions().values()],
    }
