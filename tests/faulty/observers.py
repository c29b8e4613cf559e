"""Observers written from chapter 5 alone, in the style of other libraries, and mistakes made in them."""

import math

import numpy as np

F = np.float32


class MinMax:
    """quint8, affine."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.min_val, self.max_val, self.batches = F(np.inf), F(-np.inf), 0

    def extremes(self, x):
        """-0 is below +0."""
        low, high = x.min(), x.max()
        if low == 0:
            low = F(-0.0 if np.signbit(x).any() else 0.0)
        if high == 0:
            high = F(-0.0 if np.signbit(x).all() else 0.0)
        return (F(np.nan), F(np.nan)) if np.isnan(low) else (low, high)

    def join(self, low, high):
        return self.extremes(F([self.min_val, low]))[0], self.extremes(F([self.max_val, high]))[1]

    def __call__(self, x):
        if x.size:
            self.min_val, self.max_val = self.join(*self.extremes(x.astype(F, copy=False)))
            self.batches += 1

    def rounded(self, x):
        return np.rint(x)

    def calculate_qparams(self):
        if not self.batches:
            return 1.0, 0
        below, above = np.minimum(self.min_val, 0), np.maximum(self.max_val, 0)
        scale = np.maximum((above - below) / F(255), F(2**-23))
        point = -self.rounded(below / scale)
        return F(np.nan) if np.isnan(scale) else scale, 0 if np.isnan(point) else int(min(point, 255))


class Average(MinMax):
    """The same with c = 0.125."""

    def mix(self, m, b):
        return m + F(0.125) * (b - m)

    def join(self, low, high):
        if not self.batches:
            return low, high
        mixed = self.mix(self.min_val, low), self.mix(self.max_val, high)
        return [F(np.nan) if np.isnan(value) else value for value in mixed]


class Max:
    """An amax for each index of the kept axes."""

    def __init__(self, *kept):
        self.kept, self.amax = kept, None

    def sizes(self, x):
        return np.abs(x.astype(F))

    def collect(self, x):
        if x.size:
            kept = {axis % x.ndim for axis in self.kept}
            amax = self.sizes(x).max(tuple(set(range(x.ndim)) - kept))
            self.amax = amax if self.amax is None else np.maximum(self.amax, amax)

    def compute_amax(self):
        return self.amax


class Percentile:
    """64 bins on the binary grid of §5.9, and percentile 99.99."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.hist, self.width = np.zeros(64, np.int64), 0.0

    def double(self):
        self.hist = np.concatenate([self.hist[0::2] + self.hist[1::2], np.zeros(32, self.hist.dtype)])

    def count(self, v):
        """Runs of one value are counted at once, which makes a large batch quick."""
        starts = np.flatnonzero(np.concatenate([[True], v[1:] != v[:-1]]))
        bins = (np.abs(v[starts].astype(np.float64)) / (self.width or 1)).astype(np.int64)
        return np.bincount(bins, np.diff([*starts, len(v)]), 64).astype(np.int64)

    def collect(self, x):
        if not x.size:
            return
        v = x.astype(F, copy=False).ravel()
        amax = max(float(v.max()), -float(v.min()))
        if not math.isfinite(amax):
            raise ValueError("not finite")
        if amax and not self.width:
            self.width = 2.0 ** (math.frexp(amax)[1] - 6)
        while amax and amax >= 64 * self.width:
            self.width *= 2
            self.double()
        self.hist = self.hist + self.count(v).astype(self.hist.dtype)

    def cut(self):
        counts = np.trim_zeros(self.hist, "b")
        return int(np.searchsorted(np.cumsum(counts / counts.sum()), 99.99 / 100))

    def compute_amax(self):
        return F(min(self.cut() * self.width, float(np.finfo(F).max))) if self.hist.any() else None


class Delayed:
    """e4m3, with a window of 4 steps."""

    length = 4

    def __init__(self):
        self.scale, self.past, self.now = F(1), [], F(0)

    def observe(self, x):
        self.now = np.maximum(self.now, np.abs(x.astype(F)).max(initial=0))

    def update(self):
        self.past, self.now = [*self.past, self.now][-self.length :], F(0)
        amax = max((each for each in self.past if not np.isnan(each)), default=0)
        if 0 < amax < np.inf:
            self.scale = min(F(448) / amax, np.finfo(F).max)


class StartsAtZero(MinMax):
    def reset(self):
        super().reset()
        self.min_val = self.max_val = F(0)


class FirstBatchOnly(MinMax):
    def join(self, low, high):
        return (self.min_val, self.max_val) if self.batches else (low, high)


class LastBatchOnly(MinMax):
    def join(self, low, high):
        return low, high


class HalfPrecision(MinMax):
    def __call__(self, x):
        super().__call__(x.astype(np.float16))


class DoubleScale(MinMax):
    def calculate_qparams(self):
        if not self.batches:
            return 1.0, 0
        below, above = min(float(self.min_val), 0), max(float(self.max_val), 0)
        scale = max((above - below) / 255, 2**-23)
        return scale, -round(below / scale)


class TruncatedZeroPoint(MinMax):
    def calculate_qparams(self):
        scale, point = super().calculate_qparams()
        return scale, int(-self.min_val / scale) if -np.inf < self.min_val < 0 else point


class TiesAway(MinMax):
    def rounded(self, x):
        """As C's roundf does, for x <= 0."""
        return np.ceil(float(x) - 0.5)


class TiesUp(MinMax):
    def rounded(self, x):
        return np.floor(float(x) + 0.5)


class SkipsNan(MinMax):
    def __call__(self, x):
        super().__call__(x[~np.isnan(x)])


class Lerp(Average):
    def mix(self, m, b):
        return F(0.875) * m + F(0.125) * b


class Momentum(Average):
    def mix(self, m, b):
        return m + F(0.875) * (b - m)


class DecaysOnEmpty(Average):
    def __call__(self, x):
        super().__call__(x if x.size else np.zeros(1, F))


class NoAbs(Max):
    def sizes(self, x):
        return np.maximum(x, 0)


class MissesLast(Max):
    def collect(self, x):
        super().collect(x.ravel()[:-1])


class MissesLastTwo(Max):
    def collect(self, x):
        super().collect(x.ravel()[:-2])


class ReadsFirst2To24(Max):
    def collect(self, x):
        super().collect(x.ravel()[: 2**24])


class ClipsOutliers(Max):
    def collect(self, x):
        super().collect(x if self.amax is None or not self.amax else np.minimum(np.abs(x), 4 * self.amax))


class AbsInPlace(Max):
    def sizes(self, x):
        return np.abs(x, out=x)


class StalledCounts(Percentile):
    def collect(self, x):
        super().collect(x)
        self.hist = np.minimum(self.hist, 2**24)


class WrappedCounts(Percentile):
    def reset(self):
        super().reset()
        self.hist = self.hist.astype(np.int32)


class LosesCounts(Percentile):
    def double(self):
        self.hist = np.zeros_like(self.hist)


class NoRebinning(Percentile):
    def double(self):
        pass


class RightEdge(Percentile):
    def cut(self):
        return super().cut() + 1


class ZeroWidth(Percentile):
    def count(self, v):
        return super().count(v) * int(self.width / self.width)


class SkipsIdle(Delayed):
    def update(self):
        if self.now != 0:
            super().update()


class LongWindow(Delayed):
    length = 5


class Overwrites(Delayed):
    def observe(self, x):
        if x.size:
            self.now = F(0)
        super().observe(x)
