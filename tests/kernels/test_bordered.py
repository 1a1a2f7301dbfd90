"""The band with a border, against the same matrix written out."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg

from leastwise._kernels.bordered import BandedRoot, BorderedMatrix
from leastwise._kernels.double_double import DD
from leastwise._kernels.precise import Sparse
from leastwise._kernels.sparse import BandedColumns, Bands, SparseRows


def problem(lead, border, rows=200):
    """The sums of random rows with one band in the lead, and those rows."""
    random, size = np.random.default_rng(lead + border), lead + border
    bands = (
        [BandedColumns(random.integers(lead - 3, size=rows), random.random((4, rows)), np.arange(lead))]
        if lead
        else []
    )
    bands += (
        [BandedColumns.whole(random.normal(size=(border, rows)), lead + np.arange(border))] if border else []
    )
    matrix, roots = BorderedMatrix.zeros(size, lead), random.uniform(1, 2, (1, rows))
    matrix.add_products(bands, roots)
    return matrix, Bands(bands, size), Bands(bands, size).dense() * roots


SHAPES = pytest.mark.parametrize(("lead", "border"), [(0, 1), (0, 9), (4, 0), (13, 1), (11, 6)])


@SHAPES
@pytest.mark.parametrize("precise", [False, True])
def test_the_factor_and_all_that_follows_from_it(lead, border, precise):
    matrix, bands, columns = problem(lead, border)
    gram, size = columns @ columns.T, lead + border
    assert_allclose(matrix.upper().hi, np.triu(gram), atol=1e-12)
    factor, inverse = matrix.factorise(np.zeros(size), precise), np.linalg.inv(gram)
    assert_allclose(factor.log_determinant, np.linalg.slogdet(gram)[1])
    assert_allclose(factor.backward(factor.forward(np.eye(size))).hi, inverse, atol=1e-13)
    assert_allclose(factor.root() @ factor.root().T, inverse, atol=1e-13)
    shape = np.triu(gram) != 0
    assert_allclose(factor.inverse.upper().hi[shape], inverse[shape], atol=1e-13)
    for rows in (bands.sparse(), SparseRows.of(np.ones((size, 2)))):
        right = np.einsum("ji,jk,ki->i", rows.dense(), inverse, rows.dense())
        assert_allclose(BandedRoot(factor, np.arange(size)).squared_lengths(rows), right)


@SHAPES
def test_a_row_that_is_left_out(lead, border):
    matrix, _, columns = problem(lead, border)
    kept = np.arange(lead + border) != (lead + border) // 2
    factor = matrix.factorise(np.where(kept, 0, np.inf))
    assert_array_equal(factor.kept, kept)
    assert_allclose(
        factor.inverse.diagonal().hi[kept],
        linalg.inv(columns[kept] @ columns[kept].T).diagonal() if kept.any() else [],
    )


def test_a_penalty_past_float64_leaves_a_straight_line_alone():
    size = 3000
    differences = Sparse.of(np.diff(np.eye(size), 2, axis=0))
    matrix = BorderedMatrix.zeros(size, size)
    matrix.entries[:, 0] = 1.0
    factor = matrix.plus_rows(SparseRows.of_map(differences, size), np.full(size - 2, 1e17)).factorise(
        np.zeros(size)
    )
    line = DD.of(np.arange(1.0, size + 1)[:, None])
    assert_allclose(factor.backward(factor.forward(line)).hi, line.hi, rtol=1e-12)
