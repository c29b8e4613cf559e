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


WRITE = "logic [15:0] t; always @* begin t = 0; {}; end assign wrong = {};"
INNER = "module inner #(parameter [7:0] K = 0) (output y); assign y = K[7]; endmodule"
PICK = "function automatic f(input {}); {} endfunction "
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
    "an array of structs": "p::parts_t t [2]; assign t[0] = 2; assign wrong = t[0] != 0;",
    "$bits of a member": "p::parts_t t; assign wrong = $bits(t.part) == 4;",
    "$bits of a word": "wire [3:0] t [2]; assign wrong = $bits(t[0]) == 4;",
    "'1 at an index": WRITE.format("t[i_codes +: 2] = '1", "i_codes == 0 && t[1]"),
    "a signed value at an index": WRITE.format("t[i_codes +: 8] = $signed(i_codes)", "t[15] && i_codes == 8"),
    "a shift at an index": WRITE.format("t[i_codes +: 4] = 4'(i_codes) + 4'd15 >> 1", "i_codes == 1 && !t"),
    "an index in a concatenation": WRITE.format("{t[15], t[i_codes]} = 1", "t[0]"),
    "'1 as a parameter": "localparam [7:0] K = '1; assign wrong = K[7];",
    "'1 in a package": "assign wrong = p::ONES[7];",
    "'1 for an instance": "inner #('1) u (wrong);",
    "'1 as an argument": PICK.format("[7:0] x", "f = x[7];") + "assign wrong = f('1);",
    "'1 beside a constant": "localparam [3:0] K = 15; assign wrong = K == '1;",
    "a number with no size": "wire [39:0] t = 'h80000000; assign wrong = !t[39];",
    "a signed parameter": "localparam signed K = 4'hC; assign wrong = K < 0;",
    "a sum for an instance": "inner #(7'd127 + 7'd1) u (wrong);",
    "a sum as an argument": PICK.format("[7:0] x", "f = x[7];") + "assign wrong = f(7'd127 + 7'd1);",
    "casez on a constant": PICK.format("[1:0] x", "casez (x) 2'b1?: f = 1; default: f = 0; endcase")
    + "assign wrong = f(2);",
    "casez on a parameter": WRITE.format("casez (2'd2) 2'b1?: t = 1; endcase t = t", "t[0]"),
    "a sum in a cast": "assign wrong = 5'(4'd15 + 4'd1) == 16;",
    "a cast after an operator": "assign wrong = |4'(2);",
    "a cast to a type": "assign wrong = int'(i_codes) - 1 < 0;",
    "a negative enum": "typedef enum {LESS = -1} e_t; e_t t; assign t = LESS; assign wrong = t < 0;",
    "a first count": WRITE.format("for (int k = -4'd1; k < 0; k++) t = 1", "t[0]"),
    "a select of an integer": PICK.format("integer x", "f = x[3:0] > 0;") + "assign wrong = f(15);",
    "a narrow counter": WRITE.format("for (logic [2:0] k = 0; k < 2; k++) t = {1'b1, k}", "t[3]"),
    "an unsigned counter": WRITE.format("for (int unsigned k = 0; k < 1; k++) t = k - 1 > 0", "t[0]"),
    "a genvar": "for (genvar k = 4'd0; k < 1; k++) begin : g assign wrong = k - 1 < 0; end",
    "a write to a counter": WRITE.format("for (int k = 0; k < 2; k++) begin t++; k = 2; end t = t", "t == 1"),
    "an inout": "task up(inout [15:0] x); x++; endtask " + WRITE.format("t = 1; up(t)", "t == 2"),
}


def misread(name):
    package = "package p; typedef struct packed { logic [15:0] above; logic [3:0] part; } parts_t;"
    package += "typedef parts_t [1:0] pair_t;" * ("pair_t" in MISREAD[name])
    package += "localparam [7:0] ONES = '1;" * ("ONES" in MISREAD[name]) + "endpackage\n"
    return package + INNER + decoder(MISREAD[name])


@pytest.mark.long
@pytest.mark.parametrize("name", MISREAD)
def test_a_unit_that_is_right_only_as_yosys_reads_it_is_refused(prove, name):
    """Yosys 0.23 has no syntax for two packed dimensions, or for a cast to a type."""
    outcome = prove(misread(name))
    lacks_syntax = (
        "[3:0][3:0]" in MISREAD[name] or "int'" in MISREAD[name]
    ) and "syntax error" in outcome.err
    assert_refused(outcome, "syntax error" if lacks_syntax else "Yosys's reader")


@pytest.mark.long
def test_a_function_that_writes_another_variable_is_refused(prove):
    """Both readers would run it where `?:` does not."""
    body = "function f(input x); begin t = 1; f = x; end endfunction logic u;"
    assert_refused(prove(decoder(WRITE.format("u = i_codes[0] ? f(u) : 0", "!t") + body)), "make it a task")


USUAL = """
localparam int unsigned N = 4; localparam [3:0] ONES = {4{1'b1}}; localparam LOW = -3;
function automatic integer log2(input integer x); for (log2 = 0; x > 1; log2++) x = x >> 1; endfunction
function automatic [1:0] lead(input [3:0] x, input integer spare);
  casez (x) 4'b1???: lead = 3; default: lead = 0; endcase
endfunction
logic [3:0] same, all; logic [15:0] hot; wire [1:0] off;
always @* begin
  for (int unsigned k = 0; k < N; k++) same[N - 1 - k] = k < 4 && i_codes[3 - k];
  all = i_codes == '1 ? '1 : '0;
  hot = '0; hot[i_codes] = 1; hot[4 * i_codes[1:0] +: 4] = hot[4 * i_codes[1:0] +: 4] & ONES;
end
for (genvar k = 0; k < N / 2; k++) begin : g inner #(.K(k * N + LOW - $clog2(N) + 5)) u (off[k]); end
assign wrong = same != i_codes || all[3] != &i_codes || hot != 1 << i_codes || log2(N * 2) != 3 || off
  || lead(i_codes, -N) != {2{i_codes[3]}} || $bits(hot) != 16;
"""


@pytest.mark.long
def test_the_usual_forms_of_these_are_proved(prove):
    assert_verdict(prove(INNER + decoder(USUAL)), "PROVED")


TABLE = """
reg [3:0] squares [0:6]; initial $readmemh("squares.hex", squares);
wire [1:0] doubles [1:2]; assign doubles[1] = 0, doubles[2] = 2; integer k; reg r;
always @* begin r = doubles[i_codes[3] + 1] != {i_codes[3], 1'b0};
  for (k = 0; k < 2; k = k + 1)
    r = r | squares[i_codes[2 * k +: 2]] != i_codes[2 * k +: 2] * i_codes[2 * k +: 2];
end
assign wrong = r || squares[{i_codes[3], i_codes[1:0]}] == 15 && i_codes[3:0] != 11 && i_codes != 15;
"""


@pytest.mark.long
def test_a_table_is_read_where_its_index_is_in_range(prove, tmp_path):
    assert_refused(prove(decoder(TABLE)), "squares.hex", "the folder of the source file")
    (tmp_path / "squares.hex").write_text("0 1 4 9 0 9 4\n")
    assert_verdict(prove(decoder(TABLE)), "PROVED")
    assert_verdict(prove(decoder(TABLE.replace("!= 15", "!= 14"))), "REFUTED", "codes        F", "undefined")
    assert_refused(prove(decoder(TABLE.replace("[3] + 1]", "[3] + 2]"))), "unit.sv:", "array 'doubles'")
    (tmp_path / "squares.hex").write_text("0 1 4 8 0 9 4\n")
    assert_verdict(prove(decoder(TABLE)), "REFUTED")


@pytest.mark.long
@pytest.mark.wide
def test_none_of_them_is_proved_through_slang(prove):
    """This needs conda-forge's Yosys."""
    if "has no read_slang" in prove(decoder(), "--slang").err:
        pytest.skip("this Yosys has no read_slang")
    assert "elaborate: /" in prove(decoder("assign wrong = ;"), "--slang").err
    assert [name for name in MISREAD if not prove(misread(name), "--slang").status] == []
    assert_verdict(prove(misread("an inner packed dimension"), "--slang"), "REFUTED", "an undefined value")
    assert_verdict(prove(misread("a packed array of structs"), "--slang"), "REFUTED")
