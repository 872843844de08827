"""A `ColumnTransformer` that keeps column names."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer

from fastembed_rf.common.base import restore_on_failure
from fastembed_rf.common.docstrings import expand_docstring
from fastembed_rf.common.hints import Column, Frame
from fastembed_rf.data.frames import has_column_names, to_frame


class ColumnTransformerWithNames(ColumnTransformer):
    """A `ColumnTransformer` that returns a frame, whose columns keep their own names.

    A name gets its transformer's prefix only where two transformers output the same name. As with
    scikit-learn's pandas output, transformers must be dense:
    ``OneHotEncoder(sparse_output=False)``.

    Parameters
    ----------
    transformers : list of tuples
        A (name, transformer, columns) tuple for each transformer.
    remainder : "drop", "passthrough" or transformer, default "drop"
        How to handle the columns that no transformer selects.
    **others : dict
        The other parameters of scikit-learn's `ColumnTransformer`, with its defaults.
    """

    @expand_docstring
    def fit_transform(self, X: Frame, y: Column | None = None, **params: Any) -> pd.DataFrame:
        """Fit every transformer, and concatenate their outputs.

        Parameters
        ----------
        {training_rows}
        y : array-like of shape (n_samples,), default None
            The target, for the transformers that need one.
        **params : dict
            Forwarded to the transformers by scikit-learn's metadata routing.

        Returns
        -------
        DataFrame
            The output columns of all the transformers.
        """
        with restore_on_failure(self):
            self.set_output(transform="pandas")
            return super().fit_transform(to_frame(X) if has_column_names(X) else X, y, **params)

    @expand_docstring
    def transform(self, X: Frame, **params: Any) -> pd.DataFrame:
        """Apply every transformer, and concatenate their outputs.

        Parameters
        ----------
        {rows}
        **params : dict
            Forwarded to the transformers by scikit-learn's metadata routing.

        Returns
        -------
        DataFrame
            The output columns of all the transformers.
        """
        return super().transform(to_frame(X) if has_column_names(X) else X, **params)

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """Return the names of the output columns.

        Parameters
        ----------
        input_features : sequence of str, default None
            Names for the input columns. By default they are those of the training data.

        Returns
        -------
        ndarray of str
            The names, in order.
        """
        names = super().get_feature_names_out(input_features)
        if self.verbose_feature_names_out is not True:
            return names
        unprefixed_names = names.copy()
        for transformer_name, indices in self.output_indices_.items():
            prefix = f"{transformer_name}__"
            unprefixed_names[indices] = [name.removeprefix(prefix) for name in names[indices]]
        is_duplicate = pd.Index(unprefixed_names).duplicated(keep=False)
        return np.where(is_duplicate, names, unprefixed_names)

    def get_feature_names(self) -> list[str]:
        """Return the names of the output columns, as a list.

        Returns
        -------
        list of str
            The names, in order.
        """
        return self.get_feature_names_out().tolist()
