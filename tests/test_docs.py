"""The examples in the README and the docs run, and their links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import polytope
from messagepassing import Model
from polytope.cli import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("reports/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def beside_the_examples(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("beside_the_examples")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run(page):
    namespace = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), namespace)


@pytest.mark.usefixtures("beside_the_examples")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "console")], ids=lambda page: page.name
)
def test_commands_on_the_examples_give_the_verdict_shown(page, capsys):
    transcript = "".join(blocks(page, "console"))
    for command, shown in re.findall(r"^\$ polytope (.*examples/.*)\n(\w*)", transcript, re.MULTILINE):
        status = run(shlex.split(command, comments=True))
        assert status == (1 if shown == "refuted" else 0), command
        assert capsys.readouterr().out.startswith(shown), command


@each_page
def test_links_lead_to_files(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)[^)]*\)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_the_certificate_in_the_specification_is_accepted():
    triangle = Model.from_tables([2] * 3, [([[0, 1], [0, 2], [1, 2]], [[0, 1], [1, 0]])], log=True)
    (text,) = blocks(ROOT / "docs/certificate.md", "json")
    verdict = polytope.check(
        triangle, polytope.Certificate.from_bytes(text.replace("DIGEST", triangle.digest).encode())
    )
    assert (verdict.lower, verdict.upper) == (2, 2)
