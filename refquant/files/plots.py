"""Drawing a figure into a file, with no display and with users' text left as text."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InvalidValueError, printable
from .staging import check_output, staged_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Each format, and the metadata that would make two runs differ.
_FORMATS: dict[str, dict[str, None]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
_SETTINGS: Any = {"text.parse_math": False, "text.usetex": False, "svg.hashsalt": "refquant"}


def check_plot(path: Path, *, force: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work is done, a plot that could not be drawn or must not be written."""
    if path.suffix.lower()[1:] not in _FORMATS:
        raise InvalidValueError(f"cannot draw {path}: a plot's name ends in .png, .svg or .pdf")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise InvalidValueError("a plot needs matplotlib, the extra plot: pip install matplotlib") from None
    check_output(path, force=force, inputs=inputs)


def plot_label(text: str, limit: int = 60) -> str:
    """A user's text on one line, with control characters as escapes and its middle cut out if it is long."""
    text, half = printable(text), (limit - 1) // 2
    return text if len(text) <= limit else f"{text[:half]}\u2026{text[-half:]}"


def _plain_log_ticks(drawing: "Figure") -> None:
    """matplotlib labels a logarithmic axis in mathtext, which is switched off here."""
    from matplotlib.ticker import LogFormatter, LogFormatterMathtext

    for axis in (axis for axes in drawing.axes for axis in (axes.xaxis, axes.yaxis)):
        if isinstance(axis.get_major_formatter(), LogFormatterMathtext):
            axis.set_major_formatter(lambda value, _: f"{value:g}")
        if isinstance(axis.get_minor_formatter(), LogFormatterMathtext):
            axis.set_minor_formatter(LogFormatter(labelOnlyBase=False))


@contextmanager
def figure(path: Path, *, force: bool, size: tuple[float, float] = (10, 5)) -> Iterator["Figure"]:
    """An empty figure, `size` inches large, that is saved to `path` once the block ends without an error.

    No text in it is read as mathtext or TeX. Pass users' text through `plot_label`, and give a legend its
    labels explicitly, since matplotlib drops those that start with an underscore.
    """
    check_plot(path, force=force)
    import matplotlib.style
    from matplotlib.figure import Figure

    kind = path.suffix.lower()[1:]
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing")
        drawing = Figure(figsize=size, dpi=120, layout="constrained")
        yield drawing
        _plain_log_ticks(drawing)
        with staged_file(path, force=force) as file:
            drawing.savefig(file, format=kind, metadata=_FORMATS[kind])
