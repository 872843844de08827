"""How far new rows differ from a model's training rows."""

import pandas as pd

from fastembed_rf.common.docstrings import expand_docstring
from fastembed_rf.common.hints import Frame
from fastembed_rf.estimators.embedding_forest import EmbeddingForest
from fastembed_rf.explain.arguments import get_shared_model
from fastembed_rf.model.drift import compare_with_histograms

SHIFTED_PSI = 0.25  # The usual limit for a large shift.


@expand_docstring
def measure_drift(model: EmbeddingForest, X_new: Frame) -> pd.DataFrame:
    """Measure how far each column's distribution has moved from the training rows'.

    It needs no training row and no target. With under about 500 rows, chance raises the `psi`.

    Parameters
    ----------
    {model}
    X_new : DataFrame or other table
        New raw rows.

    Returns
    -------
    DataFrame
        A row for each column that the model uses, by descending `psi`. That is the population
        stability index: below 0.1 is usually read as stable, and above 0.25 as a large shift.
        `missing_change` is the fraction of missing values minus that in training,
        `unseen_fraction` the fraction of rows with a new category, and `importance` the column's
        entry in `feature_importances_`.
    """
    fitted_model = get_shared_model(model)
    if fitted_model.histograms is None:
        raise ValueError("This model was saved before format 3, without histograms: fit it again.")
    schema = fitted_model.schema
    frame = schema.align_frame(X_new)
    if not len(frame):
        raise ValueError("X_new has no rows: pass at least one.")
    embeddings = fitted_model.get_embeddings_by_column()
    drift = compare_with_histograms(schema, embeddings, fitted_model.histograms, frame)
    importances = dict(zip(schema.columns, model.feature_importances_))
    drift["importance"] = [importances[column] for column in drift.index]
    return drift.sort_values("psi", ascending=False, kind="stable")
