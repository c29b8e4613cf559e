"""The plot of error by layer, which `quantize` and `audit` share."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..files.plots import figure, plot_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LAYER = re.compile(r"(?:^|(?<=\.))[0-9]{1,6}(?=\.|$)")
_MARKERS = "os^vDP*<>p"
_MAX_SERIES = 20
_MAX_LABELS = 40
_WIDE_RANGE = 20  # beyond this ratio of errors, the axis is logarithmic


class Point(NamedTuple):
    """One tensor and its relative error."""

    name: str
    error: float
    flagged: bool = False
    transformed: bool = False  # the error is against the input after a transform


# The places of one kind of tensor along the horizontal axis.
_Series = dict[str, list[tuple[int, Point]]]


def _by_layer(axes: "Axes", points: Sequence[Point]) -> _Series:
    """One series for each kind of tensor, such as up_proj. Those outside the layers stand before layer 0."""
    series: _Series = defaultdict(list)
    for point in points:
        number = _LAYER.search(point.name)
        series[_LAYER.sub("*", point.name)].append((int(number[0]) if number else -1, point))
    axes.set_xlabel("layer")
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    outside = any(place < 0 for members in series.values() for place, _ in members)
    before = {-1.0: "none"} if outside else {}
    axes.xaxis.set_major_formatter(lambda x, _: f"{x:.0f}" if x >= 0 else before.get(x, ""))
    return series


def _by_name(axes: "Axes", points: Sequence[Point]) -> _Series:
    step = -(-len(points) // _MAX_LABELS) or 1
    labels = [plot_label(point.name, 36) for point in points[::step]]
    axes.set_xticks(range(0, len(points), step), labels, rotation=45, ha="right", fontsize="small")
    axes.set_xlim(-0.5, max(len(points), 1) - 0.5)
    return {"": list(enumerate(points))}


def _percent(point: Point) -> float:
    return 100 * point.error if math.isfinite(point.error) else math.nan


def _scale(axes: "Axes", points: Sequence[Point]) -> None:
    errors = [_percent(point) for point in points if _percent(point) > 0]
    if errors and max(errors) > _WIDE_RANGE * min(errors):
        axes.set_yscale("log")
    after = ", after any transform" if any(point.transformed for point in points) else ""
    axes.set_ylabel(f"relative RMS error{after}, %")
    axes.grid(alpha=0.3)


def plot_errors(path: Path, points: Sequence[Point], title: str, *, force: bool) -> None:
    """Draw each tensor's error against its layer, or against its name if the names number no layers."""
    kinds = {_LAYER.sub("*", point.name) for point in points}
    layered = len(kinds) < len(points) and len(kinds) <= _MAX_SERIES
    with figure(path, force=force, size=(11, 5.5)) as drawing:
        axes = drawing.subplots()
        series = _by_layer(axes, points) if layered else _by_name(axes, points)
        handles, labels = [], []
        for number, (kind, members) in enumerate(series.items()):
            places = [place for place, _ in members]
            joined = layered and len(set(places)) == len(places)
            style = _MARKERS[(number + number // 10) % 10] + "-" * joined
            lines = axes.plot(places, [_percent(point) for _, point in members], style, ms=4, lw=1)
            if kind:
                handles.append(lines[0])
                labels.append(plot_label(kind, 48))
        # A line, since a damaged tensor may have no finite error to put a mark on.
        flagged = sorted({place for members in series.values() for place, point in members if point.flagged})
        if lines := [axes.axvline(place, color="red", lw=6, alpha=0.2, zorder=0) for place in flagged]:
            handles.append(lines[0])
            labels.append("damaged")
        _scale(axes, points)
        axes.set_title(plot_label(title, 80))
        if handles:
            drawing.legend(handles, labels, loc="outside right upper", fontsize="small")
