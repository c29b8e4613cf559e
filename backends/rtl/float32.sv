// float32 arithmetic on bit patterns. A model gets only the functions that it reaches.

function automatic [31:0] rq_abs(input [31:0] u);
  rq_abs = u & 32'h7fffffff;
endfunction

function automatic rq_is_nan(input [31:0] u);
  rq_is_nan = (u & 32'h7fffffff) > 32'h7f800000;
endfunction

function automatic rq_is_finite(input [31:0] u);
  rq_is_finite = (u & 32'h7fffffff) < 32'h7f800000;
endfunction

function automatic rq_is_zero(input [31:0] u);
  rq_is_zero = (u & 32'h7fffffff) == 32'h0;
endfunction

// An unsigned integer in the order of the values, with -0 below +0.
function automatic [31:0] rq_rank(input [31:0] u);
  rq_rank = u[31] ? ~u : u | 32'h80000000;
endfunction

// u < v, which is false with a NaN, and for two zeros.
function automatic rq_less(input [31:0] u, input [31:0] v);
  /* verilator no_inline_task */
  rq_less = rq_rank(u) < rq_rank(v) && !rq_is_nan(u) && !rq_is_nan(v) && !rq_is_zero(u | v);
endfunction

// The smaller, with -0 below +0; NaN if either is [3.10].
function automatic [31:0] rq_min(input [31:0] u, input [31:0] v);
  /* verilator no_inline_task */
  rq_min = rq_is_nan(u) || rq_is_nan(v) ? 32'h7fc00000 : rq_rank(u) < rq_rank(v) ? u : v;
endfunction

// The larger, with -0 below +0; NaN if either is [3.10].
function automatic [31:0] rq_max(input [31:0] u, input [31:0] v);
  /* verilator no_inline_task */
  rq_max = rq_is_nan(u) || rq_is_nan(v) ? 32'h7fc00000 : rq_rank(u) > rq_rank(v) ? u : v;
endfunction

// u, or v where u is 0 [3.10].
function automatic [31:0] rq_nonzero(input [31:0] u, input [31:0] v);
  rq_nonzero = rq_is_zero(u) ? v : u;
endfunction

// u, or +0 where its magnitude is below v [3.10].
function automatic [31:0] rq_flush(input [31:0] u, input [31:0] v);
  rq_flush = rq_less(rq_abs(u), v) ? 32'h0 : u;
endfunction

// A finite magnitude above zero as {exponent, significand}, with the leading one in the significand's top bit.
// The exponent is biased, and in two's complement: a subnormal's is below 1.
function automatic [35:0] rq_unpack(input [30:0] size);
  logic [23:0] s;
  logic [4:0] zeros;
  s = {1'b0, size[22:0]};
  zeros[4] = s[23:8] == 16'd0;  s = zeros[4] ? s << 16 : s;
  zeros[3] = s[23:16] == 8'd0;  s = zeros[3] ? s << 8 : s;
  zeros[2] = s[23:20] == 4'd0;  s = zeros[2] ? s << 4 : s;
  zeros[1] = s[23:22] == 2'd0;  s = zeros[1] ? s << 2 : s;
  zeros[0] = !s[23];            s = zeros[0] ? s << 1 : s;
  rq_unpack = size[30:23] == 8'd0 ? {12'd1 - {7'd0, zeros}, s} : {4'd0, size[30:23], 1'b1, size[22:0]};
endfunction

// The nearest float32, ties to even, with subnormals and overflow to infinity [3.1]. The exponent is as from
// rq_unpack. The significand has its leading one on top, 24 more bits, and one that is set if any later one is.
function automatic [31:0] rq_round(input sign, input [11:0] exponent, input [25:0] significand);
  /* verilator no_inline_task */
  logic tiny, half;
  logic [11:0] shift;
  logic [23:0] kept;
  logic [25:0] rest;
  logic [30:0] size;
  tiny = exponent[11] || exponent == 12'd0;
  shift = tiny ? 12'd1 - exponent : 12'd0;
  {kept, half, rest} = {significand, 25'd0} >> (shift > 12'd25 ? 5'd25 : shift[4:0]);
  size = {tiny ? 8'd0 : exponent[7:0], kept[22:0]} + {30'd0, half && (rest != 26'd0 || kept[0])};
  rq_round = {sign, kept[23] && exponent > 12'd254 ? 31'h7f800000 : size};
endfunction

// steps * 2^power, with the power in two's complement.
function automatic [31:0] rq_from_integer(input sign, input [22:0] steps, input [11:0] power);
  /* verilator no_inline_task */
  logic [11:0] exponent;
  logic [23:0] significand;
  {exponent, significand} = rq_unpack({8'd0, steps});
  rq_from_integer = rq_round(sign, exponent + power + 12'd149, {significand, 2'd0});
  if (steps == 23'd0) rq_from_integer = {sign, 31'd0};
endfunction

// u * v, given what it is when both are finite and not zero.
function automatic [31:0] rq_product(input [31:0] u, input [31:0] v, input [31:0] ordinary);
  logic zero, infinite;
  zero = u[30:0] == 31'd0 || v[30:0] == 31'd0;
  infinite = u[30:23] == 8'hff || v[30:23] == 8'hff;
  if (u[30:0] > 31'h7f800000 || v[30:0] > 31'h7f800000 || (zero && infinite)) rq_product = 32'h7fc00000;
  else if (zero || infinite) rq_product = {u[31] ^ v[31], zero ? 31'd0 : 31'h7f800000};
  else rq_product = ordinary;
endfunction

// u / v, given what it is when both are finite and not zero.
function automatic [31:0] rq_quotient(input [31:0] u, input [31:0] v, input [31:0] ordinary);
  logic [30:0] inverse;
  inverse = v[30:0] == 31'd0 ? 31'h7f800000 : v[30:0] == 31'h7f800000 ? 31'd0 : v[30:0];
  rq_quotient = rq_product(u, {v[31], inverse}, ordinary);
endfunction

// u * v, where v is a power of two, zero, infinite or NaN [3.1].
function automatic [31:0] rq_mul_power(input [31:0] u, input [31:0] v);
  /* verilator no_inline_task */
  logic [11:0] exponent;
  logic [23:0] significand;
  {exponent, significand} = rq_unpack(u[30:0]);
  exponent = exponent + 12'(rq_unpack(v[30:0]) >> 24) - 12'd127;
  rq_mul_power = rq_product(u, v, rq_round(u[31] ^ v[31], exponent, {significand, 2'd0}));
endfunction

// u / v, where v is a power of two, zero, infinite or NaN [3.1].
function automatic [31:0] rq_div_power(input [31:0] u, input [31:0] v);
  /* verilator no_inline_task */
  logic [11:0] exponent;
  logic [23:0] significand;
  {exponent, significand} = rq_unpack(u[30:0]);
  exponent = exponent - 12'(rq_unpack(v[30:0]) >> 24) + 12'd127;
  rq_div_power = rq_quotient(u, v, rq_round(u[31] ^ v[31], exponent, {significand, 2'd0}));
endfunction

// u + v [3.1].
function automatic [31:0] rq_add(input [31:0] u, input [31:0] v);
  /* verilator no_inline_task */
  logic [31:0] major, minor;
  logic [7:0] exponent, gap;
  logic [53:0] aligned;
  logic [27:0] sum, term;
  logic [4:0] zeros;
  {major, minor} = u[30:0] >= v[30:0] ? {u, v} : {v, u};
  exponent = major[30:23] == 8'd0 ? 8'd1 : major[30:23];
  gap = exponent - (minor[30:23] == 8'd0 ? 8'd1 : minor[30:23]);
  aligned = {minor[30:23] != 8'd0, minor[22:0], 30'd0} >> (gap > 8'd30 ? 5'd30 : gap[4:0]);
  term = {1'b0, aligned[53:28], aligned[27:0] != 28'd0};
  sum = {1'b0, major[30:23] != 8'd0, major[22:0], 3'd0};
  sum = major[31] == minor[31] ? sum + term : sum - term;
  zeros[4] = sum[27:12] == 16'd0;  sum = zeros[4] ? sum << 16 : sum;
  zeros[3] = sum[27:20] == 8'd0;   sum = zeros[3] ? sum << 8 : sum;
  zeros[2] = sum[27:24] == 4'd0;   sum = zeros[2] ? sum << 4 : sum;
  zeros[1] = sum[27:26] == 2'd0;   sum = zeros[1] ? sum << 2 : sum;
  zeros[0] = !sum[27];             sum = zeros[0] ? sum << 1 : sum;
  rq_add = rq_round(major[31], {4'd0, exponent} + 12'd1 - {7'd0, zeros}, {sum[27:3], sum[2:0] != 3'd0});
  if (!sum[27]) rq_add = {u[31] && v[31], 31'd0};
  if (exponent == 8'hff) rq_add = major[22:0] != 23'd0 || (u ^ v) == 32'h80000000 ? 32'h7fc00000 : major;
endfunction

// u - v [3.1].
function automatic [31:0] rq_sub(input [31:0] u, input [31:0] v);
  rq_sub = rq_add(u, v ^ 32'h80000000);
endfunction

// u, limited to the largest finite float32 of its sign [3.10, step 3].
function automatic [31:0] rq_limited(input [31:0] u);
  rq_limited = rq_is_finite(u) ? u : {u[31], 31'h7f7fffff};
endfunction

function automatic [31:0] rq_from_bfloat16(input [15:0] u);
  rq_from_bfloat16 = {u, 16'd0};
endfunction

function automatic [31:0] rq_from_float16(input [15:0] u);
  if (u[14:10] == 5'd0) rq_from_float16 = rq_from_integer(u[15], {13'd0, u[9:0]}, -12'd24);
  else rq_from_float16 = {u[15], u[14:10] == 5'd31 ? 8'hff : {3'd0, u[14:10]} + 8'd112, u[9:0], 13'd0};
endfunction

// u, with one pattern for every NaN [3.9].
function automatic [31:0] rq_to_float32(input [31:0] u);
  rq_to_float32 = rq_is_nan(u) ? 32'h7fc00000 : u;
endfunction

// Ties to even, overflow to infinity, and one pattern for every NaN [3.9].
function automatic [15:0] rq_to_bfloat16(input [31:0] u);
  rq_to_bfloat16 = rq_is_nan(u) ? 16'h7fc0 : u[31:16] + {15'd0, u[15] && (u[14:0] != 15'd0 || u[16])};
endfunction

// Ties to even, overflow to infinity, and one pattern for every NaN [3.9].
function automatic [15:0] rq_to_float16(input [31:0] u);
  /* verilator no_inline_task */
  logic tiny, half;
  logic [7:0] shift;
  logic [10:0] kept;
  logic [23:0] rest;
  logic [14:0] size;
  tiny = u[30:23] < 8'd113;
  shift = tiny ? 8'd113 - u[30:23] : 8'd0;
  {kept, half, rest} = {1'b1, u[22:0], 12'd0} >> (shift > 8'd12 ? 4'd12 : shift[3:0]);
  size = {kept[10] ? u[27:23] - 5'd16 : 5'd0, kept[9:0]} + {14'd0, half && (rest != 24'd0 || kept[0])};
  rq_to_float16 = rq_is_nan(u) ? 16'h7e00 : {u[31], u[30:23] > 8'd142 ? 15'h7c00 : size};
endfunction
