"""Exception hierarchy and message formatters."""

import pytest

from oceangrid.errors import ParameterError, RecipeError, format_suggestion, format_truncated_list


def test_parameter_error_is_recipe_error_and_value_error():
    assert issubclass(ParameterError, RecipeError)
    assert issubclass(ParameterError, ValueError)


def test_format_suggestion_returns_closest_match_or_all_choices():
    assert format_suggestion("GRAVTY", ["gravity", "vgg"]) == "Did you mean 'gravity'?"
    assert format_suggestion(7, iter(["gravity", "vgg"])) == "Choose from gravity, vgg."


@pytest.mark.parametrize(
    ("names", "expected"), [("", ""), ("abc", "a, b, c"), ("abcde", "a, b, c and 2 more")]
)
def test_format_truncated_list(names, expected):
    assert format_truncated_list(names) == expected
