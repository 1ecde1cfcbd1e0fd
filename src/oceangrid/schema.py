"""The columns of the point table, and the values of its `flag` column.

In memory the measurement is `value`. From the levelling stage on it is levelled: `correction` has
been subtracted. In `tracks.parquet` the measurement is named `elevation` or `gravity` and is raw,
so the levelled value of a stored row is that column minus `correction`.
"""

from dataclasses import dataclass
from enum import StrEnum


class QualityFlag(StrEnum):
    """Why a point is not used. The values are stored in `tracks.parquet` and must not change."""

    ACCEPTED = ""
    NO_REFERENCE = "no reference"
    IMPOSSIBLE_VALUE = "impossible value"
    EXCLUDED = "excluded"
    SUSPECT_NAVIGATION = "doubted navigation"
    NO_POSITION = "no position"
    IMPOSSIBLE_SPEED = "impossible speed"
    ON_LAND = "on land"
    REPEATED_CRUISE = "repeated cruise"
    SPIKE = "spike"
    OFFSET_SEGMENT = "wrong stretch"
    FATHOMS_FOR_METRES = "fathoms for metres"
    FEET_FOR_METRES = "feet for metres"
    DOUBLED_DEPTH = "doubled depth"
    HALVED_DEPTH = "halved depth"
    WRAPPED_TRAVEL_TIME = "wrapped travel time"
    CONTRADICTED = "contradicted"  # independent evidence supports a source that disagrees
    HELD_OUT = "held out"  # only in outputs of format 1, whose ledger could reject a cruise


class Stage(StrEnum):
    """The processing stage that adds a column, in pipeline order."""

    READING = "reading"
    SELECTION = "selection"
    SCREENING = "screening"
    LEVELLING = "levelling"
    TRAINING = "training"


@dataclass(frozen=True)
class PointColumn:
    """One column of the point table.

    Attributes
    ----------
    name : str
        Column name.
    dtype : str
        pandas dtype.
    unit : str
        Physical unit; empty if the column has none.
    stage : Stage
        The stage that adds the column.
    description : str
        Meaning of the values.
    is_stored : bool
        Whether `tracks.parquet` holds the column under this name.
    is_optional : bool
        Whether the column is present only for some inputs or methods.
    """

    name: str
    dtype: str
    unit: str
    stage: Stage
    description: str
    is_stored: bool = True
    is_optional: bool = False


QUANTITY_UNIT = "m or mGal"

# fmt: off
POINT_SCHEMA = (
    PointColumn("lon", "float64", "degrees east", Stage.READING,
                "Longitude; after selection, within 180° of the region's centre."),
    PointColumn("lat", "float64", "degrees north", Stage.READING, "Latitude."),
    PointColumn("time", "datetime64", "UTC", Stage.READING, "Time of measurement; NaT if unknown."),
    PointColumn("cruise", "str", "", Stage.READING, "Name of the cruise or survey."),
    PointColumn("elevation", "float64", "m", Stage.READING,
                "Raw sounding, stored for bathymetry; positive up after screening.",
                is_optional=True),
    PointColumn("gravity", "float64", "mGal", Stage.READING,
                "Raw free-air anomaly, stored for gravity; `correction` is not subtracted.",
                is_optional=True),
    PointColumn("doubted", "bool", "", Stage.READING,
                "The data centre marks the navigation as suspect; screening turns it into a flag.",
                is_stored=False, is_optional=True),
    PointColumn("uncertainty", "float64", QUANTITY_UNIT, Stage.READING,
                "One standard deviation, from the file or recipe; NaN where not given.",
                is_optional=True),
    PointColumn("priority", "int64", "", Stage.READING,
                "In a cell, the highest priority supersedes the others; 0 by default, and -1 for "
                "an interpolated survey.",
                is_optional=True),
    PointColumn("file", "str", "", Stage.READING, "Path or URL of the file; empty for a table."),
    PointColumn("row", "int64", "", Stage.READING,
                "Index from 0 among the rows that `read_tracks` returns for the file; for a grid, "
                "among all nodes, by ascending row and column."),
    PointColumn("track", "str", "", Stage.SELECTION,
                "The cruise, or `cruise:n` for one of its continuous parts."),
    PointColumn("value", "float64", QUANTITY_UNIT, Stage.SELECTION,
                "The measurement in memory: raw until levelling, then minus `correction`.",
                is_stored=False),
    PointColumn("digest", "str", "", Stage.SELECTION,
                "Hash of the cruise's points and screening rules."),
    PointColumn("number", "int64", "", Stage.SELECTION,
                "Index of the point within its cruise.", is_stored=False),
    PointColumn("reference", "float32", QUANTITY_UNIT, Stage.SCREENING,
                "The reference grid at the point; NaN without one."),
    PointColumn("water_level", "float64", "m", Stage.SCREENING,
                "Surface elevation of the nearest water body, for soundings of a job with a lake.",
                is_optional=True),
    PointColumn("flag", "str", "", Stage.SCREENING, "A `QualityFlag` value; empty if accepted."),
    PointColumn("correction", "float64", QUANTITY_UNIT, Stage.LEVELLING,
                "Bias and drift to subtract from the raw value; NaN for an unused point."),
    PointColumn("noise", "float64", QUANTITY_UNIT, Stage.LEVELLING,
                "Estimated standard error of the measurement."),
    PointColumn("residual", "float64", QUANTITY_UNIT, Stage.LEVELLING,
                "Levelled `value` minus `reference`, or `value` without one.", is_stored=False),
    PointColumn("withheld", "bool", "", Stage.TRAINING, "Validation withheld the point."),
    PointColumn("edited", "bool", "", Stage.TRAINING,
                "The 3σ rule of `densenet` or `mlp` rejects the point.", is_optional=True),
    PointColumn("zone", "str", "", Stage.TRAINING,
                "Coastal or offshore zone, for `mlp`.", is_optional=True),
    PointColumn("stratum", "int64", "", Stage.TRAINING,
                "Class for a stratified split.", is_stored=False, is_optional=True),
    PointColumn("curvature", "float64", "", Stage.TRAINING,
                "Normalised absolute Laplacian of the reference, for `densenet`.",
                is_stored=False, is_optional=True),
)
# fmt: on


def format_schema_table() -> str:
    """Format `POINT_SCHEMA` as a Markdown table."""
    lines = ["| Column | Type | Unit | Stage | Stored | Meaning |", "|---|---|---|---|---|---|"]
    for column in POINT_SCHEMA:
        storage = "if present" if column.is_optional else "yes"
        cells = [f"`{column.name}`", column.dtype, column.unit, column.stage]
        cells += [storage if column.is_stored else "no", column.description]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
