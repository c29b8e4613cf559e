// ---- The arithmetic of G [6.3] ----

// x / y for a y that is live, with the status of x. It is rounded to odd, and keeps at least 27 bits.
function automatic number_t quotient(input number_t x, y);
  number_t above, below;
  size_t rest;
  logic [26:0] bits;
  above = round_at(x, log2_of(x) - PLACE_BITS'(SIZE_BITS - 2), TOWARD_ZERO);
  below = round_at(y, log2_of(y) - PLACE_BITS'(SIZE_BITS - 2), TOWARD_ZERO);
  rest = size_of(above);
  bits = 0;
  for (int i = 0; i < 27; i++) begin
    bits = {bits[25:0], rest >= below[SIZE_BITS-1:0]};
    rest = (bits[0] ? rest - below[SIZE_BITS-1:0] : rest) << 1;
  end
  quotient = {status_of(x), x[NEGATIVE] != y[NEGATIVE], place_of(above) - place_of(below) - PLACE_BITS'(27),
              SIZE_BITS'({bits, rest != 0})};
endfunction

// The same for any two values, with the zeros, infinities and NaNs of IEEE 754.
function automatic number_t over(input number_t x, y);
  number_t inverse, found;
  inverse = {kind(has(y, NAN), has(y, ZERO), has(y, INFINITE), y[NEGATIVE]), y[NEGATIVE:0]};
  found = quotient(x, y);
  over = {status_of(times(x, inverse)), found[NEGATIVE:SIZE_BITS], has(y, LIVE) ? size_of(found) : SIZE_BITS'(0)};
endfunction

// rne: to float32, with no flags.
function automatic number_t rne(input number_t x);
  rne = without_flags(finish_ieee(x, 23, -126));
endfunction

// x as a factor of G, which has no value unless each is finite and not negative. A NaN then stands for it.
function automatic number_t checked(input number_t x, input logic may_be_zero);
  logic is_real;
  is_real = has(x, LIVE) ? !x[NEGATIVE] : may_be_zero && has(x, ZERO);
  checked = value(11'd0, !is_real, 1'b0, 1'b0, place_of(x), size_of(x));
endfunction

// 1, with the kind of x. As a factor it changes only the kind of a product.
function automatic number_t kind_of(input number_t x);
  kind_of = {status_of(x), ONE[NEGATIVE:0]};
endfunction

// The sum times x, with the status that it has.
function automatic number_t multiplied(input number_t sum, x);
  number_t found;
  found = times(sum, x);
  multiplied = {status_of(sum), found[NEGATIVE:0]};
endfunction
