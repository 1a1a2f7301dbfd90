"""Mangled formulas, files and saved models raise only our own error. As a script, it runs longer."""

import itertools
import json
import random
import sys
import tempfile
import time
import traceback
import warnings
from contextlib import suppress
from pathlib import Path

import pytest
from data.test_layouts import FORMS
from models import DATA, MODELS
from output.test_saving import SAVED, places

import leastwise as lw
from leastwise._output import saving

PIECES = [
    *"\n\r\t ,;|\"'#%.-+e09*()[]`~:^=<\0é−",
    "\n\n",
    "1e999",
    "NA",
    "31/12/99",
    "2024-01-31",
    "y",
    "C(",
    "9" * 30,
]
VALUES = [None, [], {}, "", "nan", "u", True, -1, 0, 3, 0.5, 1e308, 10**30, [[]], [0], ["log"], [[0, 1]]]


def mangled(text, chance):
    for _ in range(chance.randint(1, 4)):
        at, other = chance.randint(0, len(text)), chance.randint(0, len(text))
        new = chance.choice([chance.choice(PIECES), "", text[other : other + chance.randint(1, 12)]])
        text = text[:at] + new + text[at + chance.choice([0, 0, 1, 3, 20]) :]
    return text


def a_formula(chance, _):
    str(lw.fit(mangled(chance.choice(list(MODELS.values()))[0], chance), DATA[:30]))


def a_file(chance, folder):
    text = chance.choice([form for form in FORMS.values() if isinstance(form, str)])
    (folder / "data").write_bytes(mangled(text, chance).encode(chance.choice(["utf-8"] * 9 + ["utf-16"])))
    choices = {"header": [False, 1, 2, 40], "first_line": [1, 3, 40], "last_line": [1, 4], "na": [[1], "x"]}
    choices |= {
        "separator": list(",; "),
        "decimal": list(".,"),
        "dates": ["ymd", "%Y", "%"],
        "encoding": ["utf-16", "ascii"],
    }
    options = {name: chance.choice(own) for name, own in choices.items() if chance.random() < 0.1}
    formula = chance.choice(["y ~ x", "y ~ .", "c2 ~ .", "y ~ C(x)"])
    str(lw.fit(formula, lw.DataFile(folder / "data", **options), missing="drop"))


def a_saved_model(chance, folder):
    content = parent = json.loads(chance.choice(sorted(SAVED.glob("*-*.json"))).read_text())
    del content["sha256"]
    *parents, last = chance.choice(list(places(content))[1:])
    for key in parents:
        parent = parent[key]
    parent[last] = chance.choice(VALUES)
    (folder / "model").write_text(json.dumps(content | {"sha256": saving._checksum(content)}))
    loaded = lw.load(folder / "model")
    if isinstance(loaded, lw.GroupFits):
        str(loaded), loaded.predict(DATA[:2]), str(loaded[loaded.keys[0]])
        return
    fit = loaded if isinstance(loaded, lw.Fit) else loaded.fit()
    str(fit), fit.export("c"), fit.predict(DATA[:2]), fit.interval(DATA[:2])


TRIALS = [a_formula, a_file, a_saved_model]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("trial", TRIALS)
def test_only_our_own_errors_come_out(trial, tmp_path):
    passed = 0
    for seed in range(300):
        with suppress(lw.InputError):
            trial(random.Random(seed), tmp_path)
            passed += 1
    assert 10 < passed < 290


def run(trial, seconds, folder):
    end, seen = time.monotonic() + seconds, set()
    for seed in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
        try:
            with suppress(lw.InputError):
                trial(random.Random(seed), folder)
        except Exception as error:
            frames = [one for one in traceback.extract_tb(error.__traceback__) if "leastwise" in one.filename]
            if (place := f"{Path(frames[-1].filename).name}:{frames[-1].lineno}") not in seen:
                print(f"  seed {seed}, {place}: {error!r:.150}", flush=True)
            seen.add(place)
    print(f"{trial.__name__}: {seed + 1:,} trials, {len(seen)} places that raised another error")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        for one in TRIALS:
            run(one, float(sys.argv[1]), Path(scratch))
