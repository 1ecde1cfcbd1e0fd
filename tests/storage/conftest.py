import pytest
from servers import inject_no_fault, run_s3_server


@pytest.fixture(scope="module")
def shared_s3():
    with run_s3_server() as server:
        yield server


@pytest.fixture
def s3(shared_s3):
    """The module's S3 server, without faults or recorded requests."""
    shared_s3.get_fault = inject_no_fault
    shared_s3.requests.clear()
    return shared_s3
