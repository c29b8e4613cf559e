// ---- Numbers ----

// A number is {status, negative, place, size}, and stands for size * 2^place with that sign.
localparam int NEGATIVE = PLACE_BITS + SIZE_BITS, NUMBER_BITS = 12 + NEGATIVE;
typedef logic [NUMBER_BITS-1:0] number_t;
typedef logic [10:0] status_t;
typedef logic signed [PLACE_BITS-1:0] place_t;
typedef logic [SIZE_BITS-1:0] size_t;
typedef logic signed [SIZE_BITS-1:0] total_t;

// A status holds the flags of all that led to the number [7.10], and the number's kind. A sum has the kind
// of each of its addends, until it is finished. A NaN and an infinity have the size 0.
localparam status_t INEXACT = 11'h001, UNDERFLOW = 11'h002, OVERFLOW = 11'h004, INVALID = 11'h010;
localparam status_t NAN = 11'h020, PLUS_INFINITY = 11'h040, MINUS_INFINITY = 11'h080;
localparam status_t PLUS_ZERO = 11'h100, MINUS_ZERO = 11'h200, LIVE = 11'h400;
localparam status_t FLAGS = INEXACT | UNDERFLOW | OVERFLOW | INVALID;
localparam status_t INFINITE = PLUS_INFINITY | MINUS_INFINITY, ZERO = PLUS_ZERO | MINUS_ZERO;
localparam number_t ONE = {LIVE, {NEGATIVE{1'b0}}, 1'b1};

function automatic status_t status_of(input number_t x);
  status_of = x[NUMBER_BITS-1:NEGATIVE+1];
endfunction

function automatic place_t place_of(input number_t x);
  place_of = x[NEGATIVE-1:SIZE_BITS];
endfunction

function automatic size_t size_of(input number_t x);
  size_of = x[SIZE_BITS-1:0];
endfunction

function automatic total_t signed_size(input number_t x);
  signed_size = x[NEGATIVE] ? -x[SIZE_BITS-1:0] : x[SIZE_BITS-1:0];
endfunction

function automatic logic has(input number_t x, input status_t any);
  has = |(x[NUMBER_BITS-1:NEGATIVE+1] & any);
endfunction

function automatic status_t kind(input logic nan, infinite, zero, negative);
  kind = nan      ? NAN
       : infinite ? (negative ? MINUS_INFINITY : PLUS_INFINITY)
       : zero     ? (negative ? MINUS_ZERO : PLUS_ZERO)
       : LIVE;
endfunction

// One value, from its parts.
function automatic number_t value(input status_t flags, input logic nan, infinite, negative,
                                  input place_t place, input size_t size);
  value = {flags | kind(nan, infinite, size == 0, negative), negative, place, nan || infinite ? SIZE_BITS'(0) : size};
endfunction

// The sum total * 2^place, given the union of its addends' statuses.
function automatic number_t summed(input status_t status, input total_t total, input place_t place);
  summed = {status, total[SIZE_BITS-1], place, total[SIZE_BITS-1] ? -total : total};
endfunction

// The exact product. Zero times infinity gives infinities of both signs, as a NaN may yet be a factor.
function automatic number_t times(input number_t x, y);
  status_t of_x, of_y, both, status;
  logic negative, undefined;
  of_x = status_of(x);
  of_y = status_of(y);
  both = of_x | of_y;
  negative = x[NEGATIVE] != y[NEGATIVE];
  undefined = (of_x & INFINITE) == INFINITE || (of_y & INFINITE) == INFINITE || (|(both & INFINITE) && |(both & ZERO));
  status = kind(|(both & NAN), |(both & INFINITE), |(both & ZERO), negative);
  status = status | (both & FLAGS) | (undefined ? INFINITE : 11'd0);
  times = {status, negative, place_of(x) + place_of(y), size_of(x) * size_of(y)};
endfunction

// The same, with a multiplier no wider than the scales need.
function automatic number_t scaled(input number_t x, scales);
  scaled = times(x, {scales[NUMBER_BITS-1:SIZE_BITS], SIZE_BITS'(scales[SCALES_DIGITS-1:0])});
endfunction

function automatic number_t without_flags(input number_t x);
  without_flags = {status_of(x) & ~FLAGS, x[NEGATIVE:0]};
endfunction

// Infinities of both signs make a NaN [7.4], which is invalid unless there was a NaN already [7.10].
function automatic number_t settled(input number_t x);
  status_t status;
  status = status_of(x);
  status = (status & (NAN | INFINITE)) == INFINITE ? status | NAN | INVALID : status;
  settled = {status, x[NEGATIVE:SIZE_BITS], |(status & (NAN | INFINITE)) ? SIZE_BITS'(0) : x[SIZE_BITS-1:0]};
endfunction
