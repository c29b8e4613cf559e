// An assertion for each check. In a simulation an x or a z fails, and a failure ends the run. Verilator drops
// `assert` unless it is given --assert, so there it is an `if`.
`define RQ_FAIL(name, bits) $fatal(1, "FAIL: %s, lane %0d, is %h for the operands %h", name, lane, bits, operands)
`ifdef FORMAL
`define RQ_CHECK(ok, name, bits, needs_value) always @(posedge clk) if (due) assert (ok);
`elsif SYNTHESIS
`define RQ_CHECK(ok, name, bits, needs_value) always @(posedge clk) if (due) assert (ok);
`elsif VERILATOR
`define RQ_CHECK(ok, name, bits, needs_value) always @(posedge clk) if (due && !ok) `RQ_FAIL(name, bits);
`else
`define RQ_CHECK(ok, name, bits, needs_value) always @(posedge clk) if (due !== 1'b0) \
  assert (ok === 1'b1 && (needs_value == 0 || ^bits !== 1'bx)) else `RQ_FAIL(name, bits);
`endif

/* verilator lint_off DECLFILENAME */
// At each rising edge, the results o_* are checked against the operands i_* of LATENCY edges before, if those
// were `valid` and `assumed` and there was no `reset` since. Put your assumptions about the operands in
// `assumed`. `checked` counts the vectors, so that a testbench can tell that there were some.
// ACCEPT_OPEN, ACCEPT_SAME_VALUE and MX_1_1 are --accept open, --accept same-value and --standard mx-1.1.
module rq_checker #(
  parameter int LATENCY = 0,
  parameter int ACCEPT_OPEN = 0,
  parameter int ACCEPT_SAME_VALUE = 0,
  parameter int MX_1_1 = 0
) (
  input  wire clk,
  input  wire reset,
  input  wire valid,
  input  wire assumed,
@{ports}  output wire [31:0] checked
);
  // The reference has results only for these operands, so no others are checked.
  wire [@{last_lane}:0] holds;
@{domain}
  // Each stage holds some operands, and above them whether they are to be checked.
  localparam int WIDTH = @{width};
  wire [WIDTH:0] now = {valid && assumed && (&holds), @{operands}};
  wire [WIDTH:0] oldest;
  if (LATENCY == 0) begin : g_at_once
    assign oldest = now;
  end else begin : g_delayed
    reg [(WIDTH + 1) * LATENCY - 1:0] stages = '0;
    wire [(WIDTH + 1) * (LATENCY + 1) - 1:0] all_stages = {stages, now};
    always @(posedge clk) stages <= reset ? '0 : all_stages[(WIDTH + 1) * LATENCY - 1:0];
    assign oldest = all_stages[(WIDTH + 1) * LATENCY +: WIDTH + 1];
  end
  wire due = oldest[WIDTH] && !reset;
  wire [WIDTH - 1:0] operands = oldest[WIDTH - 1:0];

  reg [31:0] count = 32'd0;
  always @(posedge clk) if (due) count <= count + 32'd1;
  assign checked = count;

@{wires}  assign {@{earlier}} = operands;
  rq_checks #(.ACCEPT_OPEN(ACCEPT_OPEN), .ACCEPT_SAME_VALUE(ACCEPT_SAME_VALUE), .MX_1_1(MX_1_1)) checks (
    @{links}
  );
@{assertions}`ifdef FORMAL
  always @(posedge clk) cover (due);
`endif
endmodule
/* verilator lint_on DECLFILENAME */

`undef RQ_CHECK
`undef RQ_FAIL
