// A map for Yosys's techmap. SystemVerilog leaves some results of these cells undefined, and Yosys's own
// map gives them whatever value is cheapest. Here they become an explicit x, which the proof leaves free.

// A select outside its vector.
(* techmap_celltype = "$shiftx" *)
module select_or_x (A, B, Y);
  parameter A_SIGNED = 0, B_SIGNED = 0, A_WIDTH = 1, B_WIDTH = 1, Y_WIDTH = 1;
  input [A_WIDTH-1:0] A;
  input [B_WIDTH-1:0] B;
  output [Y_WIDTH-1:0] Y;
  wire [Y_WIDTH-1:0] bits, within_range;
  \$shift #(.A_SIGNED(0), .B_SIGNED(B_SIGNED), .A_WIDTH(A_WIDTH), .B_WIDTH(B_WIDTH), .Y_WIDTH(Y_WIDTH))
      of_bits (.A(A), .B(B), .Y(bits)), of_ones (.A({A_WIDTH{1'b1}}), .B(B), .Y(within_range));
  assign Y = bits | ~within_range & {Y_WIDTH{1'bx}};
endmodule

// A division by zero.
(* techmap_celltype = "$div $mod" *)
module quotient_or_x (A, B, Y);
  parameter A_SIGNED = 0, B_SIGNED = 0, A_WIDTH = 1, B_WIDTH = 1, Y_WIDTH = 1, _TECHMAP_CELLTYPE_ = "";
  input [A_WIDTH-1:0] A;
  input [B_WIDTH-1:0] B;
  output [Y_WIDTH-1:0] Y;
  wire [Y_WIDTH-1:0] result;
  if (_TECHMAP_CELLTYPE_ == "$div")
    \$div #(.A_SIGNED(A_SIGNED), .B_SIGNED(B_SIGNED), .A_WIDTH(A_WIDTH), .B_WIDTH(B_WIDTH), .Y_WIDTH(Y_WIDTH))
        divider (.A(A), .B(B), .Y(result));
  else
    \$mod #(.A_SIGNED(A_SIGNED), .B_SIGNED(B_SIGNED), .A_WIDTH(A_WIDTH), .B_WIDTH(B_WIDTH), .Y_WIDTH(Y_WIDTH))
        divider (.A(A), .B(B), .Y(result));
  assign Y = |B ? result : {Y_WIDTH{1'bx}};
endmodule

// Two arms of a `unique` or `parallel_case` statement that match at once.
(* techmap_celltype = "$pmux" *)
module one_arm_or_x (A, B, S, Y);
  parameter WIDTH = 1, S_WIDTH = 1;
  input [WIDTH-1:0] A;
  input [WIDTH*S_WIDTH-1:0] B;
  input [S_WIDTH-1:0] S;
  output [WIDTH-1:0] Y;
  wire [WIDTH-1:0] result;
  wire [S_WIDTH:0] earlier;
  \$pmux #(.WIDTH(WIDTH), .S_WIDTH(S_WIDTH)) arms (.A(A), .B(B), .S(S), .Y(result));
  assign earlier[0] = 1'b0;
  genvar arm;
  for (arm = 0; arm < S_WIDTH; arm = arm + 1) assign earlier[arm+1] = earlier[arm] | S[arm];
  assign Y = |(S & earlier[S_WIDTH-1:0]) ? {WIDTH{1'bx}} : result;
endmodule
