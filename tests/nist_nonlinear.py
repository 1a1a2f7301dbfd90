"""NIST's reference problems for nonlinear least squares, as formulas with unknowns."""

import json
import re
from typing import NamedTuple

import numpy as np

import leastwise as lw

NAMES = ["Bennett5", "BoxBOD", "Chwirut1", "Chwirut2", "DanWood", "ENSO", "Eckerle4", "Hahn1", "Kirby2"]
NAMES += [f"{stem}{k}" for stem in ("Gauss", "Lanczos") for k in "123"] + [f"Misra1{k}" for k in "abcd"]
NAMES += ["MGH09", "MGH10", "MGH17", "Nelson", "Rat42", "Rat43", "Roszman1", "Thurber"]


class Problem(NamedTuple):
    formula: str
    data: dict  # In the longest floats that the machine has.
    parameters: dict  # Two starts, the certified value and its standard deviation; in the order of `coef`.
    unknown: list

    @staticmethod
    def read(folder, name):
        folder = folder / "nist_nonlinear"
        text, model = (
            (folder / f"{name}.dat").read_text(),
            json.loads((folder / "formulas.json").read_text())[name],
        )
        rows = re.findall(r"^\s*(b\d) *=(.*)", text, re.MULTILINE)
        parameters = {key: np.array(numbers.split(), float) for key, numbers in rows}
        header, *lines = text.rpartition("Data:")[2].strip().splitlines()
        columns = zip(header.split(), zip(*map(str.split, lines), strict=True), strict=True)
        unknown = [key for key in parameters if key not in model["coef_are"]]
        return Problem(
            model["formula"],
            {key: np.array(cells, np.longdouble) for key, cells in columns},
            {key: parameters[key] for key in model["coef_are"] + unknown},
            unknown,
        )

    @property
    def floats(self):
        return {name: values.astype(float) for name, values in self.data.items()}

    @property
    def certified(self):
        """The values, and their standard deviations."""
        return np.array(list(self.parameters.values())).T[2:]

    def starts(self, which):
        return {name: self.parameters[name][which] for name in self.unknown}

    def ranges(self, random):
        """Two decades wide, and placed at random around the answer."""
        ends = {
            name: self.parameters[name][2] * 100 ** (random.uniform(-1, 0) + np.arange(2))
            for name in self.unknown
        }
        return {name: tuple(sorted(pair)) for name, pair in ends.items()}

    def fit(self, unknown, data=None):
        return lw.fit(self.formula, data or self.floats, unknown=unknown)
