import random
from fractions import Fraction

import numpy as np
import pytest

from refquant import RefquantError
from tests.files.support import is_readable, mutate_bytes, only
from tests.helpers import BF16, assert_same_bits, bits, f32, rewrite

MATRIX = np.array([[0.5, -1.25, 3], [1234.5, 0.125, -0.75]], np.float32)
CLEAN = "0.5,-1.25,3\n1234.5,0.125,-0.75\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return only(tmp_path / name, **options)

    return read


ORDINARY = [
    CLEAN,
    CLEAN.strip(),
    CLEAN.replace(",", ", "),
    CLEAN.replace(",", "\t"),
    CLEAN.replace(",", "   "),
    CLEAN.replace(",", ";"),
    CLEAN.replace(",", ";").replace(".", ","),
    CLEAN.replace(",", "\t").replace(".", ","),
    CLEAN.replace(",", " ").replace(".", ","),
    CLEAN.replace("\n", "\r\n"),
    CLEAN.replace("\n", "\r"),
    CLEAN.replace("\n", ",\n"),
    CLEAN.replace("\n", ",\n", 1),
    CLEAN.replace("\n", "\n\n,,\n"),
    CLEAN.replace("-", "\u2212"),
    "a,b,c\n" + CLEAN,
    "w0,w1,w2\n" + CLEAN,
    "sep=,\nWeights of layer 3; v1.5,,\n\na,b,c\n" + CLEAN,
    "Weights of layer 3\n" + CLEAN.replace(",", " "),
    "# 2 x 3\n" + CLEAN.replace("\n", " # a row\n"),
    '"0,5","-1,25",3\n"1234,5","0,125","-0,75"\n',
    ",0.5,-1.25,3\n,1234.5,0.125,-0.75\n",
    ",a,b,c\n0,0.5,-1.25,3\n1,1234.5,0.125,-0.75\n",
    "Weights\n,0,1,2\n0,0.5,-1.25,3\n1,1234.5,0.125,-0.75\n",
    '"";"V1";"V2";"V3"\n"1";0,5;-1,25;3\n"2";1234,5;0,125;-0,75\n',
    "\ta\tb\tc\n0\t0.5\t-1.25\t3\n1\t1234.5\t0.125\t-0.75\n",
    "5e-1 -1.25E0 +3.\n1.2345D+03 .125 -7.5e-01\n",
    "0x1p-1,-0x1.4p0,0X3P0\n0x4d2.8,0x.2p0,-0x3p-2\n",
    *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
    ("Größe\n" + CLEAN).encode("cp1252"),
]


@pytest.mark.parametrize("content", ORDINARY)
@pytest.mark.parametrize("name", ["t.csv", "t"])
def test_an_ordinary_file_gives_the_bits_of_a_clean_one(read, content, name):
    assert_same_bits(read(content, name), MATRIX)


@pytest.mark.parametrize(
    "content", ["1 2.5 3", "1\n2.5\n3\n", "value\n1\n2.5\n\n3", "1;2,5;3", "1,\n2.5,\n3"]
)
def test_one_row_or_column_is_a_vector(read, content):
    assert_same_bits(read(content), np.array([1, 2.5, 3], np.float32))


def test_special_values_keep_their_signs(read):
    expected = f32(0x7FC00000, 0xFFC00000, 0x7F800000, 0xFF800000, 0x7F800000, 0x80000000, 0x80000000, 1)
    assert_same_bits(read("nan -NaN inf -Infinity \u221e -0 -1e-99 0x1p-149"), expected)


def test_a_decimal_is_rounded_once(read):
    # Each lies a hair from a midpoint, onto which float64 would round it.
    assert bits(read("1.00000005960464477539062500001 1.000000059604644775390625")).tolist() == [
        0x3F800001,
        0x3F800000,
    ]
    assert bits(read("0x1.000001000000000001p0 -0x1.000002fffffffffffffp0")).tolist() == [
        0x3F800001,
        0xBF800001,
    ]
    assert bits(read("1.00390625000000000001 1.00390625", dtype="bfloat16")).tolist() == [0x3F81, 0x3F80]
    assert bits(read("65519.99999999999999999 1", dtype="float16")).tolist() == [0x7BFF, 0x3C00]


@pytest.mark.parametrize("dtype", [np.dtype(np.float16), BF16])
def test_every_decimal_gets_the_nearest_value(read, dtype):
    rng = random.Random(1)
    words = [f"{rng.uniform(1, 6):.{rng.randint(1, 20)}f}e{rng.randint(-9, 4)}" for _ in range(500)]
    for word, code in zip(words, bits(read(" ".join(words), dtype=dtype)).tolist(), strict=True):
        around = np.array([code, max(code - 1, 0), code + 1], np.uint16).view(dtype)
        distances = [abs(Fraction(float(value)) - Fraction(word)) for value in around]
        assert distances[0] == min(distances)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1.5,,3\n4,5,6", "line 1, column 2 is empty; write a number there, or nan"),
        ("1.5,2,3\n4,5,", "line 2, column 3 is empty"),
        ("1.5\t\t3\n4\t5\t6", "line 1, column 2 is empty"),
        ("\t2\t3\n4\t5\t6", "line 1, column 1 is empty"),
        ('1.5\n""\n3', "line 2, column 1 is empty"),
        (",2,3\n0,1.5,2.5", "line 1, column 1 is empty"),
        ("a,b,c\n0.5,1.5,\n2.5,3.5,", "column 3, 'c', is empty"),
        ("a,b,c\n,0.5,1.5\n,2.5,3.5", "column 1, 'a', is empty"),
        ("   a    b\n0  0.5  1.5\n1  2.5  3.5", "column 1 may be values, or may number the rows"),
        ("1,0.5\n2,1.5\n3,2.5", "column 1 may be values, or may number the rows"),
        ("-nan(ind) -nan(ind)\n1 2", "'-nan(ind)' is not a number"),
        ("[1.5, 2.5]", "brackets"),
        ("1 2 3\n4 5", "line 2 has 2 numbers, but line 1 has 3; if lines are not rows, pass --shape"),
        ("abc,2,3\n4,5,6", "'abc' is not a number"),
        ("1.O\n2\n3", "'1.O' is not a number"),
        ("about 0.5\n2\n3", "'about' is not a number"),
        ("\uff11.5\n2", "is not a number"),
        ("#N/A\n2\n3", "'#N/A' is not a number"),
        ("1\n2\ntotal", "line 3, column 1: 'total'"),
        ("1_000 2", "'1_000' is not a number"),
        ("0x3F800000 0x40000000", "could be a number or its bits"),
        ("1,5\n2,25", "'1,5' may be two numbers or one; pass a full --shape, of 4 or 2 elements"),
        ("1,5, 2,5", "'1,5' may be one number or two"),
        ("1,000.5, 2,000.5", "'1,000.5' may be one number or two"),
        ("1,234\t5,678", "may be a decimal mark or may group thousands"),
        ("1,5;2.5", "may be a decimal mark or may group thousands"),
        ("0,1,2\n0.5,1.5,2.5", "line 1 may be values, or may number the columns"),
        ("0\n0.5\n1.5", "line 1 may be values, or may number the columns"),
        ("1\n1e39", "line 2: '1e39' is too large for float32"),
        ("", "holds no numbers"),
        ("a,b\n", "holds no numbers"),
        (b"\x01\x02\x03\x04", "it is not text"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(read, content, message):
    with pytest.raises(RefquantError) as caught:
        read(content)
    assert message in str(caught.value)
    assert "t.csv" in str(caught.value)


def test_a_shape_or_a_header_settles_the_doubt(read):
    assert read("1,5\n2,25", shape="2,2").tolist() == [[1, 5], [2, 25]]
    assert read("1,5\n2,25", shape="2").tolist() == [1.5, 2.25]
    assert read("a,b\n1,5\n2,25").tolist() == [[1, 5], [2, 25]]
    assert read("1, 5\n2, 25").tolist() == [[1, 5], [2, 25]]
    assert read("0,1\n0.5,1.5", shape="1,2").tolist() == [[0.5, 1.5]]
    assert read("1,0.5\n2,1.5\n3,2.5", shape="3").tolist() == [0.5, 1.5, 2.5]
    assert read("1,0.5\n2,1.5\n3,2.5", shape="3,2").tolist() == [[1, 0.5], [2, 1.5], [3, 2.5]]
    assert read("1 2 3 4\n5 6", shape="-1x2").tolist() == [[1, 2], [3, 4], [5, 6]]
    with pytest.raises(RefquantError, match="pass a full --shape"):
        read("1,5\n2,25", shape="-1")
    with pytest.raises(RefquantError, match="do not fit --shape"):
        read("1,234\n2,345", shape="2")
    with pytest.raises(RefquantError, match="not int8"):
        read("1 2", dtype="int8")


def test_any_text_gives_a_result_or_our_error(tmp_path):
    rng, path = random.Random(2), tmp_path / "t.txt"
    words = [*'01 ,;\t\n\r."-+e#xp', "nan", "inf", "1.5", "0x1", "9" * 400, "e9999", "p9999", '""', "a"]
    outcomes = set()
    for _ in range(1500):
        typed = "".join(rng.choices(words, k=rng.randint(0, 10))).encode()
        sample = rng.choice(ORDINARY)
        rewrite(
            path, rng.choice([typed, mutate_bytes(sample.encode() if type(sample) is str else sample, rng)])
        )
        outcomes.add(is_readable(path, dtype=rng.choice(["float32", "bfloat16", "float64"])))
    assert outcomes == {True, False}
