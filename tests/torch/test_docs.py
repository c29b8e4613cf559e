"""The examples of the manual's pages about torch run and print what they show."""

import pytest

from tests.test_docs import check_examples, pages_with_examples


@pytest.mark.parametrize("page", pages_with_examples(torch=True), ids=lambda page: page.name)
def test_examples_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    check_examples(page, tmp_path, monkeypatch, capsys)
