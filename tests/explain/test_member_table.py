from pathlib import Path

import numpy as np
import pandas as pd

from fastembed_rf import load
from fastembed_rf.ensemble import MEMBERS
from fastembed_rf.explain.reporting.members import MEMBER_DESCRIPTIONS, format_member_table


def test_every_member_has_a_description():
    assert MEMBER_DESCRIPTIONS.keys() == MEMBERS.keys()


def test_members_are_formatted_by_descending_weight():
    members = pd.DataFrame(
        {"weight": [0.25, 0.75], "validation_loss": [np.nan, 0.1234], "seconds": [0.5, 1200]},
        ["forest", "custom"],
    )
    assert format_member_table(members).to_numpy().tolist() == [
        ["custom", "", "75%", "12.3%", "1,200.00"],
        ["forest", MEMBER_DESCRIPTIONS["forest"], "25%", "not measured", "0.50"],
    ]


def test_table_of_a_format_2_model_has_only_weights():
    model = load(Path(__file__).parents[1] / "released" / "v2_regressor.ferf")
    assert format_member_table(model.members_).columns.tolist() == [
        "member",
        "description",
        "weight",
    ]
