"""The choice of blocks from which a large job is sampled."""

import numpy as np

from oceangrid.grid.region import Region
from oceangrid.grid.spec import GridSpec
from oceangrid.validation.sample_blocks import choose_sample_blocks

SPEC = GridSpec.from_region(Region(0, 60, -30, 30), 1 / 240)


def draw_probe(count, side_degrees, weight=1):
    lon, lat = np.random.default_rng(0).uniform(0, side_degrees, (2, count))
    return np.array([lon, lat - 30, np.full(count, weight)])


def choose_scored_keys(probe, seed=0):
    return choose_sample_blocks(probe, SPEC, seed, 10**6, is_training=False).keys


def test_small_region_is_scored_whole():
    assert choose_sample_blocks(draw_probe(1000, 6), SPEC, 0, 10**6, is_training=False) is None


def test_scored_blocks_are_few_and_survive_new_points():
    probe = draw_probe(5000, 60)
    keys = choose_scored_keys(probe)
    assert len(keys) == 12
    assert np.isin(keys, choose_scored_keys(probe[:, :-10])).all()
    assert not np.isin(keys, choose_scored_keys(probe, seed=1)).all()


def test_dense_survey_is_sampled_in_many_small_blocks_within_the_limit():
    probe = draw_probe(20_000, 4, weight=1000)
    blocks = choose_sample_blocks(probe, SPEC, 0, 400_000, is_training=True)
    assert len(blocks.keys) >= 24
    assert 350 < blocks.contains(*probe[:2]).sum() <= 400
