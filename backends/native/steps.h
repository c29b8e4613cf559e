/* One step of a tile's results at once. fastpaths.py chooses the path, and gives the bounds that make it exact.
 *
 * rq_tile_step(slots, count, c) replaces each c by the step's result, or by NaN where a precondition fails. */

/* The largest sum of exponents in a plane, over every `stride`-th of `count` slots. */
RQ_FN void rq_largest(rq_slots s, int count, const int stride, const int plane, rq_vi *tops) {
  rq_vs found[RQ_ROWS];
  RQ_UNROLL for (int row = 0; row < RQ_ROWS; row++) found[row] = (rq_vs){0} + (short)(2 * RQ_DEAD);
  _Pragma("GCC unroll 2") for (int i = 0; i < count; i += stride) {
    RQ_UNROLL RQ_EACH_ROW(row, s)
      found[row] = rq_larger_shorts(found[row], rq_exponent_sums(rq_skip(s, i), row, plane));
  }
  RQ_UNROLL RQ_EACH(t, s) tops[t] = (rq_vi)((rq_vu)found[t / 2] << (t % 2 ? 0 : 16)) >> 16;
}

/* The sums of `count` products in float64, which holds each of them. */
RQ_FN void rq_wide_sums(rq_slots s, int count, rq_wide *sums) {
  for (int v = 0; v < 2; v++) {
    rq_vd found[RQ_ROWS][2] = {{{0}}};
    for (int i = 0; i < count; i++) {
      const rq_slots at = rq_skip(s, i);
      RQ_UNROLL RQ_EACH_ROW(row, s) RQ_UNROLL for (int h = 0; h < 2; h++) {
        const rq_vd a = s.strip ? (double)rq_float((rq_u32)at.a[row]) - (rq_vd){0} : rq_widen(rq_a_values(at, v), h);
        found[row][h] = rq_add_wide_product(a, rq_widen(rq_b_values(at, v), h), found[row][h]);
      }
    }
    RQ_UNROLL RQ_EACH_ROW(row, s) sums[2 * row + v] = (rq_wide){{found[row][0], found[row][1]}};
  }
}

/* Sums of many terms start from +0, so they do not see that all are -0. That takes a c of -0. */
RQ_FN rq_vi rq_zero_doubt(rq_vf c) { return ((rq_vu)c == RQ_SIGN) & -(rq_unit().zero == RQ_ZERO_IEEE); }

#if RQ_WINDOW

/* From RQ_LOWEST_TOP to RQ_HIGHEST_TOP, no term overflows float32, and any that underflows it is cut to 0. */
#define RQ_LOWEST_TOP (RQ_WINDOW - 120)
#define RQ_HIGHEST_TOP (127 - RQ_HEADROOM)

RQ_FN rq_vi rq_in_range(rq_vi top) { return rq_smaller(rq_larger(top, rq_all(RQ_LOWEST_TOP)), rq_all(RQ_HIGHEST_TOP)); }
RQ_FN rq_vi rq_is_live(rq_vi top) { return top > RQ_DEAD / 2; }

RQ_FN rq_vi rq_c_exponents(rq_vf c) {
  return rq_choose(rq_sizes(c) == 0, rq_all(RQ_DEAD), rq_lane_exponents(c, rq_unit().format.emin));
}

/* The sums of trunc(term * scale), over `c` if there is one and every `stride`-th of `count` slots. */
#if RQ_INT32_TERMS

RQ_FN void rq_cut_sums(rq_slots s, int count, const int stride, const rq_vf *c, const rq_vf *scales, rq_wide *sums) {
  rq_vu found[RQ_TILE];
  rq_vf by[RQ_TILE];
  RQ_UNROLL RQ_EACH(t, s) {
    by[t] = scales[t];
    found[t] = c ? rq_truncated(c[t] * by[t]) : (rq_vu){0};
  }
  for (int i = 0, again = 0; !again || i < count; again = 1) {
    const int end = RQ_STEP && RQ_STEP <= RQ_INT32_TERMS * stride ? count : rq_imin(i + RQ_INT32_TERMS * stride, count);
    for (; i < end; i += stride) {
      const rq_slots at = rq_skip(s, i);
      RQ_UNROLL RQ_EACH(t, s) found[t] += rq_truncated(rq_a_values(at, t) * rq_b_values(at, t) * by[t]);
    }
    RQ_UNROLL RQ_EACH(t, s) {
      RQ_UNROLL for (int h = 0; h < 2; h++) {
        const rq_vd part = rq_widen_integers((rq_vi)found[t], h);
        sums[t].half[h] = again ? sums[t].half[h] + part : part;
      }
      found[t] = (rq_vu){0};
    }
  }
}

#else

RQ_FN void rq_cut_sums(rq_slots s, int count, const int stride, const rq_vf *c, const rq_vf *scales, rq_wide *sums) {
  rq_wide by[RQ_TILE];
  RQ_EACH(t, s) RQ_UNROLL for (int h = 0; h < 2; h++) {
    by[t].half[h] = rq_widen(scales[t], h);
    sums[t].half[h] = c ? rq_trunc(rq_widen(c[t], h) * by[t].half[h]) + 0.0 : (rq_vd){0};
  }
  for (int i = 0; i < count; i += stride * RQ_GROUP) {
    const int size = RQ_GROUP > 1 ? rq_imin(RQ_GROUP, count - i) : 1;
    rq_wide terms[RQ_TILE];
    if (RQ_FLOAT32_TERMS) {
      rq_vf found[RQ_TILE] = {{0}};
      for (int k = i; k < i + size; k++) {
        const rq_slots at = rq_skip(s, k);
        RQ_UNROLL RQ_EACH(t, s) found[t] = rq_add_product(rq_a_values(at, t), rq_b_values(at, t), found[t]);
      }
      RQ_UNROLL RQ_EACH(t, s) terms[t] = (rq_wide){{rq_widen(found[t], 0), rq_widen(found[t], 1)}};
    } else {
      rq_wide_sums(rq_skip(s, i), size, terms);
    }
    RQ_UNROLL RQ_EACH(t, s) RQ_UNROLL for (int h = 0; h < 2; h++) sums[t].half[h] += rq_trunc(terms[t].half[h] * by[t].half[h]);
  }
}

#endif
#endif

#if RQ_FUSED && RQ_WINDOW /* 7.5: one pass finds E, and one adds the terms as integers */

RQ_FN void rq_tile_step(rq_slots s, int count, rq_vf *c) {
  rq_vi tops[RQ_TILE];
  rq_vf scales[RQ_TILE], units[RQ_TILE];
  rq_wide sums[RQ_TILE];
  rq_largest(s, count, 1, 1, tops);
  RQ_EACH(t, s) {
    const rq_vi largest = rq_larger(tops[t], rq_c_exponents(c[t]));
    const rq_vi top = rq_larger(largest, rq_all(RQ_FLOOR)), held = rq_in_range(top);
    scales[t] = rq_powers(RQ_WINDOW - held);
    units[t] = rq_doubted(rq_powers(held - RQ_WINDOW), ((top != held) & rq_is_live(largest)) | rq_zero_doubt(c[t]));
  }
  rq_cut_sums(s, count, 1, c, scales, sums);
  RQ_EACH(t, s) {
    const rq_vi stays = (rq_sizes(c[t]) == (rq_i32)RQ_INFINITY) & (tops[t] < RQ_DOUBT / 2);
    RQ_UNROLL for (int h = 0; h < 2; h++) sums[t].half[h] *= rq_widen(units[t], h);
    c[t] = (rq_vf)rq_choose(stays, (rq_vi)c[t], (rq_vi)rq_finish_lanes(sums[t], rq_unit()));
  }
}

#elif RQ_LATE /* 7.6 */

/* down(x, shift) / 2^shift, for whole numbers below 2^51. */
RQ_FN rq_vd rq_shift_down(rq_vd x, rq_vi shift, int h) { return rq_floor(x * rq_widen(rq_powers(-rq_smaller(shift, rq_all(60))), h)); }

RQ_FN void rq_tile_step(rq_slots s, int count, rq_vf *c) {
  rq_vi tops[2][RQ_TILE];
  rq_wide sums[2][RQ_TILE];
  for (int lane = 0; lane < RQ_LATE_LANES; lane++) {
    rq_vf scales[RQ_TILE];
    rq_largest(rq_skip(s, lane), count - lane, RQ_LATE_LANES, 1, tops[lane]);
    RQ_EACH(t, s) scales[t] = rq_powers(RQ_WINDOW - rq_in_range(tops[lane][t]));
    rq_cut_sums(rq_skip(s, lane), count - lane, RQ_LATE_LANES, 0, scales, sums[lane]);
  }
  RQ_EACH(t, s) {
    const rq_vi p = rq_larger(tops[0][t], tops[RQ_LATE_LANES - 1][t]), of_c = rq_c_exponents(c[t]);
    const rq_vi top = rq_larger(p, of_c), held = rq_in_range(top);
    const rq_vf kept = RQ_LATE_LANES == 2 ? (rq_vf)((rq_vi)c[t] & (of_c >= top - RQ_WINDOW - 1)) : c[t];
    rq_vi doubt = ((top != held) & rq_is_live(top)) | rq_zero_doubt(c[t]);
    rq_wide total;
    for (int lane = 0; lane < RQ_LATE_LANES; lane++) doubt |= (tops[lane][t] < RQ_LOWEST_TOP) & rq_is_live(tops[lane][t]);
    RQ_UNROLL for (int h = 0; h < 2; h++) {
      rq_vd x = sums[0][t].half[h];
      if (RQ_LATE_LANES == 2) x = rq_shift_down(x, p - tops[0][t], h) + rq_shift_down(sums[1][t].half[h], p - tops[1][t], h);
      x = rq_shift_down(x * 256.0, top - p, h) * 0x1p-8 + rq_floor(rq_widen(kept, h) * rq_widen(rq_powers(RQ_WINDOW - held), h));
      total.half[h] = rq_round_bits((x + 0.0) * rq_widen(rq_powers(held - RQ_WINDOW), h), RQ_WINDOW + 7, RQ_TOWARD_NEGATIVE);
    }
    c[t] = rq_doubted(rq_finish_lanes(total, rq_unit()), doubt);
  }
}

#elif RQ_TREE /* 7.7, as in products.h, but four products are a leaf */

RQ_FN rq_vf rq_pair(rq_slots s, int t, int count) {
  const rq_vf x = rq_finish_product(rq_a_values(s, t), rq_b_values(s, t), rq_unit());
  if (count == 1) return x;
  s = rq_skip(s, 1);
  return rq_finish_sum(x, rq_finish_product(rq_a_values(s, t), rq_b_values(s, t), rq_unit()), rq_unit());
}

RQ_FN void rq_tile_step(rq_slots s, int count, rq_vf *c) {
  rq_vf waiting[17][RQ_TILE];
  int depth = 0, i = 0;
  do {
    const rq_slots at = rq_skip(s, i);
    RQ_EACH(t, s) {
      const rq_vf x = rq_pair(at, t, count - i);
      waiting[depth][t] = count - i > 2 ? rq_finish_sum(x, rq_pair(rq_skip(at, 2), t, count - i - 2), rq_unit()) : x;
    }
    for (int before = i / 4; depth && ((before & 1) || i + 4 >= count); before >>= 1, depth--)
      RQ_EACH(t, s) waiting[depth - 1][t] = rq_finish_sum(waiting[depth - 1][t], waiting[depth][t], rq_unit());
    depth++;
  } while ((i += 4) < count && !(RQ_STEP && RQ_STEP <= 4));
  RQ_EACH(t, s) c[t] = rq_finish_sum(waiting[0][t], c[t], rq_unit());
}

#elif RQ_STEP == 1 /* one fused multiply-add */

RQ_FN void rq_tile_step(rq_slots s, int count, rq_vf *c) {
  (void)count;
  RQ_UNROLL RQ_EACH(t, s) c[t] = rq_finish_fma(rq_a_values(s, t), rq_b_values(s, t), c[t], rq_unit());
}

#else /* 7.5 with nothing cut */

/* The products are added in float64. That is exact if they span at most 53 bits. Otherwise the result stands if
 * both ends of the sum's error bound round to it. Adding 64 at a time keeps that bound small. */
RQ_FN void rq_tile_step(rq_slots s, int count, rq_vf *c) {
  const int carries = count > 1 ? rq_top_bit((rq_u64)count - 1) + 1 : 0;
  const double error = (rq_imin(count, 64) + count / 64 + 2) * (double)count * rq_wide_power(RQ_HEADROOM - 53);
  rq_vi tops[RQ_TILE], depths[RQ_TILE];
  rq_wide sums[RQ_TILE], more[RQ_TILE];
  rq_largest(s, count, 1, 1, tops);
  rq_largest(s, count, 1, 2, depths);
  rq_wide_sums(s, rq_imin(count, 64), sums);
  for (int i = 64; i < count; i += 64) {
    rq_wide_sums(rq_skip(s, i), rq_imin(count - i, 64), more);
    RQ_EACH(t, s) for (int h = 0; h < 2; h++) sums[t].half[h] += more[t].half[h];
  }
  RQ_EACH(t, s) {
    const rq_vi rounded = tops[t] + depths[t] > 53 - RQ_HEADROOM - carries;
    const rq_vf top = (rq_vf)((rq_vi)rq_powers(rq_larger(tops[t], rq_all(-126))) & rounded);
    rq_vf ends[2];
    for (int end = 0; end <= rq_any(rounded); end++) {
      rq_wide total;
      RQ_UNROLL for (int h = 0; h < 2; h++)
        total.half[h] = rq_odd_sum(sums[t].half[h] + rq_widen(top, h) * (end ? error : -error), rq_widen(c[t], h));
      ends[1] = ends[end] = rq_finish_lanes(total, rq_unit());
    }
    c[t] = rq_doubted(ends[0], ((rq_vi)ends[0] != (rq_vi)ends[1]) | (tops[t] > 127) | rq_zero_doubt(c[t]));
  }
}

#endif
