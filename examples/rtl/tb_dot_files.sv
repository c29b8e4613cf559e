// Drives a dot unit with a golden set, and writes values.out for `refquant verify` to judge.
// It never reads the expected results, so a file that fails to load cannot turn into a pass.
//
//   +golden=DIR   the set, which must be the one whose params.svh was compiled in (build/golden)
//   +dumps=DIR    where the dump is written (build)
`timescale 1ns / 1ps

module tb_dot_files #(
    parameter int WINDOW = 25
);
  `include "params.svh"

  localparam int RESET_CYCLES = 2;
  localparam int MAX_LATENCY = 100;

  logic clk = 0, reset = 1, in_valid = 0;
  logic [RQ_A_CODES_WIDTH-1:0] a_codes = '0, all_a_codes[0:RQ_COUNT-1];
  logic [RQ_A_SCALES_WIDTH-1:0] a_scale = '0, all_a_scales[0:RQ_COUNT-1];
  logic [RQ_B_CODES_WIDTH-1:0] b_codes = '0, all_b_codes[0:RQ_COUNT-1];
  logic [RQ_B_SCALES_WIDTH-1:0] b_scale = '0, all_b_scales[0:RQ_COUNT-1];
  logic [RQ_ADDEND_WIDTH-1:0] addend = '0, all_addends[0:RQ_COUNT-1];
  wire out_valid;
  wire [RQ_VALUES_WIDTH-1:0] out_value;

  // Put your own unit here. It may have any latency up to MAX_LATENCY, and must keep the order.
  mxfp8_dot #(.LANES(RQ_LANES), .WINDOW(WINDOW)) unit (.*);

  string golden, dumps;
  int dump;

  // Inputs change while the clock is low, and outputs are read just before it rises, as a register would.
  task automatic cycle;
    #5;
    if (!reset && out_valid !== 1'b0) begin
      if (out_valid !== 1'b1) $fatal(1, "FAIL: out_valid is unknown");
      $fdisplay(dump, "%h", out_value);
    end
    clk = 1;
    #5 clk = 0;
  endtask

  initial begin
    if (!$value$plusargs("golden=%s", golden)) golden = "build/golden";
    if (!$value$plusargs("dumps=%s", dumps)) dumps = "build";
    if (RQ_REVERSE_LANES != 0 || RQ_ELEMENT_PER_LINE != 0) $fatal(1, "FAIL: this testbench needs the default layout");
    dump = $fopen({dumps, "/values.out"}, "w");
    if (dump == 0) $fatal(1, "FAIL: cannot write in %s", dumps);
    $readmemh({golden, "/a_codes.hex"}, all_a_codes);
    $readmemh({golden, "/a_scales.hex"}, all_a_scales);
    $readmemh({golden, "/b_codes.hex"}, all_b_codes);
    $readmemh({golden, "/b_scales.hex"}, all_b_scales);
    $readmemh({golden, "/addend.hex"}, all_addends);

    repeat (RESET_CYCLES) cycle();
    reset = 0;
    in_valid = 1;
    for (int vector = 0; vector < RQ_COUNT; vector++) begin
      a_codes = all_a_codes[vector];
      a_scale = all_a_scales[vector];
      b_codes = all_b_codes[vector];
      b_scale = all_b_scales[vector];
      addend  = all_addends[vector];
      cycle();
    end
    in_valid = 0;
    repeat (MAX_LATENCY) cycle();
    $fclose(dump);
    $finish;
  end
endmodule
