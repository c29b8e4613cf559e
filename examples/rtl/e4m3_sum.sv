// The exact sum of the products of E4M3 codes, as an integer that counts 2^-18 (spec/7-matrix-units.md, clause
// 7.11). Scales and rounding are left to the next stage. It has no clock, and lane 0 is in the lowest bits.
`timescale 1ns / 1ps

module e4m3_sum #(
    parameter int LANES = 32,
    parameter int SUM_BITS = 43
) (
    input  logic [ 8*LANES-1:0] a_codes,
    input  logic [ 8*LANES-1:0] b_codes,
    output logic [SUM_BITS-1:0] sum,      // means nothing if nan is set
    output logic                nan
);

  // |x| is significand * 2^(shift - 9). A NaN is read as if it were 480.
  function automatic logic [7:0] significand(input logic [6:0] x);
    significand = {4'd0, x[6:3] != 4'd0, x[2:0]};
  endfunction

  function automatic logic [4:0] shift(input logic [3:0] field);
    shift = field == 4'd0 ? 5'd0 : {1'b0, field} - 5'd1;
  endfunction

  function automatic logic [SUM_BITS:0] nan_and_sum(input logic [8*LANES-1:0] a, b);
    logic [7:0] x, y;
    logic [SUM_BITS-1:0] product, total;
    logic any_nan;
    total   = '0;
    any_nan = 1'b0;
    for (int lane = 0; lane < LANES; lane++) begin
      x = a[8*lane+:8];
      y = b[8*lane+:8];
      product = SUM_BITS'(significand(x[6:0])) * SUM_BITS'(significand(y[6:0])) << (shift(x[6:3]) + shift(y[6:3]));
      total = total + (x[7] != y[7] ? -product : product);
      any_nan = any_nan || x[6:0] == 7'h7F || y[6:0] == 7'h7F;
    end
    nan_and_sum = {any_nan, total};
  endfunction

  assign {nan, sum} = nan_and_sum(a_codes, b_codes);

endmodule
