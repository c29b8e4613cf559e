"""The conformance suite: a standard run, a diagnosis, and the rate of a sweep."""

import re
import time

import refquant as rq

from .measuring import command, require


def _conforms(recipe, scheme):
    def quantize(x):
        q = rq.quantize(x, recipe, backend="numpy")
        return q.codes, q.scales, q.global_scale

    try:
        rq.assert_conforms(quantize, scheme)
    except AssertionError:
        return False
    return True


class Standard:
    params = (["mxfp4", "mxfp8_e4m3", "nvfp4"],)
    param_names = ("recipe",)

    def time_pass(self, recipe):
        assert _conforms(recipe, recipe)

    def time_fail_and_diagnose(self, recipe):
        assert not _conforms(rq.get_recipe(recipe).replace(rounding="ties_away"), recipe)

    def peakmem_fail_and_diagnose(self, recipe):
        self.time_fail_and_diagnose(recipe)


class Sweep:
    """One shard of `native`'s exhaustive run, on one thread."""

    params = ([1, 32], ["e4m3 encode float32 1", "mxfp4 quantize bfloat16 32", "nvfp4 quantize bfloat16 16"])
    param_names = ("parts_in_2048", "scheme_op_input_lanes")
    timeout = 300

    def setup(self, parts, what):
        require("native")
        scheme, op, dtype, _ = what.split()
        self.run = "conform", "native", "--scheme", scheme, "--op", op, "--input", dtype, "--jobs", 1
        command(*self.run, "--level", "smoke", "--shard", "1/99")

    def peakmem_sweep(self, parts, what):
        report = command(*self.run, "--level", "exhaustive", "--shard", f"{512 // parts}/{2048 // parts}")
        return int(re.search(r"(\d+) vectors;", report)[1]) * int(what.split()[-1])

    def track_seconds_for_a_billion_elements(self, parts, what):
        start = time.perf_counter()
        return 1e9 / self.peakmem_sweep(parts, what) * (time.perf_counter() - start)

    track_seconds_for_a_billion_elements.unit = "seconds"
