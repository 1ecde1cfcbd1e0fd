"""Progress reporting: progress bars on a terminal, log records elsewhere."""

import logging
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

log = logging.getLogger("oceangrid")
_LOG_INTERVAL_SECONDS = 15
_bar_lock = threading.Lock()  # a terminal shows one bar; concurrent work is logged above it


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, because an active progress bar redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(f"{time.strftime('%H:%M:%S')} {prefix}{record.getMessage()}", file=sys.stderr)


@contextmanager
def show_progress() -> Iterator[None]:
    """Log to stderr inside the context, unless the caller has configured a logging handler."""
    handler = _StderrHandler()
    previous_level = log.level
    if not log.hasHandlers():
        log.addHandler(handler)
        log.setLevel(previous_level or logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(previous_level)


def iterate_with_progress[Item](
    items: Iterable[Item], label: str, total: int | None = None
) -> Iterator[Item]:
    """Yield `items` and report the completed count. `total` is used if `items` has no length."""
    total = len(items) if isinstance(items, Sized) else total
    if sys.stderr.isatty() and log.isEnabledFor(logging.INFO) and _bar_lock.acquire(False):
        columns = *Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn()
        try:
            # Labels contain file names, which rich must not parse as markup.
            with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
                yield from bar.track(items, total, description=label.replace("[", r"\["))
        finally:
            _bar_lock.release()
        return
    log.info("%s", label)
    last_log_time = time.monotonic()
    for completed_count, item in enumerate(items):
        if time.monotonic() - last_log_time > _LOG_INTERVAL_SECONDS:
            log.info("%s: %d of %s", label, completed_count, total)
            last_log_time = time.monotonic()
        yield item
