"""The map's server, its arguments and its command."""

import http.client
import signal
import sys
from urllib.parse import urlsplit

import psutil
import pytest
import xarray as xr
from servers import SECRET
from typer.testing import CliRunner

import oceangrid as og
from oceangrid.cli import app

WEBSOCKET_HEADERS = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==",
}


def request_status(url, headers=None):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    connection.request("GET", parts.path, headers=headers or {})
    status = connection.getresponse().status
    connection.close()
    return status


def list_listening_addresses(port):
    connections = psutil.Process().net_connections()
    return [c.laddr.ip for c in connections if c.status == "LISTEN" and c.laddr.port == port]


def test_server_answers_only_its_own_origin_on_loopback(dateline_output):
    with og.view(dateline_output.path) as viewer:
        port = urlsplit(viewer.url).port
        assert list_listening_addresses(port) == ["127.0.0.1"]
        assert request_status(viewer.url) == 200
        assert request_status(viewer.url, {"Host": "localhost:8000"}) == 200  # an SSH tunnel
        assert request_status(f"http://127.0.0.1:{port}/") == 404
        foreign_headers = [
            {"Host": f"example.invalid:{port}"},
            {"Host": "localhost.example.invalid"},
            {"Origin": "http://example.invalid"},
            {"Origin": f"http://127.0.0.1:{port + 1}"},
            {"Origin": "null"},
        ]
        for headers in foreign_headers:
            assert request_status(viewer.url, headers) == 403
            assert request_status(viewer.url + "autoload.js", headers) == 403
            assert request_status(viewer.url + "ws", WEBSOCKET_HEADERS | headers) == 403
        with pytest.raises(og.ResourceError, match=f"port={port}"):
            og.view(dateline_output.path, port=port)
    assert list_listening_addresses(port) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"port": 70_000}, "port=70000"),
        ({"region": "0/1/0/1"}, "expected to overlap the grid"),
        ({"version": "yesterday"}, "no version 'yesterday'"),
        ({"reference": 3}, "reference of type int"),
        ({"reference": "missing.nc"}, "missing.nc does not exist"),
        ({"source": f"memory://user:{SECRET}@absent"}, "does not exist"),
        ({"source": xr.Dataset({"z": (("lat", "lon"), [[0]])})}, "'elevation' or 'gravity'"),
    ],
)
def test_invalid_argument_is_named(dateline_output, options, message):
    with pytest.raises(og.OceangridError, match=message) as caught:
        og.view(**{"source": dateline_output.path} | options)
    assert SECRET not in str(caught.value)


def test_missing_extra_is_named(dateline_output, monkeypatch):
    monkeypatch.setitem(sys.modules, "bokeh", None)
    with pytest.raises(og.ResourceError, match=r'pip install "oceangrid\[view\]"'):
        og.view(dateline_output.path)


def test_command_serves_until_interrupted(dateline_output, monkeypatch):
    statuses = {}

    def visit_and_interrupt(url):
        statuses[url] = request_status(url)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr("webbrowser.open", visit_and_interrupt)
    result = CliRunner().invoke(app, ["view", str(dateline_output.path)])
    ((url, status),) = statuses.items()
    assert (result.exit_code, status, url in result.stdout) == (0, 200, True)
    assert list_listening_addresses(urlsplit(url).port) == []
