// Adds the products of two MXFP8 E4M3 blocks to a float32 in each clock cycle, with a latency of one.
// It is one fused step of spec/7-matrix-units.md, clause 7.5. With WINDOW = 25 it has the bits of the
// accumulator b200. Lane 0 is in the lowest bits.
`timescale 1ns / 1ps

module mxfp8_dot #(
    parameter int LANES  = 32,
    parameter int WINDOW = 25   // the bits that a term keeps below the largest exponent
) (
    input  logic               clk,
    input  logic               reset,
    input  logic               in_valid,
    input  logic [8*LANES-1:0] a_codes,
    input  logic [        7:0] a_scale,
    input  logic [8*LANES-1:0] b_codes,
    input  logic [        7:0] b_scale,
    input  logic [       31:0] addend,
    output logic               out_valid,
    output logic [       31:0] out_value
);

  // The window never goes below this exponent.
  localparam logic signed [9:0] FLOOR = -10'sd133;
  // A term is below 4 times 2^top, and there are LANES + 1 of them, with signs.
  localparam int SUM_BITS = WINDOW + 2 + $clog2(LANES + 1) + 1;

  // A subnormal has the exponent field 1 and no leading one.
  function automatic logic signed [9:0] unbiased(input logic [7:0] field, input logic [7:0] bias);
    unbiased = {2'd0, field == 8'd0 ? 8'd1 : field} - {2'd0, bias};
  endfunction

  // A significand with 23 fraction bits, `gap` binades below the top, in the window's last place.
  // Its size is cut before it gets its sign, so the cut is toward zero.
  function automatic logic [SUM_BITS-1:0] aligned(input logic negative, input logic [24:0] significand,
                                                  input logic [9:0] gap);
    logic [SUM_BITS-1:0] size;
    size = SUM_BITS'({significand, {WINDOW{1'b0}}} >> 23 >> gap);
    aligned = negative ? -size : size;
  endfunction

  // The float32 of sum * 2^(top - WINDOW), rounded toward zero. Overflow gives infinity, and a zero is +0 (7.4).
  function automatic logic [31:0] finished(input logic [SUM_BITS-1:0] sum, input logic signed [9:0] top);
    logic [SUM_BITS-1:0] size;
    logic [SUM_BITS+22:0] significand;
    logic signed [9:0] place, exponent;
    size = sum[SUM_BITS-1] ? -sum : sum;
    place = top - 10'(WINDOW);
    exponent = -10'sd126;
    for (int i = 0; i < SUM_BITS; i++) begin
      if (size[i] && place + 10'(i) > -10'sd126) exponent = place + 10'(i);
    end
    significand = {size, 23'd0} >> (exponent - place);
    if (significand == '0) finished = 32'd0;
    else if (exponent > 10'sd127) finished = {sum[SUM_BITS-1], 8'hFF, 23'd0};
    else finished = {sum[SUM_BITS-1], significand[23] ? exponent[7:0] + 8'd127 : 8'd0, significand[22:0]};
  endfunction

  function automatic logic [31:0] dot(input logic [8*LANES-1:0] a, b, input logic [7:0] a_s, b_s, input logic [31:0] c);
    logic [6:0] x, y;
    logic [8*LANES-1:0] products;
    logic [10*LANES-1:0] exponents;
    logic signed [9:0] of_scales, of_c, exponent, top;
    logic [SUM_BITS-1:0] sum;
    logic nan;

    // Multiply, and find the largest exponent. Products are not normalised, and a zero has no exponent (7.3).
    nan = a_s == 8'hFF || b_s == 8'hFF || c[30:0] > 31'h7F800000;
    of_scales = {2'd0, a_s} + {2'd0, b_s} - 10'd254;
    of_c = unbiased(c[30:23], 8'd127);
    top = c[30:0] != 31'd0 ? of_c : FLOOR;
    for (int lane = 0; lane < LANES; lane++) begin
      x = a[8*lane+:7];
      y = b[8*lane+:7];
      nan = nan || x == 7'h7F || y == 7'h7F;
      exponent = unbiased({4'd0, x[6:3]}, 8'd7) + unbiased({4'd0, y[6:3]}, 8'd7) + of_scales;
      exponents[10*lane+:10] = exponent;
      products[8*lane+:8] = {4'd0, x[6:3] != 4'd0, x[2:0]} * {4'd0, y[6:3] != 4'd0, y[2:0]};
      if (products[8*lane+:8] != 8'd0 && exponent > top) top = exponent;
    end

    // Align every term to it, and add.
    sum = aligned(c[31], {1'b0, c[30:23] != 8'd0, c[22:0]}, top - of_c);
    for (int lane = 0; lane < LANES; lane++) begin
      sum = sum + aligned(a[8*lane+7] ^ b[8*lane+7], {products[8*lane+:8], 17'd0}, top - exponents[10*lane+:10]);
    end

    // E4M3 has no infinity, so only the addend can be one.
    dot = nan ? 32'h7FFFFFFF : c[30:23] == 8'hFF ? c : finished(sum, top);
  endfunction

  always_ff @(posedge clk) begin
    out_valid <= in_valid && !reset;
    out_value <= dot(a_codes, b_codes, a_scale, b_scale, addend);
  end

endmodule
