"""The `readings` parameter, and how derived features are reported."""

import numpy as np
import pytest

from fastembed_rf import explain
from fastembed_rf.cli import main
from tests.features.builders import fit_regressor, make_coordinates, make_titles


@pytest.mark.parametrize(
    ("readings", "message"),
    [
        ({"absent": "words"}, "no column 'absent', named in readings"),
        ({"title": "spelling"}, "'title' the reading 'spelling'. Choose from"),
        ({"x": "words"}, "'x' must be text.*cat_names"),
        ({"x": "numbers in text"}, "'x' must be text.*cat_names"),
        ({"title": "latitude"}, "'title' must hold numbers"),
        ({"x": "latitude"}, "each latitude needs one longitude"),
        ({"x": "latitude", "large": "longitude"}, "needs degrees"),
        ({"x": "seasons"}, "'x' must hold dates"),
        (["title"], "must be a dict"),
    ],
)
def test_invalid_readings_raise_an_error_with_the_remedy(readings, message):
    X, y = make_titles(60, 0)
    with pytest.raises(ValueError, match=message):
        fit_regressor(X.assign(large=1e4 + X["x"]), y, readings=readings)


def test_explanations_attribute_derived_features_to_input_columns():
    titles, title_effects = make_titles(1500, 0)
    coordinates, location_effects = make_coordinates(1500, 0)
    X = titles.join(coordinates)
    y = title_effects + 3 * location_effects
    model = fit_regressor(X[:1200], y[:1200])
    X_test = X[1200:]
    y_test = y[1200:]
    importances = explain.importance(model, X_test, y_test)
    assert (importances.loc[["title", "lat", "lon"]] > 2 * importances.loc["x"]).all(axis=None)
    title_contributions = explain.contributions(model, X_test)["title"]
    assert np.corrcoef(title_contributions, title_effects[1200:])[0, 1] > 0.8
    assert explain.partial_dependence(model, X, "title")["prediction"].std() > 0.5
    assert "title" in explain.report(model, X_test, y_test).html


def test_command_line_reports_and_overrides_readings(tmp_path, capsys):
    X, y = make_titles(200, 0)
    coordinates, _ = make_coordinates(200, 0, "NE")
    table_path = tmp_path / "table.csv"
    X.join(coordinates).assign(y=y).to_csv(table_path, index=False)
    command = ["fit", str(table_path), "--target", "y", "--out", str(tmp_path / "model")]
    main([*command, "--read", "n=latitude", "E=longitude"])
    lines = capsys.readouterr().out.splitlines()
    assert "  words: title" in lines
    assert "  number and latitude: N" in lines
    main([*command, "--read", "title=none"])
    assert "  category: title" in capsys.readouterr().out
