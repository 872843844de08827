"""Docstring sections that several public names share."""

import re
import textwrap

_SECTIONS = {
    "estimator_options": """
cat_names : list of column names, default None
    Columns to treat only as categorical. String columns are categorical by default. A column of
    repeated integers is treated as both numeric and categorical, unless you name it here or in
    `cont_names`.
cont_names : list of column names, default None
    Columns to treat only as numeric.
time_col : column name, default None
    The date or number that orders the rows in time. Set it when you will predict later rows.
    Backtests inside the training rows then select the trend, each series' level and season, and
    the features of the time. Columns that drift are dropped, and intervals widen with the horizon.
dayfirst : bool, default None
    Whether a date such as 01/02/2024 is in February. By default it is inferred from the training
    dates, and it is an error if they are ambiguous.
date_format : dict, default None
    By column, how to read dates whose format is ambiguous or unusual: "DMY", "MDY" or "YMD", or a
    `strptime` pattern. For a value such as 12:30, "%H:%M" is a time of day and "%M:%S" a duration.
decimal : {".", ","}, default None
    The decimal separator of numeric strings. By default it is inferred from the training values,
    and it is an error if they are ambiguous, as 1,234 is.
readings : dict, default None
    The features to derive from a column, such as ``{"title": "words"}``. Give one or a list of
    "words", "numbers in text", "latitude", "longitude", "seasons" and "recent level", or an empty
    list for none. Other columns get the features that reduce the error on the training rows.
    Seasons and recent levels are kept only if they reduce it, even where you name them.
monotonic_cst : dict, default None
    Columns in which the prediction may only rise (1) or only fall (-1), such as ``{"age": -1}``.
    They are numbers or ordered categories, and are never pruned. It holds at any value, if the
    other columns stay the same. For two classes, it applies to the probability of the second.
preset : {"fast", "balanced", "best"}, default "balanced"
    The trade-off between fit time and accuracy. "fast" tries only the networks and the forest.
    "balanced" adds gradient-boosted trees and a forest with small leaves. "best" adds larger
    networks and more boosted configurations, bagged over repeated folds, and runs its members as
    joblib tasks.
time_limit : float, default None
    The wall-clock seconds that `fit` may take. If time is short, boosting stops early, a faster
    preset is used, or the model is fitted on a random sample of the rows, with a warning. An ample
    limit gives the same model as None; otherwise the result depends on the machine and its load.
    Parsing the table, any compilation and one fit on 500 to 1,000 rows can exceed the limit.
prune : bool, default True
    Whether to drop the columns that are uninformative, redundant or out of domain. Dropped
    columns are listed in `pruned_`, and are not required at prediction.
blend : "auto" or float, default "auto"
    "auto" weights all the members of `preset` by their out-of-fold predictions, and shrinks
    predictions towards the mean if that clearly reduces the validation loss. A number from 0 to 1
    is the weight of the neural networks; the main forest has the rest, and no other member is used.
emb_szs : dict, default None
    Embedding sizes by column. By default a column's embedding size is the square root of its
    cardinality, up to 8. Above 500,000 categories it decreases again.
layers : sequence of int, default (64, 32)
    The sizes of the networks' hidden layers.
epochs : int, default None
    The maximum number of epochs; training stops early if the validation loss rises. By default
    it is 7, decreasing to 2 between 190,000 and 2.3 million rows. A small table gets more epochs,
    so that the networks take up to 720 steps.
batch_size : int, default None
    The number of rows in each training step. By default it is about the square root of the row
    count, from 128 to 4,096.
n_estimators : int, default None
    The number of trees in the main forest, and in the forest on the networks' residuals that a
    squared-error regression has. By default the main forest has 100 alone and 16 to 64 in a blend,
    depending on its weight, and the residual forest has 24. This and the next three parameters do
    not affect the other members.
min_samples_leaf : int, default None
    The minimum number of rows in a leaf. By default it is 2 if the networks predict the target
    almost exactly, and rises to about 30 with their validation error. It is 50% larger for two
    classes, and larger where the model would exceed 1.6 million leaves.
max_features : int, float, "sqrt" or "log2", default None
    The number or fraction of the forest's columns that each split considers. By default it is a
    third (more if there are few; a ninth for two classes), from 3 to 32 columns.
max_samples : int or float, default None
    The size of each tree's bootstrap sample, as a number or a fraction of the rows. By default it
    is the row count, up to 50,000 or an eighth of the rows, whichever is larger.
device : str or torch.device, default "cpu"
    The device on which the networks train, such as "cuda" or "mps". Forests and predictions
    always use the CPU.
{n_jobs}
{random_state}
verbose : bool, default False
    Whether to show progress: bars in a terminal or a notebook, or one line per stage in a log.
""",
    "estimator_attributes": """
forest_ : FastRandomForestRegressor or FastRandomForestClassifier
    The main forest, made of scikit-learn trees. `explain.forest_inputs` returns its input columns.
    If the model has a trend over time, the forest predicts the target without it: the difference
    from an additive trend, or the ratio to a multiplicative one.
embeddings_ : dict of DataFrame
    The embeddings of each embedded column, indexed by category.
pruned_ : DataFrame
    The features that were dropped, with the step and the reason.
members_ : DataFrame
    A row for each member that was tried or fitted: its `weight` in a prediction, its
    `validation_loss` divided by that of the best constant, and its fit time in `seconds`. A value
    that was not measured is NaN, such as the loss when `blend` is a number.
validation_score_ : float
    The accuracy, or the fraction of the best constant's loss that the model removes, which is R²
    for the squared error. It is measured on `X_val`, or else out of fold.
loss_history_ : DataFrame
    The networks' `training` and `validation` loss in each round, over that of the best constant.
estimators_ : dict
    Only with several targets: a fitted estimator for each, by its name or index. `forest_` is then
    found on those, and the scores and importances here are their means.
blend_ : float
    The networks' fraction of the total weight of all members except the constant.
feature_importances_ : ndarray of shape (n_features,)
    Each input column's fraction of the absolute contributions to 500 training predictions.
column_kinds_ : dict
    The feature types of each column, such as "number and latitude" or "category and words".
""",
    "forest_options": """
max_depth : int, default None
    The maximum depth of a tree. By default there is no limit.
min_samples_split : int or float, default 2
    The minimum number or fraction of rows in a node that is split.
min_samples_leaf : int or float, default 1
    The minimum number or fraction of rows in a leaf.
min_weight_fraction_leaf : float, default 0.0
    The minimum fraction of the total weight in a leaf.
max_features : int, float, "sqrt", "log2" or None
    The number or fraction of columns that each split considers. The default is 1.0 (all) for the
    regressor and "sqrt" for the classifier.
max_leaf_nodes : int, default None
    The maximum number of leaves in a tree. Setting it falls back to scikit-learn's speed.
min_impurity_decrease : float, default 0.0
    The minimum weighted impurity decrease of a split.
bootstrap : bool, default True
    Whether each tree is fitted on a bootstrap sample. If not, each is fitted on all the rows.
oob_score : bool or callable, default False
    Whether to score the out-of-bag predictions as `oob_score_`, or the metric to score them by.
n_jobs : int, default None
    The number of threads. None is 1, unless a joblib context overrides it, and -1 is all cores.
{random_state}
verbose : int, default 0
    Above 0, show a progress bar in a terminal or a notebook.
warm_start : bool, default False
    Whether `fit` adds trees to the existing ones. Setting it falls back to scikit-learn's speed.
""",
    "last_forest_options": """
ccp_alpha : float, default 0.0
    The strength of cost-complexity pruning. Setting it falls back to scikit-learn's speed.
max_samples : int or float, default None
    The size of each tree's bootstrap sample, as a number or a fraction of the rows. By default it
    is the row count.
monotonic_cst : array-like of int, default None
    For each column, 1 if the prediction must increase with it, -1 if it must decrease, or 0.
    Setting it falls back to scikit-learn's speed.
categorical_features : array-like or "from_dtype", default None
    The columns to split by subsets of their categories, as in scikit-learn. Setting it falls back
    to scikit-learn's own forest, at its speed.
""",
    "matrix": """
X : DataFrame, array or GroupedMatrix
    Numeric columns.
""",
    "pruning_data": """
xs : DataFrame or TabularPandas
    The training rows, raw or encoded. Categorical columns are scored by their out-of-fold target
    encoding. With fewer than 100 rows nothing is dropped.
y : array-like of shape (n_samples,), default None
    The target: numbers, or class labels of any other type. A `TabularPandas` has its own.
time_col : column name or array-like, default None
    Each row's time. With it, the validation set is the latest 20% of the rows, not a random 20%.
""",
    "pruning_rest": """
tolerance : float, default 0.01
    A removal is accepted only if a proxy forest's validation error rises by no more than this
    fraction of its error with all the columns.
**options : dict
    ``together={"name": [columns]}`` keeps or drops several columns as a unit, such as those of an
    embedding. Rows with the same value of `groups` stay on one side of the validation split.
    `dayfirst` disambiguates dates such as 01/02/2024. By default `random_state` is 0, and `n_jobs`
    is -1 for all cores.

Returns
-------
kept : list
    The columns to keep, in their original order.
dropped : DataFrame
    The `column`, `step` and `reason` of each removal, with the validation `error` after it and
    the `unpruned_error`.
""",
    "training_rows": """
X : DataFrame, Polars or Dask frame, Arrow table, list of dicts, array or TabularPandas
    The training rows. A `TabularPandas` supplies its training split, and its target by default.
""",
    "rows": """
X : DataFrame, Polars or Dask frame, Arrow table, dict, list of dicts or array
    Raw rows with the columns of the training data. Named columns may be in any order, and extra
    ones are ignored. A dict is one row.
""",
    "test_rows": """
X : DataFrame or other table
    Raw rows that the model was not fitted on.
y : array-like of shape (n_samples,)
    Their targets.
""",
    "optional_test_rows": """
X : DataFrame or other table, default None
    Raw rows that the model was not fitted on, for permutation importance.
y : array-like of shape (n_samples,), default None
    Their targets.
""",
    "plain_forest_rows": """
X_train : DataFrame or other table, default None
    The training rows. With them, an ordinal-encoded random forest (40 trees, leaves of 5 rows) is
    fitted as a baseline, which shows whether the embeddings reduce the error. The naive forecasts
    need them too.
y_train : array-like, default None
    Their targets. Without them, the constant baseline is computed from `y`.
""",
    "model": """
model : EmbeddingForestRegressor or EmbeddingForestClassifier
    A fitted or loaded model.
""",
    "sample_weight": """
sample_weight : array-like of shape (n_samples,), default None
    Each row's non-negative weight. By default all rows have equal weight.
""",
    "groups": """
groups : array-like of shape (n_samples,), default None
    A group id for each row, such as its customer. Pass it when new rows will come from
    unseen groups: a group's rows then stay in one fold. By default only duplicates do.
""",
    "repeat_weight": """
sample_weight : array-like of shape (n_samples,), default None
    Each row's non-negative weight. Integer weights act like repeated rows. Other weights are
    relative, so divide integers that are not counts, such as survey weights, by their mean.
""",
    "dayfirst": """
dayfirst : bool, default None
    Whether a date such as 01/02/2024 is in February. By default it is inferred from other dates.
""",
    "date_format": """
date_format : str, default None
    "DMY", "MDY", "YMD" or a `strptime` pattern, for dates whose format is ambiguous or unusual.
""",
    "n_jobs": """
n_jobs : int, default -1
    The maximum number of threads; -1 is all cores.
""",
    "random_state": """
random_state : int or RandomState, default None
    The seed. The same seed gives the same result, and None a different one each time.
""",
    "axes": """
ax : matplotlib.axes.Axes, default None
    The axes to draw on. By default, those of a new figure.

Returns
-------
matplotlib.axes.Axes
    The axes that were drawn on.
""",
}

_PLACEHOLDER_PATTERN = re.compile(r"^( *)\{(\w+)\}$", re.MULTILINE)


def expand_docstring[Definition](definition: Definition) -> Definition:
    """Replace each docstring line that is only `{name}` with the shared section of that name."""
    if definition.__doc__:
        definition.__doc__ = _expand_placeholders(definition.__doc__)
    return definition


def _expand_placeholders(text: str) -> str:
    def render_section(match: re.Match[str]) -> str:
        indentation, name = match.groups()
        return textwrap.indent(_expand_placeholders(_SECTIONS[name].strip()), indentation)

    return _PLACEHOLDER_PATTERN.sub(render_section, text)
