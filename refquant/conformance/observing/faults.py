"""Models of the mistakes that observers make. Each is our own observer with one thing changed."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ...errors import RefquantError
from ...floats import FLOAT32, Array, float_dtype, narrow, widen
from ...observers.search import percentile_edge
from .driving import Driver
from .reference import ReferenceDriver
from .schemes import RANGES, ObserverScheme, Query
from .steps import Step

# From a float32 batch and the amax of each earlier one, to the batches that the observer sees in its place.
_Change: TypeAlias = Callable[[Array, list[float]], list[Array]]

_LOST = "earlier counts are lost when the range grows"
_UNMOVED = "earlier counts keep their bins when the width changes"


@dataclass(frozen=True)
class ObserverFault:
    """`of_counts`: it shows only in large batches. `needs_samples`: it is given every sample of one."""

    words: str
    build: Callable[[], ReferenceDriver]
    of_counts: bool = False
    needs_samples: bool = False


class _OtherBatches(ReferenceDriver):
    def __init__(self, scheme: ObserverScheme, change: _Change) -> None:
        super().__init__(scheme)
        self.change, self.earlier = change, list[float]()

    def take(self, step: Step) -> None:
        Driver.take(self, step)
        if step.then == "reset":
            self.earlier = []

    def feed(self, batch: Array) -> None:
        x = widen(batch)
        for changed in self.change(x, self.earlier):
            super().feed(changed)
        if x.size:
            self.earlier.append(float(np.abs(x).max()))


def _first_range(x: Array, earlier: list[float]) -> float:
    return next(filter(None, earlier), np.inf)


def _rounded(name: str, x: Array, earlier: list[float]) -> list[Array]:
    return [narrow(x, float_dtype(name))]


def _changes(scheme: ObserverScheme) -> Iterator[tuple[str, _Change]]:
    yield "only the first batch counts", lambda x, earlier: [] if earlier else [x]
    yield "the first batch is lost", lambda x, earlier: [x] if earlier else []
    yield "a batch of zeros is skipped", lambda x, _: [x] if x.any() else []
    yield "an empty batch counts as a zero", lambda x, _: [x if x.size else _zeros_for(x)]
    yield "subnormals are flushed to zero", lambda x, _: [np.where(np.abs(x) < 2.0**-126, x * 0, x)]
    for name in ("float16", "bfloat16"):
        yield f"batches are rounded to {name}", partial(_rounded, name)
    if scheme.name in RANGES:
        yield (
            "the minimum and the maximum start at zero",
            lambda x, earlier: [x] if earlier else [np.zeros_like(x), x],
        )
        yield "it observes |x|", lambda x, _: [np.abs(x)]
    elif scheme.counts:
        yield "negative values are lost", lambda x, _: [x[~(x < 0)]]
    else:
        yield "it takes the largest x, not the largest |x|", lambda x, _: [np.maximum(x, 0)]
    if scheme.has_grid:
        fixed = "the range never grows: larger values"
        yield f"{fixed} go to the last bin", lambda x, seen: [np.minimum(np.abs(x), _first_range(x, seen))]
        yield f"{fixed} are lost", lambda x, seen: [x[~(np.abs(x) > _first_range(x, seen))]]
    if not scheme.kept_axes:
        yield "the last element of a batch is missed", lambda x, _: [x.ravel()[:-1]]
        yield "the first element of a batch is missed", lambda x, _: [x.ravel()[1:]]
        yield "NaN elements are skipped", lambda x, _: [x[~np.isnan(x)]]
        yield "infinite elements are skipped", lambda x, _: [x[~np.isinf(x)]]
        yield "elements that are not finite are skipped", lambda x, _: [x[np.isfinite(x)]]
    yield "a batch with a NaN is skipped", lambda x, _: [] if np.isnan(x).any() else [x]
    yield "a batch that is not finite is skipped", lambda x, _: [x] if np.isfinite(x).all() else []


def _zeros_for(empty: Array) -> Array:
    return np.zeros([length or 1 for length in empty.shape], FLOAT32)


class _Forgetful(ReferenceDriver):
    def feed(self, batch: Array) -> None:
        if batch.size and self.scheme.has_updates:
            self.observer.amax_history[0] = 0
        elif batch.size:
            self.call("reset")
        super().feed(batch)


class _NoReset(ReferenceDriver):
    def call(self, name: str) -> None:
        if name != "reset":
            super().call(name)


class _KeepsBins(ReferenceDriver):
    def call(self, name: str) -> None:
        if self.observer.hist is not None:
            self.scheme = self.scheme.with_settings(num_bins=len(self.observer.hist))
            self.observer = self.scheme.build()


class _PowerOfTwo(ReferenceDriver):
    def ask(self, query: Query) -> object:
        return np.ldexp(0.5, np.frexp(self.observer.scale)[1])


class _OtherAverage(ReferenceDriver):
    """`join` gives the new average from the old one, the batch's value and the constant."""

    def __init__(self, scheme: ObserverScheme, join: Callable[[Array, Array, float], Array]) -> None:
        super().__init__(scheme)
        self.join, self.state = join, list[Array]()

    def call(self, name: str) -> None:
        super().call(name)
        self.state = []

    def feed(self, batch: Array) -> None:
        if not batch.size:
            return
        alone = self.scheme.build()
        alone(batch)
        new, constant = [alone.min_val, alone.max_val], self.scheme.settings["averaging_constant"]
        self.state = [self.join(m, b, constant) for m, b in zip(self.state, new, strict=False)] or new
        self.observer.min_val, self.observer.max_val = self.state

    def ask(self, query: Query) -> object:
        if not query.is_state:
            return super().ask(query)
        return self.state[query.name == "max_val"]


def _wide(x: Array) -> Array:
    return x.astype(np.float64)


_AVERAGES: dict[str, Callable[[Array, Array, float], Array]] = {
    "the average is (1 - c) * m + c * b": lambda m, b, c: np.float32(1 - c) * m + np.float32(c) * b,
    "the average is a fused multiply-add": lambda m, b, c: widen(m + _wide(b - m) * np.float32(c)),
    "the average is kept in float64": lambda m, b, c: m + c * (_wide(b) - m),
}


class _WideScale(ReferenceDriver):
    def ask(self, query: Query) -> object:
        observer = self.observer
        if query.item is None or not np.isfinite(observer.min_val).all():
            return super().ask(query)
        below, above = np.minimum(_wide(observer.min_val), 0), np.maximum(_wide(observer.max_val), 0)
        low, high = observer.quant_min, observer.quant_max
        if observer.qscheme.endswith("symmetric"):
            scale = np.maximum(np.maximum(-below, above) / ((high - low) / 2), observer.eps)
            return scale, observer.calculate_qparams()[1]
        scale = np.maximum((above - below) / (high - low), observer.eps)
        return scale, np.clip(low - np.rint(below / scale), low, high).astype(np.int64)


class _TiesAway(ReferenceDriver):
    def ask(self, query: Query) -> object:
        observer = self.observer
        if query.item is None or not np.isfinite(observer.min_val).all():
            return super().ask(query)
        scale, point = observer.calculate_qparams()
        steps = _wide(-np.minimum(observer.min_val, 0) / scale)
        away = np.minimum(observer.quant_min + np.floor(steps + 0.5), observer.quant_max)
        return scale, np.where(steps % 1 == 0.5, away, point)


class _OtherCounts(ReferenceDriver):
    """`join` stands in for `joined`."""

    def __init__(self, scheme: ObserverScheme, join: Callable[[Array, Array, Array | None], Array]) -> None:
        super().__init__(scheme)
        self.join = join

    def take(self, step: Step) -> None:
        if step.values is None:
            super().take(step)
        else:
            for _ in range(step.times):
                self.count(step)

    def joined(self, old: Array, added: Array, before_growth: Array | None) -> Array:
        return self.join(old, added, before_growth)


def _unmoved(old: Array, added: Array, before: Array | None) -> Array:
    kept = old if before is None else np.pad(before, (0, max(len(old) - len(before), 0)))[: len(old)]
    total: Array = kept + added
    return total


_FLOAT32_COUNTS: dict[str, Callable[[Array, Array, Array | None], Array]] = {
    "counts are float32, and stop at 2^24": lambda old, added, _: np.minimum(old + added, 2**24),
    "counts are float32: a batch's stop at 2^24, and their sums round": (
        lambda old, added, _: (old + np.minimum(added, 2**24)).astype(FLOAT32)
    ),
    "counts are rounded to float32": lambda old, added, _: (old + added).astype(FLOAT32),
}


class _OtherPercentile(ReferenceDriver):
    """The counts are read as `dtype`, and a percentile is `offset` edges on."""

    def __init__(self, scheme: ObserverScheme, dtype: type = np.int64, offset: int = 0) -> None:
        super().__init__(scheme)
        self.dtype, self.offset = dtype, offset

    def ask(self, query: Query) -> object:
        if self.observer.hist is None or not self.observer.hist.any():
            return super().ask(query)
        counts = self.observer.hist.astype(self.dtype)
        if query.arguments != ("percentile",):
            return counts if query.name in ("samples", "hist") else super().ask(query)
        edges, share = self.observer.edges, query.keywords.get("percentile", 99.99)
        return edges[min(percentile_edge(np.trim_zeros(counts, "b"), share) + self.offset, len(edges) - 1)]


class _StalledBatch(ReferenceDriver):
    """For §5.19, where each value of a large batch has a bin to itself."""

    def take(self, step: Step) -> None:
        repeats = step.repeats and tuple(min(count, 2**24) for count in step.repeats)
        super().take(dataclasses.replace(step, repeats=repeats))


class _NoRebinning(ReferenceDriver):
    """When the range of §5.19 grows, the old counts stay in their bins, or are lost."""

    def __init__(self, scheme: ObserverScheme, keeps: bool) -> None:
        super().__init__(scheme)
        self.keeps = keeps

    def feed(self, batch: Array) -> None:
        before = self.observer.state_dict()
        self.observer.load_state_dict({**before, "histogram": before["histogram"] * 0})
        super().feed(batch)
        after = self.observer.state_dict()
        if self.keeps or all(before[end] == after[end] for end in ("min_val", "max_val")):
            self.observer.load_state_dict({**after, "histogram": after["histogram"] + before["histogram"]})


def _spread_faults(scheme: ObserverScheme) -> Iterator[ObserverFault]:
    yield ObserverFault("a batch's counts stop at 2^24", partial(_StalledBatch, scheme), of_counts=True)
    yield ObserverFault(_LOST, partial(_NoRebinning, scheme, keeps=False))
    yield ObserverFault(_UNMOVED, partial(_NoRebinning, scheme, keeps=True))


def _grid_faults(scheme: ObserverScheme) -> Iterator[ObserverFault]:
    for words, join in _FLOAT32_COUNTS.items():
        yield ObserverFault(words, partial(_OtherCounts, scheme, join), of_counts=True)
    wrapping = partial(_OtherPercentile, scheme, dtype=np.int32)
    yield ObserverFault("counts are int32, and wrap at 2^31", wrapping, of_counts=True)
    losing = partial(_OtherCounts, scheme, lambda old, added, before: old * (before is None) + added)
    yield ObserverFault(_LOST, losing)
    yield ObserverFault(_UNMOVED, partial(_OtherCounts, scheme, _unmoved))
    yield ObserverFault(
        "a percentile is the right edge of its bin", partial(_OtherPercentile, scheme, offset=1)
    )
    yield ObserverFault(
        "a reset keeps the number of bins that the range grew to", partial(_KeepsBins, scheme)
    )


def _other_settings(scheme: ObserverScheme) -> Iterator[dict[str, Any]]:
    """One setting at a time, and a dtype with a qscheme."""
    own = scheme.settings
    choices: dict[str, list[Any]] = {
        "reduce_range": [True, False],
        "eps": [2**-23, 2**-12, 1e-8, 1e-12, 0],
        "averaging_constant": [round(1 - own.get("averaging_constant", 0), 12), 0.01, 0.05, 0.1, 0.001],
        "fp8_format": ["e4m3", "e5m2", "e4m3fnuz"],
        "amax_history_len": [own.get("amax_history_len", 0) + change for change in (-1, 1)] + [1, 16, 1024],
        "amax_compute_algo": ["max", "most_recent"],
        "margin": [0, 1, 2, -own.get("margin", 0)],
        "skip_idle": [True, False],
        "skip_zeros": [True, False],
        "num_bins": [128, 256, 512, 1024, 2048, 4096, 8192],
        "bins": [256, 512, 1024, 2048, 4096],
        "grid": ["first_batch", "binary"],
    }
    for key in (key for key in choices if key in own):
        yield from ({key: value} for value in choices[key] if value != own[key])
    if "qscheme" in own:
        scope = "per_channel" if scheme.kept_axes else "per_tensor"
        for dtype in dict.fromkeys([own["dtype"], "quint8", "qint8", "XP[8,0](CSN)"]):
            for qscheme in (f"{scope}_affine", f"{scope}_symmetric"):
                pair = {"dtype": dtype, "qscheme": qscheme}
                yield {key: value for key, value in pair.items() if value != own[key]}


def _other_schemes(scheme: ObserverScheme) -> Iterator[ObserverScheme]:
    if scheme.name in RANGES:
        given = {key: value for key, value in scheme.given.items() if key != "averaging_constant"}
        yield ObserverScheme(RANGES[scheme.name == RANGES[0]], given)
    for settings in filter(None, _other_settings(scheme)):
        with suppress(RefquantError):  # these settings do not go together
            (other := scheme.with_settings(**settings)).build()
            yield other


def faults(scheme: ObserverScheme) -> Iterator[ObserverFault]:
    """Of two that explain the same, the earlier is named."""
    last = "the last batch of a step" if scheme.has_updates else "the last batch"
    yield ObserverFault(f"only {last} counts", partial(_Forgetful, scheme))
    yield ObserverFault("a reset forgets nothing", partial(_NoReset, scheme))
    for other in _other_schemes(scheme):
        yield ObserverFault(f"it follows --scheme '{other.describe()}'", partial(ReferenceDriver, other))
    for words, change in _changes(scheme):
        yield ObserverFault(words, partial(_OtherBatches, scheme, change), needs_samples=True)
    if scheme.counts:
        yield from _grid_faults(scheme) if scheme.has_grid else _spread_faults(scheme)
    if scheme.has_updates:
        yield ObserverFault("the scale is rounded down to a power of two", partial(_PowerOfTwo, scheme))
    if scheme.name in RANGES:
        yield ObserverFault("the scale is computed in float64", partial(_WideScale, scheme))
    if scheme.rounds_zero_point:
        yield ObserverFault("a tie in the zero point rounds away from zero", partial(_TiesAway, scheme))
    if "averaging_constant" in scheme.settings:
        for words, join in _AVERAGES.items():
            yield ObserverFault(words, partial(_OtherAverage, scheme, join))
