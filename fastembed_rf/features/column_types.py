"""Column type inference, which creates each column's format and base features."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from fastembed_rf.common.errors import InputError, Parameter, warn_user
from fastembed_rf.common.messages import format_first_value, format_items, format_row_count
from fastembed_rf.common.parallel import map_columns
from fastembed_rf.common.validation import Options, validate_parameter
from fastembed_rf.data.columns import (
    check_frame_size,
    make_unique_name,
    require_columns,
    resolve_column_names,
)
from fastembed_rf.data.date_parts import MIN_SEASONAL_SPAN_SECONDS, compute_date_part
from fastembed_rf.data.formats import ColumnFormat, NumberFormat, TimeFormat
from fastembed_rf.data.frames import to_pandas_column
from fastembed_rf.data.parsing.dates import (
    fit_date_format,
    has_date_values,
)
from fastembed_rf.data.parsing.detection import detect_numeric_strings
from fastembed_rf.data.parsing.numbers import has_numeric_values, parse_numbers
from fastembed_rf.data.parsing.numeric_strings import (
    ParsedNumbers,
    find_colliding_strings,
    infer_decimal_separators,
)
from fastembed_rf.data.parsing.times import detect_time_format, parse_times
from fastembed_rf.data.schema import FeatureTransformer, Schema
from fastembed_rf.data.source import restore_inexact_values, strip_strings
from fastembed_rf.data.vocabulary import Vocabulary, check_id_precision
from fastembed_rf.features.categorical import CategoricalFeature
from fastembed_rf.features.numeric import MISSING_INDICATOR, NumericFeature

_CYCLIC_DATE_PARTS = ("Month", "Day", "Dayofweek", "Hour")
_TREND_DATE_PARTS = ("Year", "Dayofyear", "Elapsed")

# Up to the larger of these, unparsable values in a numeric column are typos and raise an error.
# Above it they are categories. Higher limits catch more typos, but reject more valid columns.
_MAX_UNPARSABLE_FRACTION = 0.02
_MAX_UNPARSABLE_ROW_COUNT = 2
_MAX_ID_DISTINCT_FRACTION = 0.95  # Above this, integers repeat too rarely to learn embeddings.

type _BaseFeatures = list[NumericFeature | CategoricalFeature]


def fit_schema(
    frame: pd.DataFrame,
    cat_names: Iterable[Hashable] | None = None,
    cont_names: Iterable[Hashable] | None = None,
    dayfirst: bool | None = None,
    has_names: bool = True,
    integers_as_categories: bool = True,
    decimal: str | None = None,
    date_format: Mapping[Hashable, str] | None = None,
    n_jobs: int | None = 1,
) -> Schema:
    """Fit a schema on training rows, inferring the type of each column that is in neither list.

    Repeated integers may be ids. With `integers_as_categories` they get both a numeric and a
    categorical feature; without it, they are categorical if they are strings and numeric if not.
    A column in which different strings parse to one number, such as "3.1" and "3.10", always
    gets both.
    """
    check_frame_size(frame)
    categorical_columns = resolve_column_names(cat_names, frame, has_names)
    numeric_columns = resolve_column_names(cont_names, frame, has_names)
    _check_declared_columns(frame, categorical_columns, numeric_columns)
    declared_formats = dict(
        zip(resolve_column_names(date_format, frame, has_names), (date_format or {}).values())
    )
    require_columns(frame, declared_formats, "named in ", Parameter("date_format"))
    validate_parameter("decimal", decimal, [Options(".", ","), None])

    # Numeric strings are parsed first, since one column can determine another's decimal separator.
    values_by_column = {column: to_pandas_column(values) for column, values in frame.items()}
    parsed_by_column = {}
    for column, values in values_by_column.items():
        if column not in categorical_columns and column not in declared_formats:
            parsed = detect_numeric_strings(values, is_forced=column in numeric_columns)
            if parsed is not None:
                parsed_by_column[column] = parsed
    separators = infer_decimal_separators(
        [(column, values_by_column[column], parsed) for column, parsed in parsed_by_column.items()],
        decimal,
    )

    def fit_column(column: Hashable) -> tuple[_BaseFeatures, ColumnFormat | None]:
        values = values_by_column[column]
        is_forced = column in numeric_columns
        declared = declared_formats.get(column)
        if column in parsed_by_column:
            parsed = parsed_by_column[column]
            return _fit_numeric_string_column(
                values, parsed, separators[column], is_forced, integers_as_categories
            )
        if column in categorical_columns and not declared:
            return _fit_categorical_column(values), None
        if time_format := detect_time_format(values, column, declared):
            return _fit_time_column(values, time_format, integers_as_categories), time_format
        if declared or (has_date_values(values) and not (is_forced and has_numeric_values(values))):
            fitted_format, dates = fit_date_format(values, column, dayfirst, declared)
            return _fit_date_column(column, dates, integers_as_categories), fitted_format
        if is_forced or has_numeric_values(values):
            allows_category = integers_as_categories and not is_forced
            return _fit_numeric_column(values, allows_category), NumberFormat(decimal)
        return _fit_categorical_column(values), None

    # Numeric strings can give a warning, which must come from the caller's thread.
    other_columns = [column for column in values_by_column if column not in parsed_by_column]
    results = dict(zip(other_columns, map_columns(fit_column, other_columns, len(frame), n_jobs)))
    features: _BaseFeatures = []
    formats: dict[Hashable, ColumnFormat] = {}
    for column in values_by_column:
        column_features, column_format = results.get(column) or fit_column(column)
        features += column_features
        if column_format is not None:
            formats[column] = column_format
    return Schema(frame.columns.tolist(), _deduplicate_names(features), formats, has_names)


def _check_declared_columns(
    frame: pd.DataFrame, categorical_columns: list[Hashable], numeric_columns: list[Hashable]
) -> None:
    for parameter, names in (("cat_names", categorical_columns), ("cont_names", numeric_columns)):
        require_columns(frame, names, "named in ", Parameter(parameter))
    conflicting_names = [name for name in categorical_columns if name in numeric_columns]
    if conflicting_names:
        raise InputError(
            f"{format_items(conflicting_names)} is in both ",
            Parameter("cat_names"),
            " and ",
            Parameter("cont_names"),
            ": choose one.",
        )


def _fit_categorical_column(values: pd.Series) -> _BaseFeatures:
    column = values.name
    if values.dtype.kind == "f":
        parse_numbers(values, column)  # It rejects infinity, which is not a valid category.
        check_id_precision(values, column)
    return [CategoricalFeature.fit(str(column), column, None, values)]


def _fit_numeric_column(values: pd.Series, allows_category: bool) -> _BaseFeatures:
    column = values.name
    numbers = parse_numbers(values, column)
    features = _fit_numeric_features(str(column), column, None, numbers)
    allows_category = allows_category and values.dtype.kind not in "bm"  # Booleans and durations.
    if allows_category and _has_repeated_integers(numbers, values.nunique()):
        check_id_precision(values, column)
        features.append(CategoricalFeature.fit(f"{column} (category)", column, None, values))
    return features


def _fit_numeric_string_column(
    values: pd.Series,
    parsed: ParsedNumbers,
    decimal: str | None,
    is_forced: bool,
    allows_both_types: bool,
) -> tuple[_BaseFeatures, NumberFormat | None]:
    """Return the features and format of a column that `detect_numeric_strings` has parsed."""
    column = values.name
    is_unparsable = parsed.is_unparsable[parsed.value_indices]
    max_typo_count = max(_MAX_UNPARSABLE_ROW_COUNT, _MAX_UNPARSABLE_FRACTION * len(values))
    has_text = not is_forced and bool(is_unparsable.sum() > max_typo_count)
    numbers = parse_numbers(values, column, NumberFormat(decimal, has_text), parsed=parsed)
    if is_forced:
        return _fit_numeric_features(str(column), column, None, numbers), NumberFormat(decimal)

    distinct_count = parsed.is_number.sum()
    has_integer_strings = _has_integer_strings(parsed)
    has_repeats = distinct_count <= _MAX_ID_DISTINCT_FRACTION * len(values)
    if not allows_both_types and (has_text or (has_integer_strings and has_repeats)):
        return _fit_categorical_column(values), None
    if has_text:
        warn_user(
            f"Column {column!r} is mostly numbers, but has text in "
            f"{format_row_count(is_unparsable.sum())}, such as "
            f"{format_first_value(values, is_unparsable)}. It is read both as numbers, with "
            "missing values there, and as categories. Name it in ",
            Parameter("cat_names"),
            " to read it only as categories.",
        )

    has_collision = bool(find_colliding_strings(parsed, decimal))
    if has_collision:
        categorical_feature = _fit_string_categories(values, numbers)
    elif has_text or (allows_both_types and _has_repeated_integers(numbers, distinct_count)):
        categories = restore_inexact_values(values, numbers)
        categorical_feature = CategoricalFeature.fit(str(column), column, None, categories)
    else:  # One or two integer strings, such as "0", may be categories beside later ones.
        number_format = NumberFormat(
            decimal, allows_text=has_integer_strings and bool(distinct_count <= 2)
        )
        return _fit_numeric_features(str(column), column, None, numbers), number_format
    numeric_features = _fit_numeric_features(f"{column} (number)", column, None, numbers)
    number_format = NumberFormat(decimal, has_text or has_integer_strings, has_collision)
    return [categorical_feature, *numeric_features], number_format


def _fit_time_column(
    values: pd.Series, time_format: TimeFormat, allows_category: bool
) -> _BaseFeatures:
    column = values.name
    seconds = parse_times(values, column, time_format)
    features = _fit_numeric_features(str(column), column, None, seconds)
    if allows_category and not time_format.is_duration:
        name = f"{column} (hour category)"
        features.append(CategoricalFeature.fit(name, column, "Hour", seconds // 3600))
    return features


def _fit_date_column(column: Hashable, dates: np.ndarray, allows_category: bool) -> _BaseFeatures:
    features: _BaseFeatures = []
    for part in (*_CYCLIC_DATE_PARTS, *_TREND_DATE_PARTS):
        numbers = compute_date_part(dates, part)
        distinct_count = pd.Series(numbers).nunique()
        if distinct_count > 1 or part == "Elapsed":
            features += _fit_numeric_features(f"{column} ({part.lower()})", column, part, numbers)
        if allows_category and distinct_count > 2 and part in _CYCLIC_DATE_PARTS:
            name = f"{column} ({part.lower()} category)"
            features.append(CategoricalFeature.fit(name, column, part, numbers))
    seconds = compute_date_part(dates[~np.isnat(dates)], "Elapsed")
    if allows_category and len(seconds) and np.ptp(seconds) > MIN_SEASONAL_SPAN_SECONDS:
        weeks = compute_date_part(dates, "Week")  # As a category, the week captures holidays.
        features.append(CategoricalFeature.fit(f"{column} (week category)", column, "Week", weeks))
    return features


def _fit_numeric_features(
    name: str, column: Hashable, part: str | None, numbers: np.ndarray
) -> _BaseFeatures:
    """Return a numeric feature and, if some values are missing, the column's missing indicator."""
    features: _BaseFeatures = [NumericFeature.fit(name, column, part, numbers)]
    if 0 < np.isnan(numbers).sum() < len(numbers) and part in (None, "Elapsed"):
        features.append(NumericFeature(f"{column} (missing)", column, MISSING_INDICATOR))
    return features


def _fit_string_categories(values: pd.Series, numbers: np.ndarray) -> CategoricalFeature:
    """Fit a categorical feature on the strings, with codes in the order of their `numbers`."""
    strings = strip_strings(values)
    feature = CategoricalFeature.fit(str(values.name), values.name, None, strings)
    vocabulary = feature.vocabulary
    numbers_by_code = np.empty(len(vocabulary))
    numbers_by_code[vocabulary.encode_values(strings)] = numbers
    order = np.argsort(numbers_by_code[1:], kind="stable")
    return replace(feature, vocabulary=Vocabulary(vocabulary.categories[index] for index in order))


def _has_integer_strings(parsed: ParsedNumbers) -> bool:
    """Whether there are numeric strings, and all are unformatted integers or booleans."""
    strings = parsed.strings[parsed.is_number]
    return bool(strings.notna().any() and strings.str.fullmatch(r"(?i:-?\d+|true|false)").all())


def _has_repeated_integers(numbers: np.ndarray, distinct_count: int) -> bool:
    """Whether `numbers` may be ids. With two distinct values, a category adds no information."""
    present_numbers = numbers[~np.isnan(numbers)]
    is_integral = bool((present_numbers == present_numbers.round()).all())
    return is_integral and 2 < distinct_count <= _MAX_ID_DISTINCT_FRACTION * len(present_numbers)


def _deduplicate_names(features: _BaseFeatures) -> list[FeatureTransformer]:
    """Make the names unique. A feature named after its column has priority over a derived name."""
    is_derived = [(feature.name,) != feature.columns for feature in features]
    renamed_features: list[FeatureTransformer] = list(features)
    existing_names: set[str] = set()
    for index in sorted(range(len(features)), key=is_derived.__getitem__):
        name = make_unique_name(features[index].name, existing_names)
        renamed_features[index] = replace(features[index], name=name)
        existing_names.add(name)
    return renamed_features
