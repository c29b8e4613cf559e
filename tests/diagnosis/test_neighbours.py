"""Faults in which a block, or a part of one, meets what belongs to another."""

import numpy as np
import pytest

import refquant as rq
from tests.diagnosis.test_causes import causes, causes_in, verified
from tests.faulty.sound import quietly
from tests.mutants import units


def sizes(blocks):
    return blocks.view(np.uint32) & 0x7FFFFFFF


def of_pairs(blocks):
    amax = sizes(blocks).max(axis=1)
    return np.maximum(amax, amax[np.minimum(np.arange(len(amax)) ^ 1, len(amax) - 1)])


@pytest.mark.parametrize(
    ("amax", "words"),
    [
        (
            lambda b: np.maximum(sizes(b)[:1, ::2], sizes(b)[:, 1::2]).max(axis=1),
            "amax reads even lanes from",
        ),
        (lambda b: sizes(b).reshape(-1, 4, 8).min(axis=2).max(axis=1), "amax takes the smaller where it"),
        (of_pairs, "amax takes in a group of 2 blocks"),
        (lambda b: sizes(np.roll(b, -2)).max(axis=1), "amax is taken from the input 2 elements early"),
    ],
)
@pytest.mark.sample(short=1)
def test_an_amax_of_other_elements(monkeypatch, amax, words):
    monkeypatch.setattr(units, "block_amax", amax)
    [cause] = causes(quietly(units.quantize_mxfp4), "mxfp4", level="smoke")
    assert cause.startswith(words)


def test_a_lane_under_the_scale_of_its_neighbour(monkeypatch):
    def load(scales, shape, log_size):
        return scales.ravel()[(np.arange(shape[0] * shape[1]) - 1) >> log_size].reshape(-1, 1 << log_size)

    monkeypatch.setattr(units, "load_scales", load)
    found = causes(quietly(units.dequantize_mxfp4), "mxfp4", op="dequantize", level="smoke")
    assert found == ["lane 0 meets the scale of the block before"]


def test_blocks_that_start_an_element_late():
    def quantize(x):
        codes, scales = units.quantize_mxfp4(np.roll(x, -1))
        return np.roll(codes, 1), scales

    [cause] = causes(quietly(quantize), "mxfp4", level="smoke")
    assert cause == "elements read and written 1 element early"


def test_a_last_block_that_is_left_out_is_no_delay():
    def dequantize(codes, scales, g):
        values = units.dequantize_nvfp4(codes, scales, g)
        values[-1, -16:] = 0
        return values

    found = causes(quietly(dequantize), "nvfp4", op="dequantize", level="smoke")
    assert [cause for cause in found if "last block" not in cause] == []


def late(words, mask):
    """The bits of `mask` from the word before."""
    numbers = [int(word, 16) for word in words]
    pairs = zip(numbers, [0, *numbers], strict=False)
    return [f"{own & ~mask | before & mask:0{len(words[0])}x}" for own, before in pairs]


@pytest.mark.parametrize(
    ("mask", "words"),
    [
        (int("8" * 32, 16), "the sign of the codes is one vector late"),
        (int("F" * 16, 16) << 64, "in lanes 16 to 31, the codes are one vector late"),
    ],
)
def test_a_part_of_a_dump_that_is_late(refquant, tmp_path, mask, words):
    lines = verified(
        refquant, tmp_path, "mxfp4", lambda w: {"codes": late(w["codes"], mask), "scales": w["scales"]}
    )
    assert causes_in(lines) == [words] and "not found" not in " ".join(lines)


def test_a_dropped_vector(refquant, tmp_path):
    def change(words):
        return {name: [*words[name][:100], *words[name][101:], "0"] for name in ("codes", "scales")}

    lines = verified(refquant, tmp_path, "mxfp4", change)
    assert causes_in(lines) == ["output one vector early from vector 100 on, as by a drop"]


def test_a_global_scale_that_is_late(refquant, tmp_path):
    def change(words):
        g = np.array([int(word, 16) for word in words["global"]], np.uint32).view(np.float32)
        x = np.frombuffer(b"".join(bytes.fromhex(word)[::-1] for word in words["input"]), "<f4").reshape(
            -1, 16
        )
        found = {name: list(words[name]) for name in ("codes", "scales")}
        for row in np.flatnonzero(g[1:] != g[:-1]) + 1:
            q = rq.quantize(x[row : row + 1], "nvfp4", global_scale=g[row - 1], backend="numpy")
            found["codes"][row] = "".join(f"{code:x}" for code in q.codes[0, ::-1])
            found["scales"][row] = f"{q.scales[0, 0]:02x}"
        return found

    [cause] = causes_in(verified(refquant, tmp_path, "nvfp4", change))
    assert cause.startswith("g is one vector late")


def test_tiles_in_another_order():
    def swizzle(scales):
        padded = np.pad(scales, ((0, -len(scales) % 128), (0, -scales.shape[1] % 4)))
        return padded.reshape(-1, 4, 32, padded.shape[1] // 4, 4).transpose(0, 3, 1, 2, 4).ravel()

    found = causes(swizzle, "nvfp4", op="swizzle", level="smoke")
    assert found and all("r / 32 % 4, r % 32, c % 4), outermost first" in cause for cause in found)
