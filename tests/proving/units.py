"""Small units, which take a fraction of a second to prove."""

DECODER = ("e2m1", "--op", "decode")
CLOCKED = ("--clock", "clk")

# E2M1's values as float32, from the table of the OCP MX specification.
VALUE = """
function automatic [31:0] value(input [3:0] code);
  value = {code[3], code[2:0] == 0 ? 8'd0 : 8'd126 + code[2:1], code[2:1] != 0 && code[0], 22'd0};
endfunction
"""


def decoder(body="assign wrong = 0;", ports="", code="i_codes"):
    """An E2M1 decoder of `code`, which is right wherever `body` makes the wire `wrong` 0."""
    return f"""
module unit (input [3:0] i_codes, output [31:0] o_values{", " * bool(ports)}{ports});
  {VALUE}
  wire wrong;
  {body}
  assign o_values = value({code}) ^ {{31'd0, wrong}};
endmodule
"""


def assert_verdict(outcome, verdict, *words):
    assert outcome.status == (verdict != "PROVED"), outcome
    assert outcome.out.splitlines()[-1].startswith(f"{verdict}: "), outcome.out
    for word in words:
        assert word in outcome.out, outcome.out


def assert_refused(outcome, *words):
    assert (outcome.status, outcome.out) == (2, ""), outcome
    for word in words:
        assert word in outcome.err, outcome.err
