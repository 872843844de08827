"""Column formats are saved under literal keys."""

import pytest

from fastembed_rf.data.formats import (
    DateFormat,
    NumberFormat,
    TimeFormat,
    export_formats,
    load_formats,
)

FORMATS = {
    "price": NumberFormat(decimal=",", allows_text=True),
    "day": DateFormat("DMY", 1950, "%d %m %y", "Europe/Paris"),
    0: TimeFormat(),
}
STATES = {
    "price": {"type": "number", "decimal": ",", "allows_text": True, "has_text_categories": False},
    "day": {
        "type": "date",
        "order": "DMY",
        "first_year": 1950,
        "pattern": "%d %m %y",
        "time_zone": "Europe/Paris",
    },
    0: {"type": "time", "is_duration": False},
}


def test_formats_are_exported_and_loaded_by_key():
    assert export_formats(FORMATS) == STATES
    assert load_formats(STATES) == FORMATS


@pytest.mark.parametrize(
    ("column", "key"), [("price", "type"), ("price", "decimal"), ("day", "first_year")]
)
def test_invalid_value_is_rejected(column, key):
    with pytest.raises(ValueError, match=f"{key}.* is invalid, expected"):
        load_formats({column: STATES[column] | {key: "?"}})
