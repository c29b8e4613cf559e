/* The x of a recipe, a tile at a time: the input, after any transform (3.18). A tile is made of whole runs. */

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

/* rq_wide_runs gives r for a batch wherever float64 adds a run exactly, and rq_narrow_runs wherever float32 does.
 * x has its signs already. Adding +0 makes a sum of zero +0. */
#if defined(__AVX2__) && defined(__FMA__)

/* The steps within a vector multiply by 1 or -1, which is exact, so they may be fused. */
RQ_FN void rq_wide_runs(const rq_u32 *restrict x, rq_u32 *restrict r) {
  enum { vectors = RQ_TRANSFORM < 4 ? 1 : RQ_TRANSFORM / 4 };
  const __m256d factor = _mm256_set1_pd(1.0 / (1 << RQ_TRANSFORM_LOG / 2));
  for (int at = 0; at < RQ_BATCH; at += 4 * vectors) {
    __m256d v[vectors];
    for (int i = 0; i < vectors; i++) {
      v[i] = _mm256_cvtps_pd(_mm_loadu_ps((const float *)x + at + 4 * i));
      v[i] = _mm256_fmadd_pd(v[i], _mm256_setr_pd(1, -1, 1, -1), _mm256_permute_pd(v[i], 5));
      if (RQ_TRANSFORM > 2) v[i] = _mm256_fmadd_pd(v[i], _mm256_setr_pd(1, 1, -1, -1), _mm256_permute2f128_pd(v[i], v[i], 1));
    }
    RQ_BUTTERFLIES(v, vectors)
    for (int i = 0; i < vectors; i++)
      _mm_storeu_ps((float *)r + at + 4 * i, _mm256_cvtpd_ps(_mm256_fmadd_pd(v[i], factor, _mm256_setzero_pd())));
  }
}

RQ_FN void rq_narrow_runs(const rq_u32 *restrict x, rq_u32 *restrict r) {
  enum { vectors = RQ_TRANSFORM < 8 ? 1 : RQ_TRANSFORM / 8 };
  const __m256 factor = _mm256_set1_ps(1.0f / (1 << RQ_TRANSFORM_LOG / 2));
  for (int at = 0; at < RQ_BATCH; at += 8 * vectors) {
    __m256 v[vectors];
    for (int i = 0; i < vectors; i++) {
      v[i] = _mm256_loadu_ps((const float *)x + at + 8 * i);
      v[i] = _mm256_fmadd_ps(v[i], _mm256_setr_ps(1, -1, 1, -1, 1, -1, 1, -1), _mm256_permute_ps(v[i], 0xB1));
      if (RQ_TRANSFORM > 2) v[i] = _mm256_fmadd_ps(v[i], _mm256_setr_ps(1, 1, -1, -1, 1, 1, -1, -1), _mm256_permute_ps(v[i], 0x4E));
      if (RQ_TRANSFORM > 4) v[i] = _mm256_fmadd_ps(v[i], _mm256_setr_ps(1, 1, 1, 1, -1, -1, -1, -1), _mm256_permute2f128_ps(v[i], v[i], 1));
    }
    RQ_BUTTERFLIES(v, vectors)
    for (int i = 0; i < vectors; i++) _mm256_storeu_ps((float *)r + at + 8 * i, _mm256_fmadd_ps(v[i], factor, _mm256_setzero_ps()));
  }
}

#else

RQ_FN void rq_wide_runs(const rq_u32 *restrict x, rq_u32 *restrict r) {
  for (int at = 0; at < RQ_BATCH; at += RQ_TRANSFORM) {
    double v[RQ_TRANSFORM];
    for (int i = 0; i < RQ_TRANSFORM; i++) v[i] = rq_float(x[at + i]);
    RQ_BUTTERFLIES(v, RQ_TRANSFORM)
    for (int i = 0; i < RQ_TRANSFORM; i++) r[at + i] = rq_bits((float)(v[i] / (1 << RQ_TRANSFORM_LOG / 2) + 0.0));
  }
}

#define rq_narrow_runs rq_wide_runs

#endif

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

/* `to` has room for whole batches, and may be `from`. */
RQ_LOOP void rq_transform_tile(const rq_input *from, const rq_u32 *signs, rq_input *to, int count) {
  rq_u32 x[RQ_BATCH] RQ_ALIGNED, r[RQ_BATCH] RQ_ALIGNED;
  for (; count > 0; count -= RQ_BATCH, from += RQ_BATCH, to += RQ_BATCH) {
    rq_prefetch(from, 4096, RQ_BATCH * sizeof(rq_input));
    if (count >= RQ_BATCH) for (int i = 0; i < RQ_BATCH; i++) x[i] = rq_load(from[i]) ^ signs[i];
    else for (int i = 0; i < RQ_BATCH; i++) x[i] = i < count ? rq_load(from[i]) ^ signs[i] : 0;
    const rq_extent extent = rq_extent_of(x, RQ_BATCH);
    if (rq_fits_narrow(extent)) rq_narrow_runs(x, r);
    else rq_wide_runs(x, r);
    for (int i = 0; i < RQ_BATCH; i++) to[i] = rq_as_input(RQ_TRANSFORM_LOG % 2 ? rq_transform_finish(r[i]) : r[i]);
    if (!rq_fits_wide(extent)) rq_mend_batch(x, signs, to);
  }
}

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

static const rq_input *rq_read_tile(rq_reader *in, rq_row row, int count) {
  if (row.offset == in->offset && count == in->count) return in->tile;
  in->offset = row.offset, in->count = count;
  in->tile = rq_fetch(in->t, in->x + row.offset, count, sizeof(rq_input), in->spare);
#if RQ_TRANSFORM
  rq_transform_tile(in->tile, in->signs, in->spare, count);
  in->tile = in->spare;
#endif
  return in->tile;
}
