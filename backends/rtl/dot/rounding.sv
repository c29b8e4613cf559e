// ---- Exponents, cuts and exact sums [7.2] ----

localparam int TIES_EVEN = 0, TIES_AWAY = 1, TIES_ZERO = 2, TOWARD_ZERO = 3, TOWARD_POSITIVE = 4, TOWARD_NEGATIVE = 5;
localparam int TO_ODD = 6;

function automatic place_t larger(input place_t x, y);
  larger = x > y ? x : y;
endfunction

// floor(log2 |x|), by bisection. It is NO_EXPONENT if the size is 0.
function automatic place_t log2_of(input number_t x);
  size_t size;
  place_t top;
  logic above;
  size = size_of(x);
  top = 0;
  for (int i = $clog2(SIZE_BITS) - 1; i >= 0; i--) begin
    above = size >> 2 ** i != 0;
    size = above ? size >> 2 ** i : size;
    top = {top[PLACE_BITS-2:0], above};
  end
  log2_of = size[0] ? place_of(x) + top : NO_EXPONENT;
endfunction

// x as a multiple of 2^place. It keeps its status, and is inexact too if its value changes.
// With TOWARD_ZERO this is chop, and with TOWARD_NEGATIVE it is down.
function automatic number_t round_at(input number_t x, input place_t place, input int mode);
  place_t gap;
  logic [SIZE_BITS:0] halves;
  size_t kept;
  logic half, rest, away;
  gap = place - place_of(x);
  halves = {size_of(x), 1'b0};
  {kept, half} = gap < 0 ? halves << -gap : halves >> gap;
  rest = gap > 0 && (halves & ~({(SIZE_BITS + 1){1'b1}} << gap)) != 0;
  away = mode == TIES_EVEN       ? half && (rest || kept[0])
       : mode == TIES_AWAY       ? half
       : mode == TIES_ZERO       ? half && rest
       : mode == TOWARD_POSITIVE ? (half || rest) && !x[NEGATIVE]
       : mode == TOWARD_NEGATIVE ? (half || rest) && x[NEGATIVE]
       : mode == TO_ODD && (half || rest) && !kept[0];
  round_at = {status_of(x) | (half || rest ? INEXACT : 11'd0), x[NEGATIVE], place, kept + SIZE_BITS'(away)};
endfunction

// x + y, rounded to odd so far below its leading bit that no later rounding can tell it from the exact sum.
// A size is four bits wider than any addend, so the larger one is never cut, nor one that could cancel it.
function automatic number_t add(input number_t x, y);
  place_t place;
  total_t total;
  place = larger(log2_of(x), log2_of(y)) - PLACE_BITS'(SIZE_BITS - 3);
  total = signed_size(round_at(x, place, TO_ODD)) + signed_size(round_at(y, place, TO_ODD));
  add = summed(status_of(x) | status_of(y), total, place);
endfunction
