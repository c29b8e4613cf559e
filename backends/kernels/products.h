/* One dot product of a matrix unit (spec 7.3 to 7.9), for C99, C++ and NVRTC. It follows sums.h.
 *
 * rq_dot is the entry. All arithmetic is in integers, so no compiler option or floating-point mode changes a bit.
 * The stack that it needs does not grow with K or the step. */
#ifndef RQ_PRODUCTS_H
#define RQ_PRODUCTS_H

/* A row of an operand. Pointers are aligned, and strides count items. Those that the unit has no use for may be null.
 * elements: K of rq_a_element or rq_b_element. scales: a code for each block. factors: a float32 for each run. */
typedef struct {
  const void *elements;
  const rq_u8 *scales;
  const rq_u32 *factors;
  rq_i64 element_stride, scale_stride, factor_stride;
} rq_dot_row;

/* The `length` products from position `start`: a run of 7.9, or all K. */
typedef struct {
  rq_dot_row a, b;
  rq_i64 start, length;
} rq_run;

/* How an operand is read. block is 0 without scales, and emin is that of 7.2. */
typedef struct {
  rq_format element, scale;
  rq_i64 block;
  int emin;
  rq_u32 mask;
} rq_reading;

/* A product, or one operand's part of it, with the exponent of 7.3. It is a multiple of 2^least. */
typedef struct {
  rq_number value;
  int exponent, least;
} rq_term;

RQ_FN rq_reading rq_reading_a(void) { const rq_reading r = RQ_A; return r; }
RQ_FN rq_reading rq_reading_b(void) { const rq_reading r = RQ_B; return r; }
RQ_FN rq_finishing rq_unit(void) { const rq_finishing f = RQ_FINISHING; return f; }
RQ_FN rq_format rq_result_format(void) { const rq_format f = RQ_RESULT; return f; }

/* The length of the next piece, where a `limit` of 0 is none. */
RQ_FN rq_i64 rq_piece(rq_i64 left, rq_i64 limit) { return limit && limit < left ? limit : left; }

RQ_FN rq_number rq_flushed(rq_number x, int emin) {
  return !x.special && rq_exponent(x, emin - 1) < emin ? rq_zero() : x;
}

/* ---- Products (7.3) ---- */

RQ_FN rq_u32 rq_element_at(const rq_dot_row *v, rq_i64 k, const rq_reading r) {
  const rq_i64 at = k * v->element_stride;
  if (r.element.bits > 16) return ((const rq_u32 *)v->elements)[at] & r.mask;
  return r.element.bits > 8 ? ((const rq_u16 *)v->elements)[at] : ((const rq_u8 *)v->elements)[at];
}

RQ_FN rq_term rq_element_term(rq_u32 code, const rq_reading r) {
  rq_term t;
  t.value = rq_unpack(code, r.element);
  if (RQ_FLUSH && r.element.kind != RQ_INTEGER) t.value = rq_flushed(t.value, r.emin);
  t.exponent = RQ_GROUP > 1 ? 0 : rq_exponent(t.value, r.emin);
  t.least = r.element.emin - r.element.mantissa_bits;
  return t;
}

RQ_FN rq_term rq_scaled_element(const rq_dot_row *v, rq_i64 k, const rq_reading r) {
  rq_term t = rq_element_term(rq_element_at(v, k, r), r);
  if (r.block) {
    const rq_number scale = rq_unpack(v->scales[(rq_i64)((rq_u64)k / (rq_u64)(r.block + !r.block)) * v->scale_stride], r.scale);
    t.value = rq_times(t.value, scale);
    t.exponent += rq_exponent(scale, r.scale.emin);
    t.least += scale.place;
  }
  return t;
}

/* The position in its run of the product that goes i-th (7.8, step 1). */
RQ_FN rq_i64 rq_position(rq_i64 i, rq_i64 length) {
  const rq_i64 base = i & ~31ll;
  const int count = (int)rq_piece(length - base, 32), firsts = count / 4 * 2 + rq_imin(count % 4, 2);
  const int second = i - base >= firsts, j = (int)(i - base) - second * firsts;
  return RQ_REORDER ? base + j / 2 * 4 + 2 * second + j % 2 : i;
}

/* The i-th product of a run. One that is not live has no exponent. */
RQ_FN rq_term rq_product(const rq_run *run, rq_i64 i) {
  const rq_i64 k = run->start + rq_position(i, run->length);
  const rq_term a = rq_scaled_element(&run->a, k, rq_reading_a()), b = rq_scaled_element(&run->b, k, rq_reading_b());
  rq_term t;
  t.value = rq_times(a.value, b.value);
  t.exponent = t.value.size ? a.exponent + b.exponent : RQ_NO_EXPONENT;
  t.least = a.least + b.least;
  return t;
}

/* ---- Steps. Each takes products first to end - 1 of a run, and gives the next c ---- */

#if RQ_FUSED && RQ_STEP == 1 && !RQ_WINDOW

RQ_FN rq_number rq_step(const rq_run *run, rq_i64 first, rq_i64 end, rq_number c) {
  (void)end;
  return rq_finish_two(rq_product(run, first).value, c, rq_unit());
}

#elif RQ_FUSED /* 7.5 */

RQ_FN rq_number rq_step(const rq_run *run, rq_i64 first, rq_i64 end, rq_number c) {
  int special = c.special, signs = rq_zero_signs(c);
  int top = rq_imax(c.size ? rq_exponent(c, rq_unit().format.emin) : RQ_NO_EXPONENT, RQ_FLOOR);
  rq_i64 group = 0;
  rq_sum sum;
  for (rq_i64 i = first; RQ_WINDOW && i < end; i++) top = rq_imax(top, rq_product(run, i).exponent);
  rq_sum_start(&sum, RQ_WINDOW ? top - RQ_WINDOW : RQ_LEAST_PLACE);
  rq_sum_add(&sum, c);
  for (rq_i64 i = first; i < end; i++) {
    const rq_term t = rq_product(run, i);
    special |= t.value.special;
    signs |= rq_zero_signs(t.value);
    if (RQ_GROUP == 1) {
      rq_sum_add(&sum, t.value);
      continue;
    }
    /* A group has one scale on each side, so one `least`. */
    group += rq_with_sign(rq_chop(t.value, t.least), t.value.negative);
    if ((i + 1 - first) % RQ_GROUP == 0 || i + 1 == end) {
      rq_sum_add(&sum, rq_integer(group, t.least));
      group = 0;
    }
  }
  return special ? rq_special(special) : rq_finish(rq_sum_end(&sum), signs, rq_unit());
}

#elif RQ_LATE /* 7.6 */

RQ_FN rq_number rq_step(const rq_run *run, rq_i64 first, rq_i64 end, rq_number c) {
  int special = c.special, signs = rq_zero_signs(c), tops[2] = {RQ_NO_EXPONENT, RQ_NO_EXPONENT}, p, top, place;
  rq_i64 sums[2] = {0, 0}, s = 0;
  rq_number t;
  for (int lane = 0; lane < RQ_LATE_LANES; lane++) {
    for (rq_i64 i = first + lane; i < end; i += RQ_LATE_LANES) tops[lane] = rq_imax(tops[lane], rq_product(run, i).exponent);
    for (rq_i64 i = first + lane; i < end; i += RQ_LATE_LANES) {
      const rq_number x = rq_product(run, i).value;
      special |= rq_exponent(x, 0) > 127 ? RQ_PLUS_INFINITY + x.negative : x.special;
      signs |= rq_zero_signs(x);
      sums[lane] += rq_with_sign(rq_chop(x, tops[lane] - RQ_WINDOW), x.negative);
    }
  }
  if (special) return rq_special(special);
  p = rq_imax(tops[0], tops[1]);
  for (int lane = 0; lane < RQ_LATE_LANES; lane++) s += rq_down(rq_integer(sums[lane], tops[lane]), p);
  top = rq_imax(p, rq_exponent(c, -126));
  if (RQ_LATE_LANES == 2 && rq_exponent(c, -126) < top - RQ_WINDOW - 1) c = rq_zero();
  place = top - RQ_WINDOW - 8;
  t = rq_integer(rq_down(rq_integer(s, p - RQ_WINDOW), place) + 256 * rq_down(c, place + 8), place);
  place = rq_exponent(t, -126) - RQ_WINDOW - 7;
  return rq_finish(rq_integer(rq_down(t, place), place), signs, rq_unit());
}

#else /* 7.7 */

/* `waiting` holds the float32 bits of a whole subtree for each bit that is set in the count of products so far. */
RQ_FN rq_number rq_step(const rq_run *run, rq_i64 first, rq_i64 end, rq_number c) {
  rq_u32 waiting[64];
  int depth = 0;
  rq_number x = c;
  for (rq_i64 i = first; i < end; i++) {
    x = rq_finish_one(rq_product(run, i).value, rq_unit());
    for (rq_i64 before = i - first; depth && ((before & 1) || i + 1 == end); before >>= 1)
      x = rq_finish_two(rq_unpack(waiting[--depth], rq_float32()), x, rq_unit());
    waiting[depth++] = rq_pattern(x, rq_float32(), 0);
  }
  return rq_finish_two(x, c, rq_unit());
}

#endif

/* ---- A whole dot product ---- */

/* 7.8. */
RQ_FN rq_number rq_run_sum(const rq_run *run, rq_number c) {
  for (rq_i64 first = 0, end; first < run->length; first = end) {
    rq_number chain = RQ_PROMOTE ? rq_zero() : c;
    end = first + rq_piece(run->length - first, RQ_PROMOTE);
    for (rq_i64 i = first, next; i < end; i = next) {
      next = i + rq_piece(end - i, RQ_STEP);
      chain = rq_step(run, i, next, chain);
    }
    c = RQ_PROMOTE ? rq_finish_two(c, chain, rq_ieee(rq_unit().format)) : chain;
  }
  return c;
}

/* 7.9, step 4, for float32 factors. */
RQ_FN rq_number rq_epilogue(rq_number t, rq_u32 a, rq_u32 b, rq_number d) {
  const rq_finishing single = rq_ieee(rq_float32());
  const rq_number factor = rq_finish_one(rq_times(rq_unpack(a, single.format), rq_unpack(b, single.format)), single);
  return rq_finish_two(rq_times(t, factor), d, single);
}

/* The bits of addend + a . b. Both have the result's type, rq_result. `run_length` matters with an epilogue only. */
RQ_FN rq_u32 rq_dot(rq_dot_row a, rq_dot_row b, rq_i64 length, rq_i64 run_length, rq_u32 addend) {
  rq_run run = {a, b, 0, length};
  rq_number d = rq_unpack(addend, rq_result_format());
  if (length <= 0) return addend;
  if (RQ_EPILOGUE) {
    for (rq_i64 number = 0; run.start < length; number++, run.start += run.length) {
      run.length = rq_piece(length - run.start, run_length);
      d = rq_epilogue(rq_run_sum(&run, rq_zero()), a.factors[number * a.factor_stride], b.factors[number * b.factor_stride], d);
    }
    d = rq_finish_one(d, rq_ieee(rq_result_format()));
  } else {
    d = rq_run_sum(&run, RQ_FLUSH ? rq_flushed(d, rq_result_format().emin) : d);
  }
  return rq_pattern(d, rq_result_format(), RQ_NAN_ONES);
}

#endif
