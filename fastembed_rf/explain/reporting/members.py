"""The report's table of the ensemble members."""

import pandas as pd

# By member name. A member that is not listed has no description.
MEMBER_DESCRIPTIONS = {
    "forest": "A random forest on the learned embeddings",
    "nets": "The small neural networks that learned the embeddings",
    "large nets": "Larger neural networks that train for longer",
    "boosting": "Gradient-boosted trees on the original columns",
    "small-leaf forest": "A random forest that follows small sets of similar rows",
    "shallow boosting": "Small gradient-boosted trees on the original columns",
    "embedding boosting": "Gradient-boosted trees on the learned embeddings",
    "learner": "The fastai network that learned the embeddings",
    "constant": "The same guess for every row, which moderates the others",
}

_HEADER_AND_FORMAT_BY_COLUMN = {
    "weight": ("weight", "{:.0%}"),
    "validation_loss": ("validation loss", "{:.1%}"),
    "seconds": ("seconds to fit", "{:,.2f}"),
}


def format_member_table(members: pd.DataFrame) -> pd.DataFrame:
    """Format `members_` as strings, by descending weight, without the columns that are all NaN."""
    members = members.sort_values("weight", ascending=False, kind="stable")
    table = pd.DataFrame({"member": members.index}, index=members.index)
    table["description"] = [MEMBER_DESCRIPTIONS.get(name, "") for name in members.index]
    for column, (header, template) in _HEADER_AND_FORMAT_BY_COLUMN.items():
        values = members[column].dropna()
        if len(values):
            table[header] = values.map(template.format)
    return table.fillna("not measured")
