// Drives a unit without a clock with a golden set, and writes sum.out and special.out for `refquant verify` to judge.
// It never reads the expected results, so a file that fails to load cannot turn into a pass.
//
//   +golden=DIR   the set, which must be the one whose params.svh was compiled in (build/golden)
//   +dumps=DIR    where the dumps are written (build)
`timescale 1ns / 1ps

module tb_sum_files;
  `include "params.svh"

  logic [RQ_A_CODES_WIDTH-1:0] a_codes = '0, all_a_codes[0:RQ_COUNT-1];
  logic [RQ_B_CODES_WIDTH-1:0] b_codes = '0, all_b_codes[0:RQ_COUNT-1];
  wire [RQ_SUM_WIDTH-1:0] sum;
  wire nan;

  // Put your own unit here.
  e4m3_sum #(.LANES(RQ_LANES), .SUM_BITS(RQ_SUM_WIDTH)) unit (.*);

  string golden, dumps;
  int sum_dump, special_dump;

  initial begin
    if (!$value$plusargs("golden=%s", golden)) golden = "build/golden";
    if (!$value$plusargs("dumps=%s", dumps)) dumps = "build";
    if (RQ_REVERSE_LANES != 0 || RQ_ELEMENT_PER_LINE != 0) $fatal(1, "FAIL: this testbench needs the default layout");
    sum_dump = $fopen({dumps, "/sum.out"}, "w");
    special_dump = $fopen({dumps, "/special.out"}, "w");
    if (sum_dump == 0 || special_dump == 0) $fatal(1, "FAIL: cannot write in %s", dumps);
    $readmemh({golden, "/a_codes.hex"}, all_a_codes);
    $readmemh({golden, "/b_codes.hex"}, all_b_codes);

    for (int vector = 0; vector < RQ_COUNT; vector++) begin
      a_codes = all_a_codes[vector];
      b_codes = all_b_codes[vector];
      #10;
      $fdisplay(sum_dump, "%h", sum);
      $fdisplay(special_dump, "%h", nan);
    end
    $fclose(sum_dump);
    $fclose(special_dump);
    $finish;
  end
endmodule
