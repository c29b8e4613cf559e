/* From a tile's elements and factors to packed codes, or under RQ_FAKE to the values of those codes. */

/* Under RQ_FAKE, the factors of an element's value follow its own. */
#define RQ_ALL_FACTORS (RQ_FACTORS + RQ_FAKE * RQ_DECODE_FACTORS)

RQ_LOOP void rq_value_factor_tile(const rq_facts *restrict of, rq_u32 (*restrict factors)[RQ_BUFFER], int count) {
  for (int i = 0; i < rq_padded(count); i++) {
    rq_u32 f[RQ_DECODE_FACTORS];
    rq_value_factors((rq_stored_scale)of->scale[i], RQ_HAS_ZERO ? (rq_stored_zero)of->zero[i] : 0, of->g, of->A, f);
    for (int k = 0; k < RQ_DECODE_FACTORS; k++) factors[k][i] = f[k];
  }
}

RQ_FN rq_i64 rq_result_bytes(rq_i64 count) { return RQ_FAKE ? count * (rq_i64)sizeof(rq_output) : rq_packed_bytes(count); }

/* Each array goes on to the end of a run. */
typedef struct {
  const rq_input *x;
  const rq_u32 *factors; /* from rq_spread_to_runs */
  int in_groups;
  const rq_u32 *random;
  const char *next; /* what the following item will read */
} rq_tile;

/* The code of y, or under RQ_FAKE that code's value q. */
RQ_FN rq_u32 rq_cast_element(rq_u32 y, const rq_u32 *f) {
#if RQ_PLAIN_CAST
  (void)f;
  return RQ_FAKE ? rq_quick_value(y, rq_element_cast()) : rq_quick_code(y, rq_element_cast());
#else
  return RQ_FAKE ? rq_element_value(rq_element_code(y, f)) : rq_element_code(y, f);
#endif
}

/* Each step has a loop of its own, as a processor overlaps more turns of a short loop. */
RQ_FN void rq_finish_run(const rq_input *restrict x, const rq_u32 *restrict factors, const int in_groups,
                         const rq_u32 *restrict random, rq_u8 *restrict out) {
  rq_u32 v[RQ_RUN] RQ_ALIGNED;
  if (sizeof(rq_input) != 4) for (int i = 0; i < RQ_RUN; i++) v[i] = rq_load(x[i]);
  RQ_EACH_ELEMENT(factors, RQ_FACTORS, in_groups, v[i] = rq_element_input(sizeof(rq_input) == 4 ? x[i] : v[i], f))
#if RQ_STOCHASTIC
  for (int i = 0; i < RQ_RUN; i++) v[i] = rq_round_at_random(v[i], random[i], rq_element_cast().format);
#endif
#if RQ_PLAIN_CAST && !RQ_FAKE && defined(RQ_AVX)
  if (rq_can_cast_to_bytes(rq_element_cast())) {
    rq_vi bytes[RQ_RUN / RQ_BYTES];
    for (int i = 0; i < RQ_RUN; i++) v[i] = rq_cleaned(v[i], rq_element_cast());
    RQ_UNROLL for (int i = 0; i < RQ_RUN / RQ_BYTES; i++) bytes[i] = rq_cast_to_bytes(v + i * RQ_BYTES, rq_element_cast());
    rq_pack_bytes(bytes, out, RQ_BITS);
    return;
  }
#endif
#if defined(RQ_THRESHOLDS) && defined(RQ_AVX)
  static const float thresholds[16] = {RQ_THRESHOLDS};
  for (int i = 0; i < RQ_RUN; i += RQ_N) rq_put(v + i, rq_count_below((rq_vf)rq_get(v + i), thresholds));
  if (RQ_FAKE) for (int i = 0; i < RQ_RUN; i++) v[i] = rq_element_value(v[i]);
#else
  RQ_EACH_ELEMENT(factors, RQ_FACTORS, in_groups, v[i] = rq_cast_element(v[i], f))
#endif
#if RQ_FAKE
  RQ_EACH_ELEMENT(factors + RQ_FACTORS * RQ_BUFFER, RQ_DECODE_FACTORS, in_groups, v[i] = rq_value_of(v[i], f))
  for (int i = 0; i < RQ_RUN; i++) ((rq_output *)out)[i] = rq_store(v[i]);
#else
  rq_pack_run(v, out, RQ_BITS);
#endif
  (void)random;
}

RQ_LOOP void rq_finish_tile(const rq_tile *tile, rq_u8 *out, int count) {
  const rq_tile t = *tile;
  rq_output last[RQ_RUN] RQ_ALIGNED; /* a run that the tile does not fill */
  for (int i = 0; i < count; i += RQ_RUN) {
    rq_u8 *to = i + RQ_RUN <= count ? out + rq_result_bytes(i) : (rq_u8 *)last;
    rq_prefetch_run(t.next, i, count, RQ_SOURCE_BYTES);
    rq_prefetch_results(to, (int)rq_result_bytes(RQ_RUN));
    if (t.in_groups) rq_finish_run(t.x + i, t.factors + i / RQ_GROUP, 1, t.random + RQ_STOCHASTIC * i, to);
    else rq_finish_run(t.x + i, t.factors + i, 0, t.random + RQ_STOCHASTIC * i, to);
  }
  if (count % RQ_RUN) {
    const rq_i64 done = rq_result_bytes(count & -RQ_RUN), bytes = rq_result_bytes(count) - done;
    RQ_COPY(out + done, last, (rq_u64)bytes);
    if (!RQ_FAKE && count * RQ_BITS % 8) out[done + bytes - 1] &= (1 << count * RQ_BITS % 8) - 1;
  }
}
