"""Quality control of a point table. No point is deleted: each rejected one gets a flag."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from oceangrid.errors import InputError, format_suggestion
from oceangrid.grid.lazy import LazyGrid
from oceangrid.grid.water_level import compute_max_bed_elevation, sample_water_level
from oceangrid.numerics.jit import Array
from oceangrid.progress import log
from oceangrid.schema import QualityFlag
from oceangrid.tasks import BATHYMETRY, Task
from oceangrid.tracks.context import ScreeningContext
from oceangrid.tracks.contradiction import find_contradicted_tracks, is_contradicted_by_altimetry
from oceangrid.tracks.conventions import (
    VerticalConvention,
    detect_convention,
    report_conventions,
    validate_coordinate_order,
)
from oceangrid.tracks.corroboration import count_corroborating_points, is_supported_by_gravity
from oceangrid.tracks.duplicates import find_duplicate_points
from oceangrid.tracks.geometry import TrackGeometry, iterate_track_geometries, restrict_tracks
from oceangrid.tracks.land import find_points_on_land
from oceangrid.tracks.navigation import find_impossible_positions
from oceangrid.tracks.outliers import OutlierDetector

# Points with these flags carry no information about the quality of their cruise.
UNUSABLE_FLAGS = (
    QualityFlag.NO_REFERENCE,
    QualityFlag.IMPOSSIBLE_VALUE,
    QualityFlag.EXCLUDED,
    QualityFlag.NO_POSITION,
    QualityFlag.REPEATED_CRUISE,
)
_FLAGS = list(QualityFlag)
_MAX_EXTRAPOLATION_CELLS = 3  # beyond the edge of the reference


@dataclass(frozen=True)
class ScreeningConfig:
    """Whether to `screen` for faults, and patterns of cruises or tracks to `exclude` or `force`."""

    screen: bool = True
    exclude: tuple[str, ...] = ()
    force: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class _FlagTable:
    """Each point's flag, as an index into `_FLAGS`, and whether its cruise is forced."""

    codes: Array
    is_forced: Array

    @property
    def is_accepted(self) -> Array:
        return self.codes == _FLAGS.index(QualityFlag.ACCEPTED)

    def set_flag(self, selection: Array, flag: QualityFlag) -> None:
        """Flag the points in `selection`, a mask or indices."""
        self.codes[selection] = _FLAGS.index(flag)

    def set_fault(self, rows: Array, flag: QualityFlag) -> None:
        """Flag those of `rows` that are not forced."""
        self.set_flag(rows[~self.is_forced[rows]], flag)


def select_accepted(points: pd.DataFrame) -> pd.DataFrame:
    """Select the points without a flag."""
    return points[points.flag == QualityFlag.ACCEPTED]


def report_flags(counts: pd.Series) -> None:
    """Log the `counts` of points by flag. Raise `InputError` if no point is accepted."""
    flagged = counts.drop(QualityFlag.ACCEPTED, errors="ignore").sort_values(ascending=False)
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in flagged.items())
    if reasons and not counts.get(QualityFlag.ACCEPTED):
        raise InputError(f"None of the ship points in the region can be used: {reasons}.")
    if reasons:
        log.info("Ship points left out: %s.", reasons)


def screen_points(
    points: pd.DataFrame,
    task: Task,
    grids: Mapping[str, LazyGrid],
    config: ScreeningConfig,
    water_level: LazyGrid | None = None,
) -> pd.DataFrame:
    """Flag faulty points.

    Parameters
    ----------
    points : pandas.DataFrame
        The result of `select_points`. Additional columns are kept.
    task : Task
        The quantity that `value` holds.
    grids : mapping of str to LazyGrid
        Grids by role. `reference`, `gravity`, `tid` and `bathymetry` are used if present.
    config : ScreeningConfig
        The recipe's settings.
    water_level : LazyGrid, optional
        The surface elevation of the nearest water body, in m, if there is a lake.

    Returns
    -------
    pandas.DataFrame
        The same rows, with `reference` and `flag`, without `doubted`, and with soundings as
        elevations. Given a `water_level`, soundings get a column of that name.
    """
    reference = grids.get("reference")
    points = points.assign(reference=_sample_reference(reference, points) if reference else np.nan)
    tracks = list(iterate_track_geometries(points))
    minimum, maximum = map(np.asarray, task.limits)
    if task == BATHYMETRY:
        level = sample_water_level(water_level, points.lon, points.lat)
        points = _convert_to_elevations(points, tracks, level)
        if water_level:
            points = points.assign(water_level=level)
            maximum = compute_max_bed_elevation(level)
    flags = _FlagTable(np.zeros(len(points), np.int8), match_cruise_patterns(points, config.force))
    if reference:
        flags.set_flag(points.reference.isna().to_numpy(), QualityFlag.NO_REFERENCE)
    is_possible = points.value.between(minimum, maximum, inclusive="neither").to_numpy()
    flags.set_flag(~is_possible, QualityFlag.IMPOSSIBLE_VALUE)
    flags.set_flag(match_cruise_patterns(points, config.exclude), QualityFlag.EXCLUDED)
    is_doubted = points.pop("doubted").to_numpy(bool) & flags.is_accepted
    flags.set_fault(np.flatnonzero(is_doubted), QualityFlag.SUSPECT_NAVIGATION)
    if config.screen:
        if reference:
            validate_coordinate_order(points, flags.is_accepted & ~flags.is_forced, reference)
        context = ScreeningContext.from_elevations(points, task, grids, water_level)
        for flag_faults in (_flag_positions, _flag_outliers, _flag_contradicted_tracks):
            if tracks := restrict_tracks(tracks, flags.is_accepted):
                flag_faults(context, tracks, flags)
    return points.assign(flag=pd.array([flag.value for flag in _FLAGS], "str").take(flags.codes))


def _sample_reference(reference: LazyGrid, points: pd.DataFrame) -> Array:
    """Sample `reference`; NaN far beyond its edge."""
    lon, lat = points.lon.to_numpy(), points.lat.to_numpy()
    values = reference.sample(lon, lat, filled=True)
    for index, size in zip(reference.spec.to_indices(lon, lat), reference.spec.shape, strict=True):
        values[abs(index - size / 2) > size / 2 + _MAX_EXTRAPOLATION_CELLS] = np.nan
    return values


def _convert_to_elevations(
    points: pd.DataFrame, tracks: list[TrackGeometry], level: Array
) -> pd.DataFrame:
    """Convert `value` on the tracks that contain depths."""
    values = points.value.to_numpy(float, copy=True)
    reference = points.reference.to_numpy()
    conventions = []
    for rows in (track.rows for track in tracks):
        convention = detect_convention(values[rows], reference[rows], level[rows])
        if convention != VerticalConvention():
            values[rows] = convention.to_elevation(values[rows], level[rows])
            conventions.append((points.cruise.iloc[rows[0]], convention))
    report_conventions(conventions)
    return points.assign(value=values)


def _flag_positions(
    context: ScreeningContext, tracks: list[TrackGeometry], flags: _FlagTable
) -> None:
    is_tested = flags.is_accepted
    is_on_land = find_points_on_land(context, tracks) & is_tested
    flags.set_fault(np.flatnonzero(is_on_land), QualityFlag.ON_LAND)
    is_duplicate = find_duplicate_points(context, tracks)
    flags.set_fault(np.flatnonzero(is_duplicate), QualityFlag.REPEATED_CRUISE)
    for track in tracks:
        flags.set_fault(track.rows[find_impossible_positions(track)], QualityFlag.IMPOSSIBLE_SPEED)
    rows = np.flatnonzero((context.lat == 0) & is_tested)
    flags.set_fault(rows[context.lon[rows] % 360 == 0], QualityFlag.NO_POSITION)


def _flag_outliers(
    context: ScreeningContext, tracks: list[TrackGeometry], flags: _FlagTable
) -> None:
    detector = OutlierDetector.from_context(context, tracks)
    candidates = [candidate for track in tracks for candidate in detector.find_candidates(track)]
    if not candidates:
        return
    support = count_corroborating_points(context, candidates, tracks, detector.misfit)
    undecided = [i for i in np.flatnonzero(support == 0) if candidates[i].is_resolved_by_gravity]
    if undecided and context.task == BATHYMETRY and "gravity" in context.grids:
        support[undecided] = is_supported_by_gravity(context, [candidates[i] for i in undecided])
    for index in np.flatnonzero(support <= 0):
        flags.set_fault(candidates[index].rows, candidates[index].flag)


def _flag_contradicted_tracks(
    context: ScreeningContext, tracks: list[TrackGeometry], flags: _FlagTable
) -> None:
    if context.task != BATHYMETRY:
        for track in tracks:
            if is_contradicted_by_altimetry(context, track):
                flags.set_fault(track.rows, QualityFlag.CONTRADICTED)
        return
    is_forced = [flags.is_forced[track.rows[0]] for track in tracks]
    for index, flag in find_contradicted_tracks(context, tracks, is_forced).items():
        flags.set_fault(tracks[index].rows, flag)


def _list_matching_names(points: pd.DataFrame, pattern: str) -> list[str]:
    escaped_pattern = pattern.lower().replace("[", "[[]")
    names = dict.fromkeys([*points.cruise.unique(), *points.track.unique()])
    return [name for name in names if fnmatchcase(name.lower(), escaped_pattern)]


def match_cruise_patterns(points: pd.DataFrame, patterns: tuple[str, ...]) -> Array:
    """Mask the points whose cruise or track matches one of `patterns`, ignoring case."""
    names = [name for pattern in patterns for name in _list_matching_names(points, pattern)]
    if not names:
        return np.zeros(len(points), bool)
    return (points.cruise.isin(names) | points.track.isin(names)).to_numpy()


def warn_unmatched_patterns(points: pd.DataFrame, config: ScreeningConfig) -> None:
    """Warn of each pattern without a match. It is no error, as its cruise may be withdrawn."""
    for pattern in config.exclude + config.force:
        if not _list_matching_names(points, pattern):
            hint = format_suggestion(pattern, points.cruise.unique())
            hint = f" {hint}" if hint.startswith("Did") else ""
            log.warning("No cruise in the region matches %r.%s", pattern, hint)
