"""Background work for a page, of which only the newest request matters."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


class DebouncedWorker:
    """Runs one job at a time, and skips a job that is superseded within `delay_seconds`."""

    def __init__(self, delay_seconds: float) -> None:
        self._delay_seconds = delay_seconds
        self._pool = ThreadPoolExecutor(1, "oceangrid-view")
        self._superseded = threading.Event()

    def submit_job(self, job: Callable[[threading.Event], None]) -> None:
        """Queue `job`. Its argument is an event that is set once a newer job is submitted."""
        self.cancel_job()
        self._superseded = threading.Event()
        self._pool.submit(self._run_job, job, self._superseded)

    def cancel_job(self) -> None:
        """Mark the last job as superseded."""
        self._superseded.set()

    def _run_job(self, job: Callable[[threading.Event], None], superseded: threading.Event) -> None:
        if not superseded.wait(self._delay_seconds):
            job(superseded)
