/* The x of a recipe, a tile at a time: the input, after any transform (3.18). A tile is made of whole runs. */

#if RQ_TRANSFORM

/* Elements that are transformed at a time: whole runs, and whole vectors. */
#define RQ_BATCH 256

RQ_FN rq_input rq_as_input(rq_u32 x) { return (rq_input)RQ_TO_INPUT(x); }

#if defined(__AVX2__) && defined(__FMA__)

/* The steps whose pairs lie in one vector. Each product is exact, so it may be fused. */
RQ_FN __m256d rq_first_steps(const rq_u32 *x, int at) {
  const __m128i signs = _mm_setr_epi32((int)rq_transform_sign(at % RQ_TRANSFORM), (int)rq_transform_sign((at + 1) % RQ_TRANSFORM),
                                       (int)rq_transform_sign((at + 2) % RQ_TRANSFORM), (int)rq_transform_sign((at + 3) % RQ_TRANSFORM));
  __m256d v = _mm256_cvtps_pd((__m128)(_mm_loadu_si128((const __m128i *)(x + at)) ^ signs));
  v = _mm256_fmadd_pd(v, _mm256_setr_pd(1, -1, 1, -1), _mm256_permute_pd(v, 5));
  return RQ_TRANSFORM == 2 ? v : _mm256_fmadd_pd(v, _mm256_setr_pd(1, 1, -1, -1), _mm256_permute2f128_pd(v, v, 1));
}

/* r for a batch, wherever float64 adds a run exactly. */
RQ_FN void rq_butterflies(const rq_u32 *restrict x, rq_u32 *restrict r) {
  enum { vectors = RQ_TRANSFORM < 4 ? 1 : RQ_TRANSFORM / 4 };
  const __m256d factor = _mm256_set1_pd(1.0 / (1 << RQ_TRANSFORM_LOG / 2));
  for (int at = 0; at < RQ_BATCH; at += 4 * vectors) {
    __m256d v[vectors];
    _Pragma("GCC unroll 64") for (int i = 0; i < vectors; i++) v[i] = rq_first_steps(x + at, 4 * i);
    for (int gap = 1; gap < vectors; gap *= 2) {
      for (int pair = 0; pair < vectors / 2; pair++) {
        const int i = pair + (pair & -gap);
        const __m256d sum = v[i] + v[i + gap];
        v[i + gap] = v[i] - v[i + gap];
        v[i] = sum;
      }
    }
    /* Adding +0 makes a sum of zero +0. */
    for (int i = 0; i < vectors; i++)
      _mm_storeu_ps((float *)(r + at + 4 * i), _mm256_cvtpd_ps(_mm256_fmadd_pd(v[i], factor, _mm256_setzero_pd())));
  }
}

#else

RQ_FN void rq_butterflies(const rq_u32 *restrict x, rq_u32 *restrict r) {
  double v[RQ_BATCH];
  for (int at = 0; at < RQ_BATCH; at += RQ_TRANSFORM)
    for (int i = 0; i < RQ_TRANSFORM; i++) v[at + i] = rq_float(x[at + i] ^ rq_transform_sign(i));
  _Pragma("GCC unroll 8") for (int gap = 1; gap < RQ_TRANSFORM; gap *= 2) {
    for (int at = 0; at < RQ_BATCH; at += 2 * gap) {
      for (int i = at; i < at + gap; i++) {
        const double sum = v[i] + v[i + gap];
        v[i + gap] = v[i] - v[i + gap];
        v[i] = sum;
      }
    }
  }
  for (int i = 0; i < RQ_BATCH; i++) r[i] = rq_bits((float)(v[i] / (1 << RQ_TRANSFORM_LOG / 2) + 0.0));
}

#endif

RQ_FN int rq_all_fit(const rq_u32 *x, const int count) {
  rq_i32 largest = 0;
  rq_u32 below_least = RQ_MAGNITUDE; /* a zero wraps round to the top */
  for (int i = 0; i < count; i++) {
    const rq_u32 below = (rq_u32)rq_size(x[i]) - 1;
    largest = rq_imax(largest, rq_size(x[i]));
    below_least = below < below_least ? below : below_least;
  }
  return rq_transform_fits(largest, (rq_i32)below_least);
}

/* Works out again, in integers, each run that float64 may have rounded. */
RQ_LOOP void rq_mend_batch(const rq_u32 *x, rq_input *to) {
  for (int at = 0; at < RQ_BATCH; at += RQ_TRANSFORM)
    if (!rq_all_fit(x + at, RQ_TRANSFORM))
      for (int j = 0; j < RQ_TRANSFORM; j++) to[at + j] = rq_as_input(rq_transform_at(x + at, j));
}

/* `to` has room for whole batches, and may be `from`. */
RQ_LOOP void rq_transform_tile(const rq_input *from, rq_input *to, int count) {
  rq_u32 x[RQ_BATCH] RQ_ALIGNED, r[RQ_BATCH] RQ_ALIGNED;
  for (; count > 0; count -= RQ_BATCH, from += RQ_BATCH, to += RQ_BATCH) {
    rq_prefetch(from, 4096, RQ_BATCH * sizeof(rq_input));
    if (count >= RQ_BATCH) for (int i = 0; i < RQ_BATCH; i++) x[i] = rq_load(from[i]);
    else for (int i = 0; i < RQ_BATCH; i++) x[i] = i < count ? rq_load(from[i]) : 0;
    rq_butterflies(x, r);
    for (int i = 0; i < RQ_BATCH; i++) to[i] = rq_as_input(RQ_TRANSFORM_LOG % 2 ? rq_transform_finish(r[i]) : r[i]);
    if (!rq_all_fit(x, RQ_BATCH)) rq_mend_batch(x, to);
  }
}

#endif

/* It keeps the last tile, as an item of one row asks for it in each of its stages. */
typedef struct {
  rq_input spare[RQ_BUFFER] RQ_ALIGNED;
  const rq_geometry *t;
  const char *x;
  const rq_input *tile;
  rq_i64 offset;
  int count;
} rq_reader;

RQ_FN void rq_open(rq_reader *in, const rq_geometry *t, const char *x) {
  in->t = t, in->x = x, in->tile = 0, in->offset = 0, in->count = 0;
}

static const rq_input *rq_read_tile(rq_reader *in, rq_row row, int count) {
  if (row.offset == in->offset && count == in->count) return in->tile;
  in->offset = row.offset, in->count = count;
  in->tile = rq_fetch(in->t, in->x + row.offset, count, sizeof(rq_input), in->spare);
#if RQ_TRANSFORM
  rq_transform_tile(in->tile, in->spare, count);
  in->tile = in->spare;
#endif
  return in->tile;
}
