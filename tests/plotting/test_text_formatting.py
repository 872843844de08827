import pytest

from fastembed_rf.plotting.text import format_label, format_number


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, "(missing)"),
        ("a \n b", "a b"),
        ("0123456789", "0123456789"),
        ("0123456789a", "0123…6789a"),
    ],
)
def test_label_is_one_line_of_at_most_max_length(value, expected):
    assert format_label(value, max_length=10) == expected


@pytest.mark.parametrize(
    ("value", "expected"), [(0.123456, "0.1235"), (-1234567.8, "-1,234,568"), (2e12, "2e+12")]
)
def test_number_has_four_significant_digits_or_all_integer_digits(value, expected):
    assert format_number(value) == expected
