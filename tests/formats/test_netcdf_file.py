"""Opening of netCDF files."""

import gc

import numpy as np
import pytest
from support import evaluate_test_field, make_grid

import oceangrid as og


def test_truncated_classic_file_raises_without_a_warning(tmp_path, recwarn):
    gc.collect()  # the garbage of earlier tests may warn too
    recwarn.clear()
    grid = make_grid(evaluate_test_field, np.arange(50.0), np.arange(50.0))
    (tmp_path / "a.nc").write_bytes(bytes(grid.to_netcdf(engine="scipy"))[:-300])
    with pytest.raises(og.InputError, match="cut off") as error:
        og.read_grid(tmp_path / "a.nc")
    cycle = [error]
    cycle.append(cycle)
    del error, cycle
    gc.collect()
    assert [str(warning.message) for warning in recwarn] == []
