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

/* Within a type, bit patterns order as they do in float32. So 16-bit inputs get keys of 16 bits, which are widened last.
 * `from` holds `raw` inputs, or else keys. */
RQ_FN rq_vi rq_key_lanes(const char *from, const int raw, const int kind, const int width) {
  const rq_vi v = rq_get(from), mask = rq_all(width == 2 ? 0x7FFF7FFF : 0x7FFFFFFF);
  const rq_vi negative = width == 2 ? (rq_vi)((rq_vs)v >> 15) : v >> 31;
  if (!raw) return v;
  if (kind == RQ_SIZES) return v & mask;
  return (kind == RQ_HIGHS ? v : ~v) ^ (negative & mask);
}

RQ_LOOP void rq_widen_keys(rq_i32 *keys, int count) {
  for (int i = 0; i < rq_padded(count); i++) {
    const rq_u32 wide = rq_load((rq_input)((rq_u32)(RQ_SIGNED ? rq_order((rq_u32)keys[i]) : keys[i]) >> 16));
    keys[i] = RQ_SIGNED ? rq_order(wide) : (rq_i32)wide;
  }
}

/* Lanes whose maximum is that of `bytes` of elements. The last vector may overlap the one before. */
RQ_FN rq_vi rq_fold_lanes(const char *from, const int raw, const int kind, const int width, const int bytes) {
  rq_vi largest = rq_key_lanes(from + rq_imax(bytes - RQ_BYTES, 0), raw, kind, width);
  for (int at = 0; at < bytes - RQ_BYTES; at += RQ_BYTES) {
    if (raw && bytes > 128) rq_prefetch_beyond(from + at, 1); /* a long block does better to ask for every line */
    largest = rq_max_lanes(largest, rq_key_lanes(from + at, raw, kind, width), width);
  }
  return largest;
}

/* The largest key of each of `count` blocks, a multiple of RQ_N. With a constant size, all stays in registers. */
RQ_FN void rq_fold_short(const char *from, const int kind, rq_i32 *keys, int count, const int size) {
  const int width = sizeof(rq_input), bytes = rq_imax(size * width, RQ_BYTES), vectors = RQ_N * size * width / bytes;
  for (int i = 0; i < count; i += RQ_N, from += vectors * bytes) {
    rq_vi v[RQ_N];
    _Pragma("GCC unroll 16") for (int j = 0; j < vectors; j++) v[j] = rq_fold_lanes(from + j * bytes, 1, kind, width, bytes);
    rq_prefetch_beyond(from, vectors * bytes);
    rq_put(keys + i, rq_group_maxima(v, vectors, width));
  }
}

/* The same for any count, and blocks of at least a vector. */
RQ_FN void rq_fold_long(const char *from, const int raw, const int kind, rq_i32 *keys, int count, int size) {
  const int width = raw ? sizeof(rq_input) : 4, bytes = size * width;
  rq_vi v[RQ_N] = {{0}};
  for (int i = 0; i < count; i += RQ_N) {
    RQ_ROLLED for (int j = 0; j < rq_imin(count - i, RQ_N); j++)
      v[j] = rq_fold_lanes(from + (i + j) * bytes, raw, kind, width, bytes);
    rq_put(keys + i, rq_group_maxima(v, RQ_N, width));
  }
}

RQ_FN int rq_can_fold(int count, int size) { return size * (int)sizeof(rq_input) >= RQ_BYTES || (size == 16 && count % RQ_N == 0); }

RQ_LOOP void rq_fold_inputs(const rq_input *x, rq_i32 (*keys)[RQ_BUFFER], int count, int size) {
  RQ_UNROLL for (int k = 0; k < RQ_KEYS; k++) {
    if (size == 16 && count % RQ_N == 0) rq_fold_short((const char *)x, RQ_SIGNED + k, keys[k], count, 16);
    else if (size == 32 && count % RQ_N == 0) rq_fold_short((const char *)x, RQ_SIGNED + k, keys[k], count, 32);
    else rq_fold_long((const char *)x, 1, RQ_SIGNED + k, keys[k], count, size);
    if (sizeof(rq_input) == 2) rq_widen_keys(keys[k], count);
  }
}

RQ_LOOP void rq_column_keys(const rq_input *restrict x, rq_i32 *restrict keys, int count, int first_row) {
  for (int i = 0; i < rq_whole_runs(count); i++) {
    for (int k = 0; k < RQ_KEYS; k++) {
      const rq_i32 before = keys[k * RQ_BUFFER + i];
      keys[k * RQ_BUFFER + i] = rq_imax(first_row ? RQ_NO_KEY : before, rq_key_for(rq_load(x[i]), RQ_SIGNED + k));
    }
  }
}

/* The largest key of each block, from that of each column. */
RQ_LOOP void rq_block_keys(const rq_i32 *restrict columns, rq_i32 *restrict keys, rq_blocks b, int count) {
  const int whole = b.size < RQ_N || b.head ? 0 : (int)(count / b.size);
  if (b.size == 1) {
    RQ_COPY(keys, columns, 4 * (rq_u64)count);
    return;
  }
  if (whole) rq_fold_long((const char *)columns, 0, 0, keys, whole, (int)b.size);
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
    if (item.rows == 1 && item.count == b.count * size && rq_can_fold(b.count, (int)size)) {
      rq_fold_inputs(tile, keys, b.count, (int)size);
      return;
    }
    rq_column_keys(tile, columns[0], item.count, r == 0);
  }
  for (int k = 0; k < RQ_KEYS; k++) rq_block_keys(columns[k], keys[k], b, item.count);
}

/* ---- A ---- */

#if RQ_HAS_GLOBAL

RQ_LOOP rq_i32 rq_tile_amax(const rq_input *x, int count, const char *next) {
  const int width = sizeof(rq_input);
  rq_vi lanes = {0};
  rq_input sizes[RQ_BYTES / sizeof(rq_input)], top = 0;
  rq_i32 largest = 0;
  for (int i = 0; i < count; i += RQ_RUN) {
    rq_prefetch_run(next, i, count, RQ_SOURCE_BYTES);
    lanes = rq_max_lanes(lanes, rq_fold_lanes((const char *)(x + i), 1, RQ_SIZES, width, RQ_RUN * width), width);
  }
  rq_put(sizes, lanes);
  RQ_ROLLED for (int i = 0; i < RQ_BYTES / width; i++) top = sizes[i] > top ? sizes[i] : top;
  if (rq_is_finite(rq_load(top))) return (rq_i32)rq_load(top);
  for (int i = 0; i < rq_whole_runs(count); i++) largest = rq_imax(largest, rq_finite_size(rq_load(x[i])));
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
    const char *next = x + rq_next_offset(t, number, end);
    rq_raise(amax + RQ_ROW_GLOBAL * row.index, rq_tile_amax(rq_read_tile(&in, row, item.count), item.count, next));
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

/* Loops over blocks run to the end of a group, and find blocks of zeros there. */
RQ_FN void rq_pad_keys(rq_facts *of, int count) {
  for (int k = 0; k < RQ_KEYS; k++) __builtin_memset(of->keys[k] + count, 0, 4 * RQ_GROUP);
}

/* m is lo or hi. Only where both have the size a does it take a look at the elements. */
RQ_FN int rq_is_tied(rq_known k) { return ((k.lo ^ k.hi) == RQ_SIGN) & (k.a != 0); }

/* Sets each m, or leaves 0 where it is tied. Returns how many are. */
RQ_LOOP int rq_guess_extremes(rq_facts *of, int count) {
  int ties = 0;
  for (int i = 0; i < rq_padded(count); i++) {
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

/* The statistics of the part of each block that lies in an item. */
static void rq_measure_item(rq_reader *in, rq_item item, rq_blocks b, rq_facts *of) {
  rq_item_keys(in, item, b, of->keys);
  rq_pad_keys(of, b.count);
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
  rq_pad_keys(of, count);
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
