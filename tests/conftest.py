from functools import partial
from pathlib import Path

import matplotlib as mpl
import pytest
from hypothesis import settings

mpl.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data sets, which lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the outside data sets are absent")
    return folder


@pytest.fixture(params=["one block", "many blocks"])
def any_size(request, monkeypatch):
    """Run a test as it is, and again with its rows treated as a large problem's are."""
    if request.param == "many blocks":
        monkeypatch.setattr("leastwise._model.task.SMALL_CELLS", 0)
        monkeypatch.setattr("leastwise._sources.source._MOST_ROWS", 3)
        monkeypatch.setattr("leastwise._sources.source.SAMPLE_ROWS", 2)
    return request.param


def stream(monkeypatch, chunk_bytes=900, cells=150):
    """Have small files treated as large ones are, in pieces of about so many bytes or cells."""
    sizes = {
        "_sources.store.HELD_CELLS": 0,
        "_files.spool.HELD_BYTES": 0,
        "_files.cutting.CHUNK_BYTES": chunk_bytes,
        "_files.cutting.TAIL_BYTES": 2 * chunk_bytes,
        "_files.text.STRETCH_BYTES": 3 * chunk_bytes,
        "_files.columnar.PIECE_CELLS": cells,
        "_validation.schemes._FEW_ROWS": 0,
    }
    for name, size in sizes.items():
        monkeypatch.setattr(f"leastwise.{name}", size)


@pytest.fixture
def streamed(monkeypatch):
    return partial(stream, monkeypatch)
