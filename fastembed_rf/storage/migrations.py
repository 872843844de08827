"""Conversion of an older file's content to the current format, one version at a time.

Every name and value here is a literal, since it describes files that are already released.
"""

from typing import Any

import numpy as np

from fastembed_rf.common.state import State

FORMAT_1_NUMERIC_EMBEDDING_SIZE = 4
FORMAT_2_RESIDUAL_SHRINKAGE = 0.8
# Format 2 saved a column's format as a list in this order, and could omit trailing defaults.
FORMAT_2_COLUMN_FORMAT_DEFAULTS: dict[str, State] = {
    "number": {"decimal": None, "allows_text": False, "has_text_categories": False},
    "date": {"dayfirst": None, "first_year": None},
    "time": {},
}


def migrate_content(content: State, version: int) -> State:
    """Convert `content` from format `version`, without modifying it."""
    if version == 3:
        return content
    model = content["model"]
    kinds = content["kinds"]
    if version < 2:
        model = _migrate_model_from_1(model)
        kinds = {column: kind.replace("label", "category") for column, kind in kinds.items()}
    models = [[None, _migrate_model_from_2(model)]]  # Only several targets have names.
    return {"options": content["options"], "kinds": kinds, "models": models}


def _migrate_model_from_2(model: State) -> State:
    """Format 2 saved no loss, and had fixed keys in place of `members`."""
    replaced_keys = ("blend", "forest", "nets", "corrector")
    return {key: value for key, value in model.items() if key not in replaced_keys} | {
        "loss": {"name": _infer_loss_name(model)},
        "members": _migrate_members_from_2(model),
        "features": [_migrate_feature_from_2(*feature) for feature in model["features"]],
        "styles": {
            column: _migrate_column_format_from_2(*column_format)
            for column, column_format in model["styles"].items()
        },
        "auxiliary": [],
        "tree_numbers": None,
        "member_reports": {},
        "exposure": None,
        "all_classes": None,
        "histograms": None,
        "loss_history": {},
        "validation_score": float("nan"),
        "trend": model["trend"] and _migrate_trend_from_2(model["trend"]),
        "intervals": model["intervals"] and _migrate_intervals_from_2(model["intervals"]),
    }


def _infer_loss_name(model: State) -> str:
    if model["classes"] is not None:
        return "log_loss"
    return "poisson" if model["floor"] > 0 else "squared_error"  # Only a count has such a floor.


def _migrate_members_from_2(model: State) -> State:
    blend = model["blend"]
    members = {"forest": {"weight": 1 - blend, "state": model["forest"]}}
    if blend:
        state = {
            "networks": model["nets"],
            "residual_forest": model["corrector"],
            "residual_shrinkage": FORMAT_2_RESIDUAL_SHRINKAGE,
        }
        members["nets"] = {"weight": blend, "state": state}
    return members


def _migrate_feature_from_2(type_name: str, state: State) -> list[Any]:
    """Format 2 had no separate type for a number from a text, and its crosses were pairs."""
    if type_name == "pair":
        parents = [state["left"], state["right"]]
        return [
            "pair",
            {"name": state["name"], "keys": state["keys"], "parents": parents, "salt": None},
        ]
    if type_name == "number" and state["part"] in ("first number", "second number"):
        return ["text_number", state]
    return [type_name, state]


def _migrate_column_format_from_2(type_name: str, *values: Any) -> State:
    defaults = FORMAT_2_COLUMN_FORMAT_DEFAULTS[type_name]
    state = {"type": type_name} | defaults | dict(zip(defaults, values))
    if type_name == "date":
        dayfirst = state.pop("dayfirst")
        order = None if dayfirst is None else "DMY" if dayfirst else "MDY"
        return state | {"order": order, "pattern": None, "time_zone": None}
    return state | {"is_duration": False} if type_name == "time" else state


def _migrate_trend_from_2(state: State) -> State:
    """Format 2 had one level for all rows, which was an offset or a factor."""
    no_key: State = {"features": [], "keys": []}
    is_factor = state["is_factor"]
    term = {
        "key": no_key,
        "leads": state["times"],
        "levels": state["levels"][:, None] - is_factor,
        "season": np.empty((0, 1)),
        "periods_per_year": 0,
    }
    unit_scales = {"key": no_key, "values": np.ones(1), "attributes": [], "mean": 1.0}
    return {
        "feature": state["feature"],
        "last_time": 0.0,
        "period_length": 1.0,
        "terms": [term],
        "scales": unit_scales if is_factor else None,
        "min_factor": 0.0,
        "allows_offset": False,
        "variance_growth": 0.0,
        "error_scales": None,
    }


def _migrate_intervals_from_2(state: State) -> State:
    """Format 2 had one score distribution for all rows, at evenly spaced levels from 0 to 1."""
    return {
        "scale_forest": state["forest"],
        "residual_encodings": {},
        "new_category_factor": state["for_new"],
        "levels": np.linspace(0, 1, len(state["errors"])),
        "scores": state["errors"],
        "mixture": None,
        "bounds": state["bounds"],
    }


def _migrate_model_from_1(model: State) -> State:
    features = _migrate_features_from_1(model)
    formats: dict[Any, list[Any]] = {
        state["column"]: ["number"] for type_name, state in features if type_name == "number"
    }
    formats |= {column: ["date", dayfirst] for column, dayfirst in model["dates"].items()}
    return model | {
        "features": features,
        "styles": formats,
        "nets": model["nets"] and _migrate_networks_from_1(model["nets"]),
        "corrector": None,
        "profiles": {},
        "trend": None,
        "floor": -np.inf,
        "factor": 1.0,
        "intervals": None,
        "extents": None,
        "importances": None,
    }


def _migrate_features_from_1(model: State) -> list[list[Any]]:
    """Format 1 had one record type for categories and numbers, even pruned, and one for crosses."""
    features: list[list[Any]] = []
    for record in model["features"]:
        state = {key: record[key] for key in ("name", "column", "part")}
        state["is_usually_given"] = False
        if record["vocabulary"] is not None:
            state |= {"categories": record["vocabulary"], "hashed": None}
            features.append(["category", state])
        elif record["name"] in model["numbers"]:
            state |= {
                "fill": record["fill"],
                "offset": record["offset"],
                "scale": 1.0,
                "near": None,
            }
            features.append(["number", state])
    for name, left, right, keys in model["pairs"]:
        features.append(["pair", {"name": name, "left": left, "right": right, "keys": keys}])
    return features


def _migrate_networks_from_1(networks: State) -> State:
    return networks | {
        "curve_width": FORMAT_1_NUMERIC_EMBEDDING_SIZE,
        "usual": _estimate_mean_inputs(networks),
        "typical": None,
    }


def _estimate_mean_inputs(networks: State) -> np.ndarray:
    """Estimate the first layer's mean input from the category counts and the quantile knots."""
    row_weights = list(networks["counts"].values())
    embedding_sizes = list(networks["widths"].values())
    for knots in networks["knots"].values():
        row_weights.append(np.ones(len(knots)))
        embedding_sizes.append(FORMAT_1_NUMERIC_EMBEDDING_SIZE)
    remaining_values = networks["tables"]  # (network_count, all the matrices' values)
    mean_inputs = np.zeros_like(networks["weights"][0][:, None, :, 0])
    start = 0
    for weights, size in zip(row_weights, embedding_sizes):
        values, remaining_values = np.hsplit(remaining_values, [len(weights) * size])
        matrices = values.reshape(len(values), -1, size)
        mean_inputs[:, 0, start : start + size] = np.average(matrices, axis=1, weights=weights)
        start += size
    return mean_inputs
