"""Rotating the fold networks' embeddings of one feature into a common basis."""

from typing import NamedTuple

import numpy as np


class AlignedEmbeddings(NamedTuple):
    """The embedding matrices that several networks learned for one feature, in one basis."""

    by_network: np.ndarray  # (network_count, cardinality, embedding_size); network k omitted fold k
    mean: np.ndarray  # (cardinality, embedding_size)


def align_embeddings(matrices: np.ndarray, row_counts: np.ndarray) -> AlignedEmbeddings:
    """Rotate the networks' `matrices` onto the first, then onto their mean's principal axes.

    `row_counts`, (network_count, cardinality), counts each network's training rows. The rotations
    weight the categories by frequency, and a category's mean omits networks without its rows.
    """
    frequencies = (row_counts.sum(0) / row_counts.sum())[:, None]
    matrices = matrices - (matrices * frequencies).sum(1, keepdims=True)
    for matrix in matrices[1:]:  # orthogonal Procrustes
        left, _, right = np.linalg.svd(matrix.T @ (frequencies * matrices[0]))
        matrix[:] = matrix @ (left @ right)
    network_mask = ((row_counts > 0) | ~row_counts.any(0))[..., None]
    mean = (matrices * network_mask).sum(0) / network_mask.sum(0)
    _, eigenvectors = np.linalg.eigh(mean.T @ (frequencies * mean))
    axes = eigenvectors[:, ::-1]
    return AlignedEmbeddings((matrices @ axes).astype(np.float32), (mean @ axes).astype(np.float32))
