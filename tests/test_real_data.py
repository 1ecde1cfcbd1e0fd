"""Real grids and real soundings."""

import numpy as np
import pytest
from support import compute_rms

import oceangrid as og


def test_izu_bonin_improves_on_withheld_blocks(data, tmp_path, client):
    directory = data / "izu_bonin"
    points = np.vstack([np.loadtxt(directory / name) for name in ("control.txt", "check.txt")])
    is_withheld = (np.floor(points[:, 0] * 2) + 2 * np.floor(points[:, 1] * 2)) % 5 == 0
    np.savetxt(tmp_path / "soundings.xyz", points[~is_withheld])
    grids = {"reference": "etopo1_6m.nc", "gravity": "free.txt", "sediment": "globsed_5m.nc"}
    recipe = {
        "task": "bathymetry",
        "region": [142.55, 147.35, 22.95, 27.05],
        "spacing": "1m",
        "output": tmp_path / "out",
        "grids": {role: directory / name for role, name in grids.items()},
        "tracks": {"paths": [tmp_path / "soundings.xyz"]},
    }
    scores = og.run(recipe, client).validation["scores"]
    assert scores["model"]["rmse"] < 0.85 * scores["reference"]["rmse"]
    lon, lat, depth = points[is_withheld].T
    reference_rmse = compute_rms(
        og.sample(og.read_grid(directory / "etopo1_6m.nc"), lon, lat) - depth
    )
    assert (
        compute_rms(og.sample(og.open(tmp_path / "out").elevation, lon, lat) - depth)
        < 0.75 * reference_rmse
    )


def test_mercator_text_grid_preserves_node_positions(data):
    grid = og.read_grid(data / "izu_bonin/free.txt")
    lon, lat, value = np.loadtxt(data / "izu_bonin/free.txt").T
    assert grid.shape == (279, 295)
    np.testing.assert_allclose(og.sample(grid, lon, lat, "nearest"), value, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("ETOPO1_0.1.grd", [1801, 3600]),
        ("GlobSed.nc", [2161, 4320]),
        ("egm2008_gravity_5m.nc", [2161, 4320]),
    ],
)
def test_global_grid_drops_duplicate_seam_column(data, name, shape):
    metadata = og.info(data / "global" / name)
    assert (metadata["shape"], metadata["global"]) == (shape, True)
