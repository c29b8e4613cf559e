"""Observers, calibrators and TensorQuantizer."""

import tracemalloc

import numpy as np

import refquant as rq


def normal(size):
    return np.random.default_rng(0).standard_normal(size, np.float32)


class Passes:
    """One pass over a square float32 batch."""

    params = ([64, 512, 4096], ["numpy", "native"])
    param_names = ("side", "backend")

    def setup(self, side, backend):
        self.x = normal((side, side))
        self.tensor = rq.MinMaxObserver(backend=backend)
        self.rows = rq.MinMaxObserver(qscheme="per_channel_affine", ch_axis=0, backend=backend)
        self.columns = rq.MinMaxObserver(qscheme="per_channel_affine", ch_axis=1, backend=backend)
        self.histogram = rq.HistogramCalibrator(backend=backend)
        self.int8 = rq.TensorQuantizer(rq.QuantDescriptor(amax=3.0), backend=backend)
        self.fp8 = rq.TensorQuantizer(rq.QuantDescriptor((4, 3), amax=3.0), backend=backend)
        for compile_it in (self.tensor, self.histogram.collect, self.int8, self.fp8):
            compile_it(self.x[:1])

    def time_min_max(self, side, backend):
        self.tensor(self.x)

    def time_min_max_of_rows(self, side, backend):
        self.rows(self.x)

    def time_min_max_of_columns(self, side, backend):
        self.columns(self.x)

    def time_histogram(self, side, backend):
        self.histogram.collect(self.x)

    def time_fake_int8(self, side, backend):
        self.int8(self.x)

    def time_fake_fp8(self, side, backend):
        self.fp8(self.x)


class Searches:
    """32768 bins is the cap of the default grid. Every bin is occupied, which is the slowest case."""

    params = ([2048, 32768], [8, 12])
    param_names = ("bins", "bits")

    def setup(self, bins, bits):
        self.calibrator = rq.HistogramCalibrator(bits, num_bins=bins)
        self.calibrator.collect(
            np.concatenate([normal(2**19), np.linspace(0, 6, 2 * bins, dtype=np.float32)])
        )

    def time_entropy(self, bins, bits):
        self.calibrator.compute_amax("entropy")

    def time_mse(self, bins, bits):
        self.calibrator.compute_amax("mse")

    def time_percentile(self, bins, bits):
        self.calibrator.compute_amax("percentile")


class Memory:
    """Batches whose range grows to a millionfold, so that the histogram reaches its cap."""

    params = ([100, 10000],)
    param_names = ("batches",)

    def track_peak_bytes(self, batches):
        x, observer, calibrator = normal(4096), rq.MinMaxObserver(), rq.HistogramCalibrator()
        factors = np.geomspace(1, 1e6, batches, dtype=np.float32)
        tracemalloc.start()
        for factor in factors:
            calibrator.collect(observer(x * factor))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    track_peak_bytes.unit = "bytes"
