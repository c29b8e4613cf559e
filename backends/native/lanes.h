/* The steps that move data between vector lanes, which compilers do badly from scalar code: maxima of groups, packing,
 * interleaving, and looking up a table. None of them rounds anything. Arithmetic is left to loops over scalar code.
 *
 * Single instructions are named in `asm`, since immintrin.h would take as long to compile as the rest of a kernel. */

/* Elements that are coded, then packed, at a time. */
#define RQ_RUN 128
/* Neighbours that may share their factors. They fill the widest vector. */
#define RQ_GROUP 16
/* The bytes that fill it. */
#define RQ_BYTE_GROUP 64

/* A count as whole groups, or whole runs. A loop that may go so far needs no code for a remainder. */
RQ_FN int rq_padded(int count) { return (count + RQ_GROUP - 1) & -RQ_GROUP; }
RQ_FN int rq_padded_bytes(int count) { return (count + RQ_BYTE_GROUP - 1) & -RQ_BYTE_GROUP; }
RQ_FN int rq_whole_runs(int count) { return (count + RQ_RUN - 1) & -RQ_RUN; }

/* Only AMD's processors have SSE4a. They want their input asked for in another order than Intel's. */
#ifdef __SSE4A__
#define RQ_READS_IN_ORDER 1
#else
#define RQ_READS_IN_ORDER 0
#endif

/* Goes with the run at column `at` of a tile, and asks for as much of the next tile, whose elements have `size` bytes.
 * Other processors have more reads in flight when those are in several pages, and so take it in `size` parts at once. */
RQ_FN void rq_prefetch_run(const char *next, int at, int count, const int size) {
  RQ_UNROLL for (int part = 0; part < size; part++)
    rq_prefetch(next, RQ_READS_IN_ORDER ? at * size + part * RQ_RUN : part * rq_whole_runs(count) + at, RQ_RUN);
}

/* Keeps memory busy while `bytes` of a tile are measured: every other line, a float32 tile ahead, into the second cache. */
RQ_FN void rq_prefetch_beyond(const char *from, const int bytes) {
  for (int i = 0; RQ_READS_IN_ORDER && i < bytes; i += 128)
    __builtin_prefetch((const void *)((__UINTPTR_TYPE__)from + 4 * RQ_MAX_TILE + i), 0, 2);
}

#define RQ_ROLLED _Pragma("GCC unroll 1")

/* Goes before a loop over one group. Unrolled first, it would be vectorised across groups. */
#ifdef __clang__
#define RQ_ONE_GROUP _Pragma("clang loop unroll(disable) vectorize_width(16)")
#else
#define RQ_ONE_GROUP RQ_ROLLED
#endif

RQ_FN rq_vi rq_get(const void *from) { rq_vi v; RQ_COPY(&v, from, RQ_BYTES); return v; }
RQ_FN void rq_put(void *to, rq_vi v) { RQ_COPY(to, &v, RQ_BYTES); }

/* F(lane, k) for every lane. */
#define RQ_FOUR(F, k, i) F((i), k), F((i + 1), k), F((i + 2), k), F((i + 3), k)
#if RQ_N == 16
#define RQ_LANES(F, k) RQ_FOUR(F, k, 0), RQ_FOUR(F, k, 4), RQ_FOUR(F, k, 8), RQ_FOUR(F, k, 12)
#elif RQ_N == 8
#define RQ_LANES(F, k) RQ_FOUR(F, k, 0), RQ_FOUR(F, k, 4)
#else
#define RQ_LANES(F, k) RQ_FOUR(F, k, 0)
#endif

/* Lane i of the result is lane F(i, k) of a and b, laid end to end. */
#ifdef __clang__
#define RQ_SHUFFLE(a, b, F, k) __builtin_shufflevector(a, b, RQ_LANES(F, k))
#else
#define RQ_SHUFFLE(a, b, F, k) __builtin_shuffle(a, b, (rq_vi){RQ_LANES(F, k)})
#endif

/* A function of two vectors that is one instruction. */
#define RQ_INSTRUCTION(name, text, registers) \
  RQ_FN rq_vi name(rq_vi a, rq_vi b) { rq_vi r; __asm__(text : "=" registers(r) : registers(a), registers(b)); return r; }
#if RQ_BYTES == 64
#define RQ_AVX_REGISTERS "v"
#elif RQ_BYTES == 32
#define RQ_AVX_REGISTERS "x"
#endif
#ifdef RQ_AVX_REGISTERS
#define RQ_AVX(name, instruction) RQ_INSTRUCTION(name, instruction " %2, %1, %0", RQ_AVX_REGISTERS)
#endif

/* ---- Maxima ---- */

#ifdef RQ_AVX
RQ_AVX(rq_min32, "vpminsd")
RQ_AVX(rq_max32, "vpmaxsd")
RQ_AVX(rq_max16, "vpmaxsw")
#elif defined(__AARCH64EL__)
RQ_INSTRUCTION(rq_max32, "smax %0.4s, %1.4s, %2.4s", "w")
RQ_INSTRUCTION(rq_max16, "smax %0.8h, %1.8h, %2.8h", "w")
#else
RQ_FN rq_vi rq_max32(rq_vi a, rq_vi b) { return rq_choose(a > b, a, b); }
RQ_FN rq_vi rq_max16(rq_vi a, rq_vi b) { return rq_choose((rq_vi)((rq_vs)a > (rq_vs)b), a, b); }
#endif

/* Of signed integers of `width` bytes, which is 2 or 4. */
RQ_FN rq_vi rq_max_lanes(rq_vi a, rq_vi b, const int width) { return width == 2 ? rq_max16(a, b) : rq_max32(a, b); }

#define RQ_ALTERNATE(i, k) (2 * i + k)
/* AVX2 does that in one instruction only within each half of a register, or for whole halves. */
#define RQ_ALTERNATE_IN_HALVES(i, k) (i / 4 * 4 + i / 2 % 2 * 8 + i % 2 * 2 + k)
#define RQ_ALTERNATE_HALVES(i, k) (i / 4 * 8 + i % 4 + 4 * k)

/* `count` vectors hold RQ_N groups in order. The result has a lane for each, with its maximum: a transposition that
 * keeps the larger of each pair at every step. `count` is RQ_N, or with AVX-512 also half of that.
 * A maximum of 16 bits is in the upper half of its lane. */
RQ_FN rq_vi rq_group_maxima(rq_vi *v, const int count, const int width) {
#define RQ_MERGE(F) rq_max_lanes(RQ_SHUFFLE(v[2 * i], v[2 * i + 1], F, 0), RQ_SHUFFLE(v[2 * i], v[2 * i + 1], F, 1), width)
  RQ_UNROLL for (int step = 1; step <= 4; step++) {
    RQ_UNROLL for (int i = 0; i < count >> step; i++) {
#if RQ_BYTES == 32
      v[i] = step < 3 ? RQ_MERGE(RQ_ALTERNATE_IN_HALVES) : RQ_MERGE(RQ_ALTERNATE_HALVES);
#else
      v[i] = RQ_MERGE(RQ_ALTERNATE);
#endif
    }
  }
  return width == 2 ? rq_max32(v[0], (rq_vi)((rq_vu)v[0] << 16)) : v[0];
}

/* ---- Packing (4.1). Codes stay 32 bits wide until then: given a narrow result, gcc narrows every step on its own ---- */

RQ_FN void rq_pack_plainly(const rq_u32 *restrict codes, rq_u8 *restrict data, const int bits) {
  if (bits == 8) {
    for (int i = 0; i < RQ_RUN; i++) data[i] = (rq_u8)codes[i];
  } else if (bits == 4) {
    for (int i = 0; i < RQ_RUN / 2; i++) data[i] = (rq_u8)(codes[2 * i] | codes[2 * i + 1] << 4);
  } else {
    for (int i = 0; i < RQ_RUN; i += 8, data += bits) {
      rq_u64 word = 0;
      for (int j = 0; j < 8; j++) word |= (rq_u64)codes[i + j] << (j * bits);
      for (int j = 0; j < bits; j++) data[j] = (rq_u8)(word >> (8 * j));
    }
  }
}

#ifndef RQ_AVX
#define rq_pack_run rq_pack_plainly
#else

RQ_AVX(rq_to_shorts, "vpackusdw")
RQ_AVX(rq_to_bytes, "vpackuswb")
RQ_AVX(rq_to_signed_shorts, "vpackssdw")
RQ_AVX(rq_to_signed_bytes, "vpacksswb")
RQ_AVX(rq_join_bytes, "vpmaddubsw") /* each pair, weighted and added */
RQ_AVX(rq_join_shorts, "vpmaddwd")
RQ_AVX(rq_pick_bytes, "vpshufb")

/* Those work within each 128 bits of a register. This restores the order of k vectors that have become one. */
#define RQ_IN_ORDER(i, k) (i % (RQ_N / k) / (4 / k) * 4 + i / (RQ_N / k) * (4 / k) + i % (4 / k))
/* The low three bytes of every lane come first in their 128 bits, and then in the vector. */
#define RQ_THREE_BYTES(i, k) (i % 4 == 0 ? 0x04020100 : i % 4 == 1 ? 0x09080605 : 0x0E0D0C0A)
#define RQ_THREE_LANES(i, k) ((i + i / 3) % RQ_N)

/* RQ_BYTES codes as bytes. */
RQ_FN rq_vi rq_code_bytes(const rq_u32 *codes) {
  const rq_vi low = rq_to_shorts(rq_get(codes), rq_get(codes + RQ_N));
  const rq_vi all = rq_to_bytes(low, rq_to_shorts(rq_get(codes + 2 * RQ_N), rq_get(codes + 3 * RQ_N)));
  return RQ_SHUFFLE(all, all, RQ_IN_ORDER, 4);
}

/* Packs a run of codes that are bytes. `bits` is 4, 6 or 8. */
RQ_FN void rq_pack_bytes(const rq_vi *bytes, rq_u8 *data, const int bits) {
#define RQ_PAIRS(i) rq_join_bytes(bytes[i], rq_all(0x10001 * (1 + (256 << bits % 8))))
  RQ_UNROLL for (int i = 0; i < RQ_RUN / RQ_BYTES; i++) {
    if (bits == 8) {
      rq_put(data + i * RQ_BYTES, bytes[i]);
    } else if (bits == 6) {
      const rq_vi fours = rq_join_shorts(RQ_PAIRS(i), rq_all(0x10000001));
      const rq_vi parts = rq_pick_bytes(fours, (rq_vi){RQ_LANES(RQ_THREE_BYTES, 0)});
      const rq_vi all = RQ_SHUFFLE(parts, parts, RQ_THREE_LANES, 0);
      RQ_COPY(data + i * RQ_BYTES / 4 * 3, &all, RQ_BYTES / 4 * 3);
    } else if (i % 2) {
      const rq_vi all = rq_to_bytes(RQ_PAIRS(i - 1), RQ_PAIRS(i));
      rq_put(data + i / 2 * RQ_BYTES, RQ_SHUFFLE(all, all, RQ_IN_ORDER, 2));
    }
  }
}

RQ_FN int rq_can_pack_bytes(const int bits) { return bits == 4 || bits == 6 || bits == 8; }

RQ_FN void rq_pack_run(const rq_u32 *codes, rq_u8 *data, const int bits) {
  rq_vi bytes[RQ_RUN / RQ_BYTES];
  RQ_UNROLL for (int i = 0; i < RQ_RUN / RQ_BYTES; i++) bytes[i] = rq_code_bytes(codes + i * RQ_BYTES);
  if (rq_can_pack_bytes(bits)) rq_pack_bytes(bytes, data, bits);
  else rq_pack_plainly(codes, data, bits);
}

/* ---- A short table ---- */

RQ_AVX(rq_look_up, "vpermps") /* the lanes of the second vector that the first one names */

#define RQ_THRESHOLD(i, step) t[(2 * step * i + step - 1) % 16]

/* The number of 15 rising thresholds `t` that lie below each y, or 0 for a NaN: a binary search. */
RQ_FN rq_vi rq_count_below(rq_vf y, const float *t) {
  rq_vi at = -(y > t[7]);
  RQ_UNROLL for (int step = 4; step; step /= 2)
    at = at + at - (y > (rq_vf)rq_look_up(at, (rq_vi)(rq_vf){RQ_LANES(RQ_THRESHOLD, step)}));
  return at;
}

#endif

/* ---- Interleaving ---- */

/* Within each 128 bits, the first (k = 0) or last two lanes of two vectors: in turns, or as pairs. */
#define RQ_IN_TURNS(i, k) (i / 4 * 4 + i % 2 * RQ_N + i % 4 / 2 + 2 * k)
#define RQ_IN_PAIRS(i, k) (i / 4 * 4 + i % 4 / 2 * RQ_N + i % 2 + 2 * k)
#define RQ_PART_FROM_SECOND(i, part) (i / 4 == part ? RQ_N + i : i)

/* Four elements from every `stride`. The loads stay between the first and the last of those. */
RQ_FN rq_vi rq_gather_fours(const rq_u32 *from, int stride) {
  rq_vi v = rq_get(from);
  if (RQ_N > 4) v = RQ_SHUFFLE(v, rq_get(from + stride - 4), RQ_PART_FROM_SECOND, 1);
  if (RQ_N > 8) v = RQ_SHUFFLE(v, rq_get(from + 2 * (stride - 4)), RQ_PART_FROM_SECOND, 2);
  if (RQ_N > 8) v = RQ_SHUFFLE(v, rq_get(from + 3 * (stride - 4)), RQ_PART_FROM_SECOND, 3);
  return v;
}

/* RQ_N groups, as the first element of each, then `stride` later the second of each, and so on. `size` is a multiple of 4. */
RQ_FN void rq_interleave(const rq_u32 *restrict from, rq_u32 *restrict to, int size, int stride) {
  for (const rq_u32 *end = from + size; from < end; from += 4, to += 4 * stride) {
    rq_vi v[4];
    RQ_UNROLL for (int i = 0; i < 4; i++) v[i] = rq_gather_fours(from + i * size, 4 * size);
    const rq_vi a = RQ_SHUFFLE(v[0], v[1], RQ_IN_TURNS, 0), b = RQ_SHUFFLE(v[2], v[3], RQ_IN_TURNS, 0);
    const rq_vi c = RQ_SHUFFLE(v[0], v[1], RQ_IN_TURNS, 1), d = RQ_SHUFFLE(v[2], v[3], RQ_IN_TURNS, 1);
    rq_put(to, RQ_SHUFFLE(a, b, RQ_IN_PAIRS, 0));
    rq_put(to + stride, RQ_SHUFFLE(a, b, RQ_IN_PAIRS, 1));
    rq_put(to + 2 * stride, RQ_SHUFFLE(c, d, RQ_IN_PAIRS, 0));
    rq_put(to + 3 * stride, RQ_SHUFFLE(c, d, RQ_IN_PAIRS, 1));
  }
}
