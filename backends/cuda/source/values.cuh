/* From the packed codes of a run that lies in one block to its values (3.9).
 *
 * RQ_SHIFTS says whether the fast path "shift" decodes an element, and RQ_TO_FLOAT16 which 16-bit type rq_output is. */

template <int N> using rq_packed = rq_run<rq_u8, N * RQ_BITS / 8>;

/* A block's factors for decoding, in a form that stays in registers when it is passed. */
struct rq_value_constants {
  rq_u32 f[RQ_DECODE_FACTORS];
};

RQ_FN rq_value_constants rq_value_constants_of(const rq_known &k) {
  rq_value_constants d;
  rq_value_factors((rq_stored_scale)k.scale, (rq_stored_zero)k.zero, k.g, k.A, d.f);
  return d;
}

#if RQ_SHIFTS

/* Fast path "shift": a code's fields, moved to a float32's, are its value times a power of two. That holds for the
 * subnormals too. */
RQ_FN rq_u32 rq_quick_value(rq_u32 code) {
  const rq_format f = rq_element_cast().format;
  const rq_i32 spread = (rq_i32)(code << (32 - f.bits)) >> (9 + f.mantissa_bits - f.bits);
  const rq_u32 fields = RQ_SIGN | ((1u << (f.bits - 1)) - 1) << (23 - f.mantissa_bits);
  return rq_mul((rq_u32)spread & fields, rq_power_of_two(126 + f.emin));
}

/* It does not hold for an infinity or a NaN. sources.py allows those only in 8 bits, which are tested four at a time. */
template <class Codes> RQ_FN bool rq_are_quick(const Codes &codes) {
  const rq_u32 specials = (1u << (RQ_BITS - 1)) - 1 - rq_element_cast().format.max_code;
  rq_u32 carries = 0;
#pragma unroll
  for (int i = 0; i < Codes::WORDS; i++) carries |= (codes.words[i] & 0x7F7F7F7Fu) + specials * 0x01010101u;
  return !(carries & 0x80808080u);
}

#else

RQ_FN rq_u32 rq_quick_value(rq_u32 code) { return rq_element_value(code); }
template <class Codes> RQ_FN bool rq_are_quick(const Codes &) { return true; }

#endif

/* Whether `values`, which starts as zeros, could be filled. A NaN needs the plain arithmetic, which gives it its bits. */
template <int N> RQ_FN bool rq_find_values(const rq_packed<N> &codes, const rq_u32 *f, rq_run<rq_output, N> &values) {
  rq_u32 products = 0; /* a NaN if any value is one, and otherwise only if some are huge */
#pragma unroll
  for (int i = 0; i < N; i += 2) {
    const rq_u32 low = rq_value_of(rq_quick_value(rq_field(codes, i, RQ_BITS)), f);
    const rq_u32 high = rq_value_of(rq_quick_value(rq_field(codes, i + 1, RQ_BITS)), f);
    products = rq_fma(low, high, products);
    if constexpr (sizeof(rq_output) == 2) values.words[i / 2] = rq_narrow_pair<RQ_TO_FLOAT16>(low, high);
    else if constexpr (sizeof(rq_output) == 4) values.words[i] = low, values.words[i + 1] = high;
    else rq_set(values, i, rq_store(low)), rq_set(values, i + 1, rq_store(high));
  }
  return !rq_is_nan(products) & rq_are_quick(codes);
}

/* The codes move down as they are used, since an index that varies would put them in memory. */
template <int N> RQ_RARE void rq_write_values_plainly(rq_packed<N> codes, const rq_value_constants d, rq_output *to) {
  constexpr int last = rq_packed<N>::WORDS - 1;
#pragma unroll 1
  for (int i = 0; i < N; i++) {
    to[i] = rq_store(rq_value(rq_field(codes, 0, RQ_BITS), d.f));
#pragma unroll
    for (int j = 0; j < last; j++) codes.words[j] = codes.words[j] >> RQ_BITS | codes.words[j + 1] << (32 - RQ_BITS);
    codes.words[last] >>= RQ_BITS;
  }
}

/* `k` has the block's scale and zero point, g and A. */
template <int N> RQ_FN void rq_write_values(const rq_packed<N> &codes, const rq_known &k, rq_output *to) {
  const rq_value_constants d = rq_value_constants_of(k);
  rq_run<rq_output, N> values = {};
  if (rq_find_values(codes, d.f, values)) rq_write(to, values);
  else rq_write_values_plainly<N>(codes, d, to);
}
