"""The DenseNet architecture."""

import pytest
import torch
from torch.nn import functional

from oceangrid.methods.densenet.network import Transition, build_densenet


@pytest.mark.parametrize(("input_size", "output_size"), [(16, 8), (4, 2), (2, 2), (1, 1)])
def test_transition_is_convolution_then_pooling_of_maps_larger_than_two(input_size, output_size):
    transition = Transition(8).eval()
    x = torch.randn(3, 8, input_size, input_size)
    (weight,) = transition.parameters()
    unpooled = torch.einsum("oi,biyx->boyx", weight[..., 0, 0], x)
    torch.testing.assert_close(transition(x), functional.adaptive_avg_pool2d(unpooled, output_size))


def test_densenet_has_blocks_of_three_six_and_three_layers():
    initials = "".join(type(layer).__name__[0] for layer in build_densenet().body)
    assert initials == "DDDTDDDDDDTDDD"


def test_bfloat16_features_are_close_to_float32():
    torch.manual_seed(0)
    network = build_densenet().to(memory_format=torch.channels_last)
    patches = torch.randn(40, 16, 16, 9)
    network(patches)  # updates the batch normalization statistics
    features = []
    network.body.register_forward_hook(lambda _, __, output: features.append(output.float()))
    with torch.no_grad():
        for use_bfloat16 in (False, True):
            network.eval()(patches, use_bfloat16)
    assert (features[1] - features[0]).std() < 0.02 * features[0].std()
