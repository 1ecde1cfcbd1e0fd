"""Frames, track overlays and readouts, against analytic fields and stored values."""

import tarfile
from pathlib import Path

import map_outputs
import numpy as np
import pytest
import xarray as xr
from map_outputs import evaluate_elevation
from support import make_grid

import oceangrid as og
from oceangrid.grid.region import Region
from oceangrid.viewer import layers, tracks
from oceangrid.viewer.catalog import open_catalog, select_home_region
from oceangrid.viewer.layers import LayerName, LayerRequest, render_layer
from oceangrid.viewer.readout import describe_position
from oceangrid.viewer.viewport import Viewport

ARCHIVES = Path(__file__).parent.parent / "data" / "format1"


def render_region(source, layer=LayerName.RELIEF, bounds=None, baseline=None, width=500):
    region = Region(*bounds) if bounds else source.spec.region
    viewport = Viewport.from_contents(region, width, width)
    return render_layer(LayerRequest(source, layer, viewport, baseline))


@pytest.mark.parametrize(
    ("bounds", "factor", "tolerance"),
    [
        ((-180, 180, -90, 90), 8, 20),  # half an overview cell on the steepest slope is 17 m
        ((-1000, 1000, -90, 90), 8, 60),
        ((100, 300, -60, 60), 8, 20),
        ((170, 190, -5, 5), 1, 0.01),
        ((890, 910, 80, 100), 1, 0.01),
    ],
)
def test_global_relief_matches_field_across_seam(global_output, bounds, factor, tolerance):
    frame = render_region(open_catalog(global_output).initial, bounds=bounds)
    expected = evaluate_elevation(frame.spec.lon.values, frame.spec.lat.values[:, None])
    assert frame.factor == factor
    assert frame.spec.region.east - frame.spec.region.west >= min(bounds[1] - bounds[0], 359.99)
    assert frame.values.size <= (1.5 * 500) ** 2
    np.testing.assert_allclose(frame.values, expected, atol=tolerance)


def test_view_beside_regional_grid_has_no_frame(dateline_output):
    assert render_region(open_catalog(dateline_output.path).initial, bounds=(0, 9, 0, 9)) is None


def test_change_uses_overview_if_reference_is_absent(global_output):
    source = open_catalog(global_output).initial
    whole = render_region(source, LayerName.CHANGE)
    zoomed = render_region(source, LayerName.CHANGE, (0, 5, 0, 5))
    assert (whole.note, zoomed.factor) == ("", 8)
    assert "absent.nc does not exist" in zoomed.note
    for frame in (whole, zoomed):
        np.testing.assert_allclose(frame.values, map_outputs.REFERENCE_OFFSET, atol=0.01)


def test_change_from_given_reference_is_empty_where_it_ends(dateline_output):
    reference = make_grid(evaluate_elevation, np.arange(-180, -170, 0.1), np.arange(-5, 5, 0.1))
    source = open_catalog(dateline_output.path, reference=reference).initial
    frame = render_region(source, LayerName.CHANGE)
    lon = frame.spec.lon.values
    np.testing.assert_allclose(frame.values[:, lon > 180], 25, atol=0.1)
    assert not frame.image[:, lon < 179.9, 3].any()


def test_change_scale_resolves_a_change_in_few_cells(dateline_output):
    dataset = og.open(dateline_output.path).load()
    dataset["reference"] = dataset.elevation.copy()
    dataset.elevation[5, 5:9] += 200
    frame = render_region(open_catalog(dataset).initial, LayerName.CHANGE)
    assert frame.scale.get_clim() == pytest.approx((-200, 200), abs=0.01)


def test_demo_change_matches_inputs(demo_directory):
    output = demo_directory / "output"
    reference = xr.load_dataarray(demo_directory / "reference.nc")
    result = og.open(output).elevation
    expected = result.values - reference.interp_like(result, "nearest").values
    for source in (output, demo_directory / "recipe.toml", og.open(output)):
        frame = render_region(open_catalog(source).initial, LayerName.CHANGE)
        assert frame.note == ""
        np.testing.assert_allclose(frame.values, expected, atol=0.01)


def test_change_is_refused_once_reference_is_modified(tmp_path):
    reference = make_grid(evaluate_elevation, np.arange(-1, 6, 0.1), np.arange(-1, 6, 0.1))
    reference.to_netcdf(file := tmp_path / "reference.nc")
    map_outputs.write_version(tmp_path / "out", [0, 4, 0, 4], "6m", 7, file)
    file.touch()
    frame = render_region(open_catalog(tmp_path / "out").initial, LayerName.CHANGE)
    np.testing.assert_allclose(frame.values, 7, atol=0.01)

    (reference + 1).to_netcdf(file)
    frame = render_region(open_catalog(tmp_path / "out").initial, LayerName.CHANGE)
    assert frame.layer == LayerName.RELIEF
    assert "has changed since this version was made" in frame.note


def test_predicted_dataset_has_survey_names_tracks_and_reference(demo_directory):
    roles = ("reference", "tid", "gravity")
    grids = {role: og.read_grid(demo_directory / f"{role}.nc") for role in roles}
    model = og.load_model(demo_directory / "output")
    source = open_catalog(model.predict(grids, [-29.8, -29.5, -0.2, 0.1]).load()).initial
    assert "swath" in [label for _, label in render_region(source, LayerName.SOURCE).legend]
    assert render_region(source, LayerName.CHANGE).layer == LayerName.CHANGE
    overlay = tracks.render_tracks(source, Viewport(source.spec.region, 300, 300))
    assert set(overlay.points.cruise) == {"swath"}


def test_source_keeps_survey_narrower_than_a_pixel(dateline_output):
    frame = render_region(open_catalog(dateline_output.path).initial, LayerName.SOURCE, width=20)
    assert [label for _, label in frame.legend] == ["predicted", map_outputs.SURVEY_NAME]
    (surveyed_row,) = np.flatnonzero(frame.values[:, 0] != frame.values[0, 0])
    assert surveyed_row == frame.spec.find_cells(180, map_outputs.SURVEY_SOUTH + 0.01)[0]


def test_oversized_reads_are_refused(global_output, monkeypatch):
    monkeypatch.setattr(layers, "MAX_READ_CELL_COUNT", 10**6)
    monkeypatch.setattr(tracks, "MAX_PARTITION_COUNT", 0)
    source = open_catalog(global_output).initial
    frame = render_region(source, LayerName.SOURCE)
    assert (frame.layer, "Zoom in" in frame.note) == (LayerName.RELIEF, True)
    with pytest.raises(og.ResourceError, match="Zoom in"):
        tracks.render_tracks(source, Viewport(source.spec.region, 100, 50))


def test_tracks_wrap_on_global_grid(global_output):
    viewport = Viewport(Region(178, 182, -2, 2), 400, 400)
    overlay = tracks.render_tracks(open_catalog(global_output).initial, viewport)
    assert overlay.find_point(*map_outputs.FLAGGED_POSITION)["flag"] == "spike"
    assert overlay.find_point(180.5, -0.5) is None
    assert np.count_nonzero(overlay.image[..., 3] == 255) == 2


@pytest.mark.parametrize(
    ("name", "quantity", "units"),
    [
        ("hybrid-gravity", "gravity", "mGal"),
        ("mlp", "gravity", "mGal"),
        ("hybrid-reference", "elevation", "m"),
    ],
)
def test_format1_output_shows_every_layer(name, quantity, units, tmp_path):
    for archive_name in ("inputs", name):
        with tarfile.open(ARCHIVES / f"{archive_name}.tar.xz") as archive:
            archive.extractall(tmp_path)
    source = open_catalog(tmp_path / name).initial
    frames = [render_region(source, layer) for layer in LayerName]
    assert [frame.layer for frame in frames] == list(LayerName)
    grid = og.open(tmp_path / name)[quantity]
    np.testing.assert_array_equal(frames[0].values, grid.values)
    overlay = tracks.render_tracks(source, Viewport(source.spec.region, 600, 600))
    point = overlay.points.iloc[0]
    rows = describe_position(source, None, overlay, point.lon, point.lat)
    value = float(grid.sel(lon=point.lon, lat=point.lat, method="nearest"))
    assert (rows[quantity], rows["track"]) == (f"{value:.1f} {units}", point.cruise)


def test_dataset_without_origin_reports_missing_layers():
    grid = make_grid(evaluate_elevation, np.arange(10.0), np.arange(5.0, -5, -1))
    source = open_catalog(xr.Dataset({"elevation": grid})).initial
    np.testing.assert_allclose(render_region(source).values, grid.values[::-1], rtol=1e-6)
    assert "no reference" in render_region(source, LayerName.CHANGE).note
    assert "no variable 'uncertainty'" in render_region(source, LayerName.UNCERTAINTY).note
    assert describe_position(source, None, None, 50, 0) == {}


def test_home_region_is_moved_to_longitudes_of_grid(dateline_output):
    source = open_catalog(dateline_output.path).initial
    assert select_home_region(source, "-179/-178/0/1").bounds == [181, 182, 0, 1]


def test_viewport_is_undistorted_at_high_latitude():
    region = Viewport(Region(0, 1, 59.5, 60.5), 400, 400).correct_aspect().region
    assert region.east - region.west == pytest.approx(2, rel=0.02)
