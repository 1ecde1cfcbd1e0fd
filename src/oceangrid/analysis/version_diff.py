"""Where and by how much two results differ, and which inputs caused it."""

import json
from contextlib import ExitStack

import pandas as pd
import xarray as xr
from distributed import Client

from oceangrid.analysis.context import open_executor
from oceangrid.analysis.result_source import (
    DirectoryLike,
    ResultLike,
    ResultSource,
    find_output_path,
    open_result,
)
from oceangrid.errors import OutputError, ParameterError
from oceangrid.grid.xarray_adapter import to_lazy_grid
from oceangrid.model.origin import locate_output
from oceangrid.progress import show_progress
from oceangrid.report import maps
from oceangrid.report.analysis_result import AnalysisResult
from oceangrid.storage.digests import encode_json
from oceangrid.storage.records import TileIndex
from oceangrid.storage.versions import OutputStore
from oceangrid.workflow.manifest_stage import list_changes
from oceangrid.workflow.version_diff import DEFAULT_THRESHOLD, ComparedGrid, Comparison, Difference

JSON_FILE_NAME = "diff.json"


def diff(
    source: ResultLike,
    a: str | xr.Dataset | xr.DataArray | None = None,
    b: str | None = None,
    out: DirectoryLike = None,
    *,
    threshold: float = DEFAULT_THRESHOLD,
    client: Client | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> AnalysisResult:
    """Find where and by how much two versions differ, and which inputs caused it.

    Tiles with equal checksums are not read, and the others are read one at a time. Each changed
    cell is attributed to the nearest cruise or survey that was added, withdrawn or changed.

    Parameters
    ----------
    source : str, path, dict or xarray.Dataset
        An output, its recipe, a version directory, or a Dataset. Without `a`, it is compared with
        the version that it follows.
    a : str or xarray.Dataset, optional
        A version's id. Without `b`, the older of it and `source` is subtracted from the newer.
        If it is a Dataset, the difference is `a` minus `source`.
    b : str, optional
        Another version's id. The difference is `b` minus `a`.
    out : str or path, optional
        A new or empty output directory. By default, one under the output's `studies`. The results
        for a Dataset are by default not saved.
    threshold : float
        A cell counts as changed if the difference exceeds this, in m or mGal.
    client : distributed.Client, optional
        An existing Dask client.
    workers : int, optional
        Worker count of a local cluster. By default one is started only for a large difference.
    scheduler : str, optional
        Address of a Dask scheduler.

    Returns
    -------
    AnalysisResult
        The tables "summary", "inputs" and "tiles", in m or mGal; the figure "change", if any cell
        changed; and the file "diff.json".

    Raises
    ------
    ParameterError
        If there is no earlier version to compare with, or the results have no area in common.
    OutputError
        If a version does not exist, or a tile that must be read is damaged.
    """
    if not threshold >= 0:
        raise ParameterError(f"Invalid threshold={threshold!r}: expected threshold >= 0.")
    with show_progress(), ExitStack() as stack:
        before, after = _open_pair(source, a, b)
        name = f"diff-{before.version.id if before.version else 'dataset'}"
        output_directory = (before if before.is_dataset else after).resolve_output_directory(
            out, name
        )
        comparison = Comparison(_open_grid(before), _open_grid(after), threshold)
        cell_count = sum(window.size for window in comparison.windows)
        executor = stack.enter_context(open_executor(cell_count, client, scheduler, workers))
        changes = (
            list_changes(after.manifest, before.manifest)
            if before.manifest and after.manifest
            else []
        )
        return _build_result(comparison.compute(executor), changes).save(output_directory)


def _open_pair(
    source: ResultLike, a: str | xr.Dataset | xr.DataArray | None, b: str | None
) -> tuple[ResultSource, ResultSource]:
    """Return the earlier and the later result."""
    if not isinstance(a, str | xr.Dataset | xr.DataArray | None):
        raise ParameterError(f"Invalid a={a!r}: expected the id of a version, or a Dataset.")
    if b is not None and not (isinstance(a, str) and isinstance(b, str)):
        raise ParameterError("Invalid b: expected None, unless a and b are both ids of versions.")
    if isinstance(a, xr.Dataset | xr.DataArray):
        return open_result(source), open_result(a)
    if a is not None and b is not None:
        path = locate_output(source) if isinstance(source, xr.Dataset) else find_output_path(source)
        return open_result(path, a), open_result(path, b)
    current = open_result(source)
    if not (current.version and current.manifest):
        raise ParameterError(
            "Invalid source: the Dataset belongs to no stored output. Pass a second Dataset as a."
        )
    output = OutputStore(current.version.directory.parent.parent)
    if a is not None:
        other = open_result(output.root, a)
        return (other, current) if a <= current.version.id else (current, other)
    if (parent_id := current.manifest.parent_version) is None:
        raise ParameterError(
            f"{current.version.id} is the first version of {output.root}, so there is no earlier "
            "one to compare it with."
        )
    if not output.get_version(parent_id).manifest.exists():
        raise OutputError(
            f"{current.version.id} follows {parent_id}, which has been removed. Name another "
            "version to compare it with."
        )
    return open_result(output.root, parent_id), current


def _open_grid(result: ResultSource) -> ComparedGrid:
    stored = None if result.is_dataset else result.version
    tile_index = TileIndex.read(stored.tiles) if stored else None
    return ComparedGrid(result.task, result.result, result.version, result.manifest, tile_index)


def _build_result(difference: Difference, changes: list[str]) -> AnalysisResult:
    summary = difference.summary
    tables = {"inputs": difference.inputs, "tiles": difference.tiles}
    records = {name: json.loads(table.to_json(orient="records")) for name, table in tables.items()}
    figures = {}
    if (extremes := difference.extremes) is not None:
        figures["change"], ax = maps.create_map_figure(to_lazy_grid(extremes).spec.region)
        maps.plot_grid(extremes, ax, f"after − before ({summary['units']})", "signed")
    lines = [f"{side:8}{summary[side] or 'a Dataset'}" for side in ("before", "after")]
    lines += [f"changes {'; '.join(changes)}"] * bool(changes)
    return AnalysisResult(
        "\n".join([*lines, difference.describe()]),
        tables={"summary": pd.DataFrame([summary])} | tables,
        figures=figures,
        files={JSON_FILE_NAME: encode_json(summary | {"changes": changes} | records)},
        printed=("inputs",) if summary["cells"] else (),
    )
