// Quantizes a block of bfloat16 values to MXFP4 in each clock cycle, with a latency of one.
// It follows spec/3-block-scaling.md, clauses 3.3 and 3.5. Lane 0 is in the lowest bits.
`timescale 1ns / 1ps

module mxfp4_quantizer #(
    parameter int LANES = 32
) (
    input  logic                clk,
    input  logic                reset,
    input  logic                in_valid,
    input  logic [16*LANES-1:0] in_data,
    output logic                out_valid,
    output logic [ 4*LANES-1:0] out_codes,
    output logic [         7:0] out_scale
);

`ifdef SYNTHESIS
  localparam int faulty_lane = -1;
`else
  // Simulating with +fault=N plants a fault: lane N rounds ties away from zero.
  int faulty_lane;
  initial if (!$value$plusargs("fault=%d", faulty_lane)) faulty_lane = -1;
`endif

  // The scale depends on the amax's exponent alone, so mantissas need not be compared.
  function automatic logic [7:0] largest_exponent(input logic [16*LANES-1:0] block);
    logic [7:0] largest;
    largest = 8'd0;
    for (int lane = 0; lane < LANES; lane++) begin
      if (block[16*lane+7+:8] > largest) largest = block[16*lane+7+:8];
    end
    largest_exponent = largest;
  endfunction

  // The E2M1 code of x / S, where S = 2^(top - 2 - 127).
  function automatic logic [3:0] element(input logic [15:0] x, input logic [7:0] top, input logic ties_away);
    logic [7:0] gap;
    logic [15:0] aligned;
    logic [5:0] eighths, tipped;
    logic [2:0] size;

    // A subnormal has the exponent 1 and no leading one. From 8 places on, all bits are sticky.
    gap = top - (x[14:7] == 8'd0 ? 8'd1 : x[14:7]);
    aligned = {x[14:7] != 8'd0, x[6:0], 8'd0} >> (gap > 8'd8 ? 8'd8 : gap);

    // |x / S| is below 8, and every midpoint is a multiple of 1/4. The last bit here is sticky.
    eighths = {aligned[15:11], aligned[10:0] != 11'd0};
    tipped = eighths | {5'd0, ties_away};

    // On a midpoint the even code wins (2.2), and above 6 the code saturates (2.3).
    if (tipped > 6'd40) size = 3'd7;  // 5
    else if (eighths >= 6'd28) size = 3'd6;  // 3.5
    else if (tipped > 6'd20) size = 3'd5;  // 2.5
    else if (eighths >= 6'd14) size = 3'd4;  // 1.75
    else if (tipped > 6'd10) size = 3'd3;  // 1.25
    else if (eighths >= 6'd6) size = 3'd2;  // 0.75
    else if (tipped > 6'd2) size = 3'd1;  // 0.25
    else size = 3'd0;
    element = {x[15], size};  // a zero keeps its sign (2.4)
  endfunction

  // E2M1's emax is 2, and E8M0 ends at 2^-127. A NaN or an infinity marks its whole block (3.3).
  wire [7:0] largest = largest_exponent(in_data);
  wire [7:0] top = largest < 8'd2 ? 8'd2 : largest;
  wire finite = largest != 8'hFF;

  always_ff @(posedge clk) begin
    out_valid <= in_valid && !reset;
    out_scale <= finite ? top - 8'd2 : 8'hFF;
    for (int lane = 0; lane < LANES; lane++) begin
      out_codes[4*lane+:4] <= finite ? element(in_data[16*lane+:16], top, lane == faulty_lane) : 4'd0;
    end
  end

endmodule
