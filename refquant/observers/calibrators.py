"""The calibrators of pytorch-quantization: from batches of data to an amax."""

import math
import os
import warnings
from collections.abc import Mapping
from typing import Self, TypeAlias

import numpy as np

from ..arrays import as_floats
from ..errors import InvalidTypeError, InvalidValueError, check_choice, check_flag, check_integer, show
from ..floats import FLT_MAX, Array, require_ieee_arithmetic, widen
from ..formats import FORMATS, Format, get_format
from ..ops import run_on
from ..registry import check_backend
from . import extremes, search
from .base import CoreObserver
from .checks import Axis, StateError, UnsuitableError, check_axis, check_real
from .grid import GRIDS, Histogram
from .state import State, as_float32, read_state, shaped, versioned

NumBits: TypeAlias = int | tuple[int, int] | str | Format

METHODS = ("entropy", "percentile", "mse")
MAX_BITS = 32

_BY_FIELDS = {
    (int(name[1]), int(name[3])): FORMATS[name] for name in ("e2m1", "e2m3", "e3m2", "e4m3", "e5m2")
}


def max_bound(num_bits: object, unsigned: object) -> int:
    """M, the largest code of an integer quantizer (§5.13)."""
    magnitude_bits = check_integer("num_bits", num_bits, 1, MAX_BITS) - 1 + check_flag("unsigned", unsigned)
    if magnitude_bits == 0:
        raise InvalidValueError("num_bits=1 leaves a signed quantizer no code above 0")
    return (1 << magnitude_bits) - 1


def _target(num_bits: object, unsigned: object) -> int | Format:
    """M for an integer quantizer, or a floating-point format."""
    if isinstance(num_bits, tuple):
        fields = tuple(check_integer("each of num_bits", n) for n in num_bits)
        if fields not in _BY_FIELDS:
            raise UnsuitableError(f"num_bits={show(num_bits)} is not one of {list(_BY_FIELDS)}")
        return _BY_FIELDS[fields]
    if not isinstance(num_bits, str | os.PathLike | Format):
        return max_bound(num_bits, unsigned)
    fmt = get_format(num_bits)
    if not fmt.has_zero:
        raise InvalidValueError(f"{fmt.name} has no zero, so it holds scales and not data to calibrate for")
    return max_bound(fmt.bits, bool(unsigned) or not fmt.signed) if fmt.is_integer else fmt


def finite_amax(x: Array, backend: str) -> float:
    """The amax of a batch that a histogram can count."""
    largest = extremes.amax(x, None, backend)
    amax = float(widen(largest))
    if not math.isfinite(amax):
        what = "a NaN" if math.isnan(amax) else "an infinity" if np.isinf(largest) else f"{largest}"
        raise InvalidValueError(
            f"the batch holds {what}, and a histogram counts only numbers that are finite in float32"
        )
    return amax


class _Calibrator(CoreObserver):
    def __init__(self, num_bits: NumBits, unsigned: bool, backend: str) -> None:
        super().__init__()
        _target(num_bits, unsigned)
        self.num_bits = num_bits
        self.unsigned = check_flag("unsigned", unsigned)
        self._backend = check_backend(backend)


class MaxCalibrator(_Calibrator):
    """The running amax (§5.1). `axis` names the axes that are kept, each index with an amax of its own.

    With `track_amax`, `amaxs` lists the amax of each batch. `num_bits` and `unsigned` have no effect.
    """

    def __init__(
        self,
        num_bits: NumBits = 8,
        axis: Axis = None,
        unsigned: bool = False,
        track_amax: bool = False,
        *,
        backend: str = "auto",
    ) -> None:
        super().__init__(num_bits, unsigned, backend)
        self._axis = check_axis(axis)
        self._track_amax = check_flag("track_amax", track_amax)
        self._amax: Array | None = None
        self.amaxs: list[Array] = []

    def collect(self, x: object) -> None:
        """Add a batch. An empty one changes nothing; a NaN sticks."""
        values = as_floats(x)
        if values.size == 0:
            return
        amax = extremes.amax(values, self._axis, self._backend)
        with self._lock:
            self._check_shape(amax, f"a batch of shape {values.shape}")
            self._amax = amax.copy() if self._amax is None else np.asarray(np.maximum(self._amax, amax))
            if self._track_amax:
                self.amaxs.append(amax)
        if np.isnan(amax).any():
            warnings.warn("the batch holds a NaN, which stays in the amax until a reset", stacklevel=2)

    def _check_shape(self, amax: Array, source: str) -> None:
        if self._amax is not None and amax.shape != self._amax.shape:
            raise StateError(
                f"the channels have changed: {source} has an amax of shape {amax.shape}, but earlier batches "
                f"had {self._amax.shape}; if the shape changed on purpose, reset() starts afresh"
            )

    def compute_amax(self) -> Array | None:
        """A copy of the amax, or None before any data."""
        with self._lock:
            return None if self._amax is None else self._amax.copy()

    def reset(self) -> None:
        """Forget the amax. `amaxs` is kept."""
        with self._lock:
            self._amax = None

    def state_dict(self) -> State:
        """`version` and, once there is data, `amax`."""
        return versioned(amax=self._amax)

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Take over a state. One that does not fit changes nothing."""
        amax = read_state(state, (), ("amax",)).get("amax")
        if amax is not None:
            amax = amax if amax.dtype == np.float64 else as_float32(amax)
            if (amax < 0).any():
                raise StateError(f"the state's amax must not be negative, but holds {np.nanmin(amax)}")
            self._check_axes(amax)
        with self._lock:
            if amax is not None:
                self._check_shape(amax, "the state")
            self._amax = amax

    def _check_axes(self, amax: Array) -> None:
        given = self._axis if isinstance(self._axis, tuple) else () if self._axis is None else (self._axis,)
        long = [i for i, n in enumerate(amax.shape) if n > 1]
        fits = bool(long) and all(i in given or i - amax.ndim in given for i in long)
        if amax.ndim and not (fits and amax.size):
            raise StateError(f"the state's amax has shape {amax.shape}, which does not fit axis={self._axis}")

    def __repr__(self) -> str:
        return f"MaxCalibrator(axis={self._axis}, amax={show(self._amax)})"


class HistogramCalibrator(_Calibrator):
    """A histogram of |x|, from which `compute_amax` chooses a cut (§5.8 to §5.12).

    `num_bits` is the width of an integer quantizer, (exponent bits, mantissa bits), or a format. With
    `grid="binary"` the result is the same for any order or split of the batches, and `merge` works.
    `grow_method` and `torch_hist` are upstream's arguments, and have no effect.
    """

    def __init__(
        self,
        num_bits: NumBits = 8,
        axis: None = None,
        unsigned: bool = False,
        num_bins: int = 2048,
        grow_method: object = None,
        skip_zeros: bool = False,
        torch_hist: bool = True,
        *,
        grid: str = "first_batch",
        backend: str = "auto",
    ) -> None:
        super().__init__(num_bits, unsigned, backend)
        if axis is not None:
            raise InvalidValueError(
                f"a histogram is for a whole tensor, so axis must be None, not {show(axis)}"
            )
        self._num_bins = check_integer("num_bins", num_bins, 1, 2**20)
        self._skip_zeros = check_flag("skip_zeros", skip_zeros)
        self._grid = check_choice("grid", grid, GRIDS)
        self._histogram: Histogram | None = None

    @property
    def hist(self) -> Array | None:
        """A copy of the int64 counts, or None before any data."""
        found = self._histogram
        return None if found is None else found.counts.copy()

    @property
    def edges(self) -> Array | None:
        """The float32 edges, one more than there are bins, or None before any data."""
        found = self._histogram
        return None if found is None else found.edges

    def _so_far(self) -> Histogram:
        return self._histogram or Histogram(np.zeros(self._num_bins, np.int64))

    def collect(self, x: object) -> None:
        """Add a batch. An empty one changes nothing. Nor does one with a NaN or an infinity: it raises."""
        values = as_floats(x)
        if values.size == 0:
            return
        amax = finite_amax(values, self._backend)
        with self._lock:  # while counting too, as another batch could change the grid
            histogram = self._so_far().covering(amax, self._grid, self._num_bins)
            bins = histogram.bins(self._grid, self._skip_zeros)
            self._histogram = histogram.plus(run_on(self._backend, values, lambda b, x: b.histogram(x, bins)))

    def merge(self, other: "HistogramCalibrator") -> Self:
        """Add what `other` has collected, as if its batches had come here. Returns this calibrator."""
        if not isinstance(other, HistogramCalibrator):
            raise InvalidTypeError(f"a HistogramCalibrator merges with another one only, not {show(other)}")
        if "first_batch" in (self._grid, other._grid):
            raise InvalidValueError("merge needs grid='binary' on both sides, as other bins do not line up")
        self._check_settings(other._settings(), "the other calibrator")
        if (theirs := other._histogram) is not None:
            with self._lock:
                mine = self._so_far()
                narrow, wide = (mine, theirs) if mine.width < theirs.width else (theirs, mine)
                self._histogram = wide.plus(narrow.regrid(self._num_bins, wide.width, wide.top).counts)
        return self

    def compute_amax(
        self, method: str, *, stride: int = 1, start_bin: int = 128, percentile: float = 99.99
    ) -> np.float32 | None:
        """The cut that "entropy", "percentile" or "mse" chooses: None before any data, 0 for only zeros.

        Entropy and mse try every `stride`-th bin from `start_bin` on.
        """
        require_ieee_arithmetic()
        if not isinstance(method, str) or method not in METHODS:
            raise UnsuitableError(f"unknown method {show(method)}; choose from {', '.join(METHODS)}")
        stride = min(check_integer("stride", stride, 1), 2**32)
        start_bin = check_integer("start_bin", start_bin, int(method == "entropy"))
        percentile = check_real("percentile", percentile, 0, 100)
        target = _target(self.num_bits, self.unsigned)
        if method == "entropy" and isinstance(target, Format):
            raise UnsuitableError(f"entropy assumes evenly spaced levels, unlike {target.name}'s; use mse")
        histogram = self._histogram
        if histogram is None:
            return None
        counts = np.trim_zeros(histogram.counts, "b")
        if not histogram.width or len(counts) == 0:
            return np.float32(0)
        if method == "percentile":
            return np.float32(histogram.edges[search.percentile_edge(counts, percentile)])
        if start_bin > len(histogram.counts) - (method == "mse"):
            raise InvalidValueError(f"start_bin={start_bin} leaves no cut among {len(histogram.counts)} bins")
        if method == "entropy" and isinstance(target, int):
            return np.float32(histogram.edges[search.entropy_edge(counts, target + 1, start_bin, stride)])
        centre = search.mse_centre(counts, histogram.width, target, start_bin, stride)
        return np.float32(widen(np.array(min(centre, FLT_MAX))))

    def reset(self) -> None:
        """Forget the data, and return to `num_bins` bins."""
        with self._lock:
            self._histogram = None

    def _settings(self) -> dict[str, object]:
        binary = self._grid == "binary"
        return {"num_bins": self._num_bins, "skip_zeros": self._skip_zeros, "binary_grid": binary}

    def _check_settings(self, theirs: Mapping[str, object], source: str) -> None:
        for key, mine in self._settings().items():
            if theirs[key] != mine:
                raise StateError(f"{source} has {key}={show(theirs[key])}, but this calibrator has {mine}")

    def state_dict(self) -> State:
        """`version`, the settings behind the counts and, once there is data, `hist`, `width` and `top`."""
        found = self._histogram
        data = {} if found is None else {"hist": found.counts, "width": found.width, "top": found.top}
        return versioned(**self._settings(), **data)

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Take over a state. One that does not fit changes nothing."""
        settings, data = tuple(self._settings()), ("hist", "width", "top")
        found = read_state(state, settings, data)
        self._check_settings({key: found[key].tolist() for key in settings}, "the state")
        if len(found) == len(settings):
            self.reset()
            return
        counts = read_state(found, settings + data)["hist"]
        if counts.ndim != 1 or counts.dtype.kind not in "iu":
            raise StateError(f"the state's hist must be a row of integers, not {counts.dtype} {counts.shape}")
        width, top = (float(shaped(found, key, ())) for key in ("width", "top"))
        histogram = Histogram(counts.astype(np.int64), width, top)
        if problem := histogram.problem(self._grid, self._num_bins):
            raise StateError(f"the state's histogram is damaged: {problem}")
        with self._lock:
            self._histogram = histogram

    def __repr__(self) -> str:
        seen = self._so_far()
        return (
            f"HistogramCalibrator(num_bits={show(self.num_bits)}, grid={self._grid!r}, "
            f"{seen.counts.sum()} samples in {len(seen.counts)} bins up to {seen.top:g})"
        )
