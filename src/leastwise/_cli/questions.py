"""The flags that ask for tests and means of a fit."""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

from .._api.hypotheses import FTest
from .._api.questions import ESTIMATE_FIELDS
from .._api.result import Fit
from .._errors import InputError
from .._output.blocks import Grid, as_text, number, printable
from .._output.records import finite
from .._output.summary import test_in_words
from .flags import flag, switch


class Answer(NamedTuple):
    key: str
    text: str
    record: Any


@dataclass
class QuestionFlags:
    """Tests and means."""

    anova: Annotated[bool, switch("--anova", "Test each term, after all that do not contain it.")] = False
    sequential: Annotated[bool, switch("--sequential", "Test each term after those before it.")] = False
    test: Annotated[
        list[str] | None, flag("EQUATION", "As in 'a = b'. Repeat it to test several at once.")
    ] = None
    means: Annotated[
        list[str] | None, flag("CATEGORY", "Its marginal means, or those of a:b. It can be repeated.")
    ] = None
    pairs: Annotated[bool, switch("--pairs", "Compare each two of those means, by Tukey's method.")] = False
    vif: Annotated[bool, switch("--vif", "The variance inflation factor of each term.")] = False

    def answers(self, fit: Fit) -> list[Answer]:
        if self.pairs and not self.means:
            raise InputError("--pairs compares the means of --means, so pass that too.")
        found = []
        if self.anova or self.sequential:
            table = fit.anova(1 if self.sequential else 2)
            numbers = _fields(table, "df", "sum_squares", "statistic", "p_values")
            found.append(Answer("anova", repr(table), {"terms": table.terms, "type": table.type, **numbers}))
        if self.test:
            test, several = fit.test(*self.test), len(fit.targets) > 1
            each = np.transpose(np.broadcast_arrays(np.ravel(test.statistic), test.p_value, *test.df))
            headings = (f"Test of {', '.join(self.test)}" + f" for {name}" * several for name in fit.targets)
            lines = (f"{heading}: {test_in_words(*own)}" for heading, own in zip(headings, each, strict=True))
            found.append(Answer("test", "\n".join(map(printable, lines)), test_record(test)))
        if means := {name: fit.means(name) for name in self.means or ()}:
            found.append(_by_category("means", means, *ESTIMATE_FIELDS))
        if self.pairs:
            pairs = {name: one.pairs() for name, one in means.items()}
            found.append(_by_category("pairs", pairs, *ESTIMATE_FIELDS, "p_values"))
        if self.vif:
            factors = fit.vif
            rows = [[term, *(number(one, ".4g") for one in np.ravel(own))] for term, own in factors.items()]
            text = as_text(
                [Grid([["term", *(fit.targets if fit.targets[1:] else ["variance inflation"])], *rows], [0])]
            )
            found.append(Answer("vif", text, {term: finite(own) for term, own in factors.items()}))
        return found


def _by_category(key: str, tables: dict[str, Any], *names: str) -> Answer:
    records = {name: {"levels": one.levels, **_fields(one, *names)} for name, one in tables.items()}
    return Answer(key, "\n\n".join(map(repr, tables.values())), records)


def _fields(answer: object, *names: str) -> dict[str, Any]:
    return {name: finite(getattr(answer, name)) for name in names}


def test_record(test: FTest | None) -> dict[str, Any] | None:
    return _fields(test, "statistic", "p_value") | {"df": list(map(finite, test.df))} if test else None


def as_records(fit: Fit, answers: list[Answer]) -> dict[str, Any]:
    return {"overall": test_record(fit.overall), **{answer.key: answer.record for answer in answers}}
