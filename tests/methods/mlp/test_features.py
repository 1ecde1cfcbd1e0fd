"""The MLP's input patches, against planar fields."""

import numpy as np
from support import make_grid

from oceangrid.grid.xarray_adapter import to_lazy_grid
from oceangrid.methods.mlp.features import gather_patches


def test_patch_is_point_minus_node_for_offsets_minus_three_to_four():
    lon, lat = np.arange(-60, 61) / 60, np.arange(540, 661) / 60
    slopes = {
        "reference": (3, 5),
        "mss": (7, 1),
        "mdt": (2, 2),
        "bathymetry": (-9, 0),
        "sediment": (0, 4),
    }
    grids = {
        role: to_lazy_grid(make_grid(lambda x, y, s=slope: s[0] * x + s[1] * y, lon, lat))
        for role, slope in slopes.items()
    }
    patches = gather_patches(grids, 1 / 60, np.array([600.25]), np.array([-2.25]))
    east, north = np.meshgrid(0.75 - np.arange(-3, 5), 0.25 - np.arange(-3, 5))
    channel_slopes = [(1, 0), (0, 1), (3, 5), (5, -1), (-9, 0), (0, 4)]
    expected = np.stack([(a * east + b * north) / 60 for a, b in channel_slopes], axis=-1)
    assert patches.size == 384
    np.testing.assert_allclose(patches[0], expected, atol=2e-5)
