/* How the general kernels walk a tensor of any strides. geometry.py fills in rq_geometry.
 *
 * A row runs along the last axis and is cut into chunks of 8 elements, whose codes fill whole bytes. One thread
 * takes one chunk. Outputs are always dense. */

#define RQ_MAX_RANK 32
#define RQ_CHUNK 8

/* The widest load that the input's address and strides allow. A misaligned load would end the CUDA context. */
enum { RQ_BY_BYTE, RQ_BY_ELEMENT, RQ_BY_CHUNK };

struct rq_axis {
  rq_i64 extent, stride, block, scale_stride;
};

struct rq_geometry {
  rq_i64 rank, chunks, access;
  rq_axis axes[RQ_MAX_RANK]; /* the last axis first */
};

struct rq_chunk {
  rq_index offset; /* in the input, in bytes */
  rq_index row, column;
  rq_index scale_row; /* the index of the row's first block */
  int count;
  bool whole; /* it has 8 elements, and so have all chunks before it: its outputs are aligned */
};

RQ_FN rq_chunk rq_find_chunk(const rq_geometry &t, rq_index number) {
  const rq_index columns = t.axes[0].extent, across = (columns + RQ_CHUNK - 1) / RQ_CHUNK;
  rq_chunk c;
  c.row = t.rank > 1 ? number / across : 0;
  c.column = (number - c.row * across) * RQ_CHUNK;
  c.offset = c.column * t.axes[0].stride;
  c.scale_row = 0;
  c.count = (int)rq_smaller<rq_index>(RQ_CHUNK, columns - c.column);
  c.whole = c.count == RQ_CHUNK && (c.row == 0 || columns % RQ_CHUNK == 0);
  rq_index rest = c.row;
#pragma unroll 1
  for (int i = 1; i < t.rank; i++) {
    const rq_index outer = i + 1 < t.rank ? rest / t.axes[i].extent : 0, at = rest - outer * t.axes[i].extent;
    c.offset += at * t.axes[i].stride;
    c.scale_row += at / t.axes[i].block * t.axes[i].scale_stride;
    rest = outer;
  }
  return c;
}

/* Where the chunk starts in a dense array of elements, and in one of packed codes (4.1). */
RQ_FN rq_index rq_dense_offset(const rq_geometry &t, const rq_chunk &c) { return c.row * t.axes[0].extent + c.column; }

RQ_FN rq_index rq_packed_offset(const rq_geometry &t, const rq_chunk &c, int bits) {
  return c.row * ((t.axes[0].extent * bits + 7) / 8) + c.column / 8 * bits;
}

/* Follows the blocks along a row. */
struct rq_cursor {
  rq_index block, left; /* the block of the next element, and how many of its columns are still to come */
};

RQ_FN rq_cursor rq_find_block(const rq_geometry &t, const rq_chunk &c) {
  const rq_index size = t.axes[0].block, before = c.column / size;
  return {c.scale_row + before, (before + 1) * size - c.column};
}

/* Steps over one element, and tells whether that ended its block. */
RQ_FN bool rq_advance(const rq_geometry &t, rq_cursor &cursor) {
  if (--cursor.left) return false;
  cursor = {cursor.block + 1, t.axes[0].block};
  return true;
}

template <class T> RQ_FN T rq_fetch_one(const rq_geometry &t, const char *from) {
  if (t.access != RQ_BY_BYTE) return *(const T *)from;
  T raw = 0;
#pragma unroll 1
  for (int i = 0; i < (int)sizeof(T); i++) raw |= (T)((T)(rq_u8)from[i] << (8 * i));
  return raw;
}

/* The `count` elements at `from`, followed by zeros. */
template <class T> RQ_FN rq_run<T, RQ_CHUNK> rq_fetch(const rq_geometry &t, const char *from, int count) {
  if (t.access == RQ_BY_CHUNK && count == RQ_CHUNK) return rq_read<T, RQ_CHUNK>(from);
  rq_run<T, RQ_CHUNK> run = {};
#pragma unroll
  for (int i = 0; i < RQ_CHUNK; i++)
    if (i < count) rq_set(run, i, rq_fetch_one<T>(t, from + i * t.axes[0].stride));
  return run;
}

/* Stores a chunk's results in a dense array. */
template <class T> RQ_FN void rq_deliver(const rq_geometry &t, const rq_chunk &c, const rq_run<T, RQ_CHUNK> &run, T *out) {
  T *to = out + rq_dense_offset(t, c);
  if (c.whole) return rq_write(to, run);
#pragma unroll
  for (int i = 0; i < RQ_CHUNK; i++)
    if (i < c.count) to[i] = rq_get(run, i);
}
