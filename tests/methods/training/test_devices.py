"""Device selection, and restoration of torch's global settings."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest
import torch
from distributed import Client, LocalCluster, get_worker

from oceangrid.errors import ResourceError
from oceangrid.methods.training.devices import enter_inference_mode, find_device
from oceangrid.methods.training.loop import seed_training

BACKENDS = torch.backends
OPERATORS = [
    BACKENDS.cudnn.conv,
    BACKENDS.cuda.matmul,
    BACKENDS.mkldnn.conv,
    BACKENDS.mkldnn.matmul,
]
CONTEXTS = [enter_inference_mode, partial(seed_training, 0)]


def get_precision_settings():
    precisions = [backend.fp32_precision for backend in (BACKENDS, BACKENDS.cudnn, *OPERATORS)]
    return [*precisions, BACKENDS.cudnn.deterministic, BACKENDS.cudnn.benchmark]


def run_in_thread(thread, function, *arguments):
    return thread.submit(function, *arguments).result()


def get_default_thread_count():
    with ThreadPoolExecutor(1) as new_thread:
        return run_in_thread(new_thread, torch.get_num_threads)


@pytest.fixture
def three_torch_threads():
    previous_count = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(previous_count)


@pytest.fixture
def reduced_precision():
    """Allow TF32 and bfloat16 in float32 matrix products, as a caller of oceangrid might."""
    torch.set_float32_matmul_precision("medium")
    yield
    torch.set_float32_matmul_precision("highest")
    BACKENDS.cuda.matmul.fp32_precision = BACKENDS.mkldnn.matmul.fp32_precision = "none"


@pytest.fixture
def four_gpus(monkeypatch):
    """Report four GPUs. No tensor is created on them."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)


@pytest.mark.usefixtures("three_torch_threads")
def test_overlapping_inference_restores_thread_counts_and_precision():
    expected_settings = get_precision_settings()
    first_stack = ExitStack()
    second_stack = ExitStack()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        run_in_thread(first, first_stack.enter_context, enter_inference_mode())
        run_in_thread(second, second_stack.enter_context, enter_inference_mode())
        assert torch.get_num_threads() == get_default_thread_count() == 3
        run_in_thread(first, first_stack.close)
        assert run_in_thread(second, torch.get_num_threads) == 1
        assert BACKENDS.cudnn.conv.fp32_precision == "ieee"
        run_in_thread(second, second_stack.close)
        assert run_in_thread(first, torch.get_num_threads) == 3
        assert run_in_thread(second, torch.get_num_threads) == 3
    assert torch.get_num_threads() == get_default_thread_count() == 3
    assert get_precision_settings() == expected_settings


@pytest.mark.usefixtures("three_torch_threads", "reduced_precision")
@pytest.mark.parametrize("context", CONTEXTS)
def test_caller_settings_are_overridden_and_restored_after_error(context, monkeypatch):
    monkeypatch.setattr(BACKENDS.cudnn, "benchmark", True)
    expected_settings = get_precision_settings()
    matrix = torch.randn(256, 256)
    expected_rng_state = torch.get_rng_state()
    with pytest.raises(KeyboardInterrupt), context():
        assert get_precision_settings() == ["ieee"] * 6 + [True, False]
        expected_product = (matrix.double() @ matrix.double()).float()
        torch.testing.assert_close(matrix @ matrix, expected_product, rtol=0, atol=1e-3)
        raise KeyboardInterrupt
    assert get_precision_settings() == expected_settings
    assert torch.get_float32_matmul_precision() == "medium"
    assert torch.get_num_threads() == 3
    assert torch.equal(torch.get_rng_state(), expected_rng_state)


def test_restored_operators_still_inherit_precision(monkeypatch):
    monkeypatch.setattr(BACKENDS, "fp32_precision", "tf32")
    with enter_inference_mode():
        assert BACKENDS.cuda.matmul.fp32_precision == "ieee"
    BACKENDS.fp32_precision = "ieee"
    assert BACKENDS.cuda.matmul.fp32_precision == "ieee"


@pytest.mark.usefixtures("four_gpus")
def test_find_device_outside_task_uses_current_gpu_and_validates_index():
    assert find_device("auto") == find_device("cuda") == torch.device("cuda")
    assert find_device("cpu") == torch.device("cpu")
    with pytest.raises(ResourceError, match=r"cuda:4.*device count: 4"):
        find_device("cuda:4")


@pytest.mark.usefixtures("four_gpus")
@pytest.mark.parametrize(("worker_count", "thread_count"), [(1, 4), (4, 1), (2, 4)])
def test_worker_threads_are_spread_evenly_over_gpus(worker_count, thread_count):
    task_count = worker_count * thread_count

    def find_device_indices():
        get_worker().barrier.wait(timeout=60)  # ensures one task per thread
        return [find_device(name).index for name in ("auto", "cuda", "cuda:1")]

    cluster = LocalCluster(
        n_workers=worker_count,
        threads_per_worker=thread_count,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        memory_limit=0,
    )
    with cluster, Client(cluster, set_as_default=False) as client:
        barrier = threading.Barrier(task_count)
        for worker in cluster.workers.values():
            worker.barrier = barrier
        futures = [
            client.submit(find_device_indices, workers=[address], pure=False)
            for address in list(client.nthreads()) * thread_count
        ]
        auto_indices, cuda_indices, explicit_indices = zip(*client.gather(futures), strict=True)
    assert sorted(auto_indices) == sorted([0, 1, 2, 3] * (task_count // 4))
    assert cuda_indices == auto_indices
    assert set(explicit_indices) == {1}
