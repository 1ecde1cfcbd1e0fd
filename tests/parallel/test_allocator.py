"""The allocator's settings under Dask's environment."""

import os
import platform

import pytest
from support import run_python

CODE = """
import resource
from oceangrid.parallel.allocator import configure_allocator
def count_page_faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(100):
        bytearray(2**20)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
print(count_page_faults())
configure_allocator()
print(count_page_faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the settings are glibc's")
def test_freed_memory_is_reused_under_dask_trim_threshold():
    process = run_python(CODE, env=os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"})
    before, after = map(int, process.stdout.split())
    assert after < before / 10
