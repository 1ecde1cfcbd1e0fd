"""The stage that provides a version's model and tables, by training or from an earlier run."""

from oceangrid.model.loading import load_model
from oceangrid.progress import log
from oceangrid.storage.checksums import compute_checksums, find_faults
from oceangrid.storage.records import FitRecord, Metrics
from oceangrid.workflow.state import RunState
from oceangrid.workflow.train_stage import store_model


def fit_model(run: RunState) -> None:
    """Store the model, its scores and the points, and then fitted.json."""
    run.fit_record = _copy_earlier_fit(run) or _compute_fit(run)
    run.fit_record.write(run.version.fitted)
    run.model = load_model(run.version.model).with_settings({"device": run.plan.method.device})
    run.validation = Metrics.read(run.version.metrics).validation


def _copy_earlier_fit(run: RunState) -> FitRecord | None:
    """Copy the fit of an interrupted or damaged run of the same job, if all of it verifies."""
    for source in run.plan.history.reuse_candidates:
        record = FitRecord.read_if_valid(source.fitted)
        if not record or record.fingerprint != run.plan.fingerprint or not record.checksums:
            continue
        if not find_faults(source.directory, record.checksums):
            log.info("Resuming from the model of run %s", source.id)
            for name in record.checksums:
                (source.directory / name).copy_to(run.version.directory / name)
            return record
    return None


def _compute_fit(run: RunState) -> FitRecord:
    summary = store_model(run.version, run.plan, run.inputs, run.workspace, run.scratch_directory)
    directory = run.version.directory
    return FitRecord(
        point_count=summary.point_count,
        cruise_digests=summary.cruise_digests,
        fingerprint=run.plan.fingerprint,
        checksums=compute_checksums(directory, list(directory.list_files())),
    )
