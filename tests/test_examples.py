"""The example notebooks run on the demo's files."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import nbformat
import pytest
from jupyter_client import KernelManager
from nbclient import NotebookClient
from servers import run_s3_server

import oceangrid as og

EXAMPLES_DIRECTORY = Path(__file__).parent.parent / "examples"


class NotebookOutput(NamedTuple):
    image_count: int
    html_count: int
    map_count: int
    stdout: str


@pytest.fixture(scope="module")
def kernel(demo_directory):
    """One kernel, so that the libraries are imported once. S3 holds the demo's output."""
    with run_s3_server() as s3:
        s3.files.put(str(demo_directory / "output"), "oceangrid/notebook", recursive=True)
        environment = os.environ | {"OCEANGRID_MODEL": "s3://oceangrid/notebook"}
        manager = KernelManager(client_class="jupyter_client.asynchronous.AsyncKernelClient")
        manager.start_kernel(cwd=demo_directory.parent, env=environment)
        yield manager
        manager.shutdown_kernel(now=True)


def run_notebook(name, kernel):
    notebook = nbformat.read(EXAMPLES_DIRECTORY / name, 4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
    client = NotebookClient(notebook, km=kernel, timeout=300)
    client.execute()
    client.kc.stop_channels()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    media_types = [media_type for output in outputs for media_type in output.get("data", {})]
    stdout = "".join(output.text for output in outputs if output.get("name") == "stdout")
    pages = [output.get("data", {}).get("text/html", "") for output in outputs]
    map_count = sum(page.startswith('<iframe src="http://127.0.0.1:') for page in pages)
    html_count = media_types.count("text/html") - map_count
    return NotebookOutput(media_types.count("image/png"), html_count, map_count, stdout)


def test_regional_notebook_improves_reference_with_calibrated_intervals(kernel):
    output = run_notebook("regional-study.ipynb", kernel)
    assert (output.image_count, output.html_count, output.map_count) == (3, 2, 1)
    reference_rmse, result_rmse = map(float, re.findall(r"RMSE ([\d.]+) m", output.stdout))
    assert result_rmse < reference_rmse
    # The demo's compilation has artefacts unlike those that the prior was trained on.
    assert 82 < float(re.search(r"in ([\d.]+)%", output.stdout)[1]) < 99


def test_s3_notebook_reads_same_values_as_local_output(demo_directory, kernel):
    output = run_notebook("reading-from-s3.ipynb", kernel)
    assert (output.image_count, output.html_count, output.map_count) == (0, 3, 1)
    grid = og.open(demo_directory / "output")
    assert f"is {og.sample(grid.elevation, -30, 0):.0f} ±" in output.stdout
    counts = grid["count"].sel(lon=slice(-30.5, -29.5), lat=slice(-0.5, 0.5)).values
    assert f"{(counts > 0).mean():.1%} of the subset's cells are measured" in output.stdout
