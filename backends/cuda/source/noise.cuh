/* Stochastic rounding (2.7), as a step before a cast with ties to even. Without RQ_STOCHASTIC, the step does nothing.
 *
 * RQ_NOISE ends a kernel's parameters. RQ_NEIGHBOUR(y, index) is what is cast for y, at that place in a dense array. */

#if RQ_STOCHASTIC

#define RQ_NOISE , const char *__restrict__ noise, rq_i32 noise_size, rq_i32 noise_width
#define RQ_NEIGHBOUR(y, index) rq_neighbour(y, rq_read_noise(noise + (index) * noise_size, noise_size) << (32 - noise_width))

/* An r fits in 32 bits, so it is the first half of a larger integer. */
RQ_FN rq_u32 rq_read_noise(const char *from, rq_i32 size) {
  return size == 1 ? *(const rq_u8 *)from : size == 2 ? *(const rq_u16 *)from : *(const rq_u32 *)from;
}

/* The value of RQ_FORMAT, with no upper limit, that float32 or float64 x goes to. `random` is r / 2^n in units of
 * 2^-32. Where x is not 0 but that value is, the least subnormal stands for it, as a cast may tell those two apart. */
template <class T> RQ_FN T rq_neighbour(T x, rq_u32 random) {
  constexpr int precision = sizeof(T) == 8 ? 52 : 23, bias = sizeof(T) == 8 ? 1023 : 127;
  const rq_format format = RQ_FORMAT;
  const T size = x << 1 >> 1;
  const int field = (int)(size >> precision), exponent = rq_imax(field, 1);
  if (!size || field > 2 * bias) return x;

  /* So many bits of the significand lie below the format's step. The first 32 of them decide. */
  const int dropped = rq_imax(field, format.emin + bias) - exponent + precision - format.mantissa_bits;
  const rq_u64 significand = size - ((T)(exponent - 1) << precision);
  const rq_u32 fraction = (rq_u32)(dropped < 32 ? significand << (32 - dropped) : significand >> rq_imin(dropped - 32, 63));
  const T away = fraction > ~random, least_step = (T)rq_imax(format.emin - format.mantissa_bits + bias, 0) << precision;
  const T chosen = dropped > precision ? away * least_step : ((size >> dropped) + away) << dropped;
  return (x ^ size) | rq_larger<T>(chosen, 1);
}

#else

#define RQ_NOISE
#define RQ_NEIGHBOUR(y, index) (y)

#endif
