"""The network and its lattices."""

import numpy as np
import pytest
import torch

from oceangrid.methods.pretrained.features import CHANNEL_COUNT
from oceangrid.methods.pretrained.lattice import ALIGNMENT, Lattice, compute_zone_positions
from oceangrid.methods.pretrained.network import NETWORK_HALO, apply_network
from oceangrid.methods.pretrained.prior import DEFAULT_DIRECTORY, Prior
from oceangrid.methods.pretrained.training import TORCH_OPERATIONS


@pytest.fixture(scope="module")
def weights():
    return {
        name: array.astype("f4") for name, array in Prior.load(DEFAULT_DIRECTORY).weights.items()
    }


@pytest.fixture(scope="module")
def channels():
    return np.random.default_rng(0).normal(size=(CHANNEL_COUNT, 8, 120)).astype("f4")


def test_shipped_prior_is_small():
    assert sum(file.size for file in DEFAULT_DIRECTORY.list_children()) <= 2_000_000


def test_numpy_and_torch_agree(weights, channels):
    tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
    expected = apply_network(tensors, torch.from_numpy(channels)[None], TORCH_OPERATIONS)
    for actual, tensor in zip(apply_network(weights, channels), expected, strict=True):
        np.testing.assert_allclose(actual, tensor[0], rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("column", range(60, 60 + ALIGNMENT))
def test_halo_contains_the_receptive_field(weights, channels, column):
    changed = channels.copy()
    changed[:, :, column] += 100
    before, after = (apply_network(weights, values).correction for values in (channels, changed))
    distances = abs(np.flatnonzero((before != after).any(axis=0)) - column)
    assert NETWORK_HALO - 2 * ALIGNMENT < distances.max() <= NETWORK_HALO


def test_cells_stay_about_square_up_to_88_degrees():
    lat = np.linspace(-88, 88, 500)
    positions = compute_zone_positions(lat)
    for zones in (np.floor(positions), np.ceil(positions)):
        specs = [Lattice(0, int(zone)).spec for zone in zones]
        aspects = np.cos(np.radians(lat)) * [spec.lon.step / spec.lat.step for spec in specs]
        assert 0.43 < aspects.min() <= aspects.max() < 1.01
