"""Validation of the source, arguments and output directory of an analysis."""

import pytest
from support import read_file_tree

import oceangrid as og


def test_failed_analysis_leaves_existing_files_unchanged(published, job, tmp_path):
    (tmp_path / "scores.csv").write_text("existing")
    before = read_file_tree(tmp_path)
    with pytest.raises(og.OutputError, match="other files"):
        og.figures(published.output, tmp_path)
    with pytest.raises(og.OutputError, match="Run the recipe first"):
        og.figures(job.build_recipe())
    with pytest.raises(og.ParameterError, match="does not cross"):
        og.profile(published.output, (10, 10), (11, 11))
    with pytest.raises(og.ParameterError, match="hybrid has no ablation"):
        og.ablate(published.output)
    assert read_file_tree(tmp_path) == before


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("compare", {"split": "none"}, "split='none'"),
        ("compare", {"folds": [9]}, r"folds=\[9\]"),
        ("compare", {"buffer_km": -1}, "buffer_km=-1"),
        ("ablate", {"by": "pruning"}, "by='pruning'"),
        ("qc", {"quantity": "gravity"}, "Invalid quantity"),
    ],
)
def test_invalid_argument_is_named(job, function, arguments, message):
    with pytest.raises(og.ParameterError, match=message):
        getattr(og, function)(job.build_recipe(), **arguments)
