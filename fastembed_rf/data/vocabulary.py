"""Category codes. Categories are matched by value, never by a categorical dtype's codes."""

import datetime as dt
import os
import re
import unicodedata
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd

from fastembed_rf.common.errors import InputError, Parameter
from fastembed_rf.common.sampling import sample_row_indices
from fastembed_rf.common.state import State, check_array, check_equal
from fastembed_rf.data.frames import ColumnValues
from fastembed_rf.data.parsing.missing import is_missing_marker

UNKNOWN_CODE = 0
"""The code of a category that was not seen in training."""

MAX_EXACT_INTEGER = 2**53  # Above this, float64 cannot represent every integer.

MAX_SCALAR_PATH_ROW_COUNT = 32  # Up to this, a Python loop is faster than pandas' fixed overhead.
TYPE_SAMPLE_ROW_COUNT = 200  # More rows would detect a column's type more reliably, but slower.

# These two bound the memory of a vocabulary's cache of lookups.
_MAX_CACHE_ENTRY_COUNT = 2**16
_MAX_CACHED_CHARACTER_COUNT = 120

_BOOLEAN_KEYS = {"True": "1", "False": "0", "1": "True", "0": "False"}
_INTEGER_PATTERN = re.compile(r"(-?(?:0|[1-9]\d*))(\.0+)?")
_PADDED_INTEGER_PATTERN = re.compile(r"0*([0-9]+)(?:\.0+)?")


@dataclass(frozen=True)
class HashedCategory:
    """A category of which only salted hashes are stored, which suffice to match it."""

    digest: int
    loose_digest: int  # The hash of the loose key, which ignores case, spaces and leading zeros.


def normalize_category(value: Any) -> Any:
    """Convert to None (missing), str, bool, int, float or Timestamp. Other types become str."""
    if isinstance(value, str):
        return str(value)
    if type(value) is int:
        return value
    if type(value) is float:
        if value != value:
            return None
        return int(value) if value.is_integer() else value
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return None
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, dt.date | np.datetime64):
        return pd.Timestamp(value)
    if pd.api.types.is_number(value) and not isinstance(value, np.timedelta64 | complex):
        return int(value) if float(value).is_integer() else float(value)
    return str(value.tolist() if isinstance(value, np.ndarray) else value)


# Saved files contain digests of these keys, so the next three functions must never change.


def compute_key(value: Any) -> str | None:
    """Return the string by which categories are compared, so that 2, 2.0 and "2" are equal."""
    if isinstance(value, str):  # macOS writes an accent as a separate combining character.
        return unicodedata.normalize("NFC", value)
    if type(value) is int:
        return str(value)
    category = normalize_category(value)
    if isinstance(category, pd.Timestamp):
        return str(category).removesuffix(" 00:00:00")
    return None if category is None else str(category)


def compute_loose_key(key: str) -> str:
    """Normalise the case, whitespace, Unicode form and leading zeros of `key`."""
    text = " ".join(unicodedata.normalize("NFKC", key).casefold().split())
    match = _PADDED_INTEGER_PATTERN.fullmatch(text)
    return match[1] if match else text


def _compute_digest(key: str, salt: bytes) -> int:
    encoded_key = key.encode(errors="surrogatepass")
    return int.from_bytes(blake2b(encoded_key, digest_size=8, salt=salt).digest())


def _compute_sort_key(category: Any) -> tuple[int, Any]:
    """Order missing, then numbers, then strings. A string of digits sorts as its integer."""
    if isinstance(category, str):
        is_integer = len(category) < 19 and category.isdecimal()
        return (1, int(category)) if is_integer else (2, category)
    if isinstance(category, pd.Timestamp):
        return 2, str(category)
    return (0, 0) if category is None else (1, category)


def factorize_values(values: ColumnValues) -> tuple[np.ndarray, list[Any]]:
    """Return each row's index into the distinct values (-1 if missing), and those values."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.cat.codes.to_numpy(), values.cat.categories.tolist()  # type: ignore[union-attr]
    if values.dtype == object and pd.api.types.infer_dtype(values).startswith(("mixed", "unknown")):
        # Lists are unhashable, and True would be hashed as 1.
        keys = [compute_key(value) for value in values]
        first_value_by_key: dict[str | None, Any] = {}
        for key, value in zip(keys, values):
            first_value_by_key.setdefault(key, value)
        value_indices, distinct_keys = pd.factorize(np.array(keys, dtype=object))
        return value_indices, [first_value_by_key[key] for key in distinct_keys]
    value_indices, distinct_values = pd.factorize(values)
    return value_indices, distinct_values.tolist()


def factorize_strings(values: ColumnValues) -> tuple[np.ndarray, list[str]]:
    """Like `factorize_values`, but the values are strings, and index 0 is "" for missing."""
    if len(values) > 1:
        value_indices, distinct_values = factorize_values(values)
    else:
        value_indices = np.zeros(len(values), int)
        distinct_values = list(values)
    strings = [
        value if type(value) is str else compute_key(value) or "" for value in distinct_values
    ]
    return value_indices.astype(np.intp) + 1, ["", *strings]


def sample_strings(values: pd.Series) -> list[str]:
    """Sample the non-missing values as stripped strings; none if the dtype cannot hold strings."""
    if values.dtype.kind not in "OU":
        return []
    present_indices = np.flatnonzero(values.notna())
    row_indices = present_indices[sample_row_indices(len(present_indices), TYPE_SAMPLE_ROW_COUNT)]
    sample = values.iloc[row_indices].tolist()
    return [str(value).strip() for value in sample if not is_missing_marker(value)]


def check_id_precision(values: ColumnValues, name: Hashable) -> None:
    """Reject ids that are floats above `MAX_EXACT_INTEGER`, since distinct ids may have merged."""
    if type(values) is np.ndarray and len(values) == 1:  # The fast path for a record.
        is_large_float = isinstance(values[0], float | np.floating) and np.abs(values[0]) > 1e15
        if not is_large_float:
            return
    has_floats = values.dtype.kind == "f" or (
        values.dtype == object and pd.api.types.infer_dtype(values) == "floating"
    )
    if not has_floats:
        return
    magnitudes = np.abs(pd.Series(values).to_numpy(float, na_value=np.nan))
    if ((magnitudes >= MAX_EXACT_INTEGER) & (magnitudes < 2.0**64)).any():
        raise InputError(
            f"Column {name!r} holds ids above 2**53 as floats, which have lost their last digits. "
            "Read it as strings or Int64. If they are quantities, name it in ",
            Parameter("cont_names"),
            ".",
        )


def build_float32_index(coded_categories: Iterable[tuple[Any, int]]) -> dict[float, int]:
    """Return the codes of the fractional categories in float32, or unknown where two are equal."""
    codes: dict[float, int] = {}
    for category, code in coded_categories:
        if type(category) is float:
            rounded = float(np.float32(category))
            codes[rounded] = code if codes.get(rounded, code) == code else UNKNOWN_CODE
    return codes


class Vocabulary:
    """A column's categories. `categories[i]` has code i + 1, and None represents missing."""

    def __init__(self, categories: Iterable[Any], salt: bytes = b"") -> None:
        self.categories = [
            category
            if type(category) in (str, int, HashedCategory)
            else normalize_category(category)
            for category in categories
        ]
        self.salt = salt
        self._codes_by_key: dict[Any, int] = {}
        self._codes_by_digest: dict[int, int] = {}
        self._lookup_cache: dict[str | float, int] = {}  # For values that are not a key themselves.
        for code, category in enumerate(self.categories, 1):
            if type(category) is HashedCategory:
                self._codes_by_digest[category.digest] = code
            else:
                self._codes_by_key[compute_key(category)] = code

    @classmethod
    def fit(cls, values: ColumnValues) -> Self:
        """Collect the categories that occur: sorted, or in the order of an ordered dtype."""
        if isinstance(values.dtype, np.dtype) and values.dtype.kind in "iu":
            return cls(np.unique(values).tolist())  # The fast path for many ids.
        value_indices, distinct_values = factorize_values(values)
        counts = np.bincount(value_indices.astype(np.intp) + 1, minlength=len(distinct_values) + 1)
        observed = map(normalize_category, compress([None, *distinct_values], counts))
        categories_by_key = {compute_key(category): category for category in observed}
        if getattr(values.dtype, "ordered", False):
            return cls(categories_by_key.values())
        return cls(sorted(categories_by_key.values(), key=_compute_sort_key))

    def __len__(self) -> int:
        """The number of codes, including `UNKNOWN_CODE`."""
        return len(self.categories) + 1

    def __reduce__(self) -> tuple[type, tuple[list[Any], bytes]]:
        """Omit the lookup tables from a pickle. The cache holds values from predictions."""
        return type(self), (self.categories, self.salt)

    def encode_value(self, value: Any) -> int:
        """Return the code of `value`, or of the only category with the same loose key."""
        if type(value) not in (str, int, float) or value != value:
            return self._match_key(compute_key(value)) or self._match_float32(value)
        code = self._codes_by_key.get(value) or self._lookup_cache.get(value)
        if code is None:
            key = compute_key(value)
            code = self._match_key(key) or self._match_float32(value)
            if len(self._lookup_cache) > _MAX_CACHE_ENTRY_COUNT:
                self._lookup_cache.clear()
            if len(key or "") <= _MAX_CACHED_CHARACTER_COUNT:
                self._lookup_cache[value] = code
        return code

    def encode_values(self, values: ColumnValues) -> np.ndarray:
        """Return int32 codes. A missing value is unknown too, unless it occurred in training."""
        if len(values) <= MAX_SCALAR_PATH_ROW_COUNT:
            return np.array([*map(self.encode_value, values.tolist())], np.int32)
        value_indices, distinct_values = factorize_values(values)
        get_exact_code = self._codes_by_key.get  # It saves a Python call for most values.
        codes = [
            (type(value) in (str, int) and get_exact_code(str(value))) or self.encode_value(value)
            for value in distinct_values
        ]
        codes.append(self.encode_value(None))  # For index -1.
        return np.array(codes, np.int32).take(value_indices)

    def decode_codes(self, codes: np.ndarray, dtype: Any) -> pd.Series:
        """Return the categories of `codes` as `dtype`, or its nullable form if some are missing."""
        categories_by_code = np.array([None, *self.categories], dtype=object)
        categories = pd.Series(categories_by_code[codes], dtype=object)
        if categories.hasnans and pd.api.types.pandas_dtype(dtype).kind in "biu":
            dtype = pd.Series([], dtype=dtype).convert_dtypes().dtype
        return categories.astype(dtype)

    def hash_categories(self, mask: np.ndarray) -> Self:
        """Return a copy with the same codes, in which the categories in `mask` are hashed."""
        salt = self.salt or os.urandom(16)
        categories = []
        for category, is_selected in zip(self.categories, mask, strict=True):
            needs_hash = is_selected and type(category) is not HashedCategory
            key = compute_key(category) if needs_hash else None
            if key is not None:
                loose_digest = _compute_digest(compute_loose_key(key), salt)
                category = HashedCategory(_compute_digest(key, salt), loose_digest)
            categories.append(category)
        return type(self)(categories, salt)

    def get_plaintext_codes(self) -> np.ndarray:
        """Return the codes of the categories that are not hashed."""
        return np.delete(np.arange(len(self)), [UNKNOWN_CODE, *self._codes_by_digest.values()])

    def to_index(self) -> pd.Index:
        """Return the categories that are not hashed, in the order of their codes."""
        return pd.Index(
            [category for category in self.categories if type(category) is not HashedCategory],
            dtype=object if None in self._codes_by_key else None,
        )

    def export_state(self) -> State:
        is_hashed = np.array([type(item) is HashedCategory for item in self.categories], bool)
        hashed_state = None
        if is_hashed.any():
            hashed_categories = compress(self.categories, is_hashed)
            digests = [(item.digest, item.loose_digest) for item in hashed_categories]
            hashed_state = {
                "salt": self.salt.hex(),
                "where": is_hashed,
                "digests": np.array(digests, np.uint64),
            }
        return {"categories": list(compress(self.categories, ~is_hashed)), "hashed": hashed_state}

    @classmethod
    def load_state(cls, state: State) -> Self:
        hashed_state = state["hashed"]
        if not hashed_state:
            return cls(state["categories"])
        is_hashed = hashed_state["where"]
        digests = hashed_state["digests"]
        check_array(is_hashed, "hashed.where", (None,), np.bool_)
        hashed_count = int(is_hashed.sum())
        check_array(digests, "hashed.digests", (hashed_count, 2), np.uint64)
        check_equal(len(state["categories"]), "len(categories)", len(is_hashed) - hashed_count)
        categories = np.empty(len(is_hashed), object)
        categories[~is_hashed] = np.fromiter(state["categories"], object)
        categories[is_hashed] = [
            HashedCategory(digest, loose_digest) for digest, loose_digest in digests.tolist()
        ]
        return cls(categories, bytes.fromhex(hashed_state["salt"]))

    def _match_key(self, key: str | None) -> int:
        code = self._find_exact_code(key)
        if code != UNKNOWN_CODE or key is None:
            return code
        if match := _INTEGER_PATTERN.fullmatch(key):
            # A missing value casts ids to floats, which a CSV file then stores as "2.0".
            digits, zero_fraction = match.groups()
            code = self._find_exact_code(digits if zero_fraction else f"{key}.0")
        if code == UNKNOWN_CODE and key in _BOOLEAN_KEYS:
            code = self._find_exact_code(_BOOLEAN_KEYS[key])
        if code == UNKNOWN_CODE:
            return self._codes_by_loose_form.get(self._compute_loose_form(key), UNKNOWN_CODE)
        return code

    def _match_float32(self, value: Any) -> int:
        """Return the code of the only fractional category that equals `value` in float32."""
        if not (isinstance(value, float | np.floating) and np.isfinite(value) and value % 1):
            return UNKNOWN_CODE
        rounded = np.float32(value)
        code = self._codes_by_float32.get(float(rounded))
        if code is not None:
            return code
        # A hashed category is found by the two usual forms: 0.1 and 0.10000000149011612.
        shortest_key, exact_key = str(float(str(rounded))), str(float(rounded))
        return self._find_exact_code(shortest_key) or self._find_exact_code(exact_key)

    @cached_property
    def _codes_by_float32(self) -> dict[float, int]:
        return build_float32_index(zip(self.categories, range(1, len(self))))

    def _find_exact_code(self, key: str | None) -> int:
        if key in self._codes_by_key or key is None or not self._codes_by_digest:
            return self._codes_by_key.get(key, UNKNOWN_CODE)
        return self._codes_by_digest.get(_compute_digest(key, self.salt), UNKNOWN_CODE)

    def _compute_loose_form(self, key: str) -> str | int:
        """Return the loose key, or its digest if any category is hashed."""
        loose_key = compute_loose_key(key)
        return _compute_digest(loose_key, self.salt) if self._codes_by_digest else loose_key

    @cached_property
    def _codes_by_loose_form(self) -> dict[str | int, int]:
        """A loose form that two categories share matches neither."""
        codes: dict[str | int, int] = {}
        for code, category in enumerate(self.categories, 1):
            if category is None:
                continue
            loose_form: str | int
            if type(category) is HashedCategory:
                loose_form = category.loose_digest
            else:
                loose_form = self._compute_loose_form(compute_key(category) or "")
            codes[loose_form] = UNKNOWN_CODE if loose_form in codes else code
        return codes
