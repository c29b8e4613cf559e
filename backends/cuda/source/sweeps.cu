/* Each fast path of shortcuts.cuh against the plain arithmetic, on every input. sweeps.py defines the rq_plain_*
 * casts. A thread takes one batch of cases, and adds the number that differ to `differences`. */

#define RQ_SWEEP(name, batch_size, differs)                             \
  RQ_KERNEL name(rq_u32 batches, rq_u32 step, rq_u64 *differences) {    \
    if (rq_thread() * step >= batches) return;                          \
    const rq_u32 batch = (rq_u32)rq_thread() * step;                    \
    rq_u32 count = 0;                                                   \
    for (rq_u32 i = 0; i < batch_size; i++) count += differs(batch, i); \
    if (count) atomicAdd(differences, (rq_u64)count);                   \
  }

/* Every float32 but NaN, which the kernels keep away from these casts. */
RQ_FN rq_u32 rq_number(rq_u32 batch, rq_u32 i) { return rq_is_nan(batch << 12 | i) ? 0 : batch << 12 | i; }

RQ_FN rq_u32 rq_fp4_differs(rq_u32 batch, rq_u32 i) {
  const rq_u32 y = rq_number(batch, i);
  return rq_fp4_anchored(y) != RQ_FP4_ANCHOR + (rq_plain_e2m1(y) & 7);
}

/* The upper lane gets the opposite sign, so that swapped lanes differ. */
RQ_FN rq_u32 rq_e4m3_differs(rq_u32 batch, rq_u32 i) {
  const rq_u32 y = rq_number(batch, i);
  return rq_fp8_pair<RQ_E4M3>(y, y ^ RQ_SIGN) != (rq_plain_e4m3(y) | rq_plain_e4m3(y ^ RQ_SIGN) << 8);
}

RQ_FN rq_u32 rq_e5m2_differs(rq_u32 batch, rq_u32 i) {
  const rq_u32 y = rq_number(batch, i);
  return rq_fp8_pair<RQ_E5M2>(y, y ^ RQ_SIGN) != (rq_plain_e5m2(y) | rq_plain_e5m2(y ^ RQ_SIGN) << 8);
}

RQ_FN rq_u32 rq_fp4_pair_differs(rq_u32 batch, rq_u32 i) {
  const rq_u32 y = rq_number(batch, i);
  return rq_fp4_pair(y, y ^ RQ_SIGN) != (rq_plain_e2m1(y) | rq_plain_e2m1(y ^ RQ_SIGN) << 4);
}

RQ_FN rq_u32 rq_narrow_differs(rq_u32 batch, rq_u32 i) {
  const rq_u32 v = rq_number(batch, i), opposite = v ^ RQ_SIGN;
  return (rq_narrow_pair<true>(v, opposite) != (rq_to_float16(v) | rq_to_float16(opposite) << 16)) |
         (rq_narrow_pair<false>(v, opposite) != (rq_to_bfloat16(v) | rq_to_bfloat16(opposite) << 16));
}

RQ_FN rq_u32 rq_float16_differs(rq_u32 batch, rq_u32) {
  const rq_u32 fast = rq_widen_float16((rq_u16)batch), plain = rq_from_float16(batch);
  return rq_is_nan(plain) ? !rq_is_nan(fast) : fast != plain;
}

/* Every significand of d, and every one of float16, which include those of bfloat16. */
RQ_FN rq_u32 rq_reciprocal_differs(rq_u32 batch, rq_u32 i) {
  const rq_u32 d = RQ_ONE | batch, x = RQ_ONE | i << 13;
  return rq_quotient(x, rq_prepare(d)) != rq_div(x, d);
}

/* Every 16-bit x, as bfloat16 and as float16, against divisors of every exponent. The last one is infinity. */
RQ_FN rq_u32 rq_range_differs(rq_u32 batch, rq_u32 i) {
  const rq_u32 fraction = batch % 4 == 1 ? batch * 0x9E3779B1u >> 9 : batch % 4 == 0 ? 0x7FFFFF : (batch % 4 == 2) << 22;
  const rq_u32 d = rq_smaller(batch / 4 << 23 | fraction, RQ_INFINITY);
  const rq_u32 x = i >> 16 ? rq_from_float16(i & 0xFFFF) : rq_from_bfloat16(i);
  const rq_u32 fast = rq_quotient(x, rq_prepare(d)), plain = rq_div(x, d);
  const rq_i32 tiny = (rq_i32)rq_power_of_two(-30);
  const bool both_tiny = (rq_size(fast) <= tiny) & (rq_size(plain) <= tiny) & !((fast ^ plain) & RQ_SIGN);
  return rq_is_finite(x) & rq_can_divide((rq_u32)rq_size(x), d) & (fast != plain) & !both_tiny;
}

RQ_SWEEP(rq_sweep_fp4, 4096, rq_fp4_differs)
RQ_SWEEP(rq_sweep_e4m3, 4096, rq_e4m3_differs)
RQ_SWEEP(rq_sweep_e5m2, 4096, rq_e5m2_differs)
RQ_SWEEP(rq_sweep_fp4_pair, 4096, rq_fp4_pair_differs)
RQ_SWEEP(rq_sweep_narrow, 4096, rq_narrow_differs)
RQ_SWEEP(rq_sweep_float16, 1, rq_float16_differs)
RQ_SWEEP(rq_sweep_reciprocal, 1024, rq_reciprocal_differs)
RQ_SWEEP(rq_sweep_reciprocal_range, 131072, rq_range_differs)
