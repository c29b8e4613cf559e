// Makes up its own stimulus, and asks the C model for the answers through DPI-C.
//
//   +count=N     the number of blocks (20000)
//   +dumps=DIR   where the stimulus is kept, as dpi_input.hex (build)
`timescale 1ns / 1ps

module tb_dpi;
  `include "model.svh"

  localparam int LANES = 32;

  logic clk = 0, reset = 0, in_valid = 1;
  logic [16*LANES-1:0] in_data = '0;
  wire out_valid;
  wire [4*LANES-1:0] out_codes;
  wire [7:0] out_scale;

  mxfp4_quantizer #(.LANES(LANES)) unit (.*);

  // Exponents lie a little below a common one, since a block of arbitrary bits is nearly all zero codes.
  function automatic logic [16*LANES-1:0] random_block();
    int top = $urandom_range(255);
    for (int lane = 0; lane < LANES; lane++) begin
      int exponent = top - int'($urandom_range(6));
      random_block[16*lane+:16] = {1'($urandom), exponent < 0 ? 8'd0 : 8'(exponent), 7'($urandom)};
    end
  endfunction

  // MXFP4 has no global scale, so g and A are given as 0.
  task automatic check(input int vector);
    int unsigned amax = 0, scale;
    for (int lane = 0; lane < LANES; lane++) amax = rq_model_amax(amax, 32'(in_data[16*lane+:16]));
    scale = rq_model_scale(amax, 0, 0);
    if (out_valid !== 1'b1) $fatal(1, "FAIL: vector %0d has no result", vector);
    if (out_scale !== 8'(scale)) $fatal(1, "FAIL: vector %0d scale: expected %h, got %h", vector, 8'(scale), out_scale);
    for (int lane = 0; lane < LANES; lane++) begin
      logic [15:0] x = in_data[16*lane+:16];
      logic [3:0] code = 4'(rq_model_code(32'(x), scale, 0, 0));
      if (out_codes[4*lane+:4] !== code)
        $fatal(1, "FAIL: vector %0d lane %0d: input %h, expected %h, got %h", vector, lane, x, code,
               out_codes[4*lane+:4]);
    end
  endtask

  string dumps;
  int count, stimulus;

  initial begin
    if (!$value$plusargs("count=%d", count)) count = 20000;
    if (!$value$plusargs("dumps=%s", dumps)) dumps = "build";
    if (count < 1) $fatal(1, "FAIL: +count must be at least 1");
    if (rq_model_self_test() != 0) $fatal(1, "FAIL: the C model fails its self-test");
    stimulus = $fopen({dumps, "/dpi_input.hex"}, "w");
    if (stimulus == 0) $fatal(1, "FAIL: cannot write the stimulus in %s", dumps);

    for (int vector = 0; vector < count; vector++) begin
      in_data = random_block();
      $fdisplay(stimulus, "%h", in_data);
      $fflush(stimulus);  // $fatal aborts without flushing
      #5 clk = 1;
      #5 clk = 0;
      check(vector);
    end
    $fclose(stimulus);
    $display("PASS: %0d vectors", count);
    $finish;
  end
endmodule
