/* Runs of values that one thread holds in registers, and how threads find their place and work together.
 *
 * CuPy compiles with -ftz=true, so no file in this folder may use a C operator or comparison on a float. */

#define RQ_THREADS 256
/* Asking for only 2 thread blocks at a time allows 128 registers. Left to itself, the assembler spills to stay at 32. */
#define RQ_KERNEL extern "C" __global__ void __launch_bounds__(RQ_THREADS, 2)
#define RQ_ALL_LANES 0xFFFFFFFFu
/* For rare cases. Keeping them out of line keeps the main path short. */
#define RQ_RARE static __device__ __noinline__

/* Every position in a tensor has this type. */
typedef rq_i64 rq_index;

RQ_FN rq_index rq_thread(void) { return (rq_index)blockIdx.x * blockDim.x + threadIdx.x; }

/* n / d, given `per_d` = (2^64 - 1) / d, for n below 2^32 - 1. The product lies strictly between n / d and (n + 1) / d. */
RQ_FN rq_u32 rq_divide(rq_u32 n, rq_u64 per_d) {
  const rq_u64 next = n + 1;
  return (rq_u32)((next * (rq_u32)(per_d >> 32) + (next * (rq_u32)per_d >> 32)) >> 32);
}

template <class T> RQ_FN T rq_larger(T a, T b) { return a > b ? a : b; }
template <class T> RQ_FN T rq_smaller(T a, T b) { return a < b ? a : b; }

/* N values of the unsigned type T, as they lie in memory. Indices must be constants once loops are unrolled. */
template <class T, int N> struct rq_run {
  enum { BYTES = N * (int)sizeof(T), WORDS = (BYTES + 3) / 4 };
  rq_u32 words[WORDS];
};

/* Field i of a run that is cut into fields of `bits` bits, at most 32 (4.1). */
template <class Run> RQ_FN rq_u32 rq_field(const Run &run, int i, int bits) {
  const int word = i * bits / 32, shift = i * bits % 32;
  rq_u32 field = run.words[word] >> shift;
  if (shift + bits > 32) field |= run.words[word + 1] << (32 - shift);
  return field & (0xFFFFFFFFu >> (32 - bits));
}

/* The field must be zero beforehand. */
template <class Run> RQ_FN void rq_set_field(Run &run, int i, int bits, rq_u32 field) {
  const int word = i * bits / 32, shift = i * bits % 32;
  run.words[word] |= field << shift;
  if (shift + bits > 32) run.words[word + 1] |= field >> (32 - shift);
}

template <class T, int N> RQ_FN T rq_get(const rq_run<T, N> &run, int i) {
  if constexpr (sizeof(T) == 8) return (T)run.words[2 * i + 1] << 32 | run.words[2 * i];
  else return (T)rq_field(run, i, 8 * sizeof(T));
}

template <class T, int N> RQ_FN void rq_set(rq_run<T, N> &run, int i, T value) {
  if constexpr (sizeof(T) == 8) run.words[2 * i] = (rq_u32)value, run.words[2 * i + 1] = (rq_u32)(value >> 32);
  else rq_set_field(run, i, 8 * sizeof(T), value);
}

/* These two move the widest units, up to 16 bytes, that divide the run's size. The address must be a multiple of
 * that unit, as it is for any run in an array of runs that starts at a multiple of 16. */
template <class T, int N> RQ_FN rq_run<T, N> rq_read(const void *from) {
  constexpr int bytes = rq_run<T, N>::BYTES;
  rq_run<T, N> run = {};
  rq_u32 *w = run.words;
  if constexpr (bytes % 16 == 0) {
#pragma unroll
    for (int i = 0; i < bytes / 16; i++) {
      const uint4 v = ((const uint4 *)from)[i];
      w[4 * i] = v.x, w[4 * i + 1] = v.y, w[4 * i + 2] = v.z, w[4 * i + 3] = v.w;
    }
  } else if constexpr (bytes % 8 == 0) {
#pragma unroll
    for (int i = 0; i < bytes / 8; i++) {
      const uint2 v = ((const uint2 *)from)[i];
      w[2 * i] = v.x, w[2 * i + 1] = v.y;
    }
  } else if constexpr (bytes % 4 == 0) {
#pragma unroll
    for (int i = 0; i < bytes / 4; i++) w[i] = ((const rq_u32 *)from)[i];
  } else {
#pragma unroll
    for (int i = 0; i < bytes; i++) rq_set_field(run, i, 8, ((const rq_u8 *)from)[i]);
  }
  return run;
}

/* __stwb is an ordinary store, but one that the compiler does not split. */
template <class T, int N> RQ_FN void rq_write(void *to, const rq_run<T, N> &run) {
  constexpr int bytes = rq_run<T, N>::BYTES;
  const rq_u32 *w = run.words;
  if constexpr (bytes % 16 == 0) {
#pragma unroll
    for (int i = 0; i < bytes / 16; i++) __stwb((uint4 *)to + i, uint4{w[4 * i], w[4 * i + 1], w[4 * i + 2], w[4 * i + 3]});
  } else if constexpr (bytes % 8 == 0) {
#pragma unroll
    for (int i = 0; i < bytes / 8; i++) ((uint2 *)to)[i] = uint2{w[2 * i], w[2 * i + 1]};
  } else if constexpr (bytes % 4 == 0) {
#pragma unroll
    for (int i = 0; i < bytes / 4; i++) ((rq_u32 *)to)[i] = w[i];
  } else if constexpr (bytes == 2) {
    *(rq_u16 *)to = (rq_u16)w[0];
  } else {
#pragma unroll
    for (int i = 0; i < bytes; i++) ((rq_u8 *)to)[i] = (rq_u8)rq_field(run, i, 8);
  }
}

/* Raises a result that many threads share. It only grows, so a stale reading costs an atomic and no more. */
template <class T> RQ_FN void rq_publish(T *result, T key) {
  if (key > *(volatile T *)result) atomicMax(result, key);
}

/* The largest value in each team of `team` neighbouring threads, a power of two up to 32. The whole warp must call this. */
template <class T> RQ_FN T rq_warp_max(T value, int team) {
  for (int distance = 1; distance < team; distance *= 2) value = rq_larger(value, (T)__shfl_xor_sync(RQ_ALL_LANES, value, distance));
  return value;
}

/* The same for a team of any size. Every thread of the thread block must call this, with or without work of its own.
 * `shared` has room for one value a warp, and serves one call. */
template <class T> RQ_FN T rq_team_max(T value, int team, T *shared) {
  value = rq_warp_max(value, rq_imin(team, 32));
  if (team <= 32) return value;
  const int warp = (int)threadIdx.x / 32, warps = team / 32;
  if (threadIdx.x % 32 == 0) shared[warp] = value;
  __syncthreads();
  for (int i = 0; i < warps; i++) value = rq_larger(value, shared[(warp & -warps) + i]);
  return value;
}
