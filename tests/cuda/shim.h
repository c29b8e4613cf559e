/* Enough of CUDA for g++ to compile the kernels unchanged. scheduler.cpp runs their threads. For tests only. */

struct dim3 {
  unsigned x, y, z;
};
struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

extern "C" {
extern dim3 threadIdx, blockIdx, blockDim, gridDim;
void __syncthreads();
unsigned long long shim_shuffle(unsigned mask, unsigned long long value, int distance);
}

#define __global__
#define __device__
#define __grid_constant__
#define __noinline__ __attribute__((noinline))

/* The scheduler poisons this section before each thread block. AddressSanitizer guards only ordinary statics. */
#ifdef __SANITIZE_ADDRESS__
#define __shared__ static
#else
#define __shared__ static __attribute__((section("shim_shared")))
#endif
extern "C" __attribute__((weak, visibility("hidden"))) char __start_shim_shared[], __stop_shim_shared[];

template <class T> static T __shfl_xor_sync(unsigned mask, T value, int distance) { return (T)shim_shuffle(mask, value, distance); }

static inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
static inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }

static inline void __stwb(uint4 *at, uint4 value) { *at = value; }

/* One thread runs at a time, so these need no more than this. */
template <class T> static T atomicAdd(T *at, T value) { return (*at += value) - value; }
template <class T> static T atomicMax(T *at, T value) {
  const T old = *at;
  *at = old > value ? old : value;
  return old;
}

static inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; i++) result |= (unsigned)(bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
  return result;
}

static inline unsigned __vmaxu2(unsigned a, unsigned b) {
  return ((a & 0xFFFF) > (b & 0xFFFF) ? a : b) % 0x10000 | (a > b ? a : b) >> 16 << 16;
}

/* ---- What the compiler knows of a kernel's parameters, for the stand-in to check arguments against ---- */

struct shim_parameter {
  int kind, size; /* a numpy kind and the size, or 'p' or 'P' (writable) and the size of what it points to */
};

template <class T> struct shim_type {
  static constexpr shim_parameter describe() {
    if constexpr (__is_class(T)) return {'V', sizeof(T)};
    else return {T(0.5) > 0 ? 'f' : T(-1) < 0 ? 'i' : 'u', sizeof(T)};
  }
};
template <class T> struct shim_type<T *> {
  static constexpr shim_parameter describe() { return {'P', sizeof(T)}; }
};
template <class T> struct shim_type<const T *> {
  static constexpr shim_parameter describe() { return {'p', sizeof(T)}; }
};
/* Raw bytes, whose strides the kernel is told separately. */
template <> struct shim_type<const char *> {
  static constexpr shim_parameter describe() { return {'p', 0}; }
};

struct shim_kernel {
  void (*call)(void **arguments);
  char *shared, *shared_end;
  int max_threads, count;
  shim_parameter parameters[32];
};

template <auto kernel> struct shim_export;
template <class... P, void (*kernel)(P...)> struct shim_export<kernel> {
  template <int... I> static void call(void **arguments) { kernel(*(P *)arguments[I]...); }
  static shim_kernel describe(int max_threads) {
    return {call<__integer_pack((int)sizeof...(P))...>, __start_shim_shared, __stop_shim_shared, max_threads, sizeof...(P), {shim_type<P>::describe()...}};
  }
};
