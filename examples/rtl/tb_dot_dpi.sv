// Makes up its own dot products, and asks the C model for the answers through DPI-C.
//
//   +count=N   the number of vectors (20000)
`timescale 1ns / 1ps

module tb_dot_dpi #(
    parameter int WINDOW = 25
);
  `include "model.svh"

  localparam int LANES = 32;

  logic clk = 0, reset = 0, in_valid = 1;
  logic [8*LANES-1:0] a_codes = '0, b_codes = '0;
  logic [7:0] a_scale = '0, b_scale = '0;
  logic [31:0] addend = '0;
  wire out_valid;
  wire [31:0] out_value;

  mxfp8_dot #(.LANES(LANES), .WINDOW(WINDOW)) unit (.*);

  // NaN is kept rare, since two in five vectors of arbitrary bits would hold one.
  function automatic logic [7:0] random_code();
    return {1'($urandom), $urandom_range(4095) == 0 ? 7'h7F : 7'($urandom_range(126))};
  endfunction

  // Some blocks are nearly all zeros. Some repeat one code, which gives the largest sums.
  function automatic logic [8*LANES-1:0] random_codes();
    int kind = $urandom_range(3);
    logic [7:0] common = kind == 0 ? 8'd0 : random_code();
    for (int lane = 0; lane < LANES; lane++) begin
      random_codes[8*lane+:8] = kind >= 2 || $urandom_range(31) == 0 ? random_code() : common;
    end
  endfunction

  // Its exponent is near the products', so that neither hides the other.
  function automatic logic [31:0] random_addend();
    int exponent = int'(a_scale) + int'(b_scale) - 127 + int'($urandom_range(50)) - 30;
    return {1'($urandom), exponent < 0 ? 8'd0 : exponent > 254 ? 8'd254 : 8'(exponent), 23'($urandom)};
  endfunction

  int count;
  logic [31:0] expected;

  initial begin
    if (!$value$plusargs("count=%d", count)) count = 20000;
    if (count < 1) $fatal(1, "FAIL: +count must be at least 1");
    if (rq_model_self_test() != 0) $fatal(1, "FAIL: the C model fails its self-test");

    for (int vector = 0; vector < count; vector++) begin
      a_codes = random_codes();
      b_codes = random_codes();
      a_scale = 8'($urandom);
      b_scale = 8'($urandom);
      addend  = random_addend();
      #5 clk = 1;
      #5 clk = 0;
      expected = rq_model_dot(a_codes, a_scale, b_codes, b_scale, addend);
      if (out_valid !== 1'b1) $fatal(1, "FAIL: vector %0d has no result", vector);
      if (out_value !== expected)
        $fatal(1, "FAIL: vector %0d: operands %h %h %h %h %h, expected %h, got %h", vector, a_codes, a_scale, b_codes,
               b_scale, addend, expected, out_value);
    end
    $display("PASS: %0d vectors", count);
    $finish;
  end
endmodule
