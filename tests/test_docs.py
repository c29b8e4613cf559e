"""The manual's examples run and print what it shows, its links lead somewhere, and every clause is tested."""

import ast
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

import refquant as rq
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(?:<!-- not (run|compared): [^\n]+ -->\n)?```(\w*)\n(.*?)^```\n?", re.M | re.DOTALL)
CLAUSES = {
    n for page in (ROOT / "spec").glob("*.md") for n in re.findall(r"^## (\d+\.\d+) ", page.read_text(), re.M)
}


@dataclass
class Example:
    language: str
    code: str
    shown: str | None = None


def examples(text):
    """The blocks of a page that run, each with the text block right after it, and the other text blocks."""
    found, loose, end = [], [], None
    for block in BLOCK.finditer(text):
        excuse, language, body = block.groups()
        if language in ("python", "sh") and excuse != "run":
            found.append(Example(language, body))
            end = block.end()
        elif language in ("text", "console", "") and excuse != "compared":
            if end is not None and not text[end : block.start()].strip():
                found[-1].shown = body
            else:
                loose.append(body)
    return found, loose


def fits(shown, printed):
    """Whether `shown` is all of `printed`. `...` stands for any lines, or inside a line for any text."""
    lines = [
        r"(?:.*\n)*" if line.strip() == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"
        for line in shown.splitlines()
    ]
    return bool(re.fullmatch("".join(lines), printed))


def pages_with_examples(*, torch):
    """The pages about torch, whose examples tests/torch/test_docs.py runs, or all the others."""
    return [
        page for page in PAGES if page.name.startswith("torch") == torch and examples(page.read_text())[0]
    ]


def check_examples(page, tmp_path, monkeypatch, capsys):
    """A page's blocks run in order, in one folder that holds only the examples, and share their names."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    names = {"__name__": page.stem}
    for example in examples(page.read_text())[0]:
        if example.language == "python":
            exec(compile(example.code, page.name, "exec", dont_inherit=True), names)
            printed = capsys.readouterr().out
        else:
            done = subprocess.run(["bash", "-e", "-c", example.code], capture_output=True, text=True)
            assert done.returncode == 0, f"{example.code}\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}"
            printed = done.stdout
        assert example.shown is None or fits(example.shown, printed), f"{example.code}\nprints\n\n{printed}"


@pytest.mark.parametrize("page", pages_with_examples(torch=False), ids=lambda page: page.name)
@pytest.mark.matrix(
    short=lambda page: (
        page.stem
        not in ("calibration", "conformance", "golden-vectors", "rtl", "matrix-units", "diagnosis", "serving")
        and page.stem != "observer-conformance"
    )
)
def test_examples_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    check_examples(page, tmp_path, monkeypatch, capsys)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_output_is_compared_or_excused(page):
    """Put a text block right after the block that prints it, or under `<!-- not compared: why -->`."""
    assert examples(page.read_text())[1] == []


@pytest.mark.parametrize(
    ("before", "shown", "loose"),
    [
        ("```sh\nls\n```\n\n", ["out\n"], []),
        ("```sh\nls\n```\n\nOther words.\n\n", [None], ["out\n"]),
        ("```sh\nls\n```\n\n<!-- not compared: it varies -->\n", [None], []),
        ("<!-- not run: needs a GPU -->\n```sh\nls\n```\n\n", [], ["out\n"]),
    ],
)
def test_an_output_belongs_to_the_block_that_runs_right_before_it(before, shown, loose):
    found, others = examples(f"{before}```text\nout\n```\n")
    assert ([example.shown for example in found], others) == (shown, loose)


def test_only_dots_stand_for_other_text():
    printed = "FAIL: 12 wrong\n\n  1.5 (tie)\nend\n"
    for shown in (printed, "FAIL: ... wrong\n...\n", "...\n  1.5 (tie)\n...\nend\n"):
        assert fits(shown, printed)
    for shown in (
        "FAIL: 13 wrong\n...\n",
        "FAIL: 12 wrong\n",
        "FAIL...end\n",
        "...\nend\n...\nFAIL...\n",
        "",
    ):
        assert not fits(shown, printed)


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


def asserts(function, helpers):
    """Whether a function has an assertion, itself or in one of the `helpers` that it calls."""
    helpers = {name: helper for name, helper in helpers.items() if helper is not function}
    called = {ast.unparse(n.func).split(".")[-1] for n in ast.walk(function) if isinstance(n, ast.Call)}
    return (
        any(isinstance(node, ast.Assert) for node in ast.walk(function))
        or any(name == "raises" or name.startswith("assert_") for name in called)
        or any(asserts(helpers[name], helpers) for name in called & helpers.keys())
    )


def clauses_tested(source):
    """The clauses in the docstrings and parameters of tests that assert, and in their module's docstring."""
    module = ast.parse(source)
    functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
    tests = [f for name, f in functions.items() if name.startswith("test_") and asserts(f, functions)]
    texts = [ast.get_docstring(node) or "" for test in tests for node in (module, test)]
    texts += [ast.unparse(decorator) for test in tests for decorator in test.decorator_list]
    return set(re.findall(r"§(\d+\.\d+)", " ".join(texts)))


def test_every_clause_is_cited_by_a_test():
    assert len(CLAUSES) > 40
    cited = [clauses_tested(path.read_text()) for path in ROOT.glob("tests/**/test_*.py")]
    assert sorted(CLAUSES.difference(*cited)) == []


@pytest.mark.parametrize(
    ("source", "counts"),
    [
        ("def test_it():\n '{}'\n assert x", True),
        ("'{}'\ndef test_it():\n np.testing.assert_equal(x, y)", True),
        ("def check():\n assert x\n@parametrize('x', ['{}'])\ndef test_it(x):\n check()", True),
        ("def test_it():\n assert x  # {}", False),
        ("@parametrize('x', [1])  # {}\ndef test_it(x):\n assert x", False),
        ("def test_it():\n '{}'\n run()", False),
        ("'{}'\ndef test_it():\n pass", False),
        ("def check():\n '{}'\n assert x\ndef test_it():\n check()", False),
    ],
)
def test_a_citation_counts_only_on_a_test_that_asserts(source, counts):
    assert clauses_tested(source.format("§1.1")) == ({"1.1"} if counts else set())


def test_every_citation_is_of_a_clause():
    cited = citations("refquant/**/*.py", "backends/**/*.py", "tests/**/*.py", "docs/*.md", "spec/**/*.md")
    assert sorted(cited - CLAUSES) == []


def test_every_clause_is_marked():
    for page in (ROOT / "spec").glob("*.md"):
        for number, text in re.findall(r"^## (\d+\.\d+) .*\n\n(.*)", page.read_text(), re.M):
            assert text.startswith(("**Standard**", "**Our choice**")), number
