// The quantizer of mxfp4_quantizer.sv in three stages, with an asynchronous reset that is active low:
// the largest exponent of each group of lanes, then that of the block, then the codes.
//
// FAULT plants a fault for `make prove` to find.
//   1  Lane 13 is wrong for one input in 2^30.
//   2  The largest exponent skips a register, so that the scale is one stage ahead of its data.
`timescale 1ns / 1ps

module mxfp4_pipeline #(
    parameter int LANES = 32,  // a multiple of GROUPS
    parameter int FAULT = 0
) (
    input  logic                clk,
    input  logic                rst_n,
    input  logic                in_valid,
    input  logic [16*LANES-1:0] in_data,
    output logic                out_valid,
    output logic [ 4*LANES-1:0] out_codes,
    output logic [         7:0] out_scale
);
  localparam int GROUPS = 4;
  localparam int GROUP_LANES = LANES / GROUPS;

  function automatic logic [7:0] larger(input logic [7:0] u, input logic [7:0] v);
    larger = u > v ? u : v;
  endfunction

  function automatic logic [7:0] largest_exponent(input logic [16*GROUP_LANES-1:0] group);
    largest_exponent = 8'd0;
    for (int lane = 0; lane < GROUP_LANES; lane++) largest_exponent = larger(largest_exponent, group[16*lane+7+:8]);
  endfunction

  // The magnitude code of x / 2^(top - 2 - 127). Each of the five binades that reach a code has its own row.
  function automatic logic [2:0] magnitude(input logic [14:0] x, input logic [7:0] top);
    logic [7:0] field, gap;
    logic [6:0] f;
    // A subnormal is moved up by as many as three places. Below that it is under 1/4, even at the least scale.
    field = x[14:7] != 8'd0 ? x[14:7] : x[6] ? 8'd0 : x[5] ? -8'd1 : -8'd2;
    f = x[14:7] != 8'd0 ? x[6:0] : x[6] ? x[6:0] << 1 : x[5] ? x[6:0] << 2 : x[6:0] << 3;
    gap = top - field;
    if (x[14:4] == 11'd0 || (x[14:7] == 8'd0 && top > 8'd8)) magnitude = 3'd0;
    else if (gap == 8'd0) magnitude = f > 7'd32 ? 3'd7 : 3'd6;  // from 4
    else if (gap == 8'd1) magnitude = f >= 7'd96 ? 3'd6 : f > 7'd32 ? 3'd5 : 3'd4;  // from 2
    else if (gap == 8'd2) magnitude = f >= 7'd96 ? 3'd4 : f > 7'd32 ? 3'd3 : 3'd2;  // from 1
    else if (gap == 8'd3) magnitude = f >= 7'd64 ? 3'd2 : 3'd1;  // from 1/2
    else magnitude = gap == 8'd4 && f != 7'd0 ? 3'd1 : 3'd0;  // from 1/4
  endfunction

  logic valid_1, valid_2;
  always_ff @(posedge clk or negedge rst_n) begin
    if (!rst_n) {valid_1, valid_2, out_valid} <= 3'd0;
    else {valid_1, valid_2, out_valid} <= {in_valid, valid_1, valid_2};
  end

  // Stage 1. Here and below, a register keeps its value while no block passes.
  logic [16*LANES-1:0] data_1;
  logic [8*GROUPS-1:0] exponents_1;
  always_ff @(posedge clk) begin
    if (in_valid) begin
      data_1 <= in_data;
      for (int group = 0; group < GROUPS; group++) begin
        exponents_1[8*group+:8] <= largest_exponent(in_data[16*GROUP_LANES*group+:16*GROUP_LANES]);
      end
    end
  end

  // Stage 2.
  wire [7:0] largest_1 = larger(
      larger(exponents_1[7:0], exponents_1[15:8]), larger(exponents_1[23:16], exponents_1[31:24])
  );
  logic [16*LANES-1:0] data_2;
  logic [7:0] largest_2;
  always_ff @(posedge clk) begin
    if (valid_1) {data_2, largest_2} <= {data_1, largest_1};
  end

  // Stage 3.
  wire [7:0] largest = FAULT == 2 ? largest_1 : largest_2;
  wire [7:0] top = larger(largest, 8'd2);
  wire finite = largest != 8'hFF;
  wire rare = FAULT == 1 && data_2[16*(13%LANES)+:15] == 15'h3E9D && data_2[16*(14%LANES)+:15] == 15'h2A51;
  always_ff @(posedge clk) begin
    if (valid_2) begin
      out_scale <= finite ? top - 8'd2 : 8'hFF;
      for (int lane = 0; lane < LANES; lane++) begin
        out_codes[4*lane+:4] <= {4{finite}} & {data_2[16*lane+15], magnitude(data_2[16*lane+:15], top)}
            ^ {3'd0, rare && lane == 13 % LANES};
      end
    end
  end

endmodule
