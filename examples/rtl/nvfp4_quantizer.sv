// Quantizes a block of bfloat16 (BITS = 16) or float32 (BITS = 32) values to NVFP4 under a global scale g.
// It is combinational, and its ports have the names that `refquant prove` looks for.
//
// The reference divides twice, and rounds each quotient to float32 before its cast. This unit has no divider.
// It multiplies the divisor by each midpoint between two codes, moved by half a float32 step to the side on
// which a tie would not go, and counts the products that the dividend reaches.
`timescale 1ns / 1ps

module nvfp4_quantizer #(
    parameter int LANES = 16,
    parameter int BITS  = 16
) (
    input  logic [BITS*LANES-1:0] i_input,
    input  logic [          31:0] i_global,
    output logic [   4*LANES-1:0] o_codes,
    output logic [           7:0] o_scales
);
  // A number here is {power, significand}: 10 bits in two's complement, and 24 with a leading one or all zero.
  function automatic logic [33:0] normal(input logic [9:0] power, input logic [23:0] steps);
    for (int shift = 16; shift > 0; shift = shift / 2) begin
      if (steps >> (24 - shift) == 24'd0) {power, steps} = {power - 10'(shift), steps << shift};
    end
    normal = {power, steps};
  endfunction

  function automatic logic [33:0] number(input logic [30:0] size);
    number = normal({2'd0, size[30:23] == 8'd0 ? 8'd1 : size[30:23]} - 10'd150, {size[30:23] != 8'd0, size[22:0]});
  endfunction

  // g * factor * 2^power, rounded to float32. An infinity is returned as zero: both make every quotient zero.
  function automatic logic [33:0] times_g(input logic [30:0] g, input logic [3:0] factor, input logic [9:0] power);
    logic [33:0] rounded;
    logic [27:0] product, rest;
    logic [24:0] kept;
    logic signed [9:0] unit, dropped;
    rounded = number(g);
    product = 28'(rounded[23:0]) * 28'(factor);
    unit = rounded[33:24] + power;
    dropped = product[27] ? 10'sd4 : product[26] ? 10'sd3 : product[25] ? 10'sd2 : product[24] ? 10'sd1 : 10'sd0;
    if (unit + dropped < -10'sd149) dropped = -10'sd149 - unit;
    {kept, rest} = 53'({product, 28'd0} >> dropped);
    kept = kept + 25'(rest[27] && (rest[26:0] != 27'd0 || kept[0]));
    rounded = kept[24] ? {10'(unit + dropped + 10'sd1), kept[24:1]} : normal(unit + dropped, kept[23:0]);
    times_g = $signed(rounded[33:24]) > 10'sd104 ? 34'd0 : rounded;
  endfunction

  // Whether u / v, in float32, casts to more than the code below the midpoint m * 2^place / 2^24 for an odd m.
  // `half` is half a float32 step there. A tie goes up if that code is odd.
  function automatic logic passes(input logic [55:0] u, input logic [23:0] v, input logic [4:0] m,
                                  input int place, input int half, input logic odd);
    logic [55:0] midpoint;
    midpoint = (56'(v) * 56'(m)) << place;
    passes = odd ? u >= midpoint - (56'(v) << half) : u > midpoint + (56'(v) << half);
  endfunction

  function automatic logic [6:0] e4m3_of_quotient(input logic [33:0] u, input logic [33:0] v);
    logic signed [9:0] binade;
    logic [55:0] top;
    logic [3:0] above_binade, above_zero;
    binade = u[33:24] - v[33:24] - 10'(u[23:0] < v[23:0]);
    top = u[23:0] < v[23:0] ? 56'(u[23:0]) << 1 : 56'(u[23:0]);
    {above_binade, above_zero} = 8'd0;
    for (int code = 0; code < 8; code++) begin
      if (passes(top << 24, v[23:0], 5'(17 + 2 * code), 20, 0, code % 2 == 1)) above_binade = 4'(code + 1);
      if (passes(top << 24 << 2'(binade + 10'sd10), v[23:0], 5'(1 + 2 * code), 24,
                 code > 3 ? 3 : code > 1 ? 2 : code, code % 2 == 1)) above_zero = 4'(code + 1);
    end
    if (!u[23] || !v[23] || binade < -10'sd10) e4m3_of_quotient = 7'd0;
    else if (binade < -10'sd6) e4m3_of_quotient = 7'(above_zero);
    else if (binade > 10'sd8 || (binade == 10'sd8 && above_binade > 4'd6)) e4m3_of_quotient = 7'h7E;
    else e4m3_of_quotient = {4'(binade + 10'sd7), 3'd0} + 7'(above_binade);
  endfunction

  function automatic logic [2:0] e2m1_of_quotient(input logic [33:0] u, input logic [33:0] v);
    logic signed [9:0] gap;
    logic [55:0] top;  // 4 * u, lined up with v
    gap = u[33:24] - v[33:24];
    top = 56'(u[23:0]) << 23 << 3'(gap + 10'sd3);
    if (!u[23] || !v[23] || gap < -10'sd3) e2m1_of_quotient = 3'd0;
    else if (gap > 10'sd3 || passes(top, v[23:0], 5'd5, 26, 4, 1'b0)) e2m1_of_quotient = 3'd7;  // 5
    else if (passes(top, v[23:0], 5'd7, 25, 3, 1'b1)) e2m1_of_quotient = 3'd6;  // 3.5
    else if (passes(top, v[23:0], 5'd5, 25, 3, 1'b0)) e2m1_of_quotient = 3'd5;  // 2.5
    else if (passes(top, v[23:0], 5'd7, 24, 2, 1'b1)) e2m1_of_quotient = 3'd4;  // 1.75
    else if (passes(top, v[23:0], 5'd5, 24, 2, 1'b0)) e2m1_of_quotient = 3'd3;  // 1.25
    else if (passes(top, v[23:0], 5'd3, 24, 1, 1'b1)) e2m1_of_quotient = 3'd2;  // 0.75
    else if (passes(top, v[23:0], 5'd1, 24, 0, 1'b0)) e2m1_of_quotient = 3'd1;  // 0.25
    else e2m1_of_quotient = 3'd0;
  endfunction

  function automatic logic [30:0] size_of(input logic [BITS*LANES-1:0] block, input int lane);
    size_of = 31'(block[BITS*lane+:BITS-1]) << (32 - BITS);
  endfunction

  function automatic logic [30:0] largest(input logic [BITS*LANES-1:0] block);
    largest = 31'd0;
    for (int lane = 0; lane < LANES; lane++) if (size_of(block, lane) > largest) largest = size_of(block, lane);
  endfunction

  wire [30:0] amax = largest(i_input);
  wire finite = amax[30:23] != 8'hFF;
  wire [6:0] scale = e4m3_of_quotient(number(amax), times_g(i_global[30:0], 4'd6, 10'd0));
  assign o_scales = finite ? {1'b0, scale} : 8'h7F;

  wire [3:0] field = o_scales[6:3];
  wire [33:0] divisor = times_g(
      i_global[30:0], {field != 4'd0, o_scales[2:0]}, {6'd0, field == 4'd0 ? 4'd1 : field} - 10'd10
  );
  for (genvar lane = 0; lane < LANES; lane++) begin : g_lane
    wire [2:0] size = e2m1_of_quotient(number(size_of(i_input, lane)), divisor);
    assign o_codes[4*lane+:4] = finite ? {i_input[BITS*lane+BITS-1], size} : 4'd0;
  end

endmodule
