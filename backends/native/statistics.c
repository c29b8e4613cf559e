/* Min and max, histogram, and scale-round-clamp. statistics.py defines which one is compiled.
 *
 * A channel is a block of the geometry: one element along a kept axis, and the whole of any other. */

RQ_FN rq_i64 rq_channel_width(const rq_geometry *t) { return t->block[t->rank - 1]; }

/* The channel of a tile's first element. */
RQ_FN rq_i64 rq_first_channel(const rq_geometry *t, rq_item item, rq_row row) {
  return row.scale_row * rq_ceil_div(rq_columns(t), rq_channel_width(t)) + item.start / rq_channel_width(t);
}

/* How many elements, from the tile's i-th on, lie in one channel. */
RQ_FN int rq_channel_run(const rq_geometry *t, rq_item item, int i) {
  return (int)rq_least(rq_channel_width(t) - (item.start + i) % rq_channel_width(t), item.count - i);
}

#ifdef RQ_MIN_MAX /* with rq_key, the type; RQ_KEY(raw); RQ_INFINITE_KEY and RQ_FLOAT64 */

/* One channel for each element. An item then holds whole channels, so no other thread writes to them. */
RQ_LOOP void rq_extend_each(const rq_input *restrict x, rq_key *restrict low, rq_key *restrict high, int count) {
  for (int i = 0; i < count; i++) {
    const rq_key key = RQ_KEY(x[i]);
    low[i] = key < low[i] ? key : low[i];
    high[i] = key > high[i] ? key : high[i];
  }
}

RQ_FN void rq_publish(rq_key *shared, rq_key key, const int greatest) {
  rq_key seen = __atomic_load_n(shared, __ATOMIC_RELAXED);
  while ((greatest ? key > seen : key < seen) &&
         !__atomic_compare_exchange_n(shared, &seen, key, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
}

RQ_LOOP void rq_extend_one(const rq_input *x, rq_key *low, rq_key *high, int count) {
  rq_key least = RQ_KEY(x[0]), greatest = least;
  for (int i = 0; i < count; i++) {
    const rq_key key = RQ_KEY(x[i]);
    least = key < least ? key : least;
    greatest = key > greatest ? key : greatest;
  }
  rq_publish(low, least, 0);
  rq_publish(high, greatest, 1);
}

#define RQ_CONSIDER(raw)                                          \
  least = (rq_key)(raw) < least ? (rq_key)(raw) : least,          \
  greatest = (rq_key)(raw) > greatest ? (rq_key)(raw) : greatest, \
  highest = (raw) > highest ? (raw) : highest

/* Extends `low` and `high` by `count` elements. As signed and unsigned integers they need no keys: the three that
 * are found hold the least and the greatest, and a NaN if there is one. Four streams keep more reads in flight. */
RQ_FN void rq_extend_run(const rq_input *x, rq_i64 count, rq_key *low, rq_key *high) {
  const rq_i64 quarter = count < 4096 ? 0 : count / 4;
  const rq_input *b = x + quarter, *c = b + quarter, *d = c + quarter;
  rq_key least = (rq_key)x[0], greatest = least;
  rq_input highest = x[0];
  for (rq_i64 i = 0; i < quarter; i++) RQ_CONSIDER(x[i]), RQ_CONSIDER(b[i]), RQ_CONSIDER(c[i]), RQ_CONSIDER(d[i]);
  for (rq_i64 i = 4 * quarter; i < count; i++) RQ_CONSIDER(x[i]);
  const rq_key keys[3] = {RQ_KEY((rq_input)least), RQ_KEY((rq_input)greatest), RQ_KEY(highest)};
  for (int i = 0; i < 3; i++) {
    *low = keys[i] < *low ? keys[i] : *low;
    *high = keys[i] > *high ? keys[i] : *high;
  }
}

#if RQ_FLOAT64
typedef rq_u64 rq_result;
#define RQ_RESULT(key, nan) ((nan) ? 0x7FF8000000000000ull : (rq_u64)RQ_KEY((rq_input)(key)))
#else
typedef rq_u32 rq_result;
#define RQ_RESULT(key, nan) ((nan) ? 0x7FC00000u : rq_load((rq_input)RQ_KEY((rq_input)(key))))
#endif

/* A C array of shape (outer, channels, inner) needs no geometry. `found` gets the finished results: the minimum of
 * each channel, and then the maximum of each. */
rq_i64 rq_min_max_dense(const rq_input *x, rq_i64 outer, rq_i64 channels, rq_i64 inner, rq_result *found) {
  rq_key low[RQ_BUFFER] RQ_ALIGNED, high[RQ_BUFFER] RQ_ALIGNED;
  for (rq_i64 first = 0; first < channels; first += RQ_MAX_TILE) {
    const int count = (int)rq_least(channels - first, RQ_MAX_TILE);
    for (int i = 0; i < count; i++) low[i] = RQ_INFINITE_KEY, high[i] = ~RQ_INFINITE_KEY;
    for (rq_i64 row = 0; row < outer; row++) {
      const rq_input *from = x + (row * channels + first) * inner;
      if (inner == 1) rq_extend_each(from, low, high, count);
      else for (int i = 0; i < count; i++) rq_extend_run(from + i * inner, inner, low + i, high + i);
    }
    for (int i = 0; i < count; i++) {
      const int nan = (low[i] < ~RQ_INFINITE_KEY) | (high[i] > RQ_INFINITE_KEY);
      found[first + i] = RQ_RESULT(low[i], nan), found[channels + first + i] = RQ_RESULT(high[i], nan);
    }
  }
  return 0;
}

rq_i64 rq_min_max_items(const rq_geometry *t, rq_i64 first, rq_i64 end, const char *x, rq_key *low, rq_key *high) {
  rq_input spare[RQ_BUFFER] RQ_ALIGNED;
  for (rq_i64 number = first; number < end; number++) {
    const rq_item item = rq_find_item(t, number);
    for (rq_i64 within = 0; within < item.rows; within++) {
      const rq_row row = rq_find_row(t, item, within);
      const rq_input *tile = rq_fetch(t, x + row.offset, item.count, sizeof(rq_input), spare);
      rq_i64 channel = rq_first_channel(t, item, row);
      if (rq_channel_width(t) == 1) {
        rq_extend_each(tile, low + channel, high + channel, item.count);
        continue;
      }
      for (int i = 0, run; i < item.count; i += run, channel++) {
        run = rq_channel_run(t, item, i);
        rq_extend_one(tile + i, low + channel, high + channel, run);
      }
    }
  }
  return 0;
}

#endif
#ifdef RQ_HISTOGRAM

RQ_LOOP void rq_find_bins(const rq_input *restrict x, rq_i32 *restrict bins, int count, rq_u32 shift, rq_u32 factor,
                          rq_u32 divisor, rq_i32 bin_count, int skip_zeros) {
  for (int i = 0; i < count; i++) bins[i] = rq_bin(rq_add(rq_load(x[i]), shift), factor, divisor, bin_count, skip_zeros);
}

/* `counts` belongs to this thread, and has one more entry than there are bins, for what is not counted. */
rq_i64 rq_histogram_items(const rq_geometry *t, rq_i64 first, rq_i64 end, const char *x, const rq_u32 *numbers,
                          rq_i64 bin_count, rq_i64 skip_zeros, rq_i64 *counts) {
  rq_input spare[RQ_BUFFER] RQ_ALIGNED;
  rq_i32 bins[RQ_BUFFER] RQ_ALIGNED;
  const rq_mode mode = rq_enter();
  for (rq_i64 number = first; number < end; number++) {
    const rq_item item = rq_find_item(t, number);
    const rq_input *tile = rq_fetch(t, x + rq_find_row(t, item, 0).offset, item.count, sizeof(rq_input), spare);
    rq_find_bins(tile, bins, item.count, numbers[0], numbers[1], numbers[2], (rq_i32)bin_count, (int)skip_zeros);
    for (int i = 0; i < item.count; i++) counts[bins[i]]++;
  }
  rq_leave(mode);
  return 0;
}

#endif
#ifdef RQ_ROUNDING /* with RQ_HALF_DIVISION and RQ_FLOAT64 */

#if RQ_FLOAT64
typedef rq_u64 rq_factor;
#define RQ_SCALED(x, m, d) rq_scale_round_clamp64(x, m, d, low, high, RQ_ROUNDING)
#else
typedef rq_u32 rq_factor;
#define RQ_SCALED(x, m, d) rq_store(rq_scale_round_clamp(rq_load(x), m, d, low, high, RQ_ROUNDING, RQ_HALF_DIVISION))
#endif

RQ_LOOP void rq_scale_each(const rq_input *restrict x, rq_output *restrict y, int count, const rq_factor *restrict m,
                           const rq_factor *restrict d, rq_u32 low, rq_u32 high) {
  for (int i = 0; i < count; i++) y[i] = RQ_SCALED(x[i], m[i], d[i]);
}

RQ_LOOP void rq_scale_one(const rq_input *restrict x, rq_output *restrict y, int count, rq_factor m, rq_factor d,
                          rq_u32 low, rq_u32 high) {
  for (int i = 0; i < count; i++) y[i] = RQ_SCALED(x[i], m, d);
}

rq_i64 rq_scale_items(const rq_geometry *t, rq_i64 first, rq_i64 end, const char *x, const rq_factor *m,
                      const rq_factor *d, const rq_u32 *bounds, rq_output *y) {
  rq_input spare[RQ_BUFFER] RQ_ALIGNED;
  const rq_mode mode = rq_enter();
  for (rq_i64 number = first; number < end; number++) {
    const rq_item item = rq_find_item(t, number);
    for (rq_i64 within = 0; within < item.rows; within++) {
      const rq_row row = rq_find_row(t, item, within);
      const rq_input *tile = rq_fetch(t, x + row.offset, item.count, sizeof(rq_input), spare);
      rq_output *to = y + row.index * rq_columns(t) + item.start;
      rq_i64 channel = rq_first_channel(t, item, row);
      if (rq_channel_width(t) == 1) {
        rq_scale_each(tile, to, item.count, m + channel, d + channel, bounds[0], bounds[1]);
        continue;
      }
      for (int i = 0, run; i < item.count; i += run, channel++) {
        run = rq_channel_run(t, item, i);
        rq_scale_one(tile + i, to + i, run, m[channel], d[channel], bounds[0], bounds[1]);
      }
    }
  }
  rq_leave(mode);
  return 0;
}

#endif
