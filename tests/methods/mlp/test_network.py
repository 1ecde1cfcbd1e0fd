"""The perceptron, against the paper's size and scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn.neural_network import MLPRegressor

from oceangrid.methods.mlp.network import Perceptron, build_optimiser


def test_parameter_count_matches_paper():
    network = Perceptron((512, 1024, 2048, 1024, 512))
    assert sum(weight.numel() for weight in network.parameters()) == 5_445_121


def test_loss_and_optimiser_steps_match_scikit_learn():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(64, 384))
    y = rng.normal(size=64)
    alpha = 3.0
    learning_rate = 1e-3
    network = Perceptron((16, 8)).double()
    regressor = MLPRegressor(
        hidden_layer_sizes=(16, 8), activation="tanh", alpha=alpha, learning_rate_init=learning_rate
    ).partial_fit(x, y)
    regressor.coefs_ = [layer.weight.detach().numpy().T.copy() for layer in network.layers]
    regressor.intercepts_ = [layer.bias.detach().numpy().copy() for layer in network.layers]
    # With a warm start, each `fit` keeps these weights and starts with a new Adam state.
    regressor.set_params(warm_start=True, max_iter=10, tol=0)
    with pytest.warns(UserWarning, match="Maximum iterations"):
        expected_losses = regressor.fit(x, y).loss_curve_[1:]

    network.head.float()
    optimiser = build_optimiser(network, learning_rate, alpha, 64)
    actual_losses = []
    for _ in range(10):
        optimiser.zero_grad()
        misfit = (network(torch.tensor(x)) - torch.tensor(y)).square().mean() / 2
        actual_losses.append((misfit + network.compute_l2_penalty(alpha, 64)).item())
        misfit.backward()
        optimiser.step()
    assert actual_losses == pytest.approx(expected_losses, rel=1e-3)
