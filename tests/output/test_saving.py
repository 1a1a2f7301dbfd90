"""A loaded model is the one that was saved."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
from models import DATA, MODELS, fitted
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise._api.result import model_of
from leastwise._output import saving
from leastwise._output.records import record

SAVED = Path(__file__).parents[1] / "saved"


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_model_is_the_same_bit_for_bit(name, tmp_path):
    fit = fitted(name)
    fit.save(tmp_path / "model.json")
    loaded = lw.load(tmp_path / "model.json")
    assert_array_equal(loaded.predict(DATA), fit.predict(DATA))
    assert (record(model_of(loaded)), str(loaded)) == (record(model_of(fit)), str(fit))
    assert loaded.diagnose(DATA, sigma=MODELS[name][1].get("sigma")).to_frame().shape[1] == 5
    if not (model_of(fit).why_no_errors or fit.effects):
        assert_array_equal(loaded.interval(DATA, "confidence"), fit.interval(DATA, "confidence"))
    loaded.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == (tmp_path / "model.json").read_text()


def numbers_of(fit):
    rows = DATA[::15]
    if isinstance(fit, lw.GroupFits):
        own = numbers_of(fit[fit.keys[-1]])
        return own | {
            "numbers": own["numbers"] + np.nan_to_num([*fit.predict(rows).flat, *fit.stderr.flat]).tolist()
        }
    ends = [fit.stderr, *(list(own.values()) for own in fit.effects.values())] if fit.effects else []
    if not (ends or model_of(fit).why_no_errors):
        ends = [fit.interval(rows, "confidence"), fit.coef_interval()]
    numbers = np.concatenate([np.ravel(own) for own in (fit.predict(rows), fit.scale, *ends)])
    return {
        "names": fit.names,
        "choices": repr([fit.penalty, fit.errors]),
        "numbers": np.nan_to_num(numbers).tolist(),
    }


@pytest.mark.parametrize("path", sorted(SAVED.glob("fit-*.json")), ids=lambda path: path.stem)
def test_files_of_each_format_version_keep_their_numbers(path):
    """`numbers.json` has them as the code that wrote each file gave them."""
    found, right = numbers_of(lw.load(path)), json.loads((SAVED / "numbers.json").read_text())[path.stem]
    assert_allclose(found.pop("numbers"), right.pop("numbers"), rtol=1e-12)
    assert found == right


def test_the_file_holds_no_rows(tmp_path):
    x = np.random.default_rng(0).normal(size=9999)
    lw.fit(x, x**2, weights=x**2, errors=lw.Clustered(np.arange(9999) // 2)).save(tmp_path / "model.json")
    assert (tmp_path / "model.json").stat().st_size < 2000


@pytest.mark.parametrize(
    "options", [{"basis": lw.Functions(np.sin)}, {"loss": lw.Loss(np.square, lambda r: 2 * r)}]
)
def test_a_python_function_is_refused_and_the_old_file_stays(options, tmp_path):
    (path := tmp_path / "model.json").write_text("old")
    with pytest.raises(lw.InputError, match=r"Python function.* formula"):
        lw.fit(DATA.u, DATA.y, **options).save(path)
    assert (path.read_text(), len(list(tmp_path.iterdir()))) == ("old", 1)


def test_damaged_foreign_and_newer_files(tmp_path):
    fitted("plain").save(path := tmp_path / "model.json")
    text = path.read_text()
    path.write_text(json.dumps(json.loads(text), indent=1, sort_keys=True))
    assert lw.load(path).rows == 60
    for other, message in [
        (text.replace('"rows": 60', '"rows": 61'), "damaged: it has changed"),
        (text[:-20], "damaged"),
        (text.replace(f'"version": {saving.VERSION}', f'"version": {saving.VERSION + 1}'), "Upgrade"),
        ('{"coef": [1, 2]}', "no file that leastwise saved"),
        ("[" * 10**5, "no file that leastwise saved"),
        ("cos\nsystem\n(S'true'\ntR.", "no file that leastwise saved"),
    ]:
        path.write_text(other)
        with pytest.raises(lw.InputError, match=message):
            lw.load(path)


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 2)):
            yield from places(value[key], (*path, key))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["bases", "penalised", "redundant", "descent"])
def test_a_file_that_another_program_wrote_wrongly_raises_only_our_error(name, tmp_path):
    fitted(name).save(path := tmp_path / "model.json")
    content, refused = json.loads(path.read_text()), 0
    del content["sha256"]
    for k, (*parents, last) in enumerate(list(places(content))[4:]):
        changed = parent = copy.deepcopy(content)
        for key in parents:
            parent = parent[key]
        parent[last] = [None, [], "__import__", -1, 10**9][k % 5]
        path.write_text(json.dumps(changed | {"sha256": saving._checksum(changed)}))
        try:
            loaded = lw.load(path)
            str(loaded), loaded.predict(DATA[:2]), loaded.interval(DATA[:2])
        except lw.InputError as error:
            refused += "damaged" in str(error)
    assert refused > 60
