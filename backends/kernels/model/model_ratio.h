/* ---- G, the factor that a whole operand shares (6.3), in exact arithmetic ---- */

/* The product of `above` over that of `below`, times 2^place. Each of them is a float32's significand.
 * `is_real` is 0 where the specification gives G no value, and `is_zero` 1 where that value is 0. */
typedef struct {
  rq_u32 above[RQ_RATIO_FACTORS], below[RQ_RATIO_FACTORS];
  int aboves, belows, place, is_real, is_zero;
} rq_ratio;

RQ_FN rq_ratio rq_ratio_one(void) {
  const rq_ratio one = {{0}, {0}, 0, 0, 0, 1, 0};
  return one;
}

RQ_FN void rq_ratio_times(rq_ratio *r, rq_u32 bits) {
  const rq_number x = rq_unpack(bits, rq_float32());
  r->is_real &= bits < RQ_INFINITY;
  r->is_zero |= !x.size;
  r->above[r->aboves++] = (rq_u32)x.size;
  r->place += x.place;
}

RQ_FN void rq_ratio_over(rq_ratio *r, rq_u32 bits) {
  const rq_number x = rq_unpack(bits, rq_float32());
  r->is_real &= bits && bits < RQ_INFINITY;
  r->below[r->belows++] = (rq_u32)x.size;
  r->place -= x.place;
}

/* A term of a sum that rq_ratio_apply is to finish. The sum starts at RQ_RATIO_PLACE, so nothing is cut. */
RQ_FN void rq_ratio_add(const rq_ratio *r, rq_sum *sum, rq_number x) {
  x.place += r->place;
  rq_sum_add(sum, x);
}

/* Multiply the sum by a real ratio, and round it to odd. Its last place lies at least three bits below that of any
 * float32, so neither adding a float32 nor rounding to one can tell it from the exact quotient. */
RQ_FN void rq_ratio_apply(const rq_ratio *r, rq_sum *sum) {
  int lost = 0;
  rq_sum_carry(sum);
  for (int n = 0; n < r->aboves; n++) {
    for (int i = 0; i < RQ_LIMBS; i++) sum->limbs[i] *= r->above[n];
    rq_sum_carry(sum);
  }
  for (int n = 0; n < r->belows; n++) { /* each rounds down, and so they do together */
    const rq_i64 divisor = r->below[n];
    rq_i64 rest = 0;
    for (int i = RQ_LIMBS - 1; i >= 0; i--) {
      const rq_i64 part = rest * 0x100000000ll + sum->limbs[i];
      sum->limbs[i] = part / divisor - (part % divisor < 0);
      rest = part - sum->limbs[i] * divisor;
    }
    lost |= rest != 0;
  }
  sum->limbs[0] |= lost;
}

/* rne(G) of 7.9. */
RQ_FN rq_u32 rq_ratio_nearest(const rq_ratio *r) {
  rq_sum sum;
  if (!r->is_real) return RQ_NAN;
  rq_sum_start(&sum, RQ_RATIO_PLACE);
  rq_ratio_add(r, &sum, rq_integer(1, 0));
  rq_ratio_apply(r, &sum);
  return rq_pattern(rq_finish_one(rq_sum_end(&sum), rq_ieee(rq_float32())), rq_float32(), 0);
}
