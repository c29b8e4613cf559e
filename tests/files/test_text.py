import random
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest

from refquant import RefquantError
from refquant.files.text import parse_text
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
    ",a,b,c\n5,0.5,-1.25,3\n-6.5,1234.5,0.125,-0.75\n",
    ",a,b,c\nbase,0.5,-1.25,3\nradix,1234.5,0.125,-0.75\n",
    ",0,1,2\n7,0.5,-1.25,3\n7,1234.5,0.125,-0.75\n",
    ',a,b,c\nfc 1; x,0.5,-1.25,3\n"q, k",1234.5,0.125,-0.75\n',
    "Weights\n,a,b,c,\n,0.5,-1.25,3,\n2024-01-02 10:00,1234.5,0.125,-0.75,\n",
    ",,a,b,c\n,9,0.5,-1.25,3\n,4,1234.5,0.125,-0.75\n",
    ",,a,b,c\nfc,9,0.5,-1.25,3\nfc,4,1234.5,0.125,-0.75\n",
    ",w,w,w\n,a,b,c\n9,0.5,-1.25,3\n4,1234.5,0.125,-0.75\n",
    "Unnamed: 0,a,b,c\n9,0.5,-1.25,3\n4,1234.5,0.125,-0.75\n",
    ";a;b;c\n1.5;0,5;-1,25;3\nx;1234,5;0,125;-0,75\n",
    '"","7","8","9"\n"3",0.5,-1.25,3\n"5",1234.5,0.125,-0.75\n',
    '"V1" "V2" "V3"\n"8" 0.5 -1.25 3\n"row b" 1234.5 0.125 -0.75\n',
    '"" "V1" "V2" "V3"\n"8" 0.5 -1.25 3\n"3" 1234.5 0.125 -0.75\n',
    '"V1"\t"V2"\t"V3"\n"8"\t0.5\t-1.25\t3\n"3"\t1234.5\t0.125\t-0.75\n',
    "       a      b     c\nq    0.5  -1.25     3\nk 1234.5  0.125 -0.75\n",
    "\tWeights\n\t0.5 -1.25 3\n\t1234.5 0.125 -0.75\n",
    ",Weights,,\n" + CLEAN,
    "Radix-2 weights of ViT-Base 16, 3 May 2024\n" + CLEAN,
    "# radix 10\n" + CLEAN,
    "scales: 0.5 1 2,,\np=0.5,p=0.9,p=1.0\n" + CLEAN,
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
        ("0,1,2,3\n0.5,2,-1.5,0.25", "line 1 may be values, or may number the columns"),
        ("0,0.5\n1,2\n2,1.5\n3,-0.25", "column 1 may be values, or may number the rows"),
        ("index,a\n7,0.5\n3,1", "the first named column may be values, or may number the rows"),
        (",index,a\n0,7,0.5\n1,3,1", "the first named column may be values, or may number the rows"),
        ("8\n" + "0.5\n" * 8, "line 1 may be values, or the size of the rest"),
        ("4 2\n" + "0.5 1\n" * 4, "line 1 may be values, or the size of the rest"),
        (b"1,5\xa0;2,5", "has a byte that is not UTF-8"),
        ("1\n1e39", "line 2: '1e39' is too large for float32"),
        ("a,b\n5,1,2\n9,3,4", "column 1 may be values, or may number the rows"),
        ("    a    b\n5  0.5  1.5\n9  2.5  3.5", "column 1 may be values, or may number the rows"),
        (",,a,b\n1,2,0.5,1.5", "columns 1 and 2 have no name on line 1"),
        (",a,b\n5,0.5,1.5\n0.5,1.5", "line 3 has 2 cells, but the header on line 1 is for 3"),
        (",a,b\n5,0.5,1.5\n6,,1.5", "line 3, column 2 is empty"),
        (",a,b\n#1,0.5,1.5\nx,2.5,3.5", "line 2: '#1,0.5,1.5' may be a comment, or a row"),
        ("x,0.5,2\n,a,b\n5,0.5,1.5", "line 1 looks like a row of numbers"),
        ("a;0.5;1.5\n2.5,3.5", "'a;0.5;1.5' is not a number"),
        ("w=0.5\n1.5", "'w=0.5' is not a number"),
        ("first row 0.5 1.5\n2.5 3.5", "'first' is not a number"),
        ("np.float32(0.5)\n1.5", "is not a number"),
        (",w,w\n,0,1\n5,0.5,1.5", "line 2 has no label, and may be values or a second header"),
        (",a,b\nq,0.5,1\nk,1,2\nTotal,1.5,3", "line 4: 'Total' may be a row of the tensor"),
        (",a,b\nq,about 0.5,1", "line 2, column 2: 'about 0.5' is not a number"),
        ("a,b,\n0.5,1.5,7\n2.5,3.5,4", "column 3 has no name on line 1"),
        ("O.5\n1.5", "'O.5' is not a number"),
        ("TRUE,FALSE\n1.5,0", "'TRUE' is not a number"),
        ("<NA>\n1.5", "'<NA>' is not a number"),
        ("bf800000\n1.5", "'bf800000' could be a number or its bits"),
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
    assert read("ID,a,b\n7,0.5,1\n3,2,4", shape="2,2").tolist() == [[0.5, 1], [2, 4]]
    assert read("id,a\n0.5,1").tolist() == [0.5, 1]
    assert read("2 4\n" + "0.5 1 1.5 2\n" * 2, shape="2,4").tolist() == [[0.5, 1, 1.5, 2]] * 2
    assert read("9\n" + "0.5\n" * 8).tolist() == [9] + [0.5] * 8
    assert read("0,1,2,3\n4,5,6,7.5").tolist() == [[0, 1, 2, 3], [4, 5, 6, 7.5]]
    assert read("1 2 3 4\n5 6", shape="-1x2").tolist() == [[1, 2], [3, 4], [5, 6]]
    with pytest.raises(RefquantError, match="pass a full --shape"):
        read("1,5\n2,25", shape="-1")
    with pytest.raises(RefquantError, match="do not fit --shape"):
        read("1,234\n2,345", shape="2")
    with pytest.raises(RefquantError, match="not int8"):
        read("1 2", dtype="int8")


def test_a_margin_is_not_a_header(read):
    assert read(",0,1,2\n,3,4,5").tolist() == [[0, 1, 2], [3, 4, 5]]
    assert read(",0\n5,0.5\n9,1.5").tolist() == [0.5, 1.5]
    assert read("Layer 3\n1\n2").tolist() == [1, 2]


WORDS = f32(0xBF800000, 0xC0000000, 0x40000000, 0x7FA00001)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.txt", "bf800000\nc0000000\n40000000\n7fa00001\n"),
        ("t.csv", "0xBF800000, 0xC0000000, 0x40000000, 0x7FA00001"),
        ("t.mem", "// w\r\n@0 bf80_0000 /* two\nlines */\nc0000000 // x\n@0002\n40000000\n7fa00001"),
        ("t", "32'hbf800000 32'hc0000000 32'h40000000 'h7fa00001"),
        ("t.txt", "// addressradix=d dataradix=h\nbf800000 c0000000 40000000 7fa00001"),
        ("t.txt", "radix: 16\nbf800000 c0000000 40000000 7fa00001"),
        (
            "t.coe",
            "; w\nmemory_initialization_radix=16;\nmemory_initialization_vector=bf800000,\nc0000000,\n"
            "40000000,\n7fa00001;",
        ),
        ("t.txt", "# radix 2\n" + "\n".join(f"{word:032b}" for word in bits(WORDS).tolist())),
        ("t.mem", "\n".join(f"{word:032b}" for word in bits(WORDS).tolist())),
    ],
)
def test_words_are_bits_of_the_type_that_is_named(read, name, content):
    assert_same_bits(read(content, name, dtype="float32"), WORDS)
    with pytest.raises(RefquantError, match="--dtype"):
        read(content, name)


def test_words_of_only_decimal_digits(read):
    assert read("40000000 40400000\n0 41000000", "t.hex", dtype="float32").tolist() == [[2, 3], [0, 8]]
    assert read("# hex, from runs/*.npy\n3e00\n4000", dtype="float16").tolist() == [1.5, 2]
    assert read("bf80\n4000", dtype="bfloat16").tolist() == [-1, 2]
    assert read("# radix 10\n40000000\n0040", "t.hex").tolist() == [4e7, 40]
    assert read("0x1.8p3\n0.5", "t.hex").tolist() == [12, 0.5]
    assert read(bytes([1, 0, 0, 0x4B]), "t.mem", dtype="float32", shape="1").tolist() == [2**23 + 1]
    assert read("16777216\n16777218").tolist() == [2**24, 2**24 + 2]
    assert read("fc1\n1024\n4096").tolist() == [1024, 4096]
    assert read("1e10 2e10", dtype="float64").tolist() == [1e10, 2e10]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.txt", "40000000\n40400000", "every word has 8 hex digits"),
        ("t.txt", "a,b\n40000000,00000000", "every word has 8 hex digits"),
        ("t.txt", ",a\n7,40000000\n3,41000000", "every word has 8 hex digits"),
        ("t.txt", "3e00\n4000", "every word has 4 hex digits"),
        ("t.txt", "00\n38\n40", "every word has 2 hex digits"),
        ("t.txt", "00111000\n01000000", "every word has 8 binary digits"),
        ("t.txt", "ffffffff\n0\n40000000", "'ffffffff' is a hex word"),
        ("t.txt", "ff\n10\n20", "'ff' has 2 digits, and a float32 has 8"),
        ("t.txt", "a\nb\n1\n2", "is a hex word"),
        ("t.txt", "Weights\nbf800000\n40000000", "line 1: 'Weights' is not a word of float32"),
        ("t.hex", "xxxxxxxx\n40000000", "line 1: 'xxxxxxxx' is not a word"),
        ("t.hex", "40000000\n4040xxxx", "line 2: '4040xxxx' is not a word"),
        ("t.hex", "40000000\n/* w\n40400000", "line 2: '/*' is not a word"),
        ("t.hex", "1\n2", "'1' has 1 digits"),
        ("t.hex", "40000000\n@5 40400000", "line 2: the address '@5' is not that of the next word, @1"),
        ("t.txt", "RADIX 16\n10\n20", "line 2: '10' has 2 digits"),
        ("t.txt", "# base 8\n10\n20", "line 1 states radix 8"),
        ("t.txt", "# radix=hex\n1.8\n2.4", "'1.8' is not a word"),
        ("t.txt", "v2.0 raw\n10 20", "'10' has 2 digits"),
        ("t.coe", "memory_initialization_radix=10;\nmemory_initialization_vector=1,\n2;", ".coe file"),
        ("t.mif", "DATA_RADIX = HEX;\nCONTENT BEGIN\n0 : 40000000;\nEND;", "(.mif)"),
        ("t.hex", ":0400000040000000BC\n:00000001FF", "Intel HEX"),
    ],
)
def test_words_are_never_read_as_decimals(read, name, content, message):
    with pytest.raises(RefquantError) as caught:
        read(content, name, dtype="float32")
    assert message in str(caught.value)
    with pytest.raises(RefquantError):
        read(content, name)


@pytest.mark.parametrize("unit", ["1\n", "10\n", "10,", ",1\n"])
@pytest.mark.matrix(short=lambda unit: unit == "1\n")
def test_memory_stays_under_40_times_the_text(unit):
    text = unit * (20_000 // len(unit))
    tracemalloc.start()
    try:
        parse_text(text)
        assert tracemalloc.get_traced_memory()[1] < 38 * len(text)  # the bytes and the text are two more
    finally:
        tracemalloc.stop()


def test_any_text_gives_a_result_or_our_error(tmp_path):
    rng, path = random.Random(2), tmp_path / "t.txt"
    words = [
        *'01 ,;\t\n\r."-+e#xp',
        "nan",
        "inf",
        "1.5",
        "0x1",
        "bf80",
        "@1",
        "//",
        "radix 16",
        "9" * 400,
        "e9999",
        "p9999",
        '""',
        "a",
    ]
    outcomes = set()
    for _ in range(1500):
        typed = "".join(rng.choices(words, k=rng.randint(0, 10))).encode()
        sample = rng.choice(ORDINARY)
        rewrite(
            path, rng.choice([typed, mutate_bytes(sample.encode() if type(sample) is str else sample, rng)])
        )
        outcomes.add(is_readable(path, dtype=rng.choice(["float32", "bfloat16", "float64"])))
    assert outcomes == {True, False}
