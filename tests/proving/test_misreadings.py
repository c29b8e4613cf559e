"""What Yosys's own reader takes without a word, and gives another meaning, is never proved."""

import pytest

from .units import assert_refused, assert_verdict, decoder

PARTS = """
parameter W = 4; localparam TOP = W - 1;
typedef struct packed { logic [15:0] above; logic [W-1:0] part; logic [1:0][3:0] rows; logic [4:1] from_1;
  logic [0:3] rising; logic signed [3:0] number; } parts_t;
parts_t s; assign s = 0;
wire [3:0] words [2][2]; assign words[0][0] = 0, words[0][1] = 0, words[1][0] = 0, words[1][1] = 0;
// parts_t [1:0] in a comment is no array.
wire [1:0] two = i_codes[1:0]; wire signed [1:0] signed_two = two; logic r;
"""
LOOP = "always @* begin r = 0; for (int k = {}) r |= {}; end assign wrong = r;"
DOUBTFUL = {
    "a wide index": "assign wrong = s.part[i_codes];",
    "a signed index": "assign wrong = s.part[signed_two];",
    "a constant": "assign wrong = s.part[W];",
    "a part select": "assign wrong = |s.part[two +: 2];",
    "a sum that wraps": "assign wrong = s.above[two + 2'd1];",
    "a loop upward": LOOP.format("0; k < W; k++", "s.part[k + 1]"),
    "a loop downward": LOOP.format("TOP; k >= 0; k--", "s.part[k - 1]"),
    "a row of a member": "assign wrong = |s.rows[two];",
    "a write": "parts_t t; always @* begin t = '1; t.part[4] = 0; end assign wrong = t.above[0];",
    "a function": "function automatic f(input [2:0] two); f = s.part[two]; endfunction assign wrong = f(4);",
    "an inner unpacked dimension": "assign wrong = |words[0][2];",
}
IN_RANGE = """
wire [$clog2(W)-1:0] index = two; wire [W-1:0] each;
for (genvar k = 0; k < W; k++) begin : g assign each[k] = s.part[TOP - k]; end
for (genvar k = 0; k < 2; k++) begin : h wire unused = words[1][k][3]; end
function automatic never_called(input [2:0] n); never_called = s.part[n]; endfunction
always @* begin r = 0; for (int k = 0; k < W; k += 2) r |= |s.part[k +: 2]; end
logic [15:0] bytes; always @* begin bytes = 0; bytes[(1 << 2) * two + 3 -: 4] = 0;
  for (int k = 0; k != 4; k++) bytes[4 * k + 3 -: 4] = 0; end
logic [3:0] first = TOP - 3, table_; initial for (int k = 0; k < W; k++) table_[k] = k > W;
assign wrong = |{bytes, first, table_, r, each, s.part[index], s.part[i_codes[3:2]],
  s.above[4 * two +: 4], s.rows[1]};
"""


@pytest.mark.parametrize("name", DOUBTFUL)
@pytest.mark.matrix(short=lambda name: name == "a wide index")
def test_an_index_that_may_find_other_bits_is_refused(prove, name):
    outcome = prove(decoder(PARTS + DOUBTFUL[name]))
    assert_refused(outcome, "unit.sv:1", "be shown to be in range", "--slang")


@pytest.mark.long
def test_indices_that_are_in_range_are_proved(prove):
    assert_verdict(prove(decoder(PARTS + IN_RANGE)), "PROVED")


@pytest.mark.long
def test_the_copy_that_the_error_asks_for_leaves_such_a_select_free(prove):
    text = decoder(PARTS + "wire [3:0] copy = s.part; assign wrong = copy[i_codes];")
    assert_verdict(prove(text), "REFUTED", "an undefined value")


@pytest.mark.long
def test_each_instance_is_judged_with_its_own_parameters(prove):
    inner = "module inner (input [3:0] i_codes, output y);" + PARTS + "assign y = s.part[two]; endmodule\n"
    assert_verdict(prove(inner + decoder("inner #(5) a (i_codes, wrong);")), "PROVED")
    assert_refused(
        prove(inner + decoder("inner #(5) a (i_codes, wrong); inner #(3) b (i_codes, );")), "s.part"
    )
    assert_verdict(prove(inner.replace("[two]", "[9]") + decoder()), "PROVED")


# By IEEE 1800 each sets `wrong` to 1 or x for some code. Yosys 0.23, 0.69 or both read each as 0.
MISREAD = {
    "a member of a package's struct": "p::parts_t t = 0; assign wrong = t.part[i_codes];",
    "a member that starts at 1": PARTS + "parts_t t = 1 << 8; assign wrong = t.from_1[1];",
    "a rising member": PARTS + "parts_t t = 1 << 7; assign wrong = t.rising[0];",
    "a select of a signed member": PARTS + "parts_t t = 8; assign wrong = t.number[3:0] > 0;",
    "an inner packed dimension": "wire [3:0][3:0] t = 0; assign wrong = t[0][i_codes];",
    "one within a word": "wire [3:0][3:0] t [2]; assign t[0] = 0, t[1] = 0; assign wrong = t[1][0][i_codes];",
    "a packed array of a type": "typedef logic [3:0] row_t; row_t [1:0] t = 16; assign wrong = t != 0;",
    "a packed array of structs": "p::parts_t [1:0] t = 1 << 20; assign wrong = t != 0;",
    "a package's array of structs": "p::pair_t t = 1 << 20; assign wrong = t != 0;",
    "a struct within a struct": "typedef struct packed { logic [15:0] a; struct packed { logic b; } c; } n_t;"
    " n_t t = 0; assign wrong = t.c[i_codes];",
    "a write below bit 0": "logic [7:0] t; always @* begin t = 0; t[i_codes -: 3] = 7; end"
    " assign wrong = i_codes == 0 && t[0];",
    "a first value": "logic [3:0] t = i_codes; assign wrong = t != i_codes;",
    "an initial block": "logic [3:0] t; initial t = i_codes; assign wrong = t != i_codes;",
}


def misread(name):
    package = "package p; typedef struct packed { logic [15:0] above; logic [3:0] part; } parts_t;"
    package += "typedef parts_t [1:0] pair_t;" * ("pair_t" in MISREAD[name]) + "endpackage"
    return package + decoder(MISREAD[name])


@pytest.mark.long
@pytest.mark.parametrize("name", MISREAD)
def test_a_unit_that_is_right_only_as_yosys_reads_it_is_refused(prove, name):
    """Yosys 0.23 has no syntax for two packed dimensions."""
    outcome = prove(misread(name))
    lacks_syntax = "[3:0][3:0]" in MISREAD[name] and "syntax error" in outcome.err
    assert_refused(outcome, "syntax error" if lacks_syntax else "Yosys's reader")


@pytest.mark.long
@pytest.mark.wide
def test_none_of_them_is_proved_through_slang(prove):
    """This needs conda-forge's Yosys."""
    if "has no read_slang" in prove(decoder(), "--slang").err:
        pytest.skip("this Yosys has no read_slang")
    assert [name for name in MISREAD if not prove(misread(name), "--slang").status] == []
    assert_verdict(prove(misread("an inner packed dimension"), "--slang"), "REFUTED", "an undefined value")
    assert_verdict(prove(misread("a packed array of structs"), "--slang"), "REFUTED")
