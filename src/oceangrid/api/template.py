"""The commented recipe that `oceangrid init` writes."""

import os
from pathlib import Path

from oceangrid.errors import OutputError
from oceangrid.storage.path import StoragePath
from oceangrid.tasks import BATHYMETRY, GRAVITY, find_task

_SPACINGS = {BATHYMETRY: "15s", GRAVITY: "1m"}
_INPUTS = {
    BATHYMETRY: """\
reference = "reference.nc"    # the grid to improve, such as GEBCO: metres, negative at sea
tid = "tid.nc"                # its type identifiers; remove this line if it has none
gravity = "gravity.nc"        # altimetric free-air anomaly, mGal; optional with a reference
# gravity = { path = "fields.nc", variable = "gravity" }    # if the file holds several
# sediment = "sediment.nc"    # thickness, metres
# mask = "mask.nc"            # 0 on land; by default the TID grid, or sea level, decides

# New soundings. With a TID grid this table is optional.
[tracks]
paths = [
  "tracks/*.xyz",             # lon, lat, elevation; globs and directories work
  # "survey.tif",             # a gridded survey, in any CRS that it declares
  # { path = "harbour.xyz", crs = "EPSG:32619", uncertainty = 0.3, priority = 1 },
]""",
    GRAVITY: """\
reference = "reference.nc"    # the altimetric free-air anomaly to improve, mGal
bathymetry = "bathymetry.nc"  # metres, negative at sea; optional, but most of the gain
# reference = { path = "fields.nc", variable = "gravity" }  # if the file holds several
# sediment = "sediment.nc"    # thickness, metres
# mask = "mask.nc"            # 0 on land; by default sea level decides

[tracks]
paths = ["tracks/*.xyz"]      # lon, lat, gravity; globs and directories work""",
}
_TEMPLATE = """\
# Edit this, then run it with `oceangrid run`. Relative paths start at this file's directory.
task = "{task}"
region = [142.5, 147.5, 23, 27]  # west, east, south, north; or "global"
spacing = "{spacing}"  # "15s" is arc-seconds, "2.5m" arc-minutes, "0.1d" degrees
output = "output"                # a new or empty directory, or a URL such as "s3://bucket/name"

# Each grid keeps its own spacing, registration and longitude range.
[grids]
{inputs}

[model]
method = "hybrid"
# trained = "earlier-output"  # reuse that output's model instead of training one
# device = "auto"             # or "cpu", "cuda"

[validation]
split = "blocks"              # what is withheld for scoring: or "cruises", "random", "none"

# Further grids to score on the same withheld points.
# [compare]
# other = "other.nc"
"""


def init(path: str | os.PathLike[str] = "recipe.toml", task: str = "bathymetry") -> str:
    """Write a commented recipe to start from.

    Parameters
    ----------
    path : str or path
        A new file, or a directory in which to create recipe.toml.
    task : str
        "bathymetry" or "gravity".

    Returns
    -------
    str
        The path of the recipe.
    """
    selected = find_task(task.lower())
    file = StoragePath.from_path(path)
    if file.is_directory() or not Path(file.name).suffix:
        file /= "recipe.toml"
    if file.exists():
        raise OutputError(f"{file} exists already, and was left as it is.")
    text = _TEMPLATE.format(
        task=selected.name, spacing=_SPACINGS[selected], inputs=_INPUTS[selected]
    )
    file.write_bytes(text.encode())
    return str(file)
