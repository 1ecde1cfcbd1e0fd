"""Each network's weights and errors after the bfloat16 tolerance test, and on CUDA."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from oceangrid.methods.base import MethodParameters, MethodState
from oceangrid.methods.densenet import features as densenet_features
from oceangrid.methods.densenet.network import LabelledSamples, build_plain_cnn, fit_regressor
from oceangrid.methods.mlp import features as mlp_features
from oceangrid.methods.mlp.network import PerceptronFactory, fit_perceptron
from oceangrid.methods.training import inference
from oceangrid.methods.training.dataset import open_sample_store
from oceangrid.methods.training.loop import TrainingConfig
from oceangrid.parallel.executor import SerialExecutor, Workspace
from oceangrid.storage.path import StoragePath

SAMPLE_COUNT = 16
TRAINING_CONFIG = TrainingConfig(1, SAMPLE_COUNT, 1, 0)
TARGETS = np.random.default_rng(0).normal(size=SAMPLE_COUNT)


def fit_mlp(stream, config):
    return fit_perceptron(stream, TARGETS, config, TRAINING_CONFIG, learning_rate=1e-3, alpha=0)


def fit_cnn(stream, config):
    samples = LabelledSamples(stream, TARGETS)
    return fit_regressor(samples, samples, config, TRAINING_CONFIG, 1e-3)


def generate_patches(shape):
    return np.random.default_rng(1).normal(size=(SAMPLE_COUNT, *shape)).astype("f4")


def open_stream(patches, directory):
    workspace = Workspace(SerialExecutor(), StoragePath.from_path(directory))
    indices = np.arange(SAMPLE_COUNT)
    return open_sample_store(
        workspace, lambda rows, _: patches[rows], indices, indices, patches.shape[1:], "f4", 0
    )


NETWORK_CASES = pytest.mark.parametrize(
    ("fit_network", "build_network", "shape"),
    [
        (fit_mlp, PerceptronFactory((8, 8)), mlp_features.PATCH_SHAPE),
        (fit_cnn, build_plain_cnn, densenet_features.PATCH_SHAPE),
    ],
)


@NETWORK_CASES
def test_failed_tolerance_test_keeps_unrounded_weights(
    fit_network, build_network, shape, tmp_path, monkeypatch
):
    monkeypatch.setattr(inference, "has_bfloat16", lambda _: True)
    patches = generate_patches(shape)
    config = inference.NetworkConfig(build_network, np.ones(shape[-1], "f4"), "cpu", "auto")
    with open_stream(patches, tmp_path) as stream:
        monkeypatch.setattr(inference, "MAX_TOLERANCE", np.inf)
        monkeypatch.setattr(inference, "RMS_TOLERANCE", np.inf)
        passed_fit = fit_network(stream, config)
        monkeypatch.setattr(inference, "RMS_TOLERANCE", 0)
        failed_fit = fit_network(stream, config)

    assert passed_fit.bfloat16_allowed
    assert not failed_fit.bfloat16_allowed
    weights = failed_fit.arrays["body.0.weight"]
    rounded_weights = torch.tensor(weights).bfloat16().float().numpy()
    assert (weights != rounded_weights).mean() > 0.9
    np.testing.assert_array_equal(passed_fit.arrays["body.0.weight"], rounded_weights)

    # The reported errors are those of the stored weights in float32.
    state = MethodState(MethodParameters(), failed_fit.arrays)
    runner = inference.load_runner(state, config, failed_fit.bfloat16_allowed)
    outputs = runner.predict_patches(patches.__getitem__, SAMPLE_COUNT, SAMPLE_COUNT)
    centre, scale = failed_fit.arrays.get("target", (0, 1))
    expected_errors = centre + scale * outputs - TARGETS
    np.testing.assert_allclose(np.sort(failed_fit.errors), np.sort(expected_errors), atol=1e-6)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device")
@NETWORK_CASES
def test_cuda_training_is_reproducible_and_predicts_like_cpu(
    fit_network, build_network, shape, tmp_path
):
    patches = generate_patches(shape)
    cpu_config = inference.NetworkConfig(build_network, np.ones(shape[-1], "f4"), "cpu", "float32")
    cuda_config = replace(cpu_config, device_name="cuda")
    with open_stream(patches, tmp_path) as stream:
        first_fit, second_fit = (fit_network(stream, cuda_config) for _ in range(2))
    np.testing.assert_equal(first_fit.arrays, second_fit.arrays)
    state = MethodState(MethodParameters(), first_fit.arrays)
    expected, actual = (
        inference.load_runner(state, config, False).predict_patches(
            patches.__getitem__, SAMPLE_COUNT
        )
        for config in (cpu_config, cuda_config)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5)
