"""The scores that a run reports are ones that its published grid meets."""

from pathlib import Path

import numpy as np
import pandas as pd
from support import compute_rms

import oceangrid as og


def compute_published_rmse(result, quantity):
    """Compare the published grid with the stored, levelled values of the scored points."""
    points = pd.read_parquet(Path(result.output) / "versions" / result.version / "tracks.parquet")
    points = points[points.withheld & (points.flag == "")]
    values = og.sample(og.open(result.output)[quantity], points.lon, points.lat)
    errors = np.asarray(values - (points[quantity] - points.correction))
    return compute_rms(errors[np.isfinite(errors)])


def test_published_gravity_meets_its_reported_score(data, tmp_path, client):
    directory = data / "indian_ocean"
    recipe = {
        "task": "gravity",
        "region": [96, 101, -6, -1],
        "spacing": "2m",
        "output": tmp_path / "out",
        "grids": {
            "reference": directory / "egm2008_2.5m.nc",
            "bathymetry": directory / "etopo1_6m.nc",
        },
        "tracks": {"paths": [directory / "tracks"]},
    }
    result = og.run(recipe, client)
    reported_rmse = result.validation["scores"]["model"]["rmse"]
    assert compute_published_rmse(result, "gravity") < reported_rmse


def test_trained_model_is_scored_on_the_tracks_at_hand(published, job, files, tmp_path):
    paths = sorted((files / "elevation").glob("*.xyz"))
    unseen = np.loadtxt(paths[1])
    unseen[:, 2] += np.random.default_rng(0).normal(0, 2, len(unseen))
    np.savetxt(tmp_path / "unseen.xyz", unseen)
    result = job.run(
        tracks={"paths": [str(paths[0]), str(tmp_path / "unseen.xyz")]},
        model={"trained": str(published.output)},
        validation={"split": "blocks", "folds": 2},
    )
    scores = result.validation["scores"]["model"]
    training_scores = published.result.validation["scores"]["model"]
    assert 0 < scores["n"] < training_scores["n"]
    assert result.validation["trained_cruises"] == [paths[0].stem]
    assert f"training data included {paths[0].stem}" in str(result)
    # The published grid honours the scored points, so they were hidden from the scored one.
    assert compute_published_rmse(result, "elevation") < 0.5 * scores["rmse"]


def test_gebco_keeps_its_measured_cells(data, tmp_path, client):
    grids = {
        role: data / "multibeam" / f"grand_banks_gebco2026_{name}.tif"
        for role, name in (("reference", "bathymetry"), ("tid", "tid"))
    }
    recipe = {
        "task": "bathymetry",
        "region": [-49.2, -47.45, 42.25, 43.3],
        "spacing": "15s",
        "output": tmp_path / "out",
        "grids": grids | {"gravity": data / "global" / "egm2008_gravity_5m.nc"},
    }
    assert og.run(recipe, client).status == "published"
    output = og.open(tmp_path / "out").load()
    reference, codes = (
        og.read_grid(path).reindex_like(output.elevation, method="nearest").values
        for path in grids.values()
    )
    change = output.elevation.values - reference
    assert not change[codes == 11].any()
    assert compute_rms(change[codes == 44]) < 8
    half_width = output.uncertainty.values
    assert np.median(half_width[codes == 11]) < np.median(half_width[codes == 40]) / 3
