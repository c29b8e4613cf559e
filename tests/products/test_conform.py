"""`conform --op matmul`: sound products pass, and a fault fails wherever it hides."""

import ml_dtypes
import numpy as np
import pytest

import refquant as rq

H100 = rq.get_accumulator("h100")


def gemm(unit="h100", **options):
    return lambda a, b, c=None: rq.matmul(a, b, unit, addend=c, backend="numpy", **options)


def report(function, scheme="float16", **options):
    with pytest.raises(AssertionError) as failure:
        rq.assert_conforms(
            function, scheme, op="matmul", **{"accumulator": "h100", "level": "smoke"} | options
        )
    return str(failure.value)


@pytest.mark.parametrize(
    ("scheme", "unit", "options"),
    [
        ("float16", "h100", {"shapes": ["ragged", "strided"]}),
        ("float16", "a100", {"dtype": "float16"}),
        ("bfloat16", "cdna3", {}),
        ("float32", "a100", {}),
        ("e4m3", "h100_promote128", {"second": "e5m2"}),
        ("mxfp8_e4m3", "b200", {"shapes": ["ragged", "strided"]}),
        ("nvfp4_2d", "b200", {"shapes": ["ragged"]}),
        ("fp8_tensor", "ada", {"dtype": "bfloat16"}),
        ("fp8_1x128", "h100", {"second": "fp8_128x128", "shapes": ["none", "ragged"]}),
    ],
    ids=str,
)
@pytest.mark.sample(short=1, long=4)
def test_a_sound_product_passes(scheme, unit, options):
    seen = []

    def function(a, b, c):
        seen.append((*a.shape, b.shape[0]))
        for x, name in ((a, scheme), (b, options.get("second", scheme))):
            assert isinstance(x, np.ndarray) or x.block == rq.quantize(np.ones(x.shape), name).block
        return gemm(unit, dtype=options.get("dtype", "float32"))(a, b, c)

    rq.assert_conforms(function, scheme, op="matmul", accumulator=unit, level="smoke", strict=True, **options)
    assert max(k for _, k, _ in seen) > 4096


@pytest.mark.long
def test_24_bits_are_told_from_25():
    assert "24 bits are kept, not 25 (explains" in report(gemm(H100.replace(bits=24)))
    assert "25 bits are kept, not 24 (explains" in report(gemm(), accumulator=H100.replace(bits=24))


def test_a_function_may_lack_c_narrow_its_result_or_write_into_c():
    def in_place(a, b, c):
        c[:] = gemm()(a, b, c)
        return c

    options = {"accumulator": "h100", "level": "smoke", "shapes": ["none"]}
    rq.assert_conforms(in_place, "e4m3", **options)
    rq.assert_conforms(lambda a, b: gemm()(a, b).astype(ml_dtypes.bfloat16), "e4m3", **options)
    assert "then rounded to bfloat16" in report(
        lambda a, b: gemm("ada")(a, b).astype(ml_dtypes.bfloat16), "e4m3"
    )


def test_other_bits_of_a_nan_pass_in_a_whole_product_too():
    rq.assert_conforms(gemm(H100.replace(nan="quiet")), "float16", accumulator="h100", level="smoke")


@pytest.mark.long
def test_numpys_product_meets_a_bound_and_a_wrong_one_does_not():
    def product(a, b, c):
        with np.errstate(all="ignore"):
            return (a.astype(float) @ b.astype(float).T + c).astype(np.float32)

    rq.assert_conforms(product, "float16", level="smoke", bound=30)
    assert "FAIL" in report(lambda a, b, c: product(a, b, 0 * c), accumulator=None, bound=30)


def split_k(a, b, c):
    return gemm(H100.replace(promote=2048) if a.shape[1] > 4096 else H100)(a, b, c)


def last_tile(a, b, c):
    d = gemm()(a, b, c)
    d[256:, 32:] = c[256:, 32:]
    return d


def padded(a, b, c):
    return gemm()(*(np.pad(x, ((0, 0), (0, -x.shape[1] % 16)), "edge") for x in (a, b)), c)


def flushing_when_large(a, b, c):
    return gemm()(np.where(abs(a) < 2.0**-14, np.float16(0), a) if len(a) > 16 else a, b, c)


@pytest.mark.parametrize(
    ("function", "shapes", "words"),
    [
        (lambda a, b, c: gemm()(a, b, c).T, [], "M, N, K = 128, 128, 128, 16256 of 16384 results fail"),
        (last_tile, [], "in 128 rows from 256 to 383 and 16 columns from 32 to 47"),
        (split_k, [], "each 2048 products are summed from zero, and then added to c (explains"),
        (flushing_when_large, [], "M, N, K = 256, 256, 64, of hard values"),
        (padded, ["none", "ragged"], "M, N, K = 1, 1, 1"),
        (lambda a, b, c: gemm()(a.ravel("K").reshape(a.shape), b, c), ["none", "strided"], "transposed"),
        (lambda a, b, c: gemm()(np.negative(a, a), -b, c), [], "changed its input"),
    ],
    ids=["transposed", "tile", "split", "flush", "padded", "strides", "input"],
)
@pytest.mark.long
@pytest.mark.sample(long=4)
def test_a_fault_that_the_vectors_cannot_show_fails(function, shapes, words):
    assert words in report(function, shapes=shapes)


@pytest.mark.long
def test_the_command_tests_a_backend_and_saves_what_a_function_follows(refquant, tmp_path):
    options = "--op", "matmul", "--scheme", "e4m3", "--level", "smoke", "--shapes", "none"
    assert refquant("conform", "numpy", *options, "--accumulator", "h100").status == 0
    assert "give --accumulator" in refquant("conform", "numpy", *options).err
    (tmp_path / "f.py").write_text(
        "import refquant as rq\nf = lambda a, b, c: rq.matmul(a, b, 'ada', addend=c)\n"
    )
    target, saved = f"{tmp_path}/f.py:f", tmp_path / "unit.toml"
    done = refquant("conform", target, *options, "--accumulator", "h100", "--write-recipe", saved)
    assert (
        done.status == 1 and "a step adds 16 products, not 32" in done.out and "accumulator ada" in done.out
    )
    assert refquant("conform", target, *options, "--accumulator", saved).status == 0
    assert "no huge shape" in refquant("conform", target, *options, "--shapes", "huge").err
