"""The calibration methods side by side: what each chooses, and what that does to the data."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ..errors import InvalidValueError
from ..floats import FLOAT32, Array, widen
from ..formats import Format
from ..ops import decode, encode, run_on
from ..reference.statistics import Scaling
from ..tiling import regions
from .calibrators import HistogramCalibrator, finite_amax
from .checks import check_real
from .grid import Histogram

_PIECE = 2**18


@dataclass
class Choice:
    """One method's amax, and its effect so far on the data."""

    method: str
    amax: np.float32
    scale: np.float32
    clipped: int = 0
    squared_error: float = 0.0


class Comparison:
    """Three passes over the same batches: `survey`, `fix_grid`; `histogram.collect`, `choose`; `measure`."""

    def __init__(self, fmt: Format, num_bins: int, percentiles: Iterable[float], backend: str) -> None:
        if fmt.min >= 0:
            advice = "; MinMaxObserver finds a scale and a zero point" * fmt.is_integer
            raise InvalidValueError(
                f"{fmt.name} has no sign, and these methods choose a range from -amax to amax{advice}"
            )
        self.format, self._backend, self._num_bins = fmt, backend, num_bins
        self._percentiles = dict.fromkeys(check_real("percentile", p, 0, 100) for p in percentiles)
        self.histogram = HistogramCalibrator(fmt, num_bins=num_bins, backend=backend)
        self._largest = 0.0
        self.choices: list[Choice] = []
        self.count = 0
        self.power = 0.0

    def survey(self, x: Array) -> None:
        self._largest = max(self._largest, finite_amax(x, self._backend))
        self.count += x.size

    def fix_grid(self) -> None:
        """Set up the bins that all the data would get as one batch, so that its order does not matter."""
        if self.count == 0:
            raise InvalidValueError("there is nothing to calibrate: every tensor is empty")
        empty = Histogram(np.zeros(self._num_bins, np.int64))
        grid = empty.covering(self._largest, "first_batch", self._num_bins)
        bins = {"hist": grid.counts, "width": grid.width, "top": grid.top}
        self.histogram.load_state_dict({**self.histogram.state_dict(), **bins})

    def choose(self) -> None:
        compute: Callable[..., np.float32 | None] = self.histogram.compute_amax
        found: dict[str, object] = {"max": self._largest}
        found |= {f"percentile {p:.15g}": compute("percentile", percentile=p) for p in self._percentiles}
        start_bin = min(128, self._num_bins // 2)
        for method in ("entropy", "mse") if self.format.is_integer else ("mse",):
            found[method] = compute(method, start_bin=start_bin)
        for method, value in found.items():
            amax = np.float32(np.asarray(value))
            with np.errstate(under="ignore"):
                self.choices.append(Choice(method, amax, amax / np.float32(self.format.max)))

    def measure(self, x: Array) -> None:
        source = np.atleast_1d(x)
        for region in regions(source.shape, limit=_PIECE):
            values = widen(source[region]).ravel()
            exact, sizes = values.astype(np.float64), np.abs(values)
            self.power += float(np.square(exact).sum())
            for choice in self.choices:
                choice.clipped += int(np.count_nonzero(sizes > choice.amax))
                choice.squared_error += float(np.square(self._round_trip(values, choice) - exact).sum())

    def _round_trip(self, x: Array, choice: Choice) -> Array:
        """x clipped to the amax, divided by the scale, cast, and multiplied by the scale again."""
        if choice.scale == 0:
            return np.zeros_like(x)
        limit = float(choice.amax)
        scaling = Scaling(np.ones(1, np.float32), np.full(1, choice.scale), "none", -limit, limit)
        scaled = run_on(self._backend, x, lambda b, array: b.scale_round_clamp(array, scaling, FLOAT32))
        codes = encode(scaled, self.format, backend=self._backend)
        return decode(codes, self.format, backend=self._backend) * np.float64(choice.scale)

    def rms_error(self, choice: Choice) -> float:
        return math.sqrt(choice.squared_error / self.count)

    def sqnr(self, choice: Choice) -> float:
        """The ratio of signal to quantization noise, in decibels."""
        return 10 * math.log10(self.power / choice.squared_error) if choice.squared_error else math.inf
