"""Inputs that contradict each other or a trained model, and unusual ones that are valid."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import make_grid
from track_support import (
    evaluate_bump,
    make_constant,
    make_line,
    make_local_grid,
    make_raster,
)

import oceangrid as og
from oceangrid.analysis.synthetic import SyntheticSeafloor
from oceangrid.config.sources import ScreeningConfig
from oceangrid.grid.lazy import ComputedValues, LazyGrid
from oceangrid.grid.region import Region, parse_region
from oceangrid.grid.spec import GridSpec
from oceangrid.grid.units import standardise_units
from oceangrid.grid.xarray_adapter import to_lazy_grid
from oceangrid.ingestion import consistency
from oceangrid.ingestion.consistency import InputStatistics
from oceangrid.ingestion.grids import GridInputs
from oceangrid.ingestion.normalisation import validate_sources
from oceangrid.ingestion.pipeline import STAGES
from oceangrid.ingestion.sources import PointSelection, SourceLoader
from oceangrid.ingestion.state import IngestionJob, IngestionState
from oceangrid.parallel.executor import SerialExecutor
from oceangrid.storage.path import StoragePath
from oceangrid.tasks import BATHYMETRY, GRAVITY

FATHOM = 1.8288
FOOT = 0.3048
LOCAL_SPEC = GridSpec.from_region(Region(9, 11, 0, 2), 1 / 60)


def select_tables(tables, task=BATHYMETRY):
    table = pd.concat(tables)
    return table[["lon", "lat", "cruise"]].assign(value=table[task.quantity])


def validate_inputs(inputs, probe, trained, force):
    """Run the stages of the ingestion up to the check of the inputs."""
    table = None if probe is None else probe.rename(columns={"value": inputs.task.quantity})
    selection = PointSelection(inputs.task, inputs.spec, ScreeningConfig(False, force=force))
    loader = SourceLoader(selection, table=table, required=False)
    job = IngestionJob(
        inputs, loader, SerialExecutor(), StoragePath(""), trained_statistics=trained
    )
    state = IngestionState(job)
    for stage in STAGES[: STAGES.index(validate_sources) + 1]:
        stage(state)
    return state.input_statistics


class SimulatedInputs:
    """The inputs of a simulated job, of which `validate` replaces any."""

    def __init__(self, seafloor):
        self.spec = GridSpec.from_region(seafloor.get_region(), 1 / 60)
        self.reference = seafloor.build_grid("blurred elevation", 3 / 60)
        self.gravity = seafloor.build_grid("altimetry", 1 / 60)
        self.tracks = seafloor.simulate_cruises().assign(time=pd.NaT)
        self.probe = select_tables([self.tracks])

    def validate(self, task=BATHYMETRY, trained=None, force=(), **changes):
        inputs = {"reference": self.reference, "gravity": self.gravity, "probe": self.probe}
        inputs |= changes
        probe = inputs.pop("probe")
        grids = {
            role: standardise_units(
                to_lazy_grid(array.drop_attrs(deep=False), f"{role}.nc"),
                task.get_role_quantity(role),
            )
            for role, array in inputs.items()
            if array is not None
        }
        return validate_inputs(GridInputs(task, self.spec, grids, 0), probe, trained, force)


@pytest.fixture(scope="module")
def inputs(seafloor):
    return SimulatedInputs(seafloor)


@pytest.fixture(scope="module")
def distant_inputs():
    return SimulatedInputs(SyntheticSeafloor.simulate(lon=179, lat=-40, seed=3))


@pytest.fixture(scope="module")
def trained(inputs):
    return InputStatistics.model_validate_json(inputs.validate().model_dump_json())


def scale_values(probe, factor):
    return probe.assign(value=probe.value * factor)


@pytest.mark.parametrize(
    ("factor", "message"),
    [
        (1 / FOOT, r"reference\.nc reaches -1\d,\d+ m.*feet"),
        (1 / FATHOM, r"1\.8\d times as deep as the reference grid reference\.nc.*in fathoms"),
        (1e-3, "reference may be in kilometres"),
        (-1, "positive down"),
        (np.nan, r"reference\.nc is empty under the ship tracks"),
    ],
)
def test_reference_with_wrong_scale_is_refused(inputs, factor, message):
    with pytest.raises(og.InputError, match=message):
        inputs.validate(reference=inputs.reference * factor)


@pytest.mark.parametrize(
    ("factor", "message"),
    [
        (1 / FATHOM, r"cruise00.* 0\.5\d+ times as deep.*tracks may be in fathoms"),
        (-1 / FOOT, "tracks may be in feet"),
        (10, "another unit"),
    ],
)
def test_tracks_with_wrong_scale_are_refused_unless_forced(inputs, factor, message):
    probe = scale_values(inputs.probe, factor)
    with pytest.raises(og.InputError, match=message):
        inputs.validate(probe=probe)
    assert inputs.validate(probe=probe, force=("cruise*",)) == inputs.validate()


def test_minority_of_faulty_cruises_is_left_to_screening(inputs):
    probe = scale_values(inputs.probe, np.where(inputs.probe.cruise < "cruise05", 1 / FATHOM, 1))
    assert inputs.validate(probe=probe) == inputs.validate()


def test_shelf_reference_in_feet_is_refused(inputs):
    with pytest.raises(og.InputError, match=r"reference\.nc.*reference may be in feet"):
        inputs.validate(
            reference=inputs.reference / 50 / FOOT, probe=scale_values(inputs.probe, 0.02)
        )


@pytest.mark.parametrize("depth_factor", [1, 0.02, 2])
def test_swapped_reference_and_gravity_are_refused(inputs, depth_factor):
    with pytest.raises(og.InputError, match="seem to be swapped") as raised:
        inputs.validate(
            reference=inputs.gravity,
            gravity=inputs.reference * depth_factor,
            probe=scale_values(inputs.probe, depth_factor),
        )
    assert "gravity.nc" in str(raised.value)
    assert "reference.nc" in str(raised.value)


@pytest.mark.parametrize("depth_factor", [1, 0.05])
def test_gps_height_column_is_refused(inputs, depth_factor):
    heights = 31 + np.random.default_rng(0).normal(0, 0.5, len(inputs.probe))
    with pytest.raises(og.InputError, match=r"median of -31 m.*GPS"):
        inputs.validate(
            reference=inputs.reference * depth_factor, probe=inputs.probe.assign(value=heights)
        )


def test_reference_with_large_offset_is_refused(inputs):
    with pytest.raises(og.InputError, match="16 cruises contradict"):
        inputs.validate(reference=inputs.reference - 3000)


@pytest.mark.parametrize(("factor", "message"), [(10, "another unit"), (-1, "wrong sign")])
def test_ship_gravity_with_wrong_scale_is_refused(inputs, factor, message):
    probe = select_tables([inputs.tracks], GRAVITY)
    validate = partial(inputs.validate, GRAVITY, reference=inputs.gravity, gravity=None)
    assert validate(probe=probe).response is None
    with pytest.raises(og.InputError, match=message):
        validate(probe=scale_values(probe, factor))


@pytest.mark.parametrize(("factor", "message"), [(10, "unit"), (0.1, "unit"), (-1, "sign")])
@pytest.mark.parametrize("region", ["same", "distant", "distant without reference"])
def test_trained_model_refuses_rescaled_gravity(
    inputs, distant_inputs, trained, region, factor, message
):
    job = inputs if region == "same" else distant_inputs
    changes = {"reference": None} if region == "distant without reference" else {}
    assert 0.01 < job.validate(trained=trained, **changes).response.admittance < 0.072
    with pytest.raises(og.InputError, match=rf"gravity\.nc.*{message}"):
        job.validate(trained=trained, gravity=job.gravity * factor, **changes)


@pytest.mark.parametrize("reference", ["blurred", "flat", "absent"])
def test_negated_gravity_is_refused_without_a_trained_model(inputs, reference):
    grids = {"blurred": inputs.reference, "flat": inputs.reference * 0 - 4000, "absent": None}
    assert inputs.validate(reference=grids[reference]).response.correlation > 0.5
    with pytest.raises(og.InputError, match=r"gravity\.nc changes by -0\.0.*sign seems to be rev"):
        inputs.validate(reference=grids[reference], gravity=-inputs.gravity)


def test_gravity_that_is_unrelated_to_relief_is_accepted(inputs):
    """Buried structure dominates the anomaly of a sedimented margin."""
    lon, lat = inputs.gravity.lon, inputs.gravity.lat
    buried = 60 * np.sin(17 * lat) * np.sin(13 * lon)
    gravity = buried - 0.1 * inputs.gravity
    assert -0.3 < inputs.validate(gravity=gravity).response.correlation < 0


def test_trained_model_accepts_new_release_but_not_new_unit_or_datum(inputs, trained):
    smoother = inputs.gravity.coarsen(lon=4, lat=4).mean() + 2
    assert inputs.validate(trained=trained, gravity=smoother).response.correlation > 0.5
    with pytest.raises(og.InputError, match=r"reference\.nc is 0\.547 times"):
        inputs.validate(trained=trained, reference=inputs.reference / FATHOM, probe=None)
    with pytest.raises(og.InputError, match=r"gravity\.nc is offset by \+200 mGal"):
        inputs.validate(trained=trained, gravity=inputs.gravity + 200)


@pytest.mark.parametrize(
    ("measured_code", "message"), [(11, "code 0, land, in 8"), (8123, "no TID codes.*8123")]
)
def test_source_identifiers_as_tid_are_refused(inputs, measured_code, message):
    is_measured = np.random.default_rng(0).random(inputs.reference.shape) < 0.17
    tid = inputs.reference.copy(data=np.where(is_measured, 11, 40)).where(inputs.reference < 0, 0)
    assert inputs.validate(tid=tid, probe=None) == inputs.validate()
    identifiers = tid.copy(data=is_measured * measured_code)
    for probe in (None, inputs.probe):
        with pytest.raises(og.InputError, match=rf"tid\.nc.*{message}.*GEBCO_2019"):
            inputs.validate(tid=identifiers, probe=probe)


def test_reversed_mask_is_refused(inputs):
    for probe in (None, inputs.probe):
        with pytest.raises(og.InputError, match=r"mask\.nc.*reverse"):
            inputs.validate(mask=(inputs.reference > 0).astype("i1"), probe=probe)


def test_positive_down_reference_is_refused_by_its_tid(inputs):
    tid = xr.where(inputs.reference < 0, 40, 0)
    with pytest.raises(og.InputError, match="positive down"):
        inputs.validate(reference=-inputs.reference, tid=tid, probe=None)


def make_seamount(height, radius_km):
    return lambda east_km, north_km: -5000 + height * evaluate_bump(east_km, north_km, radius_km)


def evaluate_harbour(east_km, north_km):
    return 11.5 + 8.5 * np.sin(3 * east_km) * np.cos(2 * north_km)


def evaluate_plain(east_km, north_km):
    return -5000 + 0.1 * east_km + 5 * np.sin(north_km / 20)


VALID_JOBS = {
    "seamount survey": (evaluate_plain, make_raster("a", make_seamount(4000, 25), half_km=40)),
    "summit at fathom ratio": (evaluate_plain, make_raster("a", make_seamount(2300, 20))),
    "shallow summit": (evaluate_plain, make_raster("a", make_seamount(4950, 40))),
    "line over seamount": (evaluate_plain, make_line("a", make_seamount(4000, 25), half_km=50)),
    "flat region": (make_constant(-5000), make_line("a", make_constant(-5000))),
    "harbour on land": (make_constant(12), make_raster("a", evaluate_harbour)),
    "harbour on steep coast": (
        lambda east, north: np.clip(100 * east - 900, -5000, 2000),
        make_raster("a", evaluate_harbour),
    ),
}


@pytest.mark.parametrize("name", VALID_JOBS)
@pytest.mark.parametrize("has_tid", [False, True])
def test_unusual_valid_job_is_accepted(name, has_tid, trained):
    evaluate_reference, table = VALID_JOBS[name]
    grids = {
        "reference": make_local_grid(evaluate_reference),
        "gravity": make_local_grid(
            lambda east_km, north_km: 80 * evaluate_bump(east_km, north_km, 25)
        ),
    }
    if has_tid:
        grids["tid"] = make_local_grid(lambda *km: 40 * (evaluate_reference(*km) < 0))
    statistics = validate_inputs(
        GridInputs(BATHYMETRY, LOCAL_SPEC, grids, 0), select_tables([table]), trained, ()
    )
    assert set(statistics.block_means) == {"reference", "gravity"}


@pytest.mark.parametrize(
    ("bounds", "ice_sheet"),
    [
        ((-50, -30, 68, 78), "Greenland"),
        ((300, 330, 68, 78), "Greenland"),
        ((-130, -90, -85, -70), "Antarctica"),
        ((-180, 180, -90, 90), "Greenland"),
        ((-58.7, -58.2, -62.55, -62.3), None),
        ((-54, -50, 68.5, 70), None),
        ((165, 200, -84, -72), None),
    ],
)
def test_bedrock_under_ice_sheet_needs_mask(bounds, ice_sheet):
    bedrock = make_grid(
        lambda lon, lat: -300 + 0 * lon, np.arange(-179.5, 180), np.arange(-89.5, 90)
    )
    spec = GridSpec.from_region(Region(*bounds), 0.05)

    def validate(**arrays):
        grids = {role: to_lazy_grid(array, f"{role}.nc") for role, array in arrays.items()}
        return validate_inputs(GridInputs(BATHYMETRY, spec, grids, 0), None, None, ())

    assert validate(reference=-bedrock).response is None
    assert validate(reference=bedrock, mask=bedrock * 0 + 1).response is None
    if ice_sheet is None:
        assert validate(reference=bedrock).response is None
        return
    with pytest.raises(og.InputError, match=rf"{ice_sheet}.*reference\.nc.*`mask` or `tid`"):
        validate(reference=bedrock)


def test_reads_of_15_arcsecond_globe_are_bounded():
    window_sizes = []

    def read_window(window):
        window_sizes.append(window.size)
        return np.broadcast_to(
            np.where(window.rows[:, None] % 43_200 < 7000, 10, -4000), window.shape
        )

    spec = GridSpec.from_region(parse_region("global"), 1 / 240)
    reference = LazyGrid(spec, ComputedValues(read_window), "globe.nc")
    lon, lat = np.random.default_rng(0).uniform(-55, 55, (2, 50_000))
    probe = pd.DataFrame(
        {"lon": 3 * lon, "lat": lat, "value": -4000.0, "cruise": "a", "is_forced": False}
    )
    with pytest.raises(og.InputError, match="Greenland"):  # the last check that reads
        consistency.validate_inputs(
            GridInputs(BATHYMETRY, spec, {"reference": reference}, 0), probe, None
        )
    assert max(window_sizes) < 600**2
    assert sum(window_sizes) < 0.005 * spec.window.size


def test_real_coastal_antarctic_survey_is_accepted(data, trained):
    survey = xr.load_dataset(data / "multibeam" / "orca.nc").elevation
    table = survey.to_dataframe().dropna().reset_index()[::997].assign(cruise="orca", time=pd.NaT)
    paths = {"reference": "ETOPO1_0.1.grd", "gravity": "egm2008_gravity_5m.nc"}
    grids = {r: to_lazy_grid(og.read_grid(data / "global" / p), p) for r, p in paths.items()}
    spec = GridSpec.from_region(Region(-58.7, -58.2, -62.55, -62.3), 1 / 1200)
    statistics = validate_inputs(
        GridInputs(BATHYMETRY, spec, grids, 0), select_tables([table]), trained, ()
    )
    assert 0.01 < statistics.response.admittance < 0.072
    with pytest.raises(og.InputError, match="bedrock under ice"):
        validate_inputs(
            GridInputs(
                BATHYMETRY, GridSpec.from_region(Region(-180, 180, -90, -77), 0.1), grids, 0
            ),
            None,
            None,
            (),
        )
