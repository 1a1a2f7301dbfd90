"""One Python peer of lasso.py, on the arrays in the current folder.

It prints its least time and its losses.
"""

import io
import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import scipy.sparse


def by_scikit_learn(kind, x, y, folds, grid):
    splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(10)]
    return lambda: (
        kind(alphas=grid, cv=splits, n_jobs=2 if len(y) > 300 or x.shape[1] > 300 else 1)
        .fit(x, y)
        .mse_path_.mean(axis=1)
    )


def lasso_cv(*data):
    from sklearn.linear_model import LassoCV

    return by_scikit_learn(LassoCV, *data)


def celer(*data):
    from celer import LassoCV

    return by_scikit_learn(LassoCV, *data)


def adelie(x, y, folds, grid):
    """Its own cross-validation takes neither folds nor strengths."""
    import adelie as ad

    sparse = scipy.sparse.issparse(x)
    matrix = ad.matrix.sparse(scipy.sparse.csc_matrix(x)) if sparse else ad.matrix.dense(np.asfortranarray(x))

    def losses():
        total = np.zeros(len(grid))
        for k in range(11):
            glm = ad.glm.gaussian(y, weights=(folds != k) / np.sum(folds != k))
            path = ad.grpnet(matrix, glm, lmda_path=grid, early_exit=False, progress_bar=False)
            if k < 10:
                fitted = path.betas @ x[folds == k].T
                fitted = (fitted.toarray() if sparse else fitted) + path.intercepts[:, None]
                total += ((y[folds == k] - fitted) ** 2).sum(axis=1)
        return total / len(y)

    return losses


def ikpls(x, y, folds, grid):
    """The quicker of its two algorithms for this shape, and then the fit of all the rows."""
    from ikpls.fast_cross_validation.numpy import PLS as Validated
    from ikpls.numpy import PLS

    options = {"algorithm": 2 if len(y) > 2 * x.shape[1] else 1, "scale_X": False, "scale_Y": False}

    def squares(observed, predicted):
        return ((observed - predicted) ** 2).sum(axis=(1, 2))

    def losses():
        found = Validated(**options).cross_validate(
            x, y[:, None], len(grid), folds, squares, n_jobs=1, verbose=0
        )
        PLS(**options).fit(x, y[:, None], len(grid))
        return sum(found.values()) / len(y)

    return losses


def main(name, terms):
    y, folds, grid = map(np.fromfile, ("y", "folds", "grid"))
    if Path("x").exists():
        x = np.fromfile("x").reshape(len(y), terms)
    else:
        places = tuple(np.fromfile(file).astype(np.int32) for file in ("rows", "columns"))
        x = scipy.sparse.csc_matrix((np.fromfile("values"), places), (len(y), terms))
    peer = {"LassoCV": lasso_cv, "celer": celer, "adelie": adelie, "ikpls": ikpls}[name](
        x, y, folds.astype(int), grid
    )
    times = []
    while (len(times) < 2 or sum(times) < 2) and sum(times) < 5:
        start = time.perf_counter()
        losses = peer()
        times.append(time.perf_counter() - start)
    return [min(times), *losses.tolist()]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    printed, sys.stdout = sys.stdout, io.StringIO()
    print(json.dumps(main(sys.argv[1], int(sys.argv[2]))), file=printed)
