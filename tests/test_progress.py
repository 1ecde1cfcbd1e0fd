"""Progress reporting without a terminal."""

import logging
import sys

from oceangrid import progress
from oceangrid.progress import iterate_with_progress, log, show_progress


def test_iterate_with_progress_yields_items_and_logs_counts(monkeypatch, caplog):
    monkeypatch.setattr(progress, "_LOG_INTERVAL_SECONDS", -1)
    with caplog.at_level(logging.INFO, "oceangrid"):
        assert list(iterate_with_progress(iter("ab"), "Tiles", 2)) == ["a", "b"]
    assert caplog.messages == ["Tiles", "Tiles: 0 of 2", "Tiles: 1 of 2"]


def test_show_progress_logs_to_stderr_and_restores_logger(monkeypatch, capsys):
    monkeypatch.setattr(log, "propagate", False)
    monkeypatch.setattr(log, "handlers", [])
    previous_level = log.level
    with show_progress():
        log.warning("cruise [a] is empty")
    assert capsys.readouterr().err.endswith(" warning: cruise [a] is empty\n")
    assert log.handlers == []
    assert log.level == previous_level


def test_concurrent_progress_on_a_terminal_shows_one_bar(monkeypatch, caplog):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with caplog.at_level(logging.INFO, "oceangrid"):
        for label in ("first", "second"):
            for _ in iterate_with_progress([0], f"{label} outer"):
                list(iterate_with_progress([0], f"{label} inner"))
    assert caplog.messages == ["first inner", "second inner"]
