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

/* One value a block becomes one a column, so that the loop over elements is flat. */
RQ_LOOP void rq_spread(const rq_u32 *restrict from, rq_u32 *restrict to, rq_blocks b, int count) {
  if (b.size == 1) RQ_COPY(to, from, 4 * (rq_u64)count);
  else if (b.size == 16 && !b.head) rq_repeat(from, to, b.count, 16);
  else if (b.size == 32 && !b.head) rq_repeat(from, to, b.count, 32);
  else if (b.size == 64 && !b.head) rq_repeat(from, to, b.count, 64);
  else
    for (int i = 0, j = 0; i < b.count; i++)
      for (const int end = rq_block_end(b, i, count); j < end; j++) to[j] = from[i];
}

RQ_FN rq_i64 rq_packed_bytes(rq_i64 count) { return (count * RQ_BITS + 7) / 8; }

/* Where a tile's codes start. Tiles start at multiples of 8 columns, and so on a byte. */
RQ_FN rq_i64 rq_packed_offset(const rq_geometry *t, rq_item item, rq_row row) {
  return row.index * rq_packed_bytes(rq_columns(t)) + rq_packed_bytes(item.start);
}
