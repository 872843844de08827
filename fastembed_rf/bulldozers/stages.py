"""The blog post's models. Feature selection automates the choices that its author makes by hand."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastembed_rf.bulldozers.sample import PRODUCT_SIZES
from fastembed_rf.data.reports import build_removal_frame
from fastembed_rf.data.target import read_target, read_times
from fastembed_rf.ensemble.forest import ForestMember, get_main_forest
from fastembed_rf.estimators.embedding_forest import EmbeddingForestRegressor
from fastembed_rf.feature_selection.workflow import MIN_SIMILARITY, PruningSteps
from fastembed_rf.helpers.dates import add_datepart, split_by_time
from fastembed_rf.helpers.learner_forest import fit_forest
from fastembed_rf.helpers.learner_training import train_embeddings
from fastembed_rf.model.evaluation import predict_test_rows
from fastembed_rf.model.predictor import Model
from fastembed_rf.training.prepare import prepare_training_data
from fastembed_rf.training.workflow import WorkflowOptions, fit_workflow_model

# The blog post's values.
_LOG_PRICE_RANGE = (8, 12)
_MAX_INTEGER_CARDINALITY = 9000
_MAX_BATCH_SIZE = 1024
# Full-size batches would undertrain on a small table, so they shrink to give this many steps.
_MIN_STEPS_PER_EPOCH = 24
_MIN_BATCH_SIZE = 64


class StageOutput(NamedTuple):
    """A stage's input columns, and its predictions for all rows."""

    columns: list[str]
    predictions: np.ndarray


class StageRunner:
    """The stages and their shared state. Each stage uses the results of the earlier ones."""

    def __init__(self, sales: pd.DataFrame, valid_from: str, seed: int, verbose: bool) -> None:
        self._seed = seed
        self._verbose = verbose
        self._raw_frame = sales.drop(columns="SalePrice")
        self.y = read_target(sales["SalePrice"], len(sales), classify=False, log_target=True).values
        self.training_indices, self.validation_indices = map(
            np.array, split_by_time(sales, "saledate", valid_from, dayfirst=False)
        )
        self.removals: dict[str, pd.DataFrame] = {}
        self._times = read_times(sales, "saledate", dayfirst=False)[self.training_indices]
        self._frame = add_datepart(self._raw_frame, "saledate", dayfirst=False)
        if "ProductSize" in self._frame:
            sizes = self._frame["ProductSize"]
            categories = [*PRODUCT_SIZES, *sorted(set(sizes.dropna()) - set(PRODUCT_SIZES))]
            self._frame["ProductSize"] = pd.Categorical(sizes, categories, ordered=True)

    @property
    def stages(self) -> dict[str, Callable[[], StageOutput]]:
        """The stages by name, in the order in which they must run."""
        return {
            "forest_all": self._fit_full_forest,
            "forest_pruned": self._fit_pruned_forest,
            "net": self._fit_network,
            "forest_embedded": self._fit_embedded_forest,
            "forest_embedded_pruned": self._fit_pruned_embedded_forest,
            "blend": self._blend_predictions,
            "estimator": self._fit_estimator,
        }

    def predict_prices(self, sales: pd.DataFrame) -> np.ndarray:
        """Predict raw `sales` with the stage "blend"."""
        frame = add_datepart(sales, "saledate", dayfirst=False)
        return np.exp(self._blended_estimator.predict(frame))

    def _fit_full_forest(self) -> StageOutput:
        self._data = prepare_training_data(
            self._frame.iloc[self.training_indices],
            self.y[self.training_indices],
            classify=False,
            seed=self._seed,
            time_col=self._times,
            integers_as_categories=False,
        )
        return self._predict_rows(self._fit_ordinal_forest(PruningSteps(False, False, False)))

    def _fit_pruned_forest(self) -> StageOutput:
        model = self._fit_ordinal_forest(PruningSteps())
        del self._data
        self.removals["forest_pruned"] = build_removal_frame(model.selection_report.removals)
        self._schema = model.schema
        self._similarity = model.selection_report.similarity
        self._frame = self._frame[model.schema.used_columns]
        return self._predict_rows(model)

    def _fit_ordinal_forest(self, steps: PruningSteps) -> Model:
        options = WorkflowOptions(False, steps, True, {"verbose": self._verbose}, n_jobs=-1)
        return fit_workflow_model(self._data, {}, options)

    def _fit_network(self) -> StageOutput:
        from fastembed_rf.fastai_learner.training import predict_rows

        # Of redundant features that the forest needs, such as ModelID and fiModelDesc, embed one.
        vocabularies = self._schema.vocabularies
        categorical_names = [name for name in vocabularies if name in self._similarity]
        is_redundant = self._similarity.loc[categorical_names].max() >= MIN_SIMILARITY
        columns = [
            name for name in self._frame if name in vocabularies or not is_redundant.get(name)
        ]

        y_train = self.y[self.training_indices]
        min_log_price, max_log_price = _LOG_PRICE_RANGE
        is_in_range = min_log_price <= y_train.min() and y_train.max() <= max_log_price
        batch_size = np.clip(len(y_train) // _MIN_STEPS_PER_EPOCH, _MIN_BATCH_SIZE, _MAX_BATCH_SIZE)
        self._learn = train_embeddings(
            self._frame[columns],
            self.y,
            cat_names=[name for name in columns if self._should_embed(name)],
            splits=(self.training_indices, []),
            batch_size=int(batch_size),
            y_range=_LOG_PRICE_RANGE if is_in_range else None,
            random_state=self._seed,
            verbose=self._verbose,
        )
        self._network_predictions = predict_rows(self._learn, self._frame[columns]).ravel()
        return StageOutput(list(map(str, columns)), self._network_predictions)

    def _should_embed(self, column: Hashable) -> bool:
        """As in the blog post, low-cardinality integers are categorical too, except the year."""
        if column in self._schema.vocabularies:
            return True
        values = self._frame[column].iloc[self.training_indices]
        is_integer = values.dtype.kind in "iu"
        return is_integer and column != "saleYear" and values.nunique() <= _MAX_INTEGER_CARDINALITY

    def _fit_embedded_forest(self) -> StageOutput:
        self._blended_estimator = self._fit_learner_forest(
            blend=True, drop_unimportant=False, drop_redundant=False, drop_out_of_domain=False
        )
        model = self._blended_estimator.model_
        forest = {ForestMember.name: model.members[ForestMember.name]}
        self._embedded_output = self._predict_rows(
            replace(model, members=forest, weights={ForestMember.name: 1.0})
        )
        return self._embedded_output

    def _fit_pruned_embedded_forest(self) -> StageOutput:
        estimator = self._fit_learner_forest()
        self.removals["forest_embedded_pruned"] = estimator.pruned_
        return self._predict_rows(estimator.model_)

    def _fit_learner_forest(self, **options: Any) -> EmbeddingForestRegressor:
        return fit_forest(
            self._learn,
            time_col=self._times,
            random_state=self._seed,
            verbose=self._verbose,
            **options,
        )

    def _blend_predictions(self) -> StageOutput:
        columns, forest_predictions = self._embedded_output
        return StageOutput(list(columns), (self._network_predictions + forest_predictions) / 2)

    def _fit_estimator(self) -> StageOutput:
        estimator = EmbeddingForestRegressor(
            time_col="saledate", dayfirst=False, random_state=self._seed, verbose=self._verbose
        )
        estimator.fit(self._raw_frame.iloc[self.training_indices], self.y[self.training_indices])
        columns = list(map(str, estimator.model_.schema.used_columns))
        return StageOutput(columns, estimator.predict(self._raw_frame))

    def _predict_rows(self, model: Model) -> StageOutput:
        columns = list(get_main_forest(model.members).feature_names_in_)
        return StageOutput(columns, predict_test_rows(model, self._frame, -1).y_pred[:, 0])
