"""Association tests and forward selection, against known distributions and least squares."""

import numpy as np
import pytest

from fastembed_rf.common.statistics import (
    assign_quantile_bins,
    compress_rows,
    compute_association,
    has_unordered_effects,
    select_forward_terms,
)


def test_frequent_value_gets_its_own_bin():
    values = np.r_[np.zeros(300), np.linspace(-1, 1, 700)]
    codes = assign_quantile_bins(values)
    np.testing.assert_array_equal(codes == codes[0], values == 0)


def test_z_scores_of_noise_are_standardized():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 100, 1000)
    association = compute_association(codes, rng.normal(size=(1000, 500)), rng.uniform(1, 3, 1000))
    assert association.z_scores.mean() == pytest.approx(0, abs=0.15)
    assert association.z_scores.std() == pytest.approx(1, abs=0.15)


def test_frequency_weights_equal_repeated_rows():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 10, 100)
    responses = rng.normal(size=(100, 2))
    counts = rng.integers(1, 5, 100)
    weighted = compute_association(codes, responses, 1.0 * counts, has_frequency_weights=True)
    indices = np.arange(100).repeat(counts)
    repeated = compute_association(codes[indices], responses[indices], np.ones(len(indices)))
    np.testing.assert_allclose(weighted, repeated)


@pytest.mark.parametrize(
    ("effect_type", "expected"), [("random", True), ("sorted", False), ("zero", False)]
)
def test_only_effects_in_random_order_are_unordered(effect_type, expected):
    rng = np.random.default_rng(0)
    effects = rng.normal(size=60)
    effects = {"random": effects, "sorted": np.sort(effects), "zero": np.zeros(60)}[effect_type]
    codes = rng.integers(0, 60, 2000)
    responses = (effects[codes] + rng.normal(size=2000))[:, None]
    assert has_unordered_effects(codes, responses - responses.mean(), np.ones(2000)) == expected


def select_largest_gain(step):
    gains = step.residual_products**2 / (step.squared_norms + 1e-6)
    return int(gains.argmax()) if gains.max() > 0.1 * step.residual_sum_of_squares else None


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize(("max_term_count", "expected_indices"), [(1, [4]), (5, [4, 1])])
def test_forward_selection_adds_the_true_terms_in_order(
    is_compressed, max_term_count, expected_indices
):
    rng = np.random.default_rng(0)
    base_terms = np.c_[np.ones((500, 2)), np.zeros(500), rng.normal(size=500)]  # collinear
    candidate_terms = rng.normal(size=(500, 6))
    y = base_terms[:, 3] + candidate_terms @ [0, 1, 0, 0, 3, 0] + rng.normal(size=500)
    matrix = np.c_[base_terms, candidate_terms, y]
    if is_compressed:
        matrix = compress_rows(matrix, ridge=1e-6)

    step = select_forward_terms(
        matrix[:, :4], matrix[:, 4:-1], matrix[:, -1], select_largest_gain, max_term_count
    )

    assert step.selected_indices == expected_indices
    expected = np.linalg.lstsq(np.c_[base_terms, candidate_terms[:, expected_indices]], y)[0]
    np.testing.assert_allclose(step.coefficients, expected, atol=1e-5)
