"""The conformance suite: a standard run, a diagnosis, and the rate of a sweep."""

import time

import refquant as rq
from refquant.conformance.run import conform
from refquant.conformance.targets import CallableTarget, find_target
from refquant.vectors.operations import make_signature

from .measuring import require


def _target(recipe):
    def quantize(x):
        q = rq.quantize(x, recipe, backend="numpy")
        return q.codes, q.scales, q.global_scale

    return CallableTarget("target", 0, quantize)


class Standard:
    params = (["mxfp4", "mxfp8_e4m3", "nvfp4"],)
    param_names = ("recipe",)

    def time_pass(self, recipe):
        assert conform(_target(recipe), [make_signature(recipe)]).passed

    def time_fail_and_diagnose(self, recipe):
        wrong = rq.get_recipe(recipe).replace(rounding="ties_away")
        assert not conform(_target(wrong), [make_signature(recipe)]).passed

    def peakmem_fail_and_diagnose(self, recipe):
        self.time_fail_and_diagnose(recipe)


class Sweep:
    """One shard of `native`'s exhaustive run, on one thread."""

    params = ([1, 32], ["e4m3 float32", "mxfp4 bfloat16", "nvfp4 bfloat16"])
    param_names = ("parts_in_2048", "subject")
    timeout = 300

    def setup(self, parts, signature):
        require("native")
        scheme, dtype = signature.split()
        self.signature = make_signature(scheme, dtype=dtype)
        conform(find_target("native"), [self.signature], level="smoke", shard=(1, 99))

    def peakmem_sweep(self, parts, signature):
        report = conform(
            find_target("native"), [self.signature], level="exhaustive", shard=(512 // parts, 2048 // parts)
        )
        assert report.passed
        return report.checked * self.signature.lanes

    def track_million_elements_a_second(self, parts, signature):
        start = time.perf_counter()
        return self.peakmem_sweep(parts, signature) / 1e6 / (time.perf_counter() - start)

    track_million_elements_a_second.unit = "million elements a second"
