"""The gravity paper's MLP on a simulated coast with enough ship data in both zones."""

import sys

import numpy as np
import pandas as pd

import oceangrid as og
from oceangrid.analysis.synthetic import SyntheticSeafloor

EPOCH_COUNT = 15


def simulate_coastal_lines(seafloor: SyntheticSeafloor) -> pd.DataFrame:
    """Simulate north-south gravity lines 2 km apart on the shelf, each with a random bias."""
    rng = np.random.default_rng(0)
    lon, lat = np.meshgrid(np.arange(-31.6, -31.2, 0.018), np.arange(-1.75, 1.75, 0.009))
    line_indices = np.arange(lon.size) // len(lon)
    lon, lat = lon.T.ravel(), lat.T.ravel()
    bias = rng.normal(0, 8, lon.size)[line_indices]
    noise = rng.normal(0, 0.8, lon.size)
    points = pd.DataFrame(
        {
            "lon": lon,
            "lat": lat,
            "gravity": seafloor.sample_field("gravity", lon, lat) + bias + noise,
            "cruise": [f"line{index}" for index in line_indices],
        }
    )
    is_ocean = seafloor.sample_field("elevation", lon, lat) < -5
    return points[is_ocean & (lon > seafloor.get_region().west)]


def main() -> None:
    seafloor = SyntheticSeafloor.simulate()
    elevation = seafloor.build_grid("elevation", 1 / 60)
    grids = {
        "reference": seafloor.build_grid("altimetry", 1 / 60),
        "bathymetry": elevation,
        # The simulation has no geoid or sediment, so these inputs are constant.
        "geoid": 0 * elevation,
        "sediment": 0 * elevation,
    }
    tracks = pd.concat([seafloor.simulate_cruises(), simulate_coastal_lines(seafloor)])
    split = sys.argv[1] if sys.argv[1:] else "blocks"
    model = og.fit(grids, tracks, "gravity", method="mlp", split=split, epochs=EPOCH_COUNT)
    print("Networks:", list(model.state.parameters.networks))
    print(pd.DataFrame(model.state.parameters.tables["training accuracy"]).round(2))
    print(pd.DataFrame(model.metrics["tables"]["by zone"])[["zone", "grid", "n", "rmse"]].round(2))


if __name__ == "__main__":
    main()
