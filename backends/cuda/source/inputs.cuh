/* Runs of input elements. RQ_FLOAT16 says which of the two 16-bit types rq_input is. */

/* Element i as float32. A NaN may lose its sign. */
template <int N> RQ_FN rq_u32 rq_widen(const rq_run<rq_input, N> &run, int i) {
  if constexpr (RQ_FLOAT16) return rq_widen_float16(rq_get(run, i));
  else if constexpr (sizeof(rq_input) == 2) return i % 2 ? run.words[i / 2] & 0xFFFF0000u : run.words[i / 2] << 16;
  else return rq_load(rq_get(run, i));
}

/* Fast path "packed amax": 16-bit sizes are compared two at a time, as integers, and only the winner is widened.
 * `largest` starts at 0, and means nothing until rq_finish_amax. */
template <int N> RQ_FN rq_u32 rq_raise_amax(rq_u32 largest, const rq_run<rq_input, N> &run) {
  if constexpr (sizeof(rq_input) == 2) {
#pragma unroll
    for (int i = 0; i < N / 2; i++) largest = __vmaxu2(largest, run.words[i] & 0x7FFF7FFFu);
  } else {
#pragma unroll
    for (int i = 0; i < N; i++) largest = rq_larger(largest, rq_widen(run, i) & RQ_MAGNITUDE);
  }
  return largest;
}

RQ_FN rq_u32 rq_finish_amax(rq_u32 largest) {
  if constexpr (sizeof(rq_input) != 2) return largest;
  const rq_u32 size = rq_larger(largest << 16, largest & 0xFFFF0000u);
  return RQ_FLOAT16 ? rq_widen_float16((rq_u16)(size >> 16)) : size;
}

/* a (3.2). It is not finite where the run is not. */
template <int N> RQ_FN rq_u32 rq_amax(const rq_run<rq_input, N> &run) { return rq_finish_amax(rq_raise_amax(0, run)); }
