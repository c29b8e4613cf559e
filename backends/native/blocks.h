/* What quantize.c and dequantize.c share: the blocks that a tile touches, and their factors. */

typedef struct {
  rq_i64 size;  /* of a block along the row */
  rq_i64 first; /* the first block that the tile touches */
  rq_i64 head;  /* that block's columns before the tile */
  rq_i64 per_row;
  int count;
} rq_blocks;

static rq_blocks rq_find_blocks(const rq_geometry *t, rq_item item) {
  const rq_i64 size = t->block[t->rank - 1], head = item.start % size;
  const rq_blocks b = {size, item.start / size, head, rq_ceil_div(rq_columns(t), size), (int)rq_ceil_div(head + item.count, size)};
  return b;
}

/* The place of the tile's first block among all the scales. */
RQ_FN rq_i64 rq_first_block(rq_blocks b, rq_row row) { return row.scale_row * b.per_row + b.first; }

/* The end, within a tile of `count` columns, of its block `i`. */
RQ_FN int rq_block_end(rq_blocks b, int i, int count) { return (int)rq_least((i + 1) * b.size - b.head, count); }

/* Whether every group of the tile's columns lies in one block. */
RQ_FN int rq_is_in_groups(rq_blocks b) { return b.count == 1 || (b.size | b.head) % RQ_GROUP == 0; }

/* One value a block becomes one a column, so that the loop over elements is flat. */
RQ_LOOP void rq_spread(const rq_u32 *restrict from, rq_u32 *restrict to, rq_blocks b, int count) {
  if (b.size == 1) {
    RQ_COPY(to, from, 4 * (rq_u64)count);
  } else if (b.size == 2 && !b.head) {
    for (int i = 0; i < rq_padded(b.count); i++) to[2 * i] = to[2 * i + 1] = from[i];
  } else { /* whole vectors, whose surplus the next block overwrites */
    for (int i = 0, j = 0, end; i < b.count; i++, j = end)
      for (end = rq_block_end(b, i, count); j < end; j += RQ_N) rq_put(to + j, rq_all((rq_i32)from[i]));
  }
}

/* The same, but one value a group where `rq_is_in_groups`. The rest of the last run gets zeros. */
RQ_FN void rq_spread_to_runs(const rq_u32 *restrict from, rq_u32 *restrict to, rq_blocks b, int count) {
  int rest = -count & (RQ_RUN - 1);
  if (rq_is_in_groups(b)) {
    b.size = rq_ceil_div(b.size, RQ_GROUP), b.head /= RQ_GROUP;
    count = rq_padded(count) / RQ_GROUP, rest /= RQ_GROUP;
  }
  rq_spread(from, to, b, count);
  if (rest) __builtin_memset(to + count, 0, 4 * (unsigned)rest);
}

/* A statement for each element i of a run, with its `n` factors in f. `factors` has a row for each. */
#define RQ_EACH_ELEMENT(factors, n, in_groups, statement)                                        \
  for (int group = 0; group < RQ_RUN / RQ_GROUP; group++) {                                      \
    RQ_ONE_GROUP for (int lane = 0; lane < RQ_GROUP; lane++) {                                   \
      const int i = RQ_GROUP * group + lane;                                                     \
      rq_u32 f[n];                                                                               \
      for (int k = 0; k < n; k++) f[k] = (factors)[k * RQ_BUFFER + (in_groups ? group : i)];     \
      statement;                                                                                 \
    }                                                                                            \
  }

RQ_FN rq_i64 rq_packed_bytes(rq_i64 count) { return (count * RQ_BITS + 7) / 8; }

/* Where a tile's codes start. Tiles start at multiples of 8 columns, and so on a byte. */
RQ_FN rq_i64 rq_packed_offset(const rq_geometry *t, rq_item item, rq_row row) {
  return row.index * rq_packed_bytes(rq_columns(t)) + rq_packed_bytes(item.start);
}
