"""Deferred imports leave the caller's garbage collector as it was."""

import pytest
from support import run_python


@pytest.mark.parametrize(
    ("setup", "expected"),
    [("pass", "True False"), ("gc.disable()", "False False"), ("gc.freeze()", "True True")],
)
def test_collector_state_survives_first_use_of_a_function(setup, expected):
    process = run_python(
        f"import gc, oceangrid; {setup}; oceangrid.init; "
        "print(gc.isenabled(), gc.get_freeze_count() > 0)"
    )
    assert process.stdout.strip() == expected
