/* One tensor-core instruction after another along K, with d as the accumulator. mma.py defines, before this text:
 *
 *   M, WORDS, THREADS   the instruction's rows, its K in 32-bit words, and the threads that execute it together
 *   result              the unsigned type of an entry of d
 *   MULTIPLY            the instruction, on the registers a, b and d
 *
 * The layouts are those of the PTX ISA's "Matrix Fragments" and "Shared Memory Matrix Layout". Counted in words, they
 * are the same for every element type. No C operator touches a float. */

typedef unsigned u32;
typedef unsigned long long u64;

#define N 8
#define VOLTA (M == 8)
#define WARPGROUP (M == 64)
#define ENTRIES (VOLTA ? 8 : 4) /* of d, for each thread */
#define TO_A_REGISTER (4 / (int)sizeof(result))

#if VOLTA

/* m8n8k4 is four products at once, each on the lanes 4q to 4q + 3 and 4q + 16 to 4q + 19. All four get the same operands. */
static __device__ int own_row(int t) { return t % 4 + t / 16 * 4; }
static __device__ int entry(int t, int i) {
  if (sizeof(result) == 2) return own_row(t) * N + i;
  return ((t & 1) + (i & 2) + t / 16 * 4) * N + (i & 4) + (t & 2) + (i & 1);
}
static __device__ bool stores(int t) { return t % 16 < 4; }

#else

/* Each warp has 16 rows. */
static __device__ int entry(int t, int i) { return (t / 32 * 16 + t % 32 / 4 + i / 2 * 8) * N + t % 4 * 2 + i % 2; }
static __device__ bool stores(int) { return true; }

#endif

#if WARPGROUP

/* K-major without swizzling: blocks of 8 rows by 16 bytes, with these distances in bytes along K and along the rows. */
#define LEADING_OFFSET 128
#define STRIDE_OFFSET 256

/* Copies one instruction's part of a matrix to shared memory, and gives its descriptor. */
static __device__ u64 stage(u32 *to, const u32 *from, int rows, int pitch) {
  for (int i = threadIdx.x; i < rows * WORDS; i += THREADS) {
    const int row = i / WORDS, word = i % WORDS;
    to[(row / 8 * STRIDE_OFFSET + word / 4 * LEADING_OFFSET + row % 8 * 16) / 4 + word % 4] = from[row * pitch + word];
  }
  return ((u64)__cvta_generic_to_shared(to) & 0x3FFFF) >> 4 | (u64)(LEADING_OFFSET >> 4) << 16 | (u64)(STRIDE_OFFSET >> 4) << 32;
}

#endif

/* A thread block for each tile. left is [tiles, M, pitch] and right [tiles, N, pitch]. sums is [tiles, M, N]: c, then d. */
extern "C" __global__ void __launch_bounds__(THREADS) chain(const u32 *left, const u32 *right, int pitch, result *sums) {
  const int t = threadIdx.x;
  left += (u64)blockIdx.x * M * pitch, right += (u64)blockIdx.x * N * pitch, sums += (u64)blockIdx.x * M * N;
  u32 d[ENTRIES / TO_A_REGISTER] = {};
  for (int i = 0; i < ENTRIES; i++) d[i / TO_A_REGISTER] |= (u32)sums[entry(t, i)] << i % TO_A_REGISTER * 16;

#pragma unroll 1
  for (int done = 0; done < pitch; done += WORDS, left += WORDS, right += WORDS) {
#if WARPGROUP
    alignas(128) __shared__ u32 staged[(M + N) * WORDS];
    const u64 a[] = {stage(staged, left, M, pitch)}, b[] = {stage(staged + M * WORDS, right, N, pitch)};
    asm volatile("fence.proxy.async;" ::: "memory"); /* wgmma reads through the async proxy */
    __syncthreads();
    MULTIPLY
    __syncthreads();
#elif VOLTA
    const u32 a[] = {left[own_row(t) * pitch], left[own_row(t) * pitch + 1]};
    const u32 b[] = {right[own_row(t) * pitch], right[own_row(t) * pitch + 1]};
    MULTIPLY
#else
    u32 a[WORDS / 2], b[WORDS / 4];
    for (int i = 0; i < WORDS / 2; i++) a[i] = left[(t / 4 + i % 2 * 8) * pitch + t % 4 + i / 2 * 4];
    for (int i = 0; i < WORDS / 4; i++) b[i] = right[t / 4 * pitch + t % 4 + i * 4];
    MULTIPLY
#endif
  }

  if (stores(t))
    for (int i = 0; i < ENTRIES; i++) sums[entry(t, i)] = (result)(d[i / TO_A_REGISTER] >> i % TO_A_REGISTER * 16);
}
