/* The exact dot product (spec 6.4 and 6.5), from a float64 matrix product that may have been rounded. It follows
 * sums.h. A term is q * S: a float64 of at most 32 significant bits, and a multiple of 2^-284 below 2^256. */

/* What is still to do for a result. exact.py does the last two. */
enum { RQ_DONE, RQ_ROUND_ESTIMATE, RQ_ADD_AGAIN };

/* A row's length as a vector, and that over the lowest bit set in any of its terms. They are NaN if a term is. */
typedef struct {
  double norm, span;
} rq_measure;

/* G of both operands together, rounded to float64; and whether that is exact. */
typedef struct {
  double value, is_exact;
} rq_factor;

RQ_FN rq_u64 rq_wide_bits(double x) { rq_u64 bits; RQ_COPY(&bits, &x, 8); return bits; }
RQ_FN double rq_wide(rq_u64 bits) { double x; RQ_COPY(&x, &bits, 8); return x; }
RQ_FN double rq_wide_power(int e) { return rq_wide((rq_u64)(e + 1023) << 52); }

/* A float64 that is not subnormal, with an odd size. */
RQ_FN rq_number rq_from_wide(double x) {
  const rq_u64 bits = rq_wide_bits(x), fraction = bits & 0xFFFFFFFFFFFFFull, size = fraction | 1ull << 52;
  const int field = (int)(bits >> 52 & 0x7FF), negative = (int)(bits >> 63), zeros = __builtin_ctzll(size);
  if (field == 0x7FF) return rq_special(fraction ? RQ_NOT_A_NUMBER : RQ_PLUS_INFINITY + negative);
  return rq_number_of(field ? size >> zeros : 0, field - 1075 + zeros, negative, RQ_FINITE);
}

RQ_FN rq_u32 rq_rounded(rq_number x) {
  return rq_pattern(rq_finish(x, RQ_NOT_MINUS_ZERO, rq_ieee(rq_float32())), rq_float32(), 0);
}

RQ_LOOP rq_measure rq_measure_row(const double *terms, rq_i64 length) {
  double squares[4] = {0}, norm;
  rq_i64 k = 0, least = 0x7FF0000000000000ll;
  for (; k + 4 <= length; k += 4)
    for (int j = 0; j < 4; j++) squares[j] += terms[k + j] * terms[k + j];
  for (; k < length; k++) squares[0] += terms[k] * terms[k];
  for (k = 0; k < length; k++) {
    const rq_u64 size = rq_wide_bits(terms[k]) & ~(1ull << 63);
    const rq_i64 lowest = (rq_i64)(size << 12 ? rq_wide_bits(rq_wide(size) - rq_wide(size & (size - 1))) : size);
    least = rq_least(least, size ? lowest : 0x7FF0000000000000ll);
  }
  norm = __builtin_sqrt(squares[0] + squares[1] + squares[2] + squares[3]);
  return (rq_measure){norm, norm / rq_wide((rq_u64)least)};
}

rq_i64 rq_measure_rows(const double *terms, rq_i64 first, rq_i64 end, rq_i64 length, rq_measure *measures) {
  const rq_mode mode = rq_enter();
  for (rq_i64 row = first; row < end; row++) measures[row] = rq_measure_row(terms + row * length, length);
  rq_leave(mode);
  return 0;
}

/* Whether all of factor * (sum +- error) + c rounds to one float32, which is then *result. */
RQ_FN int rq_is_settled(double sum, double error, double factor, double c, rq_u32 *result) {
  const double scaled = factor * sum, estimate = scaled + c;
  const double doubt = factor * error + (__builtin_fabs(scaled) + __builtin_fabs(c)) * 0x1p-49;
  *result = rq_bits((float)(estimate + doubt + 0.0));
  return *result == rq_bits((float)(estimate - doubt + 0.0)) && doubt < __builtin_inf();
}

/* A result near a tie, whose sum is known. */
RQ_FN int rq_from_exact_sum(double sum, rq_factor g, double c, rq_u32 *result) {
  const rq_number s = rq_from_wide(sum), factor = rq_from_wide(g.value);
  if (s.size && (!g.is_exact || rq_top_bit(s.size) + rq_top_bit(factor.size) > 54)) return RQ_ROUND_ESTIMATE;
  *result = rq_rounded(rq_plus(rq_times(s, factor), rq_from_wide(c)));
  return RQ_DONE;
}

/* A result from its terms, added in fixed point. */
RQ_LOOP int rq_from_terms(const double *a, const double *b, rq_i64 length, rq_factor g, double c, rq_u32 *result) {
  const rq_number factor = rq_from_wide(g.value);
  rq_number addend = rq_from_wide(c), s;
  int special = addend.special;
  double size = 0;
  rq_sum sum;
  rq_sum_start(&sum, -568);
  for (rq_i64 k = 0; k < length; k++) {
    rq_number p = rq_times(rq_from_wide(a[k]), rq_from_wide(b[k]));
    special |= p.special;
    if (p.size >> 63) { /* too long for an rq_number */
      rq_sum_add(&sum, rq_number_of(1, p.place + 63, p.negative, RQ_FINITE));
      p.size -= 1ull << 63;
    }
    rq_sum_add(&sum, p);
  }
  if (special) return *result = rq_rounded(rq_special(special)), RQ_DONE;
  if (g.is_exact && factor.size == 1) {
    addend.place -= factor.place;
    rq_sum_add(&sum, addend);
    return *result = rq_rounded(rq_times(rq_sum_end(&sum), factor)), RQ_DONE;
  }
  s = rq_sum_end(&sum);
  if (!s.size) return *result = rq_rounded(addend), RQ_DONE;
  for (int i = 0; i < RQ_LIMBS; i++) size += (double)sum.limbs[i] * rq_wide_power(sum.place + 32 * i);
  return rq_is_settled(s.negative ? -size : size, size * 0x1p-50, g.value, c, result) ? RQ_DONE : RQ_ADD_AGAIN;
}

/* One row of results. In whatever order K products are added, the error is below K * 2^-53 times the product of
 * the two norms. There is none if that product is below 2^53 of the lowest bits. */
RQ_LOOP rq_i64 rq_settle_row(const double *a, rq_measure of_a, const double *b, const rq_measure *of_b, rq_i64 length,
                             rq_i64 columns, rq_factor g, const double *sums, const float *addend, rq_u32 *results, rq_u8 *left) {
  const double error = of_a.norm * (double)(length + 2) * 0x1p-52;
  rq_i64 count = 0;
  for (rq_i64 j = 0; j < columns; j++) {
    const int exact = of_a.span * of_b[j].span < 0x1p52;
    const double c = addend[j], norms = error * of_b[j].norm;
    if (rq_is_settled(sums[j], exact ? 0 : norms, g.value, c, &results[j])) left[j] = RQ_DONE;
    else if (of_a.norm != of_a.norm || of_b[j].norm != of_b[j].norm || c != c) results[j] = RQ_NAN, left[j] = RQ_DONE;
    else if (norms < __builtin_inf() && !rq_is_finite(rq_bits(addend[j]))) results[j] = rq_bits(addend[j]), left[j] = RQ_DONE;
    else if (exact) left[j] = (rq_u8)rq_from_exact_sum(sums[j], g, c, &results[j]);
    else left[j] = (rq_u8)rq_from_terms(a, b + j * length, length, g, c, &results[j]);
    count += left[j] != RQ_DONE;
  }
  return count;
}

/* Row i of the results is row rows[2 i] of `a` by the rows of `b` from rows[2 i + 1] on. Returns how many are left. */
rq_i64 rq_settle_rows(const rq_i64 *rows, rq_i64 first, rq_i64 end, rq_i64 columns, rq_i64 length, const rq_factor *g,
                      const double *a, const rq_measure *of_a, const double *b, const rq_measure *of_b, const double *sums,
                      const float *addend, rq_u32 *results, rq_u8 *left) {
  const rq_mode mode = rq_enter();
  rq_i64 count = 0;
  for (rq_i64 i = first, at = first * columns; i < end; i++, at += columns) {
    const rq_i64 u = rows[2 * i], v = rows[2 * i + 1];
    count += rq_settle_row(a + u * length, of_a[u], b + v * length, of_b + v, length, columns, *g, sums + at, addend + at,
                           results + at, left + at);
  }
  rq_leave(mode);
  return count;
}
