"""The two tasks, and the roles of their input grids."""

from dataclasses import dataclass

from oceangrid.errors import ParameterError, format_suggestion

ROLES = (
    "reference",
    "gravity",
    "vgg",
    "xi",
    "eta",
    "geoid",
    "mss",
    "mdt",
    "bathymetry",
    "sediment",
    "screen",
    "tid",
    "mask",
)
# Categorical grids, sampled by nearest neighbour. Either one defines the ocean mask.
CODE_ROLES = ("mask", "tid")
MAX_DRYING_HEIGHT_M = 20.0  # above chart datum; the largest tidal range is 16 m


@dataclass(frozen=True)
class Task:
    """The physical quantity that a job maps.

    Attributes
    ----------
    name : str
        The value of `task` in a recipe.
    quantity : str
        Name of the output variable.
    units : str
        Unit of `quantity`: "m" or "mGal".
    long_name : str
        CF `long_name` of the output variable.
    elevation_role : str
        Role of the input grid that contains elevation.
    limits : tuple of float
        Minimum and maximum physically possible measurement at sea, in `units`.
    """

    name: str
    quantity: str
    units: str
    long_name: str
    elevation_role: str
    limits: tuple[float, float]

    def get_role_quantity(self, role: str) -> str:
        """Return the name of the quantity that the grid with `role` contains."""
        return self.quantity if role == "reference" else role


BATHYMETRY = Task(
    "bathymetry", "elevation", "m", "elevation above sea level", "reference", (-11_500, 0)
)
GRAVITY = Task("gravity", "gravity", "mGal", "free-air gravity anomaly", "bathymetry", (-700, 990))
TASKS = {task.name: task for task in (BATHYMETRY, GRAVITY)}


def find_task(name: str) -> Task:
    """Return the task named `name`, or raise ParameterError."""
    if name not in TASKS:
        raise ParameterError(f"Invalid task={name!r}. {format_suggestion(name, TASKS)}")
    return TASKS[name]
