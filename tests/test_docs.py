"""The examples in the README and the manual run, and print what they show.

With REDRAW=1 in the environment, the pictures that they save replace those in the manual.
"""

import doctest
import os
import pydoc
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import leastwise as lw
from leastwise._cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def pages_with(language):
    found = {
        page.name: re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
        for page in PAGES
    }
    return [pytest.param("".join(blocks), id=name) for name, blocks in found.items() if blocks]


@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
@pytest.mark.parametrize("session", pages_with("pycon"))
def test_python_examples(session, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A blank line in printed output needs no marker.
    session = re.sub(r"\n\n", "\n<BLANKLINE>\n", session)
    test = doctest.DocTestParser().get_doctest(session, {}, "page", None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test)
    assert (failed, attempted > 0) == (0, True)
    for picture in tmp_path.glob("*.png") if os.environ.get("REDRAW") else ():
        if any(f"{picture.name})" in page.read_text("utf-8") for page in PAGES):
            shutil.copy(picture, ROOT / "docs")


@pytest.mark.parametrize("session", pages_with("console"))
def test_command_examples(session, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for example in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        command, shown = example.split("\n", 1)
        words = shlex.split(command)
        if words[0] == "cat":
            Path(words[1]).write_text(shown)
            continue
        monkeypatch.setattr(sys, "argv", words)
        with pytest.raises(SystemExit):
            main()
        out, err = capsys.readouterr()
        printed = re.sub("^Compiling.*\n", "", err) + out
        assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    "name", [name for name in lw.__all__ if ">>>" in pydoc.render_doc(getattr(lw, name))]
)
def test_docstring_examples(name):
    """pytest's own collector passes them over, since their module is `leastwise` and not their file."""
    names, runner = {name: getattr(lw, name) for name in lw.__all__}, doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(getattr(lw, name), module=False, globs=names):
        runner.run(test)
    assert (runner.failures, runner.tries > 0) == (0, True)


def test_every_source_that_the_code_cites_is_in_the_literature():
    code = " ".join(" ".join(path.read_text("utf-8").split()) for path in (ROOT / "src").rglob("*.py"))
    cited = set(
        re.findall(r"([A-Z][\w-]+)(?:'s| and others)?(?:,| \() ?((?:19|20)\d\d)(?=[);]|, chapter)", code)
    )
    listed = (ROOT / "docs" / "literature.md").read_text("utf-8")
    assert len(cited) > 40
    assert [pair for pair in cited if not re.search(r"{}[^(\n]*\({}\)".format(*pair), listed)] == []
