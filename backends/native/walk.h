/* How the CPU kernels walk a tensor of any strides. geometry.py fills in rq_geometry.
 *
 * A row runs along the last axis, and is cut into tiles. A band is a set of rows that lie in the same blocks. One
 * work item is one tile of every row of one band. Each kernel is rq_NAME(geometry, first item, end item, ...),
 * so threads can share the items out in any way. */

#ifndef __SSE2__
#include <fenv.h>
#endif

#define RQ_MAX_RANK 64
#define RQ_MAX_TILE 4096
/* Room for a tile that is rounded up to a multiple of 256, and to keep buffers in different cache sets. */
#define RQ_BUFFER (RQ_MAX_TILE + 256)
#define RQ_ALIGNED __attribute__((aligned(64)))
#define RQ_LOOP static __attribute__((noinline, unused))

typedef struct {
  rq_i64 rank, tile;
  rq_i64 direct;  /* a row is a C array of native byte order */
  rq_i64 swapped; /* the other byte order */
  rq_i64 shape[RQ_MAX_RANK], stride[RQ_MAX_RANK], block[RQ_MAX_RANK], band[RQ_MAX_RANK];
} rq_geometry;

typedef struct {
  rq_i64 band, rows;
  rq_i64 start; /* the tile's first column */
  int count;    /* its columns */
} rq_item;

typedef struct {
  rq_i64 offset;    /* of the tile's first element, in bytes */
  rq_i64 index;     /* among all rows */
  rq_i64 scale_row; /* among all rows of the scales */
} rq_row;

RQ_FN rq_i64 rq_ceil_div(rq_i64 a, rq_i64 b) { return (a + b - 1) / b; }
RQ_FN rq_i64 rq_least(rq_i64 a, rq_i64 b) { return a < b ? a : b; }
RQ_FN rq_i64 rq_columns(const rq_geometry *t) { return t->shape[t->rank - 1]; }

static rq_item rq_find_item(const rq_geometry *t, rq_i64 number) {
  const rq_i64 tiles = rq_ceil_div(rq_columns(t), t->tile);
  rq_item item = {number / tiles, 1, number % tiles * t->tile, 0};
  rq_i64 band = item.band;
  item.count = (int)rq_least(t->tile, rq_columns(t) - item.start);
  for (rq_i64 axis = t->rank - 2; axis >= 0; axis--) {
    const rq_i64 bands = rq_ceil_div(t->shape[axis], t->band[axis]);
    item.rows *= rq_least(t->band[axis], t->shape[axis] - band % bands * t->band[axis]);
    band /= bands;
  }
  return item;
}

static rq_row rq_find_row(const rq_geometry *t, rq_item item, rq_i64 within) {
  rq_row row = {item.start * t->stride[t->rank - 1], 0, 0};
  rq_i64 band = item.band, rows = 1, scale_rows = 1;
  for (rq_i64 axis = t->rank - 2; axis >= 0; axis--) {
    const rq_i64 bands = rq_ceil_div(t->shape[axis], t->band[axis]), first = band % bands * t->band[axis];
    const rq_i64 extent = rq_least(t->band[axis], t->shape[axis] - first), at = first + within % extent;
    row.offset += at * t->stride[axis];
    row.index += at * rows;
    row.scale_row += at / t->block[axis] * scale_rows;
    rows *= t->shape[axis];
    scale_rows *= rq_ceil_div(t->shape[axis], t->block[axis]);
    band /= bands;
    within /= extent;
  }
  return row;
}

/* Where the item after `number` starts, or that item itself if it is the last before `end`. */
RQ_FN rq_i64 rq_next_offset(const rq_geometry *t, rq_i64 number, rq_i64 end) {
  return rq_find_row(t, rq_find_item(t, rq_least(number + 1, end - 1)), 0).offset;
}

/* `count` elements as a C array: where they lie if they can be used there, else gathered into `spare`. */
RQ_FN const void *rq_fetch(const rq_geometry *t, const char *from, int count, const int size, void *spare) {
  const rq_i64 stride = t->stride[t->rank - 1];
  char *to = (char *)spare;
  if (t->direct) return from;
  if (t->swapped) {
    for (int i = 0; i < count; i++)
      for (int k = 0; k < size; k++) to[i * size + k] = from[i * stride + size - 1 - k];
  } else {
    for (int i = 0; i < count; i++) RQ_COPY(to + i * size, from + i * stride, size);
  }
  return spare;
}

/* The same elements with zeros after them, up to a multiple of `unit`. `tile` may be `spare`. */
RQ_FN const void *rq_pad_tile(const void *tile, int count, const int unit, const unsigned size, void *spare) {
  if (count % unit == 0) return tile;
  if (tile != spare) RQ_COPY(spare, tile, size * (unsigned)count);
  __builtin_memset((char *)spare + size * (unsigned)count, 0, size * (unsigned)(unit - count % unit));
  return spare;
}

/* A worker thread inherits its floating-point mode from whichever thread started it, so every kernel sets the
 * default mode itself, and puts the old one back. The arithmetic in between is in functions that are not
 * inlined, so that it cannot be moved across. */
#if defined(__SSE2__)
typedef unsigned rq_mode;
RQ_FN rq_mode rq_enter(void) { rq_mode old = __builtin_ia32_stmxcsr(); __builtin_ia32_ldmxcsr(0x1F80); return old; }
RQ_FN void rq_leave(rq_mode old) { __builtin_ia32_ldmxcsr(old); }
#else
typedef fenv_t rq_mode;
RQ_FN rq_mode rq_enter(void) { rq_mode old; fegetenv(&old); fesetenv(FE_DFL_ENV); return old; }
RQ_FN void rq_leave(rq_mode old) { fesetenv(&old); }
#endif

/* Asks for memory that will be read soon, so that it arrives while the arithmetic runs. Any address is safe. */
RQ_FN void rq_prefetch(const void *base, rq_i64 offset, const int bytes) {
  for (int i = 0; i < bytes; i += 64) __builtin_prefetch((const void *)((__UINTPTR_TYPE__)base + offset + i), 0, 3);
}

/* The same for results that will be written a little after the `bytes` at `to`. */
RQ_FN void rq_prefetch_results(const void *to, const int bytes) {
  for (int i = 0; i < bytes; i += 64) __builtin_prefetch((const void *)((__UINTPTR_TYPE__)to + 2048 + i), 1, 3);
}
