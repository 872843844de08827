"""A number inside a text, such as the 1248 of "1248 CC"."""

from collections.abc import Hashable

import numpy as np

from fastembed_rf.common.sampling import sample_row_indices
from fastembed_rf.data.columns import make_unique_name
from fastembed_rf.data.dataset import FeatureOptions, TrainingData
from fastembed_rf.data.frames import ColumnValues
from fastembed_rf.data.parsing.text_numbers import TEXT_NUMBER_PARTS, extract_text_numbers
from fastembed_rf.data.source import ColumnSource
from fastembed_rf.data.vocabulary import factorize_strings
from fastembed_rf.features.numeric import NumericFeature
from fastembed_rf.features.text import check_text_columns, find_text_columns

READING = "numbers in text"
MAX_SAMPLE_ROW_COUNT = 10_000  # More rows detect weaker correlations, and take longer to parse.
MAX_MEDIAN_CHARACTER_COUNT = 30  # In longer texts, the first number has no consistent meaning.
MIN_PRESENT_FRACTION = 0.3  # Of the rows. A lower one admits incidental numbers.
MIN_Z_SCORE = 3  # Each distinct number counts once. A lower one admits the digits of ids.


class TextNumberFeature(NumericFeature):
    """A numeric feature whose `part` is one of `TEXT_NUMBER_PARTS`."""

    type_name = "text_number"
    fit_stage = "before_selection"
    reading_names = (READING,)

    @classmethod
    def check_options(cls, source: ColumnSource, options: FeatureOptions) -> None:
        check_text_columns(options, READING)

    @classmethod
    def fit_features(cls, data: TrainingData, options: FeatureOptions) -> TrainingData:
        """Add each number that correlates with the target. Any other is only part of a name."""
        row_indices = sample_row_indices(data.table.row_count, MAX_SAMPLE_ROW_COUNT)
        encoded_target = data.target.encode_values()[row_indices]
        for column in options.select_columns(READING, find_text_columns(options.base_schema)):
            sample = data.source.get_raw_values(column).take(row_indices)
            is_requested = column in options.readings
            if not is_requested and _compute_median_length(sample) > MAX_MEDIAN_CHARACTER_COUNT:
                continue
            for part, numbers in zip(TEXT_NUMBER_PARTS, extract_text_numbers(sample)):
                if np.isnan(numbers).all():
                    continue
                if is_requested or _is_correlated(numbers, encoded_target):
                    name = make_unique_name(f"{column} ({part})", data.table.arrays)
                    feature = cls.fit(name, column, part, data.source.get_numbers(column, part))
                    data = data.add_feature(feature, feature.transform_columns(data.source))
        return data

    @property
    def anomaly_priority(self) -> int:
        return 0  # A text without a number is not missing.

    def get_readings(self) -> list[tuple[Hashable, str]]:
        return [(self.column, READING)]


def _compute_median_length(values: ColumnValues) -> float:
    string_indices, strings = factorize_strings(values)
    lengths = np.array([len(string) for string in strings])
    return float(np.median(lengths[string_indices]))


def _is_correlated(numbers: np.ndarray, encoded_target: np.ndarray) -> bool:
    """Test Spearman's correlation of the distinct numbers with their means of any target column."""
    from scipy.stats import rankdata  # Slow to import, and prediction does not need it.

    is_present = ~np.isnan(numbers)
    if is_present.mean() < MIN_PRESENT_FRACTION:
        return False
    _, codes, row_counts = np.unique(numbers[is_present], return_inverse=True, return_counts=True)
    means = [np.bincount(codes, column) / row_counts for column in encoded_target[is_present].T]
    distinct_count = len(row_counts)
    mean_rank = (distinct_count + 1) / 2
    target_ranks = rankdata(means, axis=1) - mean_rank
    number_ranks = np.arange(1, distinct_count + 1) - mean_rank
    correlation = np.abs(target_ranks @ number_ranks).max() / (number_ranks @ number_ranks or 1)
    return bool(correlation * (distinct_count - 1) ** 0.5 > MIN_Z_SCORE)
