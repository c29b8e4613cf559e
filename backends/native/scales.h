/* From the statistics of a tile's blocks to their scales, zero points and factors. Each loop is flat,
 * and goes on to the end of a group. */

/* What the caller has supplied for a tile's blocks, or null. */
typedef struct {
  const rq_stored_scale *scales;
  const rq_stored_zero *zeros;
} rq_given;

RQ_FN rq_given rq_given_from(rq_given all, rq_i64 at) {
  const rq_given part = {all.scales ? all.scales + at : 0, all.zeros ? all.zeros + at : 0};
  return part;
}

/* g and A for a row. `globals` has one pair, or a pair for each row, or is null if the recipe has no g. */
RQ_FN void rq_take_globals(rq_facts *of, const rq_u32 *globals, rq_row row) {
  of->g = RQ_HAS_GLOBAL ? globals[2 * RQ_ROW_GLOBAL * row.index] : 0;
  of->A = RQ_HAS_GLOBAL ? globals[2 * RQ_ROW_GLOBAL * row.index + 1] : 0;
}

RQ_FN void rq_keep_scale(rq_facts *of, int i, rq_known k) {
  of->scale[i] = k.scale;
  if (!RQ_SIMPLE) of->t[i] = k.t;
}

/* After a search, t is known already. */
RQ_LOOP void rq_scale_tile(rq_facts *restrict of, const rq_stored_scale *restrict given, int count) {
  if (given) {
    rq_stored_scale spare[RQ_BUFFER];
    const rq_stored_scale *own = rq_pad_tile(given, count, RQ_GROUP, sizeof *given, spare);
    for (int i = 0; i < rq_padded(count); i++) {
      rq_known k = rq_statistics(of, i);
      rq_give_scale(&k, own[i]);
      rq_keep_scale(of, i, k);
    }
    return;
  }
  for (int i = 0; i < rq_padded(count); i++) {
    rq_known k = rq_statistics(of, i);
    if (RQ_CANDIDATES > 1) rq_take_input(&k, of->t[i]);
    else rq_find_scale(&k, 0);
    rq_keep_scale(of, i, k);
  }
}

RQ_FN rq_known rq_with_scale(const rq_facts *of, int i) {
  rq_known k = RQ_SIMPLE ? rq_begin(of->g, of->A) : rq_statistics(of, i);
  rq_give_scale(&k, of->scale[i]);
  if (!RQ_SIMPLE) k.t = of->t[i];
  return k;
}

RQ_LOOP void rq_zero_tile(rq_facts *restrict of, const rq_stored_zero *restrict given, int count) {
  if (given) {
    rq_stored_zero spare[RQ_BUFFER];
    const rq_stored_zero *own = rq_pad_tile(given, count, RQ_GROUP, sizeof *given, spare);
    for (int i = 0; i < rq_padded(count); i++) of->zero[i] = own[i];
    return;
  }
  for (int i = 0; i < rq_padded(count); i++) {
    rq_known k = rq_with_scale(of, i);
    rq_find_zero(&k);
    of->zero[i] = k.zero;
  }
}

RQ_FN rq_known rq_with_zero(const rq_facts *of, int i) {
  rq_known k = rq_with_scale(of, i);
  if (RQ_HAS_ZERO) rq_give_zero(&k, of->zero[i]);
  return k;
}

RQ_LOOP void rq_factor_tile(const rq_facts *restrict of, rq_u32 (*restrict factors)[RQ_BUFFER], int count) {
  for (int i = 0; i < rq_padded(count); i++) {
    const rq_known k = rq_with_zero(of, i);
    rq_u32 f[RQ_FACTORS];
    rq_block_factors(&k, f);
    for (int n = 0; n < RQ_FACTORS; n++) factors[n][i] = f[n];
  }
}

static void rq_settle_blocks(rq_facts *of, rq_given given, rq_u32 (*factors)[RQ_BUFFER], int count) {
  rq_scale_tile(of, given.scales, count);
  if (RQ_HAS_ZERO) rq_zero_tile(of, given.zeros, count);
  rq_factor_tile(of, factors, count);
}
