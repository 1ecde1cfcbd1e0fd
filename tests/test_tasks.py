"""Task lookup and grid roles."""

import pytest

from oceangrid.errors import ParameterError
from oceangrid.tasks import BATHYMETRY, GRAVITY, find_task


def test_find_task_returns_task_or_suggests_name():
    assert find_task("gravity") is GRAVITY
    with pytest.raises(ParameterError, match=r"task='gravty'.*Did you mean 'gravity'"):
        find_task("gravty")


def test_reference_role_contains_task_quantity():
    assert BATHYMETRY.get_role_quantity("reference") == "elevation"
    assert GRAVITY.get_role_quantity("reference") == "gravity"
    assert GRAVITY.get_role_quantity("sediment") == "sediment"
