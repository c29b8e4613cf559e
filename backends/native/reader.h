/* The x of a recipe, a tile at a time: the input, after any transform (3.18). A tile is made of the transform's
 * whole runs. float64 is narrowed here, once, so rq_input is then float32. */

#if RQ_TRANSFORM

/* Elements that are transformed at a time: whole runs, and whole vectors. */
#define RQ_BATCH 256

RQ_FN rq_input rq_as_input(rq_u32 x) { return (rq_input)RQ_TO_INPUT(x); }

/* The steps of a run whose pairs are whole elements of `v`. */
#define RQ_BUTTERFLIES(v, count)                        \
  for (int gap = 1; gap < count; gap *= 2) {            \
    for (int pair = 0; pair < count / 2; pair++) {      \
      const int i = pair + (pair & -gap);               \
      const __typeof__(v[0]) sum = v[i] + v[i + gap];   \
      v[i + gap] = v[i] - v[i + gap];                   \
      v[i] = sum;                                       \
    }                                                   \
  }

/* c += a * b, for vectors of floats ("ps") or doubles ("pd"). Every product here is exact, so it may be fused. */
#if defined(RQ_AVX) && defined(__FMA__)
#define RQ_ADD_PRODUCT(c, a, b, kind) \
  __asm__("vfmadd231" kind " %2, %1, %0" : "+" RQ_AVX_REGISTERS(c) : RQ_AVX_REGISTERS(a), RQ_AVX_REGISTERS(b))
#else
#define RQ_ADD_PRODUCT(c, a, b, kind) c += a * b
#endif

/* The step for pairs that lie `gap` elements apart within the vector `v`, whose elements take `lanes` lanes each. */
#define RQ_PARTNER(i, gap) ((i ^ gap) % RQ_N)
#define RQ_BUTTERFLY(v, gap, lanes, kind)                                                           \
  if (gap * lanes < RQ_N && gap < RQ_TRANSFORM) {                                                   \
    __typeof__(v) sum = (__typeof__(v))RQ_SHUFFLE((rq_vi)v, (rq_vi)v, RQ_PARTNER, gap * lanes);     \
    __typeof__(v) signs = {0};                                                                      \
    for (int j = 0; j < RQ_N / lanes; j++) signs[j] = j & gap ? -1 : 1;                             \
    RQ_ADD_PRODUCT(sum, v, signs, kind);                                                            \
    v = sum;                                                                                        \
  }

/* Transforms a batch, with `type` for the vectors that it is made of. */
#define RQ_TRANSFORM_RUNS(from, to, type, lanes, kind)                                              \
  enum { step = RQ_N / lanes, vectors = RQ_TRANSFORM < step ? 1 : RQ_TRANSFORM / step };            \
  const type factor = ((type){0} + 1) / (1 << RQ_TRANSFORM_LOG / 2);                                \
  for (int at = 0; at < RQ_BATCH; at += step * vectors) {                                           \
    type v[vectors];                                                                                \
    for (int i = 0; i < vectors; i++) {                                                             \
      type u = (type)rq_get(from + at + step * i);                                                  \
      RQ_BUTTERFLY(u, 1, lanes, kind) RQ_BUTTERFLY(u, 2, lanes, kind)                               \
      RQ_BUTTERFLY(u, 4, lanes, kind) RQ_BUTTERFLY(u, 8, lanes, kind)                               \
      v[i] = u;                                                                                     \
    }                                                                                               \
    RQ_BUTTERFLIES(v, vectors)                                                                      \
    for (int i = 0; i < vectors; i++) {                                                             \
      type result = {0};                                                                            \
      RQ_ADD_PRODUCT(result, v[i], factor, kind);                                                   \
      rq_put(to + at + step * i, (rq_vi)result);                                                    \
    }                                                                                               \
  }

/* rq_wide_runs gives r for a batch wherever float64 adds a run exactly, and rq_narrow_runs wherever float32 does.
 * x has its signs already. Adding to +0 makes a sum of zero +0. */
RQ_FN void rq_wide_runs(const rq_u32 *restrict x, rq_u32 *restrict r) {
  double wide[RQ_BATCH] RQ_ALIGNED;
  for (int i = 0; i < RQ_BATCH; i++) wide[i] = rq_float(x[i]);
  RQ_TRANSFORM_RUNS(wide, wide, rq_vd, 2, "pd")
  for (int i = 0; i < RQ_BATCH; i++) r[i] = rq_bits((float)wide[i]);
}

RQ_FN void rq_narrow_runs(const rq_u32 *restrict x, rq_u32 *restrict r) { RQ_TRANSFORM_RUNS(x, r, rq_vf, 1, "ps") }

/* The largest size, and one less than the least size above 0: a zero wraps round to the top. */
typedef struct {
  rq_i32 largest;
  rq_u32 least;
} rq_extent;

RQ_FN rq_extent rq_extent_of(const rq_u32 *x, const int count) {
  rq_i32 largest = 0;
  rq_u32 least = RQ_MAGNITUDE;
  for (int i = 0; i < count; i++) {
    const rq_u32 below = (rq_u32)rq_size(x[i]) - 1;
    largest = rq_imax(largest, rq_size(x[i]));
    least = below < least ? below : least;
  }
  return (rq_extent){largest, least};
}

RQ_FN int rq_fits_wide(rq_extent e) { return rq_transform_fits(e.largest, (rq_i32)e.least); }

/* Only 16-bit elements leave room in float32. No sum may overflow. */
RQ_FN int rq_fits_narrow(rq_extent e) {
  return sizeof(rq_input) == 2 && e.largest < (rq_i32)rq_power_of_two(127 - RQ_TRANSFORM_LOG) &&
         (e.largest >> 23) - (rq_i32)(e.least >> 23) <= 24 - RQ_INPUT_DIGITS - RQ_TRANSFORM_LOG;
}

/* Works out again, in integers, each run that float64 may have rounded. */
RQ_LOOP void rq_mend_batch(rq_u32 *x, const rq_u32 *signs, rq_input *to) {
  for (int i = 0; i < RQ_BATCH; i++) x[i] ^= signs[i];
  for (int at = 0; at < RQ_BATCH; at += RQ_TRANSFORM)
    if (!rq_fits_wide(rq_extent_of(x + at, RQ_TRANSFORM)))
      for (int j = 0; j < RQ_TRANSFORM; j++) to[at + j] = rq_as_input(rq_transform_at(x + at, j));
}

/* Both arrays hold whole batches, and may be the same. */
RQ_LOOP void rq_transform_tile(const rq_input *from, const rq_u32 *signs, rq_input *to, int count) {
  rq_u32 x[RQ_BATCH] RQ_ALIGNED, r[RQ_BATCH] RQ_ALIGNED;
  for (; count > 0; count -= RQ_BATCH, from += RQ_BATCH, to += RQ_BATCH) {
    rq_prefetch(from, 4096, RQ_BATCH * sizeof(rq_input));
    for (int i = 0; i < RQ_BATCH; i++) x[i] = rq_load(from[i]) ^ signs[i];
    const rq_extent extent = rq_extent_of(x, RQ_BATCH);
    if (rq_fits_narrow(extent)) rq_narrow_runs(x, r);
    else rq_wide_runs(x, r);
    for (int i = 0; i < RQ_BATCH; i++) to[i] = rq_as_input(RQ_TRANSFORM_LOG % 2 ? rq_transform_finish(r[i]) : r[i]);
    if (!rq_fits_wide(extent)) rq_mend_batch(x, signs, to);
  }
}

#else
#define RQ_BATCH RQ_RUN
#endif

/* It keeps the last tile, as an item of one row asks for it in each of its stages. */
typedef struct {
  rq_input spare[RQ_BUFFER] RQ_ALIGNED;
#if RQ_TRANSFORM
  rq_u32 signs[RQ_BATCH];
#endif
  const rq_geometry *t;
  const char *x;
  const rq_input *tile;
  rq_i64 offset;
  int count;
} rq_reader;

RQ_FN void rq_open(rq_reader *in, const rq_geometry *t, const char *x) {
  in->t = t, in->x = x, in->tile = 0, in->offset = 0, in->count = 0;
#if RQ_TRANSFORM
  for (int i = 0; i < RQ_BATCH; i++) in->signs[i] = rq_transform_sign(i % RQ_TRANSFORM);
#endif
}

#if RQ_SOURCE_BYTES == 8
RQ_FN rq_u32 rq_from_source(rq_u64 raw) { double x; RQ_COPY(&x, &raw, 8); return rq_bits((float)x); }

RQ_LOOP const rq_input *rq_fetch_tile(const rq_geometry *t, const char *from, int count, rq_input *restrict spare) {
  rq_u64 gathered[RQ_BUFFER] RQ_ALIGNED;
  const rq_u64 *wide = rq_fetch(t, from, count, 8, gathered);
  for (int i = 0; i < count; i++) spare[i] = rq_from_source(wide[i]);
  return spare;
}
#else
#define rq_fetch_tile(t, from, count, spare) rq_fetch(t, from, count, sizeof(rq_input), spare)
#endif

/* Zeros follow the tile, to the end of a batch. */
static const rq_input *rq_read_tile(rq_reader *in, rq_row row, int count) {
  if (row.offset == in->offset && count == in->count) return in->tile;
  in->offset = row.offset, in->count = count;
  in->tile = rq_fetch_tile(in->t, in->x + row.offset, count, in->spare);
  in->tile = rq_pad_tile(in->tile, count, RQ_BATCH, sizeof(rq_input), in->spare);
#if RQ_TRANSFORM
  rq_transform_tile(in->tile, in->signs, in->spare, count);
  in->tile = in->spare;
#endif
  return in->tile;
}
