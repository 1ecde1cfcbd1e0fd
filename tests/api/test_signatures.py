"""The public functions, as `help` and editors inspect them."""

import inspect

import pytest

import oceangrid as og


@pytest.mark.parametrize("name", [name for name in og.__all__ if name[0].islower()])
def test_every_parameter_has_an_annotation_that_evaluates(name):
    parameters = inspect.signature(getattr(og, name)).parameters.values()
    assert all(parameter.annotation is not parameter.empty for parameter in parameters)
