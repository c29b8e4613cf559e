"""The manual: its examples run, its links lead somewhere, and every clause of the specification is tested."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import refquant as rq
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n)?```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
CLAUSES = {
    n for page in (ROOT / "spec").glob("*.md") for n in re.findall(r"^## (\d+\.\d+) ", page.read_text(), re.M)
}


def examples(page):
    return [(language, code) for excuse, language, code in BLOCK.findall(page.read_text()) if not excuse]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    """A page's blocks run in order, in one folder that holds only the examples, and share their names."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    names = {"__name__": page.stem}
    for language, code in examples(page):
        if language == "python":
            exec(compile(code, page.name, "exec", dont_inherit=True), names)
        else:
            done = subprocess.run(["bash", "-e", "-c", code], capture_output=True, text=True)
            assert done.returncode == 0, f"{code}\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}"


def anchors(page):
    titles = re.findall(r"^#+ (.+)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", [*PAGES, *sorted((ROOT / "spec").rglob("*.md"))], ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_api_page_has_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in rq.__all__ if not re.search(rf"`(rq\.)?{name}\b", text)] == []


def citations(*patterns):
    paths = [path for pattern in patterns for path in ROOT.glob(pattern)]
    return {number for path in paths for number in re.findall(r"§(\d+\.\d+)", path.read_text())}


def test_every_clause_is_cited_by_a_test():
    assert len(CLAUSES) > 40
    assert sorted(CLAUSES - citations("tests/**/test_*.py")) == []


def test_every_citation_is_of_a_clause():
    cited = citations("refquant/**/*.py", "backends/**/*.py", "tests/**/*.py", "docs/*.md", "spec/**/*.md")
    assert sorted(cited - CLAUSES) == []


def test_every_clause_is_marked():
    for page in (ROOT / "spec").glob("*.md"):
        for number, text in re.findall(r"^## (\d+\.\d+) .*\n\n(.*)", page.read_text(), re.M):
            assert text.startswith(("**Standard**", "**Our choice**")), number
