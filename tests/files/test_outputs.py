"""Atomic files and plots."""

import errno
import sys

import pytest

from refquant import RefquantError
from refquant.files.plots import check_plot, figure, plot_label
from refquant.files.staging import check_distinct, check_output, staged_file


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_failed_write_leaves_the_old_file(tmp_path, error):
    (tmp_path / "f").write_text("old")
    with pytest.raises((KeyboardInterrupt, RefquantError)), staged_file(tmp_path / "f", force=True) as file:
        file.write(b"new")
        raise error
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_outputs_that_would_destroy_something(tmp_path):
    file, link = tmp_path / "f", tmp_path / "link"
    file.touch()
    link.symlink_to(file)
    with pytest.raises(RefquantError, match="pass --force"):
        check_output(file, force=False)
    with pytest.raises(RefquantError, match="also an input"):
        check_output(link, force=True, inputs=[file])
    with pytest.raises(RefquantError, match="not a regular file"):
        check_output(tmp_path, force=True)
    with pytest.raises(RefquantError, match="two outputs"):
        check_distinct(file, None, link)


def test_a_replaced_file_keeps_its_mode_and_its_links(tmp_path):
    (tmp_path / "f").touch(mode=0o600)
    (tmp_path / "link").symlink_to("f")
    with staged_file(tmp_path / "link", force=True) as file:
        file.write(b"new")
    assert ((tmp_path / "f").read_text(), (tmp_path / "f").stat().st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize("name", ["f/below", "x" * 300, "/"])
def test_a_path_that_cannot_be_written(tmp_path, name):
    (tmp_path / "f").touch()
    with pytest.raises(RefquantError, match="cannot write"), staged_file(tmp_path / name, force=True):
        pass


def test_text_in_a_plot_stays_text(tmp_path):
    for name in ("a.svg", "b.svg"):
        with figure(tmp_path / name, force=False) as drawing:
            axes = drawing.subplots()
            axes.semilogy([1, 100])
            axes.set_title(plot_label("$\\nonsense{$ <b>\n\u4e2d"))
    text = (tmp_path / "a.svg").read_text()
    assert "$\\nonsense{$ &lt;b&gt;\\n" in text
    assert "mathdefault" not in text
    assert text == (tmp_path / "b.svg").read_text()


def test_a_plot_that_cannot_be_drawn(tmp_path, monkeypatch):
    with pytest.raises(RefquantError, match=r"ends in \.png"):
        check_plot(tmp_path / "plot.bmp", force=False)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(RefquantError, match="the extra plot"):
        check_plot(tmp_path / "plot.png", force=False)
