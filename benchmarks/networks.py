"""Throughput of the papers' networks against eager torch and scikit-learn, on simulated data.

oceangrid is timed through `og.fit` and `Model.predict`, so its rates include feature extraction.
Training time is the difference between a long and a short fit.
"""

import logging
import resource
import warnings
from typing import NamedTuple

import numpy as np
import torch
import xarray as xr
from harness import (
    build_baseline_densenet,
    generate_patches,
    measure_eager_rate,
    measure_seconds,
    print_comparison,
    print_machine,
)
from sklearn.neural_network import MLPRegressor

import oceangrid as og
from oceangrid.analysis.synthetic import SyntheticSeafloor
from oceangrid.methods.mlp.method import Mlp
from oceangrid.methods.mlp.network import Perceptron
from oceangrid.parallel.cluster import connect_cluster

TIMED_EPOCH_COUNT = 2
PREDICTION_REGION = [-30.3, -28.5, -1.8, 1.8]


class Throughput(NamedTuple):
    """Samples per second in `training`, and cells per second in `prediction`."""

    training: float
    prediction: float


def measure_eager_training_rate() -> float:
    """Measure patches per second of eager float32 DenseNet training."""
    network = build_baseline_densenet().train()
    patches = generate_patches(128)
    optimiser = torch.optim.Adam(network.parameters(), 3e-4)

    def run_steps() -> None:
        for _ in range(5):
            optimiser.zero_grad()
            network(patches).square().mean().backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()

    return 5 * 128 / measure_seconds(run_steps, 3)


def measure_scikit_learn_rate() -> float:
    """Measure points per second of `MLPRegressor` training with the paper's settings."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1280, 384))
    y = rng.normal(size=1280)
    method = Mlp()
    regressor = MLPRegressor(
        hidden_layer_sizes=method.hidden,
        activation="tanh",
        alpha=method.alpha,
        batch_size=method.batch,
        learning_rate_init=method.learning_rate,
    )
    return len(x) / measure_seconds(lambda: regressor.partial_fit(x, y), 3)


def measure_throughput(
    method: str, task: str, grids: dict, truth: xr.DataArray, seafloor: SyntheticSeafloor
) -> Throughput:
    """Measure the throughput of `method`, and print its memory use and bfloat16 error."""
    models = []
    tracks = seafloor.simulate_cruises(8)
    with connect_cluster() as client:

        def fit_model(epochs: int) -> None:
            options = {"method": method, "split": "none", "epochs": epochs}
            models.append(og.fit(grids, tracks, task, client=client, **options))

        fit_model(1)  # warm-up
        long_seconds = measure_seconds(lambda: fit_model(1 + TIMED_EPOCH_COUNT))
        short_seconds = measure_seconds(lambda: fit_model(1))
    # Smoothing requires a halo; without it there is exactly one patch per cell.
    model = models[1].with_settings({"smoothing": 0} if method == "densenet" else {})
    tables = model.state.parameters.tables
    if method == "mlp":
        sample_count = sum(row["n"] for row in tables["training accuracy"])
    else:
        sample_count = sum(row["training"] for row in tables["curvature classes"])

    quantity = model.task.quantity
    grid = model.predict(grids, PREDICTION_REGION, tile=108)[quantity]
    prediction_rate = grid.size / measure_seconds(grid.compute, 2)
    print(f"{method}: peak memory so far {resource.getrusage(0).ru_maxrss / 2**20:.2f} GiB")
    float32_model = model.with_settings({"precision": "float32"})
    float32_grid = float32_model.predict(grids, PREDICTION_REGION, tile=108)[quantity]
    difference = (grid - float32_grid).values
    rmse = float(np.std(float32_grid - truth.interp_like(float32_grid)))
    print(
        f"{method}: the result differs from float32 by {np.std(difference) / rmse:.2%} of its "
        f"RMSE (maximum {abs(difference).max() / rmse:.2%})"
    )
    training_rate = sample_count * TIMED_EPOCH_COUNT / (long_seconds - short_seconds)
    return Throughput(training_rate, prediction_rate)


def main() -> None:
    print_machine()
    logging.basicConfig(level=logging.ERROR)
    warnings.simplefilter("ignore")
    seafloor = SyntheticSeafloor.simulate(seed=7)
    elevation = seafloor.build_grid("elevation", 1 / 60)
    gravity = seafloor.build_grid("altimetry", 1 / 60)

    grids = {"reference": seafloor.build_grid("blurred elevation", 3 / 60), "gravity": gravity}
    densenet = measure_throughput("densenet", "bathymetry", grids, elevation, seafloor)
    grids = {
        "reference": gravity,
        "bathymetry": elevation,
        "sediment": abs(elevation),
        "geoid": (gravity / 100).assign_attrs(units="m"),
    }
    true_gravity = seafloor.build_grid("gravity", 1 / 60)
    mlp = measure_throughput("mlp", "gravity", grids, true_gravity, seafloor)

    baseline = measure_eager_training_rate()
    print_comparison("DenseNet training", densenet.training, "eager float32", baseline, "patches/s")
    baseline = measure_eager_rate(build_baseline_densenet(), generate_patches)
    print_comparison(
        "DenseNet prediction", densenet.prediction, "eager float32", baseline, "patches/s"
    )
    print_comparison(
        "MLP training", mlp.training, "scikit-learn", measure_scikit_learn_rate(), "points/s"
    )
    baseline = measure_eager_rate(Perceptron(Mlp().hidden), lambda count: torch.randn(count, 384))
    print_comparison("MLP prediction", mlp.prediction, "eager float32", baseline, "cells/s")


if __name__ == "__main__":
    main()
