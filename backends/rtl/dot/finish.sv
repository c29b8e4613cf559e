// ---- finish: from a sum to a value of a float type [7.4] ----

localparam int OVERFLOW_INFINITY = 0, OVERFLOW_IEEE = 1, OVERFLOW_SATURATE = 2;
localparam int ZERO_EXACT = 0, ZERO_PLUS = 1, ZERO_IEEE = 2;

// The type has `fraction` bits and the least exponent `emin`, and the rest are the fields of 7.1.
// The result's place is its exp less `fraction`, as is that of a value which was read from its bits.
function automatic number_t finish_as(input number_t sum, input place_t fraction, emin, keep,
                                      input int rounding, overflow, zero, input logic flush);
  number_t s, rounded;
  status_t status, addends, flags;
  place_t top, exponent;
  logic [24:0] size;
  logic negative, carries, overflows, held, flushes, changed, tiny, minus_zero;
  s = settled(sum);
  status = status_of(s);
  s = {LIVE, s[NEGATIVE:0]};
  negative = |(status & INFINITE) ? |(status & MINUS_INFINITY) : s[NEGATIVE];

  // 1. Round.
  top = log2_of(s);
  exponent = larger(top, emin);
  rounded = round_at(s, exponent - keep, rounding);
  size = rounded[24:0] << (fraction - keep);
  carries = size >> fraction > 1;
  size = carries ? size >> 1 : size;
  exponent = carries ? exponent + 1 : exponent;

  // 2. Overflow gives infinity, or is held at the largest value.
  overflows = exponent > 1 - emin;
  held = overflow == OVERFLOW_SATURATE || (overflow == OVERFLOW_IEEE &&
         (rounding == TOWARD_ZERO || (negative ? rounding == TOWARD_POSITIVE : rounding == TOWARD_NEGATIVE)));
  size = overflows ? (25'd2 << fraction) - (25'd1 << (fraction - keep)) : size;
  exponent = overflows ? 1 - emin : exponent;

  // 3. Flush.
  flushes = flush && size != 0 && size >> fraction == 0;
  size = flushes ? 25'd0 : size;

  // 4. The sign of a zero.
  addends = status & ~FLAGS;
  minus_zero = zero == ZERO_PLUS ? 1'b0
             : size_of(s) != 0   ? negative
             : zero == ZERO_IEEE && (rounding == TOWARD_NEGATIVE ? addends != PLUS_ZERO : addends == MINUS_ZERO);
  negative = size == 0 && !(|(status & INFINITE)) ? minus_zero : negative;

  // The flags [7.10].
  changed = has(rounded, INEXACT) || overflows || flushes;
  tiny = top < emin;
  if (TINY_AFTER) tiny = tiny && size_of(round_at(s, emin - 1 - keep, rounding)) >> keep < 2;
  flags = (changed ? INEXACT : 11'd0) | (overflows ? OVERFLOW : 11'd0) | (changed && tiny ? UNDERFLOW : 11'd0);

  finish_as = value((status & FLAGS) | flags, |(status & NAN), |(status & INFINITE) || (overflows && !held), negative,
                    exponent - fraction, SIZE_BITS'(size));
endfunction

// As IEEE 754 rounds by default.
function automatic number_t finish_ieee(input number_t sum, input place_t fraction, emin);
  finish_ieee = finish_as(sum, fraction, emin, fraction, TIES_EVEN, OVERFLOW_IEEE, ZERO_IEEE, 1'b0);
endfunction
