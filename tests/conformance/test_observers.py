"""`conform --op observe` passes sound observers, catches wrong ones, and names only true causes."""

import dataclasses
import json
import re
from functools import partial
from xml.etree import ElementTree

import numpy as np
import pytest

import refquant as rq
from refquant.conformance.observing.reference import ReferenceDriver
from refquant.conformance.observing.schemes import OBSERVERS, parse_scheme
from refquant.conformance.observing.sequences import make_scenario
from tests.faulty import observers as others
from tests.helpers import ROOT

MIN_MAX = "MinMaxObserver(dtype=quint8)"
AVERAGE = "MovingAverageMinMaxObserver(averaging_constant=0.125, dtype=quint8)"
PERCENTILE = "HistogramCalibrator(num_bins=64, grid=binary, method=percentile)"
DELAYED = "AmaxHistory(amax_history_len=4)"
SCHEMES = {
    others.Average: AVERAGE,
    others.MinMax: MIN_MAX,
    others.Max: "MaxCalibrator",
    others.Percentile: PERCENTILE,
    others.Delayed: DELAYED,
}


def report(build, scheme=None, **options):
    """The report of a failure, or "" for a pass."""
    scheme = scheme or next(text for base, text in SCHEMES.items() if issubclass(build, base))
    try:
        rq.assert_conforms(build, scheme, **({"op": "observe", "level": "smoke"} | options))
    except AssertionError as error:
        return str(error)
    return ""


def causes(text, verdict="wrong"):
    return re.findall(rf"^{verdict}.*\n  cause: (.*) \(a model", text, re.M)


def shortest(text):
    """The steps of the first finding."""
    return re.findall(r"^    (.*)", text.split("\n\n")[0], re.M)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("build", SCHEMES)
@pytest.mark.matrix(short=lambda dtype: dtype == "float32")
def test_sound_observers_pass_with_nothing_accepted(build, dtype):
    assert report(build, dtype=dtype, seed=len(dtype)) == ""


@pytest.mark.long
@pytest.mark.parametrize("build", [others.Average, others.Percentile])
def test_sound_observers_pass_the_standard_level(build):
    assert report(build, level="standard") == ""


@pytest.mark.parametrize("axes", [(0,), (-1,), (1,), (0, -1), (0, 1, 3)])
def test_channels_lie_on_the_axes_named(axes):
    assert report(partial(others.Max, *axes), f"MaxCalibrator(axis={axes})") == ""


def test_channels_on_another_axis_are_wrong():
    assert "wrong" in report(partial(others.Max, 1), "MaxCalibrator(axis=-1)").splitlines()[-1]


@pytest.mark.parametrize("name", OBSERVERS)
def test_our_own_observers_need_no_adapter(name):
    bins = {"HistogramObserver": {"bins": 16}, "HistogramCalibrator": {"num_bins": 160}}.get(name, {})
    scheme = f"{name}({', '.join(f'{key}={value}' for key, value in bins.items())})"
    assert report(partial(getattr(rq, name), **bins, backend="numpy"), scheme) == ""


FAULTS = {
    others.StartsAtZero: "the minimum and the maximum start at zero",
    others.LosesCounts: "earlier counts are lost when the range grows",
    others.SkipsIdle: "it follows --scheme 'AmaxHistory(amax_history_len=4, skip_idle=True)'",
    others.MissesLastTwo: None,
    others.Lerp: "the average is (1 - c) * m + c * b",
    others.FirstBatchOnly: "only the first batch counts",
    others.LastBatchOnly: "only the last batch counts",
    others.HalfPrecision: "batches are rounded to float16",
    others.DoubleScale: "the scale is computed in float64",
    others.TruncatedZeroPoint: None,
    others.TiesUp: None,
    others.Momentum: f"it follows --scheme '{AVERAGE.replace('0.125', '0.875')}'",
    others.DecaysOnEmpty: "an empty batch counts as a zero",
    others.NoAbs: "it takes the largest x, not the largest |x|",
    others.MissesLast: "the last element of a batch is missed",
    others.ClipsOutliers: None,
    others.AbsInPlace: None,
    others.NoRebinning: "earlier counts keep their bins when the width changes",
    others.RightEdge: "a percentile is the right edge of its bin",
    others.ZeroWidth: None,
    others.LongWindow: "it follows --scheme 'AmaxHistory(amax_history_len=5)'",
    others.Overwrites: "only the last batch of a step counts",
}


@pytest.mark.parametrize("build", FAULTS)
@pytest.mark.sample(short=4, long=10)
def test_a_wrong_observer_fails_with_its_cause_or_with_none(build):
    """None stands for a fault that has no model, so that any cause would be a false one."""
    text = report(build, accept=["open", "same-value"])
    assert re.search(r"^FAIL .* \d+ wrong", text, re.M)
    assert causes(text) == [FAULTS[build]] * bool(FAULTS[build])


@pytest.mark.long
def test_every_wrong_observer_is_caught(monkeypatch):
    monkeypatch.setattr("refquant.conformance.observing.run.find_causes", lambda *_: [])
    monkeypatch.setattr("refquant.conformance.observing.run._list_findings", lambda *_: None)
    assert [build for build in FAULTS if not re.search(r"\d wrong", report(build))] == []


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_tie_in_the_zero_point_goes_to_even(dtype):
    """§5.5. Random data has next to no ties."""
    text = report(others.TiesAway, dtype=dtype)
    assert "tie/0" in text and causes(text) == ["a tie in the zero point rounds away from zero"]


def only_amax(build):
    """The same calibrator, with its counts out of sight."""

    class Hidden:
        def __init__(self):
            inner = build()
            self.collect, self.compute_amax = inner.collect, inner.compute_amax

    return Hidden


@pytest.mark.long
def test_counts_that_stall_show_in_the_amax_alone():
    assert report(others.StalledCounts) == ""
    text = report(only_amax(others.StalledCounts), PERCENTILE, level="standard")
    assert causes(text) == ["counts are float32, and stop at 2^24"]
    assert "Not compared, as the target has none: samples, hist, edges." in text


@pytest.mark.long
def test_an_outlier_past_2_to_the_24_is_found():
    assert report(others.ReadsFirst2To24, level="standard").startswith("wrong, in past-2^24/0")


@pytest.mark.long
@pytest.mark.wide
def test_counts_that_wrap_show_at_the_exhaustive_level():
    assert report(others.WrappedCounts, level="standard") == ""
    text = report(others.WrappedCounts, level="exhaustive")
    assert text.startswith("wrong, in past-2^31/0\n")
    assert causes(text) == ["counts are int32, and wrap at 2^31"]


def test_the_last_family_puts_over_2_to_the_31_samples_in_one_bin():
    scheme = parse_scheme(PERCENTILE)
    scenario = make_scenario(scheme, "float32", "past-2^31", 0, 0)
    counts = ReferenceDriver(scheme).run(scenario, scheme.queries)[0].replies["hist"]
    assert sorted(counts[counts > 0]) == [130 * 1024, 130 * scenario.steps[0].repeats[0]]
    assert counts.max() > 2**31


def test_a_failure_is_shrunk_and_the_same_each_time():
    text = report(others.ClipsOutliers)
    assert text == report(others.ClipsOutliers) != report(others.ClipsOutliers, seed=1)
    first, second = (json.loads(step.removeprefix("observe ")) for step in shortest(text))
    assert len(first) == len(second) == 1
    assert f"actual {np.float32(4 * abs(first[0])).view(np.uint32):08X}" in text
    assert abs(second[0]) > 4 * abs(first[0])


def test_another_choice_for_nan_fails_until_it_is_accepted():
    text = report(others.SkipsNan)
    assert causes(text, "open: what a NaN") == ["NaN elements are skipped"]
    assert "No value is wrong. To accept these differences, pass --accept open.\n" in text
    assert report(others.SkipsNan, accept=["same-value"]) != ""
    assert report(others.SkipsNan, accept=["open"]) == ""


def test_the_sign_of_zero_is_the_same_value_in_other_bits():
    class Unsigned(others.MinMax):
        def extremes(self, x):
            return [end + np.float32(0) for end in super().extremes(x)]

    assert shortest(report(Unsigned)) == ["observe [-0.0]"]
    assert report(Unsigned, accept=["open"]) != ""
    assert report(Unsigned, accept=["same-value"]) == ""


def test_refusing_an_empty_batch_is_a_choice():
    class Refuses(others.Max):
        def collect(self, x):
            x.max()
            super().collect(x)

    assert report(Refuses).startswith("open: whether an empty batch is refused")
    assert report(Refuses, accept=["open"]) == ""


class Appending:
    """§5.8 with no bound on the bins."""

    hist, width, top = None, 0, 0

    def collect(self, x):
        v = np.abs(x).ravel()
        if not np.isfinite(v).all():
            raise ValueError("not finite")
        if not v.size:
            return
        old = np.zeros(16, int) if self.hist is None else self.hist
        count = len(old)
        if not self.top:
            self.width, self.top = v.max() / np.float32(16), v.max()
        elif v.max() > self.top:
            count = int(np.ceil(v.max() / self.width))
            self.top = np.float32(count) * self.width
        bins = np.minimum((v * np.float32(count)) / (self.top or 1), count - 1).astype(int)
        self.hist = np.bincount(bins, minlength=count) + self.kept(old, count)

    def kept(self, old, count):
        return np.pad(old, (0, count - len(old)))


@pytest.mark.long
def test_unbounded_bins_are_a_choice_but_their_lost_samples_are_not():
    class Loses(Appending):
        def kept(self, old, count):
            return super().kept(old, count) * (count <= 256)

    scheme = "HistogramCalibrator(num_bins=16, method=percentile)"
    assert "open: the bound on a histogram's bins" in report(Appending, scheme)
    assert report(Appending, scheme, accept=["open"]) == ""
    assert "  samples: expected" in report(Loses, scheme, accept=["open"])


@pytest.mark.long
@pytest.mark.parametrize(("ulps", "verdict"), [(1, "open: the rounding of a bin's edge"), (3, "wrong")])
def test_an_edge_may_be_rounded_otherwise_but_not_moved(ulps, verdict):
    class Moved(others.Percentile):
        def compute_amax(self):
            amax = super().compute_amax()
            return amax and (amax.view(np.int32) - np.int32(ulps)).view(np.float32)

    assert report(Moved).startswith(verdict)


@pytest.mark.long
def test_a_search_that_changes_the_counts_is_in_the_shortest_sequence(monkeypatch):
    class Overwrites(rq.HistogramCalibrator):
        def compute_amax(self, method, **settings):
            amax = super().compute_amax(method, **settings)
            if amax is not None:
                self.load_state_dict({**self.state_dict(), "hist": self.hist + 1})
            return amax

    monkeypatch.setattr("refquant.conformance.observing.run.find_causes", lambda *_: [])
    build = partial(Overwrites, num_bins=8, backend="numpy")
    text = report(build, "HistogramCalibrator(num_bins=8, method=entropy, start_bin=2)")
    assert shortest(text)[0].endswith("then read the results")
    assert "did not fail again" not in text


def test_answers_that_cannot_be_repeated_are_said_to_be():
    calls = []

    class Flaky(others.Max):
        def compute_amax(self):
            calls.append(1)
            return -1.0 if len(calls) == 2 else self.amax

    text = report(Flaky)
    assert "it did not fail again" in text
    assert causes(text) == []


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (None, "actual None"),
        ("high", "not numbers"),
        ([1, 2], "actual 2"),
        ([], "actual 0"),
        (0.1, "no float32"),
    ],
)
@pytest.mark.sample(short=1, long=3)
def test_a_result_that_is_no_amax_is_wrong(result, words):
    assert words in report(type("Odd", (others.Max,), {"compute_amax": lambda self: result}))


SHARED = others.Max()


@pytest.mark.parametrize(
    ("build", "scheme", "words"),
    [
        (others.Max, "MaxCalibrater", "did you mean MaxCalibrator"),
        (others.Max, "e4m3", "unknown observer"),
        (others.Max, "MaxCalibrator(axes=0)", "did you mean axis"),
        (others.Max, "MaxCalibrator(8)", "by keyword"),
        (others.Max, "MaxCalibrator(axis=0, axis=1)", "each once"),
        (others.Max, "MaxCalibrator(axis=print(1))", "by keyword"),
        (others.Max, "MaxCalibrator(" * 999, "by keyword"),
        (others.Max, "MaxCalibrator(axis=99)", "at most 5"),
        (others.Max, "AmaxHistory(amax_history_len=9000)", "at most 8192"),
        (others.Max, "MaxCalibrator(backend=native)", "unknown setting"),
        (others.Max, others.Max(), "is text such as"),
        (others.Max, "MinMaxObserver(dtype=int9000)", "unknown dtype"),
        (others.Max, "HistogramCalibrator(method=mse, percentile=99)", "percentile has no use"),
        (others.Max, "HistogramCalibrator(num_bins=64)", "start_bin=128 leaves no cut"),
        (others.Max, "HistogramCalibrator", "name the one that it uses"),
        (others.Max, MIN_MAX, "nothing can be read from Max"),
        (dict, "MaxCalibrator", "none of the methods collect"),
        (lambda: SHARED, "MaxCalibrator", "a new observer at each call"),
    ],
    ids=lambda value: str(value)[:40] if isinstance(value, str) else "",
)
def test_bad_usage_is_refused_by_name(build, scheme, words):
    with pytest.raises(rq.RefquantError, match=words):
        report(build, scheme)


@pytest.mark.parametrize(
    "option",
    [
        {"saturate": False},
        {"packed": True},
        {"shapes": ["huge"]},
        {"bound": 0},
        {"stream": 1},
        {"layout": "ggml"},
    ],
)
def test_an_option_for_vectors_is_refused(option):
    with pytest.raises(rq.RefquantError, match=f"{next(iter(option))} has no use with op observe"):
        report(others.Max, **option)


def test_a_run_that_checks_nothing_fails():
    text = report(lambda settings: others.Max(), "MaxCalibrator")
    assert "it must build an observer when called with no arguments" in text
    assert "problem: no sequence was checked" in text


def test_a_waiver_names_sequences_by_id(tmp_path):
    path = tmp_path / "waivers.toml"
    path.write_text('format_version = 1\n[[waiver]]\nid = "zeros"\nop = "observe"\nreason = "Known."\n')
    assert report(others.ZeroWidth, waivers=path) == ""
    assert "remove the waiver id='zeros' op='observe': its 2 sequences now pass\n" in report(
        others.Percentile, waivers=path
    )
    text = report(others.LosesCounts, waivers=path)
    assert "  cause: earlier counts are lost" in text and "vectors" not in text


OBSERVE = ("--op", "observe", "--scheme", "MaxCalibrator", "--level", "smoke")
FILE = ROOT / "tests" / "faulty" / "observers.py"


def test_a_pass_says_what_was_and_was_not_tried(refquant):
    outcome = refquant("conform", f"{FILE}:Max", *OBSERVE)
    compared, tried, untried, verdict = outcome.out.splitlines()
    assert (outcome.status, compared) == (0, "Compared: amax.")
    assert all(words in tried for words in ("outliers", "empty batches", "NaN", "a range that grows"))
    assert "a reset (the target has no method for it)" in untried
    assert "2^24 (it takes --level standard)" in untried
    assert "130 batches (it takes --level exhaustive)" in untried
    assert re.fullmatch(
        r"PASS .*:Max as MaxCalibrator from float32 \(smoke, seed 0\): \d+ sequences, none.*", verdict
    )


def test_the_json_report_replays_the_failure(refquant, tmp_path):
    files = ("--json", tmp_path / "r.json", "--junit", tmp_path / "r.xml")
    assert refquant("conform", f"{FILE}:NoAbs", *OBSERVE, *files).status == 1
    data = json.loads((tmp_path / "r.json").read_text())
    assert (data["format_version"], data["passed"], data["op"]) == (1, False, "observe")
    assert data["checked"] == sum(sum(counts.values()) for counts in data["families"].values())
    ((step,), cause) = (data["findings"][0][key] for key in ("steps", "cause"))
    (x,) = np.array([int(word, 16) for word in step["batch"]["bits"]], np.uint32).view(np.float32)
    assert x < 0
    assert cause == FAULTS[others.NoAbs]
    failed = {
        case.get("name") for case in ElementTree.parse(tmp_path / "r.xml").iter("testcase") if len(case)
    }
    assert {"all sequences", "one-sign"} <= failed
    assert "no-data" in data["families"]
    assert "signed-zeros" not in failed


@pytest.mark.long
@pytest.mark.parametrize(("action", "words"), [("os._exit(3)", "crashed"), ("time.sleep(1000)", "hung")])
def test_a_crash_or_a_hang_is_a_finding(refquant, tmp_path, action, words):
    source = f"{FILE.read_text()}\nimport os, time\nclass Bad(Max):\n    def collect(self, x):\n"
    (tmp_path / "bad.py").write_text(f"{source}        super().collect(x) if x.size else {action}\n")
    outcome = refquant(
        "conform", f"{tmp_path}/bad.py:Bad", *OBSERVE, "--timeout", 5 if words == "hung" else 60
    )
    assert outcome.status == 1
    assert re.search(f"problem: the target {words}.* \\(in empty/0; nothing more was tried\\)", outcome.out)
    assert "NaN (the run ended early)" in outcome.out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("m:f", *OBSERVE, "--rounding", "ties_even"), "--rounding has no use with --op observe"),
        (("m:f", *OBSERVE, "--shard", "1/1"), "--shard has no use"),
        (("m:f", *OBSERVE, "--no-saturate"), "--no-saturate has no use"),
        (("m:f", *OBSERVE, "--op", "encode"), "goes with no other op"),
        (("m:f", *OBSERVE, "--input", "float64"), "unknown input type"),
        (("m:f", *OBSERVE, "--accept", "wrong"), "unknown kind of difference"),
        (("m:f", "--op", "observe"), "one --scheme: MinMaxObserver"),
        (("m:f", "--op", "observer", "--scheme", "e4m3"), "did you mean observe"),
        (("numpy", *OBSERVE), "numpy is a backend"),
    ],
)
def test_the_command_refuses_bad_usage(refquant, arguments, words):
    outcome = refquant("conform", *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert words in outcome.err


@pytest.mark.parametrize(
    "text", ['MinMaxObserver(dtype="XP[4,0](CSN)", eps=1e-08)', "MaxCalibrator(axis=(0, -1))"]
)
def test_a_scheme_is_printed_as_it_is_written(text):
    assert parse_scheme(text).describe() == text


@pytest.mark.parametrize(
    "text",
    [
        *OBSERVERS,
        "MinMaxObserver(dtype=e4m3, qscheme=per_channel_symmetric, ch_axis=0, eps=0.25)",
        "MinMaxObserver(dtype=quint8, reduce_range=True)",
        "MinMaxObserver(dtype=quint8, quant_min=0, quant_max=255)",  # whose symmetric zero point is 127
        "MovingAverageMinMaxObserver(averaging_constant=0.5, dtype=qint8, quant_min=-7, quant_max=7)",
        "HistogramObserver(bins=16, dtype=qint8, qscheme=per_tensor_symmetric)",
        "MaxCalibrator(num_bits=(4, 3), axis=(0, 1), track_amax=True)",
        "HistogramCalibrator(num_bits=4, unsigned=True, num_bins=256, skip_zeros=True, grid=binary)",
        "AmaxHistory(fp8_format=e5m2, amax_history_len=4, amax_compute_algo=most_recent, skip_idle=True)",
    ],
)
def test_an_observer_stands_for_its_settings(text):
    assert parse_scheme(parse_scheme(text).build()).describe() == text


def test_an_observer_as_the_scheme_lends_no_data():
    ours = rq.MinMaxObserver("quint8")
    ours([-100.0, 100.0])
    assert report(others.MinMax, ours) == "" and ours.max_val == 100
    assert f"it follows --scheme '{MIN_MAX}'" in report(others.MinMax, rq.MinMaxObserver("qint8"))
    with pytest.raises(rq.RefquantError, match="needs op='observe'"):
        rq.assert_conforms(others.MinMax, ours)
    halved = rq.MinMaxObserver("quint8", "per_tensor_symmetric", quant_min=0, quant_max=99, reduce_range=True)
    assert parse_scheme(halved).describe().endswith("quant_min=0, quant_max=49)")
    own = dataclasses.replace(rq.get_format("e4m3"), name="own", bias=3)
    assert parse_scheme(rq.AmaxHistory(own)).build().fp8_format == own


def test_there_are_no_golden_vectors_for_it():
    with pytest.raises(rq.RefquantError, match="op observe has no vectors"):
        rq.golden_vectors("e4m3", op="observe")
