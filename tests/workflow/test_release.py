"""The release gate."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from projects import flip_bit
from support import compute_rms, read_file_tree
from typer.testing import CliRunner

import oceangrid as og
from oceangrid.cli import app
from oceangrid.config.recipe import ReleaseConfig
from oceangrid.storage.path import StoragePath
from oceangrid.storage.records import ValidationScores
from oceangrid.storage.tables import write_table
from oceangrid.storage.versions import Version
from oceangrid.validation.bootstrap import compute_bootstrap_intervals
from oceangrid.workflow.release import ScoredVersion, evaluate_release_gate

BLOCK_COUNT = 60
POINTS_PER_BLOCK = 30


def build_scores(rmse, reference_rmse, interval, **keys):
    scores = {"model": {"n": 9, "rmse": rmse}, "reference": {"n": 9, "rmse": reference_rmse}}
    return ValidationScores.model_validate(
        {"split": "blocks", "units": "m", "trained_on": 36, "withheld": 9, "refitted": True}
        | {"scores": scores, "change_interval": interval}
        | keys
    )


def build_version(
    directory, validation, model_digest="a", split="blocks", reference_digest="r", spacing="1m"
):
    manifest = SimpleNamespace(
        recipe={"validation": {"split": split, "block_km": 50.0}, "spacing": spacing},
        model_digest=model_digest,
        grid_digests={"reference": reference_digest},
    )
    return ScoredVersion(Version(StoragePath.from_path(directory)), manifest, validation)


def simulate_version(directory, blocks, error_scale, seed, manifest_keys=None, **keys):
    """A version whose errors are `error_scale` of the reference's, with 10% noise per block.

    `error_scale` is a number, or an array with one for each block.
    """
    block = np.repeat(np.arange(BLOCK_COUNT), POINTS_PER_BLOCK)
    shared = np.random.default_rng(0)
    reference_error = (
        shared.normal(0, 100, block.size) * shared.lognormal(0, 0.5, BLOCK_COUNT)[block]
    )
    noise = np.random.default_rng(seed).lognormal(0, 0.1, BLOCK_COUNT)[block]
    table = pd.DataFrame({"lon": block + np.linspace(0, 0.05, block.size), "lat": 0.1})
    table["value"] = -4000.0
    table["grid:reference"] = table.value + reference_error
    table["grid:model"] = (
        table.value + reference_error * (error_scale * np.ones(BLOCK_COUNT))[block] * noise
    )
    is_withheld = np.isin(block, blocks)
    table = table[is_withheld]
    intervals = compute_bootstrap_intervals(table, block[is_withheld])
    rmses = [compute_rms(table[f"grid:{name}"] - table.value) for name in ("model", "reference")]
    interval = intervals.loc["model", ["change_low", "change_high"]].tolist()
    scored = build_version(directory, build_scores(*rmses, interval, **keys), **manifest_keys or {})
    write_table(scored.version.withheld, table)
    return scored


@pytest.mark.parametrize(
    ("rmse", "reference_rmse", "interval", "margin", "expected"),
    [
        (230, 100, (90, 170), None, "130.0% worse than the reference, and the margin is 5.0%"),
        (106, 100, (2, 10), None, "6.0% worse than the reference"),
        (104, 100, (2, 6), None, None),  # within the margin
        (120, 100, (-3, 45), None, None),  # within chance
        (120, 100, (10, 30), 0.25, None),
        (2e-4, 1e-4, (5e-5, 2e-4), 0, None),  # rounding
        (0, 0, (0, 0), 0, None),
        (40, 0, (30, 50), None, "40.0 m worse than the reference"),
        (None, None, None, None, None),  # no point could be scored
    ],
)
def test_gate_against_reference(tmp_path, rmse, reference_rmse, interval, margin, expected):
    release = None if margin is None else ReleaseConfig(margin=margin)
    candidate = build_version(tmp_path, build_scores(rmse, reference_rmse, interval))
    reason = evaluate_release_gate(release, candidate, None)
    assert reason is None if expected is None else expected in reason


@pytest.mark.parametrize(("rmse", "is_held_back"), [(135, False), (230, True)])
def test_gate_allows_for_the_relief_within_coarse_cells(tmp_path, rmse, is_held_back):
    validation = build_scores(rmse, 100, (rmse - 110, rmse - 90), subcell_rms=100)
    reason = evaluate_release_gate(None, build_version(tmp_path, validation), None)
    assert bool(reason) == is_held_back


@pytest.mark.parametrize(
    "blocks", [range(12), range(4, 16), range(30, 42)], ids=["same", "overlapping", "disjoint"]
)
def test_gate_holds_back_clear_loss_against_latest(tmp_path, blocks):
    latest = simulate_version(tmp_path / "latest", range(12), 0.5, seed=1)
    candidate = simulate_version(tmp_path / "candidate", blocks, 0.9, seed=2)
    assert "worse than the latest version" in evaluate_release_gate(None, candidate, latest)


@pytest.mark.parametrize(
    ("failing_blocks", "is_held_back"), [(range(20, 25), False), (range(0, 60, 12), True)]
)
@pytest.mark.parametrize("has_latest", [False, True])
def test_gate_is_not_decided_by_one_location(tmp_path, failing_blocks, is_held_back, has_latest):
    blocks = range(BLOCK_COUNT)
    scales = np.where(np.isin(blocks, failing_blocks), 10, 0.9)
    candidate = simulate_version(tmp_path / "candidate", blocks, scales, seed=1)
    latest = simulate_version(tmp_path / "latest", blocks, 0.9, seed=1) if has_latest else None
    assert candidate.validation.change_interval[0] > 0
    assert bool(evaluate_release_gate(None, candidate, latest)) == is_held_back


def test_gate_passes_equal_models_that_withhold_different_points(tmp_path):
    """In many of these pairs, the candidate's RMSE is over 5% higher by chance."""
    rng = np.random.default_rng(0)
    higher_count = 0
    for trial in range(40):
        latest, candidate = (
            simulate_version(
                tmp_path / f"{index}", rng.choice(30, 12, False), 0.6, 2 * trial + index
            )
            for index in range(2)
        )
        higher_count += candidate.validation.get_rmse("model") > 1.05 * latest.validation.get_rmse(
            "model"
        )
        assert evaluate_release_gate(None, candidate, latest) is None
    assert higher_count >= 10


@pytest.mark.parametrize(
    ("blocks", "easier_test"),
    [
        (range(12), {"trained_cruises": ["a"], "manifest_keys": {"model_digest": "frozen"}}),
        (range(12), {"manifest_keys": {"split": "random"}}),
        (range(12), {"manifest_keys": {"spacing": "15s"}}),
        (range(12), {"contamination": "the TID grid marks them as measured"}),
        (range(30, 42), {"manifest_keys": {"reference_digest": "a worse reference"}}),
    ],
)
def test_gate_ignores_latest_version_that_had_an_easier_test(tmp_path, blocks, easier_test):
    latest = simulate_version(tmp_path / "latest", blocks, 0.5, seed=1, **easier_test)
    candidate = simulate_version(tmp_path / "candidate", range(12), 0.9, seed=2)
    assert evaluate_release_gate(None, candidate, latest) is None


def test_default_gate_holds_back_untrained_network_until_promoted(project):
    project.update_recipe(
        grids={"reference": "reference.nc", "gravity": "gravity.nc"},
        validation={"split": "blocks", "block_km": 15},
        model={"method": "densenet", "epochs": 1, "stride": 4, "max_samples": 128},
    )
    process = CliRunner().invoke(app, ["run", str(project.recipe), "--json", "--workers", "1"])
    result = json.loads(process.stdout)
    assert (process.exit_code, result["status"]) == (3, "held-back")
    assert "worse than the reference" in result["held_back"]
    assert og.info(project.output)["version"] == project.first_version
    assert og.open(project.output, result["version"]).method == "densenet"
    before = read_file_tree(project.output)
    assert project.run().status == "held-back"
    assert read_file_tree(project.output) == before

    og.promote(project.output, result["version"])
    rerun = project.run()
    assert (rerun.status, rerun.version, rerun.held_back) == ("unchanged", result["version"], None)
    flip_bit(project.get_version_directory() / "grid.zarr/elevation/c/0/0")
    assert project.run(repair=True).status == "published"
    assert og.verify(project.output) == []
