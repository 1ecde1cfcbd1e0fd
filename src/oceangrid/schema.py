"""The values of the point table's `flag` column. docs/architecture.md lists all columns.

In memory the measurement is `value`. From the levelling stage on it is levelled: `correction` has
been subtracted. In `tracks.parquet` the measurement is named `elevation` or `gravity` and is raw,
so the levelled value of a stored row is that column minus `correction`.
"""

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
