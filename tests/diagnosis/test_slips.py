"""A scrambled cast, decoder, scale or index is named as one slip in a usual design."""

import numpy as np
import pytest

from refquant.diagnosis.datapaths import designs
from refquant.diagnosis.datapaths.formulas import read, work_out, written
from refquant.diagnosis.datapaths.slips import programs
from tests.diagnosis.test_causes import causes
from tests.faulty import correct
from tests.faulty.sound import quietly
from tests.mutants import other_units, units


def test_a_formula_is_written_with_every_bracket_and_with_its_numbers():
    formula = read("bits >> 23 - m & 255")
    assert written(formula, {"m": 3}) == "(bits >> 20) & 0xFF"
    assert work_out(formula, {"m": 3, "bits": np.array([0x3F800000])}).tolist() == [0xF8]


@pytest.mark.parametrize(
    "design", [*designs.CASTS, *designs.DECODERS, *designs.SCALES], ids=lambda d: d.words
)
def test_every_line_of_a_design_is_in_some_program(design):
    lines = {
        (name, read(text)) for name, _, text in (s.partition(" = ") for s in design.lines.split("\n") if s)
    }
    used = {line for program in programs(design) for line in program}
    assert {line for line in lines - used if line[0] in {name for name, _ in used}} == set()


def test_a_cast_that_drops_a_bit_too_few():
    def encode(x):
        size = np.minimum(np.abs(x), np.float32(448))
        bits = size.view(np.uint32)
        normal = (bits - (120 << 23) + 0x7FFFF + (bits >> 20 & 1)) >> 19
        right = correct("e4m3", "encode")(x)
        return np.where(size >= 2**-6, normal | right & 0x80, right).astype(np.uint8)

    [cause] = causes(quietly(encode), "e4m3", level="smoke")
    assert cause.startswith("it acts like a cast that adds half a step") and ">> 19, not" in cause


def test_a_cast_without_a_test_for_nan():
    def encode(x):
        size = np.minimum(np.abs(x), np.float32(448))
        power = np.maximum(size.view(np.int32) & 0x7F800000, 0x3C800000)
        steps = (size + (power + (20 << 23)).view(np.float32)).view(np.int32) & 0x1F
        return ((power - 0x3C800000 >> 20) + steps | np.signbit(x) << 7).astype(np.uint8)

    [cause] = causes(quietly(encode), "e4m3")
    assert cause.startswith("a NaN is not recognised")


@pytest.mark.long
def test_a_scrambled_cast_that_no_slip_gives_has_no_cause():
    order = np.random.default_rng(0).permutation(256).astype(np.uint8)
    assert causes(lambda x: order[correct("e4m3", "encode")(x)], "e4m3", level="smoke") == []


def test_a_decoder_that_takes_the_exponent_a_bit_too_high():
    def decode(codes):
        unsigned = codes.astype(int) & 0x7F
        field = unsigned >> 4
        fraction = (unsigned - (field << 3)) / 8
        size = np.where(field > 0, np.ldexp(1 + fraction, field - 7), fraction / 64)
        right = correct("e4m3", "decode")(codes)
        return np.where(np.isnan(right), right, np.copysign(size, right)).astype(np.float32)

    [cause] = causes(decode, "e4m3", op="decode")
    assert "one slip: field = " in cause and ">> 4" in cause


def test_a_scale_whose_exponent_is_shifted_the_wrong_way(monkeypatch):
    def exponent(amax, finite, emax):
        return np.where(finite, np.clip((amax.view(np.int32) << 23) - emax, 0, 254), 255).astype(np.uint8)

    monkeypatch.setattr(other_units, "shared_exponent", exponent)
    [cause] = causes(quietly(other_units.mxfp4_quantize), "mxfp4", level="smoke")
    assert "one slip: field = " in cause and "bits << 23" in cause


@pytest.mark.long
def test_a_scale_that_is_misread_where_it_is_applied(monkeypatch):
    def elements(blocks, scales, encode):
        reciprocal = ((254 - scales[:, None].astype(np.uint32)) << 22).view(np.float32)
        return np.where(scales[:, None] == 255, 0, encode(blocks * reciprocal))

    monkeypatch.setattr(units, "mx_elements", elements)
    [cause] = causes(quietly(units.quantize_mxfp4), "mxfp4", level="smoke")
    assert cause.startswith("the scale is read as by") and "(254 - code) << 22" in cause


@pytest.mark.long
def test_the_divisor_of_each_scale_is_measured(monkeypatch):
    factors = np.random.default_rng(0).choice(np.float32([0.75, 1.25, 1.5]), 256)
    right = units.nvfp4_divisor
    monkeypatch.setattr(units, "nvfp4_divisor", lambda code: right(code) * factors[code])
    [cause] = causes(quietly(units.quantize_nvfp4), "nvfp4", level="smoke")
    assert cause.startswith("the cast is right, but the scale is misread")
    assert f"38 as {factors[0x38]}, not 1" in cause


def test_an_index_with_the_wrong_side_of_the_matrix(monkeypatch):
    def load(x, log_size):
        row, column = np.divmod(np.arange(x.size >> log_size), x.shape[1] >> log_size)
        start = row * x.shape[0] + (column << log_size)
        return x.reshape(-1)[(start[:, None] + np.arange(1 << log_size)) % x.size]

    monkeypatch.setattr(units, "load_blocks", load)
    [cause] = causes(quietly(units.quantize_mxfp4), "mxfp4", level="smoke")
    assert cause.startswith("input read at the index (row * rows) + ")
