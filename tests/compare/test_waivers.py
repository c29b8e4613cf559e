"""Waivers excuse what they name, and fail the run once they excuse nothing."""

import random
import re

import numpy as np
import pytest

import refquant as rq
from refquant.compare.waivers import Waiver, read_waivers
from tests.faulty import FAULTS, correct
from tests.helpers import DATA

SAMPLE = DATA / "waivers" / "version1.toml"
STOPS_AT_1 = next(fault.function for fault in FAULTS if fault.name == "scale-stops-at-code-1")
GOOD = correct("mxfp4", "quantize")


@pytest.fixture
def check(tmp_path):
    def run(function, *waivers, scheme="mxfp4", op=None):
        path = tmp_path / "waivers.toml"
        path.write_text("".join(f'[[waiver]]\nreason = "known"\n{line}\n' for line in waivers))
        rq.assert_conforms(function, scheme, op=op, level="smoke", waivers=path)

    return run


def test_version_1_opens():
    assert read_waivers(SAMPLE) == [
        Waiver("The unit has no scale code 00.", tag="scale-floor", scheme="mxfp*", op="quantize"),
        Waiver("Inputs at the ends of the range never reach it.", id="ends/*"),
    ]


def test_a_waiver_excuses_its_vectors_and_no_others(check):
    check(STOPS_AT_1, 'tag = "scale-fl*"')
    with pytest.raises(AssertionError, match=r"\d+ wrong.*\d+ waived"):
        check(STOPS_AT_1, 'id = "ends/*"')


def test_a_single_id(check):
    def negative_zero_is_one(codes):
        return np.where(codes == 8, np.float32(1), rq.decode(codes, "e2m1"))

    check(negative_zero_is_one, 'id = "codes/8"', scheme="e2m1", op="decode")
    with pytest.raises(AssertionError, match="1 wrong"):
        check(negative_zero_is_one, 'id = "codes/9"', scheme="e2m1", op="decode")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('tag = "no-such-tag"', "it matches nothing"),
        ('tag = "tie"\nscheme = "nvfp4"', "it matches nothing"),
        ('tag = "scale_floor"', "it matches nothing.*did you mean scale-floor"),
        ('tag = "tie"\nop = "Quantize"', "it matches nothing.*did you mean quantize"),
        ('tag = "tie"', "vectors now pass"),
    ],
)
@pytest.mark.sample(short=1)
def test_a_stale_waiver_fails(check, line, words):
    with pytest.raises(AssertionError, match=words):
        check(GOOD, line)


def test_a_refusal_of_nan_can_be_waived_but_not_everything(check):
    def picky(x):
        if np.isnan(x).any():
            raise ValueError("no NaN, please")
        return GOOD(x)

    with pytest.raises(AssertionError, match="no NaN, please"):
        check(picky)
    check(picky, 'tag = "nan"')
    with pytest.raises(AssertionError, match="nothing was checked"):
        check(lambda x: 1 / 0, 'id = "*"')


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[[waiver]]\ntag = "tie"', "waiver 1: it needs a reason"),
        ('[[waiver]]\nreason = "r"', "an id or a tag"),
        ('[[waiver]]\ntags = "tie"', "did you mean tag"),
        ('[[waiver]]\ntag = ["tie"]', "['tie']"),
        ("[[waivers]]", "did you mean waiver"),
        ("format_version = 2", "format_version 2"),
        ("tie: known", "not valid TOML"),
        ('[[waiver]]\ntag =\xa0"tie"', r"""'tag =\xa0"tie"'"""),
    ],
)
def test_bad_files(tmp_path, text, words):
    (tmp_path / "w.toml").write_text(text, "utf-8")
    with pytest.raises(rq.RefquantError, match=re.escape(words)):
        read_waivers(tmp_path / "w.toml")


def test_damaged_files_give_waivers_or_a_clear_error(tmp_path):
    rng, path, accepted = random.Random(0), tmp_path / "w.toml", 0
    words = re.findall(r"\w+|\W", SAMPLE.read_text())
    for _ in range(1000):
        edited = list(words)
        edited[rng.randrange(len(words))] = rng.choice([*words, "[]", "{}", "1", "true", "\0", "[!", ""])
        path.write_text("".join(edited))
        try:
            accepted += bool(read_waivers(path))
        except rq.RefquantError:
            continue
    assert 50 < accepted < 950
