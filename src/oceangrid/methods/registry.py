"""The methods by name."""

from oceangrid.errors import ParameterError, format_suggestion
from oceangrid.methods.base import Method
from oceangrid.methods.classical.method import Ggm, Kriging, SmithSandwell
from oceangrid.methods.densenet.method import Cnn, DenseNet
from oceangrid.methods.hybrid.method import Hybrid
from oceangrid.methods.mlp.method import Mlp

METHODS: dict[str, type[Method]] = {
    method.name: method for method in (Hybrid, DenseNet, Cnn, Mlp, Kriging, Ggm, SmithSandwell)
}
DEFAULT = Hybrid.name


def find_method(name: object) -> type[Method]:
    """Return the method called `name`, in any letter case."""
    if str(name).lower() not in METHODS:
        raise ParameterError(f"There is no method {name!r}. {format_suggestion(name, METHODS)}")
    return METHODS[str(name).lower()]
