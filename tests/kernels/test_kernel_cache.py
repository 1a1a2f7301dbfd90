"""Compiled kernels follow their source, and a broken cache costs only time."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import leastwise as lw
from leastwise._kernels import jit
from leastwise._kernels.jit import source_hash

# The kernel has a helper in a second file, which has a constant from a third.
MODULES = {
    "constant.py": "STEP = 1\n",
    "stepping.py": """
from .._kernels.jit import helper
from .constant import STEP
@helper
def stepped(x):
    return x + STEP
""",
    "trial.py": """
from .._kernels.jit import INTEGER, kernel
from .stepping import stepped
@kernel(INTEGER)
def run(x):
    return stepped(x)
""",
}
SCRIPT = """
from numba.core import event
from leastwise._solvers.trial import run
{before}
with event.install_recorder("numba:compile") as compiled:
    print(run(10), "compiled" if compiled.buffer else "loaded")
"""


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(
        Path(lw.__file__).parent, tmp_path / "leastwise", ignore=shutil.ignore_patterns("*.nb[ic]")
    )
    for name, source in MODULES.items():
        (tmp_path / "leastwise" / "_solvers" / name).write_text(source)
    return tmp_path / "leastwise" / "_solvers"


def run(folder, before=""):
    environment = os.environ | {"PYTHONPATH": str(folder.parents[1]), "NUMBA_CACHE_DIR": str(folder / "kept")}
    command = [sys.executable, "-B", "-c", SCRIPT.format(before=before)]
    return subprocess.check_output(command, env=environment, text=True, cwd=folder.parents[1]).strip()


def test_a_change_to_a_helper_or_its_constant_is_compiled(folder):
    assert [run(folder), run(folder)] == ["11 compiled", "11 loaded"]
    (folder / "stepping.py").write_text(MODULES["stepping.py"].replace("x + STEP", "x - STEP"))
    upgrade = f"open({str(folder / 'constant.py')!r}, 'w').write('STEP = 5')"
    # The upgrade comes after the import, so that run still has the old constant.
    assert [run(folder, upgrade), run(folder)] == ["9 compiled", "5 compiled"]


def test_a_damaged_cache_is_mended(folder):
    run(folder)
    for ending, size in [("nbi", 0), ("nbc", 200)]:
        (path,) = (folder / "kept").rglob(f"*.{ending}")
        os.truncate(path, size)
        assert run(folder) == "11 compiled"
    assert run(folder) == "11 loaded"


@pytest.mark.skipif(sys.platform != "linux", reason="it sets Linux's limits")
def test_a_full_disk_costs_only_the_cache(folder):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9))"
    assert run(folder, full) == "11 compiled"


def test_a_disabled_compiler_gets_one_sentence():
    command = [sys.executable, "-m", "leastwise", "demo"]
    done = subprocess.run(
        command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, capture_output=True, text=True
    )
    assert done.stderr == "error: leastwise needs numba's compiler, so unset NUMBA_DISABLE_JIT.\n"


def test_the_imports_of_every_kernel_are_followed():
    modules = [path for path in Path(lw.__file__).parent.rglob("*.py") if b"\n@kernel" in path.read_bytes()]
    assert len(set(map(source_hash, modules))) == len(modules) > 10


def test_numba_still_has_the_private_option_that_makes_kernels_quicker():
    assert jit._OPTIONS["_nrt"] is False


@pytest.mark.parametrize(
    "change", ["del numba.core.caching.IndexDataCacheFile", "del numba.core.caching.Cache._load_overload"]
)
def test_a_change_to_numbas_private_cache_costs_only_a_compilation(folder, change):
    run(folder)
    assert run(folder, f"import numba.core.caching; {change}") == "11 compiled"
