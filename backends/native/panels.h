/* Operands as the fast paths read them: a panel is RQ_WIDTH rows side by side, decoded, in the unit's order.
 *
 * A slot is one position along K. It holds each row's element times its scale as a float32, and then RQ_PLANES - 1
 * planes of 16-bit exponents: that of spec 7.3, and minus that of the lowest bit that is set. A value that is not
 * finite, or that float32 does not hold, is a NaN with the exponent RQ_DOUBT. A zero has the exponent RQ_DEAD.
 *
 * In a tile of a matrix, a few rows of `a` are each broadcast against a panel of `b`. Such an `a` is kept in strips
 * of RQ_ROWS rows, with each exponent in both halves of a word. In a tile of a stack, both are panels. */

#define RQ_WIDTH (2 * RQ_N)
#define RQ_ROWS (RQ_BYTES == 64 ? 4 : 2)
/* The words of a slot. Word j of a panel's plane has the exponents of rows j and RQ_N + j. */
#define RQ_PANEL_SLOT ((RQ_PLANES + 1) * RQ_N)
#define RQ_STRIP_SLOT (RQ_PLANES * RQ_ROWS)

/* A sum of two exponents is below RQ_DEAD / 2 if one is dead, and above RQ_DOUBT / 2 if one is in doubt. */
#define RQ_DEAD (-2000)
#define RQ_DOUBT 8000

/* The slots that are worked on at a time, unless a step is longer. */
#define RQ_CHUNK 128

/* Whole steps of one chain: products first to end - 1 of a run. A result in doubt repeats one span in scalar code. */
typedef struct {
  rq_i64 run, run_start, run_length, first, end;
  int ends_chain;
} rq_span;

typedef struct {
  rq_span spans[RQ_CHUNK];
  int count;
} rq_chunk;

/* The span after `last`. It has no products at the end of K. All zeros come before the first. */
static rq_span rq_next_span(const rq_job *job, rq_span last) {
  const rq_i64 length = RQ_STEP < 32 ? 32 / (RQ_STEP + !RQ_STEP) * RQ_STEP : RQ_STEP;
  rq_span span = {last.run, last.run_start, last.run_length, last.end, 0, 0};
  rq_i64 left;
  if (last.end == last.run_length) {
    span.run += last.run_length > 0;
    span.run_start += last.run_length;
    span.run_length = rq_piece(job->length - span.run_start, job->run);
    span.first = 0;
  }
  left = rq_piece(span.run_length - span.first, RQ_PROMOTE - span.first % (RQ_PROMOTE + !RQ_PROMOTE));
  span.end = span.first + rq_piece(left, length);
  span.ends_chain = span.end - span.first == left;
  return span;
}

/* Take spans from `next` on. Returns their slots: at most RQ_CHUNK, or those of one span. */
static rq_i64 rq_fill_chunk(const rq_job *job, rq_span *next, rq_chunk *chunk) {
  rq_i64 slots = 0;
  for (chunk->count = 0; next->end > next->first && (!slots || slots + next->end - next->first <= RQ_CHUNK);) {
    slots += next->end - next->first;
    chunk->spans[chunk->count++] = *next;
    *next = rq_next_span(job, *next);
  }
  return slots;
}

/* ---- Decoding ---- */

/* The values of codes. Those that are not finite are infinities or NaNs. */
RQ_FN rq_vf rq_decode_lanes(rq_vu codes, const rq_format f) {
  const int m = f.mantissa_bits;
  const rq_vu sign = f.is_signed ? codes << (32 - f.bits) & RQ_SIGN : codes & 0;
  const rq_vi c = (rq_vi)(codes & (0xFFFFFFFFu >> (32 - f.bits + f.is_signed)));
  rq_vi above = f.kind == RQ_NO_ZERO ? c : rq_larger(c >> m, rq_all(1)) - 1, size = c - (above << m), place;
  rq_vf x;
  if (f.bits > 8 && f.emin == -126) return (rq_vf)(codes << (32 - f.bits));
  if (f.kind == RQ_NO_ZERO) size = rq_all(1);
  if (f.kind == RQ_INTEGER) size = rq_choose((rq_vi)sign >> 31, (1 << m) - c, c), above = rq_all(0);
  place = above + (f.emin - m);
  x = rq_floats(size);
  x = f.emin - m < -126 ? x * rq_powers(place >> 1) * rq_powers(place - (place >> 1)) : x * rq_powers(place);
  x = (rq_vf)((rq_vu)x | sign);
  if (f.kind == RQ_SIGNED_P3109) x = rq_doubted(x, codes == 1u << (f.bits - 1));
  return f.kind == RQ_INTEGER ? x : rq_doubted(x, f.kind == RQ_FNUZ ? codes == 1u << (f.bits - 1) : c > f.max_code);
}

RQ_FN rq_vi rq_lane_exponents(rq_vf x, int emin) { return rq_larger((rq_sizes(x) >> 23) - 127, rq_all(emin)); }

/* At most the exponent of the lowest bit that is set. */
RQ_FN rq_vi rq_lowest_bits(rq_vf x) {
  const rq_vi significand = rq_sizes(x) | 0x800000;
  return (rq_sizes(x) >> 23) + ((rq_vi)rq_floats(significand & -significand) >> 23) - 277;
}

/* The planes of RQ_N elements, each in a whole word. */
RQ_FN void rq_decode_planes(rq_vu codes, rq_vf scales, const rq_reading r, rq_vi planes[3]) {
  rq_vf x = rq_decode_lanes(codes & r.mask, r.element);
  rq_vi exponents = RQ_GROUP > 1 ? rq_all(0) : rq_lane_exponents(x, r.emin), dead, doubt = rq_all(0);
  if (RQ_FLUSH && r.element.kind != RQ_INTEGER) x = (rq_vf)((rq_vi)x & (rq_sizes(x) >= (rq_i32)rq_power_of_two(r.emin)));
  dead = rq_sizes(x) == 0;
  if (r.block) {
    dead |= rq_sizes(scales) == 0;
    exponents += rq_lane_exponents(scales, r.scale.emin);
    x *= scales;
    doubt = ~dead & (rq_sizes(x) <= 0x800000);
  }
  doubt |= rq_sizes(x) >= (rq_i32)RQ_INFINITY;
  planes[0] = (rq_vi)x | doubt;
  planes[1] = rq_choose(doubt, rq_all(RQ_DOUBT), rq_choose(dead, rq_all(RQ_DEAD), exponents));
  planes[2] = rq_choose(dead, rq_all(RQ_DEAD), -rq_lowest_bits(x));
}

/* Elements `first` to `first + count - 1` of each row, as many to a word as fit, the first in the low bits. */
RQ_FN void rq_gather(const rq_dot_row *rows, rq_i64 first, int count, const rq_reading r, rq_word (*words)[RQ_WIDTH]) {
  const int bytes = (r.element.bits + 7) / 8, each = 4 / bytes;
  const int whole = rows->element_stride == 1 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? count / each : 0;
  for (int j = 0; j < RQ_WIDTH; j++) {
    const char *from = (const char *)rows[j].elements + first * rows->element_stride * bytes;
    _Pragma("GCC unroll 4") for (int i = 0; i < whole; i++) RQ_COPY(&words[i][j], from + 4 * i, 4);
    for (int i = whole; i * each < count; i++) {
      rq_u32 word = 0;
      for (int k = 0; k < each; k++)
        if (i * each + k < count) word |= rq_element_at(&rows[j], first + i * each + k, r) << (8 * bytes * k);
      words[i][j] = (rq_i32)word;
    }
  }
}

RQ_FN void rq_store_slot(rq_vi planes[2][3], rq_word *to, rq_i64 strip_words) {
  if (!strip_words) {
    rq_write(to, planes[0][0]);
    rq_write(to + RQ_N, planes[1][0]);
    for (int p = 1; p < RQ_PLANES; p++)
      rq_write(to + (p + 1) * RQ_N, (rq_vi)(((rq_vu)planes[0][p] & 0xFFFF) | (rq_vu)planes[1][p] << 16));
    return;
  }
  RQ_UNROLL for (int v = 0; v < 2; v++) RQ_UNROLL for (int p = 0; p < RQ_PLANES; p++) {
    const rq_vu words = p ? ((rq_vu)planes[v][p] & 0xFFFF) | (rq_vu)planes[v][p] << 16 : (rq_vu)planes[v][p];
    for (int j = 0; j < RQ_N; j += RQ_ROWS)
      RQ_COPY(to + (v * RQ_N + j) / RQ_ROWS * strip_words + p * RQ_ROWS, (const char *)&words + 4 * j, 4 * RQ_ROWS);
  }
}

/* A chunk of RQ_WIDTH rows as a panel, or as strips that are `strip_words` apart. */
RQ_FN void rq_pack_rows(const rq_dot_row *rows, const rq_chunk *chunk, const rq_reading r, rq_word *to, rq_i64 strip_words) {
  const int bytes = (r.element.bits + 7) / 8, each = 4 / bytes;
  const rq_span *last = &chunk->spans[chunk->count - 1];
  /* `reorder` moves a product by less than this. */
  const rq_i64 reach = RQ_REORDER ? 32 : 0, end = last->run_start + rq_least(last->end + reach, last->run_length);
  rq_word words[RQ_CHUNK][RQ_WIDTH] RQ_ALIGNED;
  rq_vf scales[2] = {{0}, {0}};
  rq_i64 first = 0, count = 0, block = -1;
  for (const rq_span *span = chunk->spans; span <= last; span++) {
    for (rq_i64 i = span->first; i < span->end; i++, to += strip_words ? RQ_STRIP_SLOT : RQ_PANEL_SLOT) {
      const rq_i64 k = span->run_start + rq_position(i, span->run_length);
      rq_vi planes[2][3];
      if (k < first || k >= first + count) {
        first = k - rq_least(k, reach);
        count = rq_least(end - first, RQ_CHUNK);
        rq_gather(rows, first, (int)count, r, words);
      }
      if (r.block && block != k / (r.block + !r.block)) {
        rq_word codes[RQ_WIDTH] RQ_ALIGNED;
        block = k / (r.block + !r.block);
        for (int j = 0; j < RQ_WIDTH; j++) codes[j] = rows[j].scales[block * rows->scale_stride];
        for (int v = 0; v < 2; v++) scales[v] = rq_decode_lanes((rq_vu)rq_read(codes + v * RQ_N), r.scale);
      }
      RQ_UNROLL for (int v = 0; v < 2; v++) {
        const unsigned at = (unsigned)(k - first);
        const rq_vu codes = (rq_vu)rq_read(words[at / each] + v * RQ_N) >> (at % each * 8 * bytes);
        rq_decode_planes(codes & 0xFFFFFFFFu >> (32 - 8 * bytes), scales[v], r, planes[v]);
      }
      rq_store_slot(planes, to, strip_words);
    }
  }
}

RQ_LOOP void rq_pack_a(const rq_dot_row *rows, const rq_chunk *chunk, rq_word *to, rq_i64 strip_words) {
  rq_pack_rows(rows, chunk, rq_reading_a(), to, strip_words);
}

RQ_LOOP void rq_pack_b(const rq_dot_row *rows, const rq_chunk *chunk, rq_word *to) { rq_pack_rows(rows, chunk, rq_reading_b(), to, 0); }

/* ---- Reading a tile's operands ---- */

/* The next slot of each. `strip` is a constant, which says whether `a` is one. */
typedef struct {
  const rq_word *a, *b;
  int strip;
} rq_slots;

/* A tile's results are RQ_TILE vectors at most. Vector t is half t % 2 of row t / 2. */
#define RQ_TILE (2 * RQ_ROWS)
#define RQ_EACH_ROW(row, s) for (int row = 0; row <= (s).strip * (RQ_ROWS - 1); row++)
#define RQ_EACH(t, s) for (int t = 0; t < 2 + (s).strip * (RQ_TILE - 2); t++)

RQ_FN rq_slots rq_skip(rq_slots s, rq_i64 count) {
  s.a += count * (s.strip ? RQ_STRIP_SLOT : RQ_PANEL_SLOT);
  s.b += count * RQ_PANEL_SLOT;
  return s;
}

RQ_FN rq_vf rq_b_values(rq_slots s, int t) { return (rq_vf)rq_read(s.b + t % 2 * RQ_N); }
RQ_FN rq_vf rq_a_values(rq_slots s, int t) { return (rq_vf)(s.strip ? rq_all(s.a[t / 2]) : rq_read(s.a + t % 2 * RQ_N)); }

/* The sums of the two operands' exponents, for both halves of a row. */
RQ_FN rq_vs rq_exponent_sums(rq_slots s, int row, const int plane) {
  const rq_vi a = s.strip ? rq_all(s.a[plane * RQ_ROWS + row]) : rq_read(s.a + (plane + 1) * RQ_N);
  return (rq_vs)a + (rq_vs)rq_read(s.b + (plane + 1) * RQ_N);
}
