"""Device selection, and scoped changes to torch's thread count and float32 precision."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from distributed import Worker, get_worker
from distributed.utils import sync

from oceangrid.errors import ResourceError

_thread_count_lock = threading.Lock()
_thread_state = threading.local()
_thread_counters: dict[str, Iterator[int]] = defaultdict(itertools.count)  # by worker address


def find_device(name: str) -> torch.device:
    """Resolve a `device` setting.

    Parameters
    ----------
    name : str
        "cpu", "mps", "cuda:N", "cuda", or "auto", which is "cuda" if available and else "cpu".

    Returns
    -------
    torch.device
        For "cuda" inside a Dask task, the visible GPUs are assigned round-robin to the worker
        threads of the host, and a thread keeps its GPU. Elsewhere it is torch's current GPU.

    Raises
    ------
    ResourceError
        If the device does not exist.
    """
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    device_count = torch.get_device_module(device).device_count()
    if (device.index or 0) >= device_count:
        raise ResourceError(
            f'device = "{name}", but torch finds none with that name on this host '
            f'({device.type} device count: {device_count}). Use "auto" or "cpu".'
        )
    if name != "cuda" or device_count == 1:
        return device
    try:
        worker = get_worker()
    except ValueError:  # not inside a Dask task
        return device
    return torch.device("cuda", _get_thread_rank(worker) % device_count)


def _get_thread_rank(worker: Worker) -> int:
    """Return the calling thread's index among the threads of all workers on its host."""
    if not hasattr(_thread_state, "rank"):
        workers = sync(worker.loop, worker.scheduler.identity, n_workers=-1)["workers"]
        host = workers[worker.address]["host"]
        preceding_thread_count = sum(
            info["nthreads"]
            for address, info in workers.items()
            if info["host"] == host and address < worker.address
        )
        _thread_state.rank = preceding_thread_count + next(_thread_counters[worker.address])
    return _thread_state.rank


def _swap_thread_count(thread_count: int) -> int:
    """Set torch's thread count for the calling thread only, and return the previous count.

    `torch.set_num_threads` also sets the process-wide default, which each thread adopts on its
    first use of torch. A temporary thread reads that default and writes it back.
    """
    with _thread_count_lock, ThreadPoolExecutor(1) as pool:
        previous_count = torch.get_num_threads()
        if previous_count != thread_count:
            default_count = pool.submit(torch.get_num_threads).result()
            torch.set_num_threads(thread_count)
            pool.submit(torch.set_num_threads, default_count).result()
    return previous_count


@contextmanager
def limit_threads(thread_count: int) -> Iterator[None]:
    """Set torch's thread count for the calling thread, without affecting other threads."""
    previous_count = _swap_thread_count(thread_count)
    try:
        yield
    finally:
        _swap_thread_count(previous_count)


class _SharedOverrides:
    """Overrides process-wide attributes from the first entry until the last exit of any thread."""

    def __init__(self, overrides: list[tuple[Any, str, Any]]) -> None:
        self._overrides = overrides
        self._lock = threading.Lock()
        self._entry_count = 0
        self._restore_stack = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            for owner, name, value in self._overrides:
                if (previous_value := getattr(owner, name)) != value:
                    setattr(owner, name, value)
                    self._restore_stack.callback(setattr, owner, name, previous_value)
            self._entry_count += 1

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if self._entry_count == 0:
                self._restore_stack.close()


# Inside this context, float32 convolutions and matrix products use neither TF32 nor bfloat16, and
# cuDNN is deterministic. Reading `fp32_precision` returns the value inherited from the parent
# setting, so parents come first: a child that inherits is then never written and still inherits.
REPRODUCIBLE_FLOAT32 = _SharedOverrides(
    [
        (torch.backends, "fp32_precision", "ieee"),
        (torch.backends.cudnn, "fp32_precision", "ieee"),
        (torch.backends.cudnn.conv, "fp32_precision", "ieee"),  # type: ignore[attr-defined]
        (torch.backends.cuda.matmul, "fp32_precision", "ieee"),
        (torch.backends.mkldnn.conv, "fp32_precision", "ieee"),  # type: ignore[attr-defined]
        (torch.backends.mkldnn.matmul, "fp32_precision", "ieee"),  # type: ignore[attr-defined]
        (torch.backends.cudnn, "deterministic", True),
        (torch.backends.cudnn, "benchmark", False),
    ]
)


@contextmanager
def enter_inference_mode() -> Iterator[None]:
    """Configure torch for inference in a task: one thread, because Dask runs one task per core."""
    with limit_threads(1), REPRODUCIBLE_FLOAT32, torch.inference_mode():
        yield
