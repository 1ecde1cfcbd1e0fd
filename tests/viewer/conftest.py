from types import SimpleNamespace

import pytest
from map_outputs import write_version


@pytest.fixture(scope="session")
def dateline_output(tmp_path_factory):
    """Two versions across the antimeridian. The second is 25 m higher."""
    path = tmp_path_factory.mktemp("dateline") / "out<b>"
    ids = [write_version(path, [178, -178, -2, 2], "2m", offset) for offset in (0, 25)]
    return SimpleNamespace(path=path, ids=ids)


@pytest.fixture(scope="session")
def global_output(tmp_path_factory):
    """4500 by 2250 cells in shards of 1024. The last column of overview 8 is a partial block."""
    path = tmp_path_factory.mktemp("global") / "out"
    write_version(path, "global", "4.8m")
    return path
