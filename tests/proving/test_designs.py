"""Designs that a careless flow would prove: each is right only if something undefined is taken for 0 or 1."""

import pytest

from .units import CLOCKED, assert_refused, assert_verdict, decoder

UNDEFINED = {
    "undriven": "",
    "undriven and inverted": "wire u; assign wrong = !u;",
    "two undriven nets": "wire u, v; assign wrong = u != v;",
    "loop of plain wires": "wire u, v; assign u = v; assign v = u; assign wrong = u;",
    "x": "assign wrong = i_codes == 5 ? 1'bx : 1'b0;",
    "x in an and": "assign wrong = i_codes[0] & 1'bx;",
    "x in an or": "assign wrong = !(i_codes[0] | 1'bx);",
    "z": "assign wrong = i_codes == 5 ? 1'bz : 1'b0;",
    "select past the top": "wire [14:0] zeros = 0; assign wrong = zeros[i_codes];",
    "select of ones past the top": "wire [14:0] ones = '1; assign wrong = !ones[i_codes];",
    "select that would wrap": "wire [7:0] zeros = 0; assign wrong = zeros[i_codes];",
    "select below the bottom": "wire [15:1] zeros = 0; assign wrong = zeros[i_codes];",
    "part select": "wire [15:0] zeros = 0; assign wrong = |zeros[i_codes +: 2];",
    "constant select": "wire [3:0] zeros = 0; assign wrong = zeros[4];",
    "division by zero": "wire [3:0] q = 4'd15 / i_codes; assign wrong = q == 0;",
    "remainder by zero": "wire [3:0] r = 4'd0 % i_codes; assign wrong = r != 0;",
    "function with no result": "function automatic f(input [3:0] c); if (c != 5) f = 0; endfunction"
    " assign wrong = f(i_codes);",
    "full_case": "reg r; always @* (* full_case *) case (i_codes[1:0]) 0, 1, 2: r = 0; endcase"
    " assign wrong = r;",
    "parallel_case": "reg r; always @* (* parallel_case *) case (1'b1) i_codes[0]: r = 1;"
    " i_codes[1]: r = !i_codes[0]; default: r = 0; endcase assign wrong = r != |i_codes[1:0];",
}
DEFINED = {
    "plain": "assign wrong = 0;",
    "x that is never chosen": "assign wrong = i_codes + 5'd1 == 0 ? 1'bx : 1'b0;",
    "select in range": "wire [15:0] bits = 16'hAAAA; assign wrong = bits[i_codes] != i_codes[0];",
    "guarded division": "wire [3:0] q = 4'd15 / i_codes; assign wrong = i_codes != 0 && q == 0;",
    "case": "reg r; always @* case (i_codes[1:0]) 0: r = 0; 1: r = 1; 2: r = 0; 3: r = 1; endcase"
    " assign wrong = r != i_codes[0];",
    "chain in one vector": "wire [4:0] c; assign c[0] = 0; assign c[4:1] = c[3:0] & i_codes;"
    " assign wrong = c[4];",
    "constant indices": "reg [3:0] m [0:1]; always @* for (int i = 0; i < 2; i++) m[i] = i_codes;"
    " assign wrong = m[0] != m[1];",
    "a variable that is never assigned": "reg r = 0; assign wrong = r;",
    "a name that looks like a bit": "wire \\i_codes[7] = i_codes[0];"
    " assign wrong = \\i_codes[7] ^ i_codes[0];",
}
PASS = "module pass (input a, output y); assign y = a; endmodule"
REFUSED = {
    "two constants": ("assign wrong = 0; assign wrong = 1;", "more than one driver"),
    "a constant and a gate": ("assign wrong = 0; assign wrong = &i_codes;", "more than one driver"),
    "two inputs": (
        "wire u; assign u = i_codes[0]; assign u = i_codes[1]; assign wrong = u ^ i_codes[0];",
        "'u' has more than one driver",
    ),
    "a driven input": ("assign i_codes[0] = 0; assign wrong = i_codes[0];", "more than one driver"),
    "an instance and a constant": ("pass p (i_codes[0], wrong); assign wrong = 0;", "more than one driver"),
    "a constant and a block": (
        "reg r; assign r = 0; always @* r = i_codes[0]; assign wrong = r;",
        "'r' has more than one driver",
    ),
    "a net wider than its port": (
        "wire [1:0] w; pass p (1'b0, w); assign wrong = w[1];",
        "'p.y' has a width",
    ),
    "latch": ("reg r; always @* if (i_codes[0]) r = 0; assign wrong = r;", "is a latch"),
    "loop": ("wire u = i_codes[0] & wrong; assign wrong = u;", "combinational loop"),
    "loop of wires": ("wire u, v; assign u = !v; assign v = u; assign wrong = u & v & 1'b1;", "loop"),
    "black box": ("box b (wrong);", "'box' is a black box"),
    "missing module": ("absent a (wrong);", "does not elaborate"),
    "a name in an instance": ("pass p (1'b1, ); assign wrong = p.y;", "cannot find 'p.y'"),
    "a driver from outside": ("pass p (1'b0, wrong); assign p.y = 1;", "cannot find 'p.y'"),
    "syntax": ("assign wrong = ;", "does not elaborate"),
    "syntax that the reader lacks": ("import absent::*;", "try --slang"),
    "a power": ("assign wrong = i_codes ** 2 == 3;", "no gates for `**`"),
    "memory": (
        "reg m [0:7]; always @* for (int i = 0; i < 8; i++) m[i] = 0; assign wrong = m[i_codes];",
        "array 'm' has an index that cannot be shown to be in range",
    ),
}
TICK = "always @(posedge clk)"
REFUSED_REGISTERS = {
    "second clock": (
        f"reg r, s; {TICK} r <= 0; always @(posedge other) s <= r; assign wrong = s;",
        "one clock",
    ),
    "gated clock": (
        "reg r; wire g = clk & other; always @(posedge g) r <= 0; assign wrong = r;",
        "one clock",
    ),
    "both edges": (
        f"reg r, s; {TICK} r <= 0; always @(negedge clk) s <= r; assign wrong = s;",
        "opposite edges",
    ),
    "inverted clock": (
        f"reg r, s; wire n = !clk; {TICK} r <= 0; always @(posedge n) s <= r; assign wrong = s;",
        "opposite edges",
    ),
    "unnamed reset": (
        "reg r; always @(posedge clk or posedge other) if (other) r <= 0; else r <= 0; assign wrong = r;",
        "asynchronous reset",
    ),
    "asynchronous load": (
        "reg r; always @(posedge clk or posedge other) if (other) r <= i_codes[0]; else r <= 0;"
        " assign wrong = r;",
        "asynchronous load",
    ),
    "two blocks": (f"reg r; {TICK} r <= 0; {TICK} r <= other; assign wrong = r;", "more than one driver"),
}


@pytest.mark.parametrize("name", UNDEFINED)
@pytest.mark.matrix(short=lambda name: name == "select that would wrap")
def test_an_undefined_value_is_free(prove, name):
    assert_verdict(prove(decoder(UNDEFINED[name])), "REFUTED", "an undefined value")


@pytest.mark.long
def test_an_unconnected_input_of_an_instance_is_free(prove):
    assert_verdict(prove(PASS + decoder("pass p (.a(), .y(wrong));")), "REFUTED", "an undefined value")


@pytest.mark.parametrize("name", DEFINED)
@pytest.mark.matrix(short=lambda name: name == "plain")
def test_a_sound_design_is_proved(prove, name):
    assert_verdict(prove(decoder(DEFINED[name])), "PROVED", "1 proved, 0 refuted, 0 unfinished")


@pytest.mark.parametrize("name", REFUSED)
@pytest.mark.matrix(short=lambda name: name == "two inputs")
def test_what_a_proof_does_not_cover_is_refused(prove, name):
    body, words = REFUSED[name]
    box = "(* blackbox *) module box (output y); assign y = 0; endmodule"
    assert_refused(prove(PASS + box + decoder(body)), words)


@pytest.mark.long
@pytest.mark.parametrize("name", REFUSED_REGISTERS)
def test_registers_must_share_one_clock_edge_and_have_a_known_reset(prove, name):
    body, words = REFUSED_REGISTERS[name]
    assert_refused(prove(decoder(body, "input clk, other"), *CLOCKED), words)


@pytest.mark.long
def test_an_inout_port_is_refused(prove):
    assert_refused(prove(decoder("assign wrong = pin;", "inout pin")), "inout")


@pytest.mark.long
def test_an_input_with_no_role_is_free_until_it_is_tied(prove):
    text = decoder("assign wrong = mode != 2;", "input [1:0] mode, output spare")
    assert_verdict(
        prove(text), "REFUTED", "Free in every cycle: mode", "Not checked: spare", "mode=", "--tie"
    )
    assert "--tie" not in prove(decoder("assign wrong = 1;", "input mode")).out
    assert_verdict(prove(text, "--tie", "mode=0b10"), "PROVED", "Assumed: mode is always 2")


@pytest.mark.long
def test_the_designs_own_assumptions_are_dropped(prove):
    text = decoder("always @* assume (i_codes != 5); assign wrong = i_codes == 5;")
    assert_verdict(prove(text), "REFUTED", "Not assumed: the design's own", "codes        5")


@pytest.mark.long
def test_a_module_with_one_of_our_names_stays_the_users(prove):
    clash = "module {} (output y); assign y = 1; endmodule\n"
    text = "".join(map(clash.format, ("rq_checks", "rqc_model", "rqc_value", "assumptions")))
    assert_verdict(prove(text + decoder("rq_checks c (wrong);")), "REFUTED")


@pytest.mark.long
@pytest.mark.parametrize(("codes", "values"), [("[0:3]", "[0:31]"), ("[7:4]", "[-1:-32]")])
def test_a_ports_lowest_bit_is_its_rightmost(prove, codes, values):
    text = decoder().replace("[3:0] i_codes", f"{codes} i_codes").replace("[31:0] o_", f"{values} o_")
    assert_verdict(prove(text), "PROVED")


@pytest.mark.long
def test_hierarchy_parameters_macros_and_includes(prove, tmp_path):
    (folder := tmp_path / "a folder; with [odd] name").mkdir()
    (folder / "limit.svh").write_text("localparam LIMIT = `LIMIT;")
    body = '`include "limit.svh"\n(* keep_hierarchy *) pass p (SHIFT > 0 || LIMIT != 3, wrong);'
    text = PASS + decoder(body).replace("unit (", "unit #(parameter SHIFT = 1) (")
    options = "--include", folder, "--define", "LIMIT=3"
    assert_verdict(prove(text, "--parameter", "SHIFT=-1", *options), "PROVED")
    assert_verdict(prove(text, *options), "REFUTED")
    assert_refused(prove(text, "--parameter", "SHFT=-1", *options), "does not elaborate", "SHFT")
    assert_refused(prove(text, "--parameter", "LIMIT=3", *options), "not a localparam")


@pytest.mark.long
@pytest.mark.wide
def test_no_trap_is_proved_through_slang(prove):
    """This needs conda-forge's Yosys. That reader refuses some of the designs that the other refutes."""
    if "has no read_slang" in prove(decoder(), "--slang").err:
        pytest.skip("this Yosys has no read_slang")
    box = "(* blackbox *) module box (output y); endmodule"
    for body in [*UNDEFINED.values(), *(body for body, _ in REFUSED.values())]:
        assert prove(PASS + box + decoder(body), "--slang").status, body
    for body, _ in REFUSED_REGISTERS.values():
        assert_refused(prove(decoder(body, "input clk, other"), *CLOCKED, "--slang"))
    assumes = decoder("always @* assume (i_codes != 5); assign wrong = i_codes == 5;")
    assert_verdict(prove(assumes, "--slang"), "REFUTED", "Not assumed")
    for body in DEFINED.values():
        assert_verdict(prove(decoder(body), "--slang"), "PROVED")
    text = decoder("assign wrong = SHIFT > 0;").replace("unit (", "unit #(parameter SHIFT = 1) (")
    assert_verdict(prove(text, "--slang", "--parameter", "SHIFT=-1"), "PROVED")
    assert_refused(prove(text, "--slang", "--parameter", "SHFT=-1"), "SHFT")
