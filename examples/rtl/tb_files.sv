// Drives the unit with a golden set, checks every result, and writes dumps for `refquant verify`.
//
//   +golden=DIR   the set, which must be the one whose params.svh was compiled in (build/golden)
//   +dumps=DIR    where the dumps are written (build)
//
// For a cast, delete every line that has "scale" in it, in either case. The rest still works.
`timescale 1ns / 1ps

module tb_files;
  `include "params.svh"

  localparam int RESET_CYCLES = 2;
  localparam int MAX_LATENCY = 100;
  localparam int MAX_LISTED = 10;

  logic clk = 0, reset = 1, in_valid = 0;
  logic [RQ_INPUT_WIDTH-1:0] in_data = '0;
  wire out_valid;
  wire [RQ_CODES_WIDTH-1:0] out_codes;
  wire [RQ_SCALES_WIDTH-1:0] out_scale;

  // Put your own unit here. It may have any latency up to MAX_LATENCY, and must keep the order.
  mxfp4_quantizer #(.LANES(RQ_LANES)) unit (.*);

  // Simulators carry on after a short or missing file. So each word has a spare top bit, which loading clears.
  logic [RQ_INPUT_WIDTH:0] inputs[0:RQ_COUNT-1];
  logic [RQ_CODES_WIDTH:0] codes[0:RQ_COUNT-1];
  logic [RQ_SCALES_WIDTH:0] scales[0:RQ_COUNT-1];

  string golden, dumps;
  int manifest, codes_dump;
  int scales_dump;
  int received = 0, mismatches = 0;

  task automatic require_loaded(input string name, input logic spare_bit);
    if (spare_bit) $fatal(1, "FAIL: %s of %s is missing or has fewer than %0d vectors", name, golden, RQ_COUNT);
  endtask

  task automatic load;
    inputs[RQ_COUNT-1] = '1;
    $readmemh({golden, "/input.hex"}, inputs);
    require_loaded("input.hex", inputs[RQ_COUNT-1][RQ_INPUT_WIDTH]);
    codes[RQ_COUNT-1] = '1;
    $readmemh({golden, "/codes.hex"}, codes);
    require_loaded("codes.hex", codes[RQ_COUNT-1][RQ_CODES_WIDTH]);
    scales[RQ_COUNT-1] = '1;
    $readmemh({golden, "/scales.hex"}, scales);
    require_loaded("scales.hex", scales[RQ_COUNT-1][RQ_SCALES_WIDTH]);
  endtask

  function automatic int open_dump(input string name);
    int file;
    file = $fopen({dumps, "/", name}, "w");
    if (file == 0) $fatal(1, "FAIL: cannot write %s in %s", name, dumps);
    return file;
  endfunction

  task automatic mismatch(input string text);
    mismatches++;
    if (mismatches <= MAX_LISTED) $display("%s", text);
  endtask

  // !== makes an x or a z a mismatch.
  task automatic check(input int vector);
    logic [RQ_INPUT_BITS-1:0] given;
    logic [RQ_CODES_BITS-1:0] expected, actual;
    logic [RQ_SCALES_WIDTH-1:0] scale;
    scale = scales[vector][RQ_SCALES_WIDTH-1:0];
    if (out_scale !== scale) mismatch($sformatf("vector %0d scale: expected %h, got %h", vector, scale, out_scale));
    if (out_codes !== codes[vector][RQ_CODES_WIDTH-1:0]) begin
      for (int lane = 0; lane < RQ_LANES; lane++) begin
        expected = codes[vector][RQ_CODES_BITS*lane+:RQ_CODES_BITS];
        actual = out_codes[RQ_CODES_BITS*lane+:RQ_CODES_BITS];
        given = inputs[vector][RQ_INPUT_BITS*lane+:RQ_INPUT_BITS];
        if (actual !== expected)
          mismatch($sformatf("vector %0d lane %0d: input %h, expected %h, got %h", vector, lane, given, expected, actual));
      end
    end
  endtask

  // Inputs change while the clock is low, and outputs are read just before it rises, as a register would.
  task automatic cycle;
    #5;
    if (!reset && out_valid !== 1'b0) begin
      if (out_valid !== 1'b1) $fatal(1, "FAIL: out_valid is unknown after %0d results", received);
      $fdisplay(codes_dump, "%h", out_codes);
      $fdisplay(scales_dump, "%h", out_scale);
      if (received < RQ_COUNT) check(received);
      received++;
    end
    clk = 1;
    #5 clk = 0;
  endtask

  initial begin
    if (!$value$plusargs("golden=%s", golden)) golden = "build/golden";
    if (!$value$plusargs("dumps=%s", dumps)) dumps = "build";
    manifest = $fopen({dumps, "/manifest.json"}, "r");
    if (manifest != 0) $fatal(1, "FAIL: the dumps would overwrite the golden set in %s", dumps);
    if (RQ_REVERSE_LANES != 0 || RQ_ELEMENT_PER_LINE != 0) $fatal(1, "FAIL: this testbench needs the default layout");
    codes_dump  = open_dump("codes.hex");
    scales_dump = open_dump("scales.hex");
    load();

    repeat (RESET_CYCLES) cycle();
    reset = 0;
    in_valid = 1;
    for (int vector = 0; vector < RQ_COUNT; vector++) begin
      in_data = inputs[vector][RQ_INPUT_WIDTH-1:0];
      cycle();
    end
    in_valid = 0;
    repeat (MAX_LATENCY) cycle();

    // $fatal, because $error leaves Icarus's exit status at 0.
    $fclose(codes_dump);
    $fclose(scales_dump);
    if (received != RQ_COUNT) $fatal(1, "FAIL: %0d results for %0d vectors", received, RQ_COUNT);
    if (mismatches != 0) $fatal(1, "FAIL: %0d mismatches in %0d vectors", mismatches, RQ_COUNT);
    $display("PASS: %0d vectors", RQ_COUNT);
    $finish;
  end
endmodule
