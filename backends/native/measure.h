/* What quantizing measures: A, and the statistics of each block (3.2, 3.3, 3.13). */

/* Raises a number that threads share. */
#define rq_raise(shared, value)                                                                                  \
  for (__typeof__(*(shared)) seen = __atomic_load_n(shared, __ATOMIC_RELAXED), wanted = (value);                 \
       seen < wanted && !__atomic_compare_exchange_n(shared, &seen, wanted, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED);) {}

/* ---- Keys ---- */

/* What is measured in a block is the largest of some key: |x|, or the order of x or of -x. */
enum { RQ_SIZES, RQ_HIGHS, RQ_LOWS };
#define RQ_NO_KEY (-0x7FFFFFFF - 1)
#define RQ_SIGNED (RQ_USES_LO || RQ_USES_HI || RQ_USES_M)
#define RQ_KEYS (1 + RQ_SIGNED)

RQ_FN rq_i32 rq_key_for(rq_u32 x, const int kind) {
  return kind == RQ_SIZES ? rq_size(x) : rq_order(kind == RQ_LOWS ? x ^ RQ_SIGN : x);
}

/* The key of element i of `from`, which holds `raw` inputs or else keys. */
RQ_FN rq_i32 rq_key_at(const void *from, const int raw, const int kind, int i) {
  return raw ? rq_key_for(rq_load(((const rq_input *)from)[i]), kind) : ((const rq_i32 *)from)[i];
}

RQ_FN void rq_fold_plainly(const void *from, const int raw, const int kind, rq_i32 *restrict keys, int groups, const int size) {
  for (int i = 0; i < groups; i++) {
    rq_i32 largest = RQ_NO_KEY;
    for (int j = 0; j < size; j++) largest = rq_imax(largest, rq_key_at(from, raw, kind, i * size + j));
    keys[i] = largest;
  }
}

#ifndef __AVX2__
#define rq_fold_groups rq_fold_plainly
#else

/* Within a type, bit patterns order as they do in float32. So 16-bit inputs get keys of 16 bits, which are widened last. */
RQ_FN __m256i rq_key_lanes(const char *from, const int raw, const int kind, const int width) {
  const __m256i v = rq_load8(from), mask = width == 2 ? _mm256_set1_epi16(0x7FFF) : _mm256_set1_epi32(0x7FFFFFFF);
  const __m256i negative = width == 2 ? _mm256_srai_epi16(v, 15) : _mm256_srai_epi32(v, 31);
  if (!raw) return v;
  if (kind == RQ_SIZES) return v & mask;
  if (kind == RQ_HIGHS) return v ^ (negative & mask);
  return ~v ^ (negative & mask);
}

/* Eight lanes whose maximum stands for that of one group. */
RQ_FN __m256i rq_group_lanes(const char *group, const int raw, const int kind, const int width, const int size) {
  __m256i largest = rq_key_lanes(group, raw, kind, width);
  _Pragma("GCC unroll 4") for (int at = 32; at < size * width; at += 32) {
    const __m256i next = rq_key_lanes(group + at, raw, kind, width);
    largest = width == 2 ? _mm256_max_epi16(largest, next) : _mm256_max_epi32(largest, next);
  }
  /* The larger of each pair goes to the upper half, which decides a 32-bit comparison. */
  return width == 2 ? _mm256_max_epi16(largest, _mm256_slli_epi32(largest, 16)) : largest;
}

RQ_FN __m256i rq_merge32(__m256i a, __m256i b) { return _mm256_max_epi32(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b)); }
RQ_FN __m256i rq_merge64(__m256i a, __m256i b) { return _mm256_max_epi32(_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b)); }

/* Eight groups at a time: a transposition that takes the maximum at each of its three steps. `size` is a multiple
 * of 16, and `keys` has room for a multiple of 8. */
RQ_FN void rq_fold_groups(const void *from, const int raw, const int kind, rq_i32 *restrict keys, int groups, const int size) {
  const int width = raw ? (int)sizeof(rq_input) : 4;
  if (width == 8) {
    rq_fold_plainly(from, raw, kind, keys, groups, size);
    return;
  }
  for (int i = 0; i < groups; i += 8) {
    const char *first = (const char *)from + i * size * width;
    __m256i v[8];
    for (int j = 0; j < 8; j++) v[j] = !j || i + j < groups ? rq_group_lanes(first + j * size * width, raw, kind, width, size) : v[0];
    const __m256i low = rq_merge64(rq_merge32(v[0], v[1]), rq_merge32(v[2], v[3]));
    const __m256i high = rq_merge64(rq_merge32(v[4], v[5]), rq_merge32(v[6], v[7]));
    const __m256i all = _mm256_max_epi32(_mm256_permute2x128_si256(low, high, 0x20), _mm256_permute2x128_si256(low, high, 0x31));
    _mm256_storeu_si256((__m256i *)(keys + i), all);
  }
  if (width == 2 && kind == RQ_SIZES)
    for (int i = 0; i < groups; i++) keys[i] = (rq_i32)rq_load((rq_input)((rq_u32)keys[i] >> 16));
  else if (width == 2)
    for (int i = 0; i < groups; i++) keys[i] = rq_order(rq_load((rq_input)((rq_u32)rq_order((rq_u32)keys[i]) >> 16)));
}

#endif

/* The largest key of each of `groups` runs of `size`, a multiple of 16. */
RQ_FN void rq_fold(const void *from, const int raw, const int kind, rq_i32 *keys, int groups, int size) {
  if (size == 16 && groups % 8 == 0) rq_fold_groups(from, raw, kind, keys, groups & ~7, 16);
  else if (size == 32 && groups % 8 == 0) rq_fold_groups(from, raw, kind, keys, groups & ~7, 32);
  else rq_fold_groups(from, raw, kind, keys, groups, size);
}

RQ_LOOP void rq_fold_inputs(const rq_input *x, rq_i32 (*keys)[RQ_BUFFER], int groups, int size) {
  rq_fold(x, 1, RQ_SIGNED ? RQ_HIGHS : RQ_SIZES, keys[0], groups, size);
  if (RQ_SIGNED) rq_fold(x, 1, RQ_LOWS, keys[RQ_KEYS - 1], groups, size);
}

RQ_LOOP void rq_column_keys(const rq_input *restrict x, rq_i32 *restrict keys, int count, int first_row) {
  for (int k = 0; k < RQ_KEYS; k++, keys += RQ_BUFFER) {
    if (first_row) for (int i = 0; i < count; i++) keys[i] = rq_key_at(x, 1, RQ_SIGNED + k, i);
    else for (int i = 0; i < count; i++) keys[i] = rq_imax(keys[i], rq_key_at(x, 1, RQ_SIGNED + k, i));
  }
}

/* The largest key of each block, from that of each column. */
RQ_LOOP void rq_block_keys(const rq_i32 *restrict columns, rq_i32 *restrict keys, rq_blocks b, int count) {
  const int whole = b.size % 16 || b.head ? 0 : (int)(count / b.size);
  if (b.size == 1) {
    RQ_COPY(keys, columns, 4 * (rq_u64)count);
    return;
  }
  if (whole) rq_fold(columns, 0, 0, keys, whole, (int)b.size);
  for (int i = whole, j = (int)(whole * b.size); i < b.count; i++) {
    rq_i32 largest = RQ_NO_KEY;
    for (const int end = rq_block_end(b, i, count); j < end; j++) largest = rq_imax(largest, columns[j]);
    keys[i] = largest;
  }
}

/* The keys of the part of each block that lies in an item. */
static void rq_item_keys(rq_reader *in, rq_item item, rq_blocks b, rq_i32 (*keys)[RQ_BUFFER]) {
  rq_i32 columns[RQ_KEYS][RQ_BUFFER] RQ_ALIGNED;
  const rq_i64 size = b.count == 1 ? item.count : b.size;
  for (rq_i64 r = 0; r < item.rows; r++) {
    const rq_input *tile = rq_read_tile(in, rq_find_row(in->t, item, r), item.count);
    if (item.rows == 1 && size % 16 == 0 && item.count == b.count * size) {
      rq_fold_inputs(tile, keys, b.count, (int)size);
      return;
    }
    rq_column_keys(tile, columns[0], item.count, r == 0);
  }
  for (int k = 0; k < RQ_KEYS; k++) rq_block_keys(columns[k], keys[k], b, item.count);
}

/* ---- A ---- */

#if RQ_HAS_GLOBAL

RQ_LOOP rq_i32 rq_tile_amax(const rq_input *x, int count) {
  rq_i32 largest = 0;
  rq_i32 keys[8];
  const int whole = count / 16 * 16;
  if (whole) rq_fold_groups(x, 1, RQ_SIZES, keys, 1, whole), largest = keys[0];
  for (int i = whole; i < count; i++) largest = rq_imax(largest, rq_size(rq_load(x[i])));
  if (rq_is_finite((rq_u32)largest)) return largest;
  largest = 0;
  for (int i = 0; i < count; i++) largest = rq_imax(largest, rq_finite_size(rq_load(x[i])));
  return largest;
}

/* Raises the A of the tensor, or of each row, to the largest finite size. Bands must be single rows. */
rq_i64 rq_amax_items(const rq_geometry *t, rq_i64 first, rq_i64 end, const char *x, rq_i32 *amax) {
  rq_reader in;
  const rq_mode mode = rq_enter();
  rq_open(&in, t, x);
  for (rq_i64 number = first; number < end; number++) {
    const rq_item item = rq_find_item(t, number);
    const rq_row row = rq_find_row(t, item, 0);
    rq_raise(amax + RQ_ROW_GLOBAL * row.index, rq_tile_amax(rq_read_tile(&in, row, item.count), item.count));
  }
  rq_leave(mode);
  return 0;
}

#endif

/* ---- Statistics ---- */

/* What is known of the blocks of one tile: rq_known, with an array for each field. */
typedef struct {
  rq_i32 keys[RQ_KEYS][RQ_BUFFER] RQ_ALIGNED;
  rq_u32 m[RQ_USES_M ? RQ_BUFFER : 16], t[RQ_SIMPLE ? 16 : RQ_BUFFER], scale[RQ_BUFFER], zero[RQ_HAS_ZERO ? RQ_BUFFER : 16];
  rq_u32 g, A;
} rq_facts;

RQ_FN rq_known rq_from_keys(rq_i32 first, rq_i32 last, rq_u32 g, rq_u32 A) {
  rq_known k = rq_begin(g, A);
  k.hi = (rq_u32)rq_order((rq_u32)first);
  k.lo = (rq_u32)rq_order((rq_u32)last) ^ RQ_SIGN;
  k.a = RQ_SIGNED ? rq_max(k.lo, k.hi) : (rq_u32)first;
  return k;
}

RQ_FN rq_known rq_statistics(const rq_facts *of, int i) {
  rq_known k = rq_from_keys(of->keys[0][i], of->keys[RQ_KEYS - 1][i], of->g, of->A);
  if (RQ_USES_M) k.m = of->m[i];
  return k;
}

/* m is lo or hi. Only where both have the size a does it take a look at the elements. */
RQ_FN int rq_is_tied(rq_known k) { return ((k.lo ^ k.hi) == RQ_SIGN) & (k.a != 0); }

/* Sets each m, or leaves 0 where it is tied. Returns how many are. */
RQ_LOOP int rq_guess_extremes(rq_facts *of, int count) {
  int ties = 0;
  for (int i = 0; i < count; i++) {
    const rq_known k = rq_from_keys(of->keys[0][i], of->keys[RQ_KEYS - 1][i], 0, 0);
    of->m[i] = (k.lo ^ k.hi) == RQ_SIGN || !k.a ? 0 : rq_size(k.lo) > rq_size(k.hi) ? k.lo : k.hi;
    ties += rq_is_tied(k);
  }
  return ties;
}

/* Goes through an item in order, and gives each tied block the first element of its size that it meets. */
RQ_LOOP void rq_break_ties(rq_reader *in, rq_item item, rq_blocks b, rq_facts *of, int ties) {
  for (rq_i64 r = 0; r < item.rows && ties; r++) {
    const rq_input *tile = rq_read_tile(in, rq_find_row(in->t, item, r), item.count);
    for (int i = 0; i < b.count && ties; i++) {
      if (of->m[i]) continue;
      const rq_known k = rq_statistics(of, i);
      const int end = rq_is_tied(k) ? rq_block_end(b, i, item.count) : 0;
      int j = i ? rq_block_end(b, i - 1, item.count) : 0;
      while (j < end && rq_size(rq_load(tile[j])) != (rq_i32)k.a) j++;
      if (j < end) of->m[i] = rq_load(tile[j]), ties--;
    }
  }
}

/* The statistics of an item that holds whole blocks. */
static void rq_measure_item(rq_reader *in, rq_item item, rq_blocks b, rq_facts *of) {
  rq_item_keys(in, item, b, of->keys);
  if (RQ_USES_M) rq_break_ties(in, item, b, of, rq_guess_extremes(of, b.count));
}

/* ---- Blocks that are spread over several items. Threads share one record for each ---- */

typedef struct {
  rq_i32 keys[2];
  rq_i64 first; /* where m is tied: -2 times the number of the first item that has it, plus 1 if it is negative */
  rq_u32 t;     /* what a search has chosen */
  rq_u32 unused;
} rq_measured;

static void rq_recall_keys(const rq_measured *measured, rq_facts *of, int count) {
  for (int i = 0; i < count; i++)
    for (int k = 0; k < RQ_KEYS; k++) of->keys[k][i] = measured[i].keys[k];
}

static void rq_recall(const rq_measured *measured, rq_facts *of, int count) {
  rq_recall_keys(measured, of, count);
  if (!RQ_USES_M || !rq_guess_extremes(of, count)) return;
  for (int i = 0; i < count; i++) {
    const rq_known k = rq_statistics(of, i);
    if (rq_is_tied(k)) of->m[i] = k.a | (rq_u32)measured[i].first << 31;
  }
}

/* The first pass raises the keys. For m, a second one breaks ties. */
rq_i64 rq_measure_items(const rq_geometry *t, rq_i64 first, rq_i64 end, const char *x, rq_measured *measured, rq_i64 again) {
  rq_reader in;
  rq_facts of;
  const rq_mode mode = rq_enter();
  rq_open(&in, t, x);
  of.g = of.A = 0;
  for (rq_i64 number = first; number < end; number++) {
    const rq_item item = rq_find_item(t, number);
    const rq_blocks b = rq_find_blocks(t, item);
    rq_measured *shared = measured + rq_first_block(b, rq_find_row(t, item, 0));
    if (RQ_USES_M && again) {
      rq_recall_keys(shared, &of, b.count);
      rq_break_ties(&in, item, b, &of, rq_guess_extremes(&of, b.count));
      for (int i = 0; i < b.count; i++)
        if (of.m[i] && rq_is_tied(rq_statistics(&of, i))) rq_raise(&shared[i].first, -2 * number + (of.m[i] >> 31));
    } else {
      rq_item_keys(&in, item, b, of.keys);
      for (int i = 0; i < b.count; i++)
        for (int k = 0; k < RQ_KEYS; k++) rq_raise(&shared[i].keys[k], of.keys[k][i]);
    }
  }
  rq_leave(mode);
  return 0;
}
