/* Matrix products on vectors. A work item is a block of one matrix, or RQ_WIDTH results of a stack of small ones.
 * It goes along K a chunk at a time: pack both operands, then take each tile through the chunk's spans. */

/* The most rows and columns of a block. */
#define RQ_SIDE 256

/* What a tile's results have come to, as float32: the chain, the sum of chains (7.8), and d of the epilogue (7.9). */
enum { RQ_CHAIN, RQ_PROMOTED = RQ_PROMOTE != 0, RQ_LAST = RQ_PROMOTED + RQ_EPILOGUE };
typedef rq_vf rq_state[RQ_LAST + 1][RQ_TILE];

/* A tile's rows of each operand. Those past `rows` and `columns` are padding. */
typedef struct {
  const rq_dot_row *a, *b;
  int rows, columns, strip;
} rq_tile;

/* ---- Results in doubt ---- */

RQ_FN rq_number rq_lane(const rq_vf *x, int at) { return rq_unpack((rq_u32)((const rq_word *)x)[at], rq_float32()); }

/* Work out in scalar code each lane of `after` that has become NaN, on the way to `level` of the state. */
RQ_LOOP void rq_settle(const rq_tile *tile, const rq_span *span, int level, rq_state state, rq_vf *after) {
  for (int row = 0; row < tile->rows; row++) {
    for (int j = 0, at = row * RQ_WIDTH; j < tile->columns; j++, at++) {
      if (rq_is_nan((rq_u32)((rq_word *)after)[at]) && !rq_is_nan((rq_u32)((rq_word *)state[level])[at])) {
        const rq_run run = {tile->a[tile->strip ? row : j], tile->b[j], span->run_start, span->run_length};
        rq_number x = rq_lane(state[level], at);
        if (level == RQ_CHAIN) {
          for (rq_i64 i = span->first, end; i < span->end; i = end) {
            end = i + rq_piece(span->end - i, RQ_STEP);
            x = rq_step(&run, i, end, x);
          }
        } else if (level == RQ_PROMOTED) {
          x = rq_finish_two(x, rq_lane(state[RQ_CHAIN], at), rq_ieee(rq_unit().format));
        } else if (RQ_EPILOGUE) {
          x = rq_epilogue(rq_lane(state[RQ_PROMOTED], at), run.a.factors[span->run * run.a.factor_stride],
                          run.b.factors[span->run * run.b.factor_stride], x);
        }
        ((rq_word *)after)[at] = (rq_i32)rq_pattern(x, rq_float32(), 0);
      }
    }
  }
}

/* `after` becomes `level` of the state, and the level below starts again. A NaN that was there before stays one. */
RQ_FN void rq_advance(const rq_tile *tile, rq_slots s, const rq_span *span, const int level, rq_state state, rq_vf *after) {
  rq_vi doubt = {0};
  RQ_UNROLL RQ_EACH(t, s) doubt |= rq_nans(after[t]) & ~rq_nans(state[level][t]);
  if (rq_any(doubt)) rq_settle(tile, span, level, state, after);
  RQ_UNROLL RQ_EACH(t, s) {
    state[level][t] = after[t];
    if (level) state[level - 1][t] = (rq_vf){0};
  }
}

/* ---- A tile ---- */

RQ_FN void rq_lane_factors(const rq_dot_row *rows, int count, rq_i64 run, rq_word *to) {
  for (int j = 0; j < count; j++) to[j] = (rq_i32)rows[j].factors[run * rows->factor_stride];
}

RQ_FN void rq_tile_chunk(const rq_tile *tile, rq_slots s, const rq_chunk *chunk, rq_state state) {
  for (const rq_span *span = chunk->spans; span < chunk->spans + chunk->count; span++) {
    rq_vf c[RQ_TILE], after[RQ_TILE];
    RQ_UNROLL RQ_EACH(t, s) c[t] = state[RQ_CHAIN][t];
    for (int left = (int)(span->end - span->first), count; left; left -= count, s = rq_skip(s, count)) {
      count = RQ_STEP == 1 ? 1 : (int)rq_piece(left, RQ_STEP);
      rq_tile_step(s, count, c);
    }
    RQ_UNROLL RQ_EACH(t, s) after[t] = c[t];
    rq_advance(tile, s, span, RQ_CHAIN, state, after);
    if (RQ_PROMOTE && span->ends_chain) {
      RQ_EACH(t, s) after[t] = rq_finish_sum(state[RQ_PROMOTED][t], state[RQ_CHAIN][t], rq_ieee(rq_unit().format));
      rq_advance(tile, s, span, RQ_PROMOTED, state, after);
    }
    if (RQ_EPILOGUE && span->end == span->run_length) {
      rq_word a[RQ_WIDTH] RQ_ALIGNED, b[RQ_WIDTH] RQ_ALIGNED;
      const rq_slots factors = {a, b, s.strip};
      rq_lane_factors(tile->a, s.strip ? RQ_ROWS : RQ_WIDTH, span->run, a);
      rq_lane_factors(tile->b, RQ_WIDTH, span->run, b);
      RQ_EACH(t, s) {
        const rq_vf factor = rq_a_values(factors, t) * rq_b_values(factors, t);
        after[t] = rq_finish_fma(state[RQ_PROMOTED][t], factor, state[RQ_LAST][t], rq_ieee(rq_float32()));
      }
      rq_advance(tile, s, span, RQ_LAST, state, after);
    }
  }
}

RQ_LOOP void rq_matrix_tile(const rq_tile *tile, const rq_word *a, const rq_word *b, const rq_chunk *chunk, rq_state state) {
  rq_tile_chunk(tile, (rq_slots){a, b, 1}, chunk, state);
}

RQ_LOOP void rq_stack_tile(const rq_tile *tile, const rq_word *a, const rq_word *b, const rq_chunk *chunk, rq_state state) {
  rq_tile_chunk(tile, (rq_slots){a, b, 0}, chunk, state);
}

/* The addend as the first float32 of the state. */
RQ_FN rq_i32 rq_first(rq_u32 addend) {
  const rq_format f = rq_result_format();
  const rq_u32 x = f.emin == -126 ? addend << (32 - f.bits) : rq_from_float16(addend);
  return RQ_FLUSH && !RQ_EPILOGUE && rq_size(x) < (rq_i32)rq_power_of_two(f.emin) ? 0 : (rq_i32)x;
}

/* The last float32 of the state as a result. */
RQ_FN rq_result rq_last(rq_i32 word) {
  const rq_format f = rq_result_format();
  const rq_u32 x = (rq_u32)word, nan = rq_pattern(rq_special(RQ_NOT_A_NUMBER), f, RQ_NAN_ONES);
  return (rq_result)(rq_is_nan(x) ? nan : f.bits == 32 ? x : f.emin == -126 ? rq_to_bfloat16(x) : rq_to_float16(x));
}

/* ---- Work items. `slots` is the most that a chunk has, and `side` is a multiple of RQ_WIDTH ---- */

typedef struct {
  rq_word *a, *b;
  rq_state *states;
} rq_scratch;

RQ_FN rq_i64 rq_operand_words(rq_i64 slots, rq_i64 side) { return slots * side * RQ_PLANES; }

RQ_FN rq_scratch rq_divide(char *memory, rq_i64 slots, rq_i64 side) {
  rq_word *a = (rq_word *)(memory + -(__UINTPTR_TYPE__)memory % 64), *b = a + rq_operand_words(slots, side);
  return (rq_scratch){a, b, (rq_state *)(b + rq_operand_words(slots, RQ_WIDTH))};
}

rq_i64 rq_scratch_bytes(rq_i64 slots, rq_i64 side) {
  return 64 + 4 * rq_operand_words(slots, side + RQ_WIDTH) + side / RQ_ROWS * (side / RQ_WIDTH) * (rq_i64)sizeof(rq_state);
}

rq_i64 rq_panel_width(void) { return RQ_WIDTH; }

RQ_LOOP void rq_block(const rq_job *job, rq_i64 item, rq_i64 top, rq_i64 left, int side, const rq_i64 *pair, rq_scratch m,
                      rq_result *results) {
  const int rows = (int)rq_least(side, job->rows - top), columns = (int)rq_least(side, job->columns - left);
  const int strips = (int)rq_ceil_div(rows, RQ_ROWS), panels = (int)rq_ceil_div(columns, RQ_WIDTH);
  const rq_i64 stride = job->addend.strides[2];
  rq_dot_row a[RQ_SIDE], b[RQ_SIDE];
  rq_span next = rq_next_span(job, (rq_span){0});
  rq_chunk chunk;
  for (int i = 0; i < rq_ceil_div(rows, RQ_WIDTH) * RQ_WIDTH; i++)
    a[i] = rq_vector_of(&job->a, pair[0], top + rq_imin(i, rows - 1), sizeof(rq_a_element));
  for (int j = 0; j < panels * RQ_WIDTH; j++)
    b[j] = rq_vector_of(&job->b, pair[1], left + rq_imin(j, columns - 1), sizeof(rq_b_element));

  __builtin_memset(m.states, 0, (unsigned)(strips * panels) * sizeof(rq_state));
  for (int i = 0; i < rows; i++) {
    const rq_result *addend = (const rq_result *)rq_row_of(&job->addend, item, top + i, sizeof(rq_result)) + left * stride;
    for (int j = 0; j < columns; j += RQ_WIDTH) {
      rq_word *to = (rq_word *)&m.states[j / RQ_WIDTH * strips + i / RQ_ROWS][RQ_LAST][i % RQ_ROWS * 2];
      for (int k = 0; k < rq_imin(RQ_WIDTH, columns - j); k++) to[k] = rq_first(addend[(j + k) * stride]);
    }
  }
  for (rq_i64 slots; (slots = rq_fill_chunk(job, &next, &chunk));) {
    const rq_i64 strip_words = slots * RQ_STRIP_SLOT;
    for (int i = 0; i < rows; i += RQ_WIDTH) rq_pack_a(a + i, &chunk, m.a + i / RQ_ROWS * strip_words, strip_words);
    for (int j = 0; j < columns; j += RQ_WIDTH) {
      rq_pack_b(b + j, &chunk, m.b);
      for (int i = 0; i < rows; i += RQ_ROWS) {
        const rq_tile tile = {a + i, b + j, rq_imin(RQ_ROWS, rows - i), rq_imin(RQ_WIDTH, columns - j), 1};
        rq_matrix_tile(&tile, m.a + i / RQ_ROWS * strip_words, m.b, &chunk, m.states[j / RQ_WIDTH * strips + i / RQ_ROWS]);
      }
    }
  }
  for (int i = 0; i < rows; i++) {
    rq_result *to = results + (item * job->rows + top + i) * job->columns + left;
    for (int j = 0; j < columns; j += RQ_WIDTH) {
      const rq_word *from = (const rq_word *)&m.states[j / RQ_WIDTH * strips + i / RQ_ROWS][RQ_LAST][i % RQ_ROWS * 2];
      for (int k = 0; k < rq_imin(RQ_WIDTH, columns - j); k++) to[j + k] = rq_last(from[k]);
    }
  }
}

rq_i64 rq_block_items(const rq_job *job, rq_i64 first, rq_i64 end, const rq_i64 *pairs, rq_result *results, char *memory,
                      rq_i64 slots, rq_i64 side) {
  const rq_i64 down = rq_ceil_div(job->rows, side), across = rq_ceil_div(job->columns, side);
  const rq_mode mode = rq_enter();
  for (rq_i64 number = first; number < end; number++) {
    const rq_i64 item = number / across / down;
    rq_block(job, item, number / across % down * side, number % across * side, (int)side, pairs + 2 * item,
             rq_divide(memory, slots, side), results);
  }
  rq_leave(mode);
  return 0;
}

/* `count` results from `at` on, in whichever matrices they lie. */
RQ_LOOP void rq_scattered(const rq_job *job, rq_i64 at, int count, const rq_i64 *pairs, rq_scratch m, rq_result *results) {
  rq_i64 column = at % job->columns, row = at / job->columns % job->rows, item = at / job->columns / job->rows;
  rq_dot_row a[RQ_WIDTH], b[RQ_WIDTH];
  const rq_tile tile = {a, b, 1, count, 0};
  rq_word *last = (rq_word *)m.states[0][RQ_LAST];
  rq_span next = rq_next_span(job, (rq_span){0});
  rq_chunk chunk;
  __builtin_memset(m.states, 0, sizeof(rq_state));
  for (int j = 0; j < RQ_WIDTH; j++) {
    a[j] = rq_vector_of(&job->a, pairs[2 * item], row, sizeof(rq_a_element));
    b[j] = rq_vector_of(&job->b, pairs[2 * item + 1], column, sizeof(rq_b_element));
    last[j] = rq_first(((const rq_result *)rq_row_of(&job->addend, item, row, sizeof(rq_result)))[column * job->addend.strides[2]]);
    if (j + 1 < count && ++column == job->columns) {
      column = 0;
      if (++row == job->rows) row = 0, item++;
    }
  }
  while (rq_fill_chunk(job, &next, &chunk)) {
    rq_pack_a(a, &chunk, m.a, 0);
    rq_pack_b(b, &chunk, m.b);
    rq_stack_tile(&tile, m.a, m.b, &chunk, m.states[0]);
  }
  for (int j = 0; j < count; j++) results[at + j] = rq_last(last[j]);
}

rq_i64 rq_stack_items(const rq_job *job, rq_i64 first, rq_i64 end, const rq_i64 *pairs, rq_result *results, char *memory,
                      rq_i64 slots, rq_i64 side) {
  const rq_i64 total = job->count * job->rows * job->columns;
  const rq_mode mode = rq_enter();
  for (rq_i64 at = first * RQ_WIDTH; at < end * RQ_WIDTH; at += RQ_WIDTH)
    rq_scattered(job, at, (int)rq_least(RQ_WIDTH, total - at), pairs, rq_divide(memory, slots, side), results);
  rq_leave(mode);
  return 0;
}
