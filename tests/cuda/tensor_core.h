/* mma.sync and wgmma for the host shim, element by element from the PTX ISA's formulas. For tests only.
 *
 * emulator.py defines TC_M, TC_K, TC_BYTES and TC_RESULT_BYTES from the instruction's name, and unit::rq_dot from a
 * record. Names here keep clear of the macros of tools/mma.cu. */

struct tc_place {
  int row, column;
};

/* Element i of a thread's fragment. A is m x k, B is k x n, and C is m x n. */
static tc_place tc_in_a(int lane, int i) {
  const int group = lane >> 2, member = lane % 4;
  if (TC_M == 8) return {lane < 16 ? lane % 4 : lane % 4 + 4, i};
  if (TC_BYTES == 4) return {i == 0 || i == 2 ? group : group + 8, i < 2 ? member : member + 4};
  if (TC_K == 8) return {i < 2 ? group : group + 8, member * 2 + (i & 1)};
  if (TC_K == 16) return {i < 2 || (4 <= i && i < 6) ? group : group + 8, member * 2 + (i & 1) + (i < 4 ? 0 : 8)};
  return {i < 4 || (8 <= i && i < 12) ? group : group + 8, member * 4 + (i & 3) + (i < 8 ? 0 : 16)};
}

static tc_place tc_in_b(int lane, int i) {
  const int group = lane >> 2, member = lane % 4;
  if (TC_M == 8) return {i, lane < 16 ? lane % 4 : lane % 4 + 4};
  if (TC_BYTES == 4) return {i == 0 ? member : member + 4, group};
  if (TC_K == 8) return {member * 2 + i, group};
  if (TC_K == 16) return {member * 2 + (i & 1) + (i < 2 ? 0 : 8), group};
  return {member * 4 + (i & 3) + (i < 4 ? 0 : 16), group};
}

static tc_place tc_in_c(int thread, int i) {
  if (TC_M == 64) {
    /* The ISA has only a figure. This is CUTLASS's CLayout_64xN, which gives row + 64 * column. */
    const int at = thread % 4 * 128 + thread / 4 % 8 + thread / 32 * 16 + i % 2 * 64 + i / 2 * 8;
    return {at % 64, at / 64};
  }
  const int lane = thread, high = lane < 16 ? 0 : 4;
  if (TC_M == 8 && TC_RESULT_BYTES == 2) return {lane % 4 + high, i};
  if (TC_M == 8) return {(lane & 1) + (i & 2) + high, (i & 4) + (lane & 2) + (i & 1)};
  return {i < 2 ? lane >> 2 : (lane >> 2) + 8, lane % 4 * 2 + (i & 1)};
}

/* m8n8k4 is four computations. The rows of tc_b are the columns of B. */
static unit::rq_a_element tc_a[4][TC_M][TC_K], tc_b[4][8][TC_K];
static int tc_computation() { return TC_M == 8 ? threadIdx.x % 16 / 4 : 0; }

template <int count> static void tc_accumulate(unsigned (&registers)[count]) {
  static_assert(count * 4 == (TC_M == 8 ? 8 : 4) * TC_RESULT_BYTES);
  unit::rq_result *c = (unit::rq_result *)registers;
  for (int i = 0; i < count * 4 / TC_RESULT_BYTES; i++) {
    const tc_place at = tc_in_c(threadIdx.x, i);
    c[i] = unit::rq_dot({tc_a[tc_computation()][at.row], 0, 0, 1}, {tc_b[tc_computation()][at.column], 0, 0, 1}, TC_K, 0, c[i]);
  }
}

template <int a_count, int b_count, int c_count>
static void tc_mma(const unsigned (&a)[a_count], const unsigned (&b)[b_count], unsigned (&c)[c_count]) {
  static_assert(a_count * 4 * (TC_M == 8 ? 8 : 32) == TC_M * TC_K * TC_BYTES);
  static_assert(b_count * 4 * (TC_M == 8 ? 8 : 32) == 8 * TC_K * TC_BYTES);
  if (blockDim.x != 32) __builtin_trap();
  for (int i = 0; i < a_count * 4 / TC_BYTES; i++) {
    const tc_place at = tc_in_a(threadIdx.x, i);
    tc_a[tc_computation()][at.row][at.column] = ((const unit::rq_a_element *)a)[i];
  }
  for (int i = 0; i < b_count * 4 / TC_BYTES; i++) {
    const tc_place at = tc_in_b(threadIdx.x, i);
    tc_b[tc_computation()][at.column][at.row] = ((const unit::rq_b_element *)b)[i];
  }
  __syncthreads();
  tc_accumulate(c);
  __syncthreads();
}

/* Shared memory does not start at 0, so that an address which is left out shows. */
static unsigned long __cvta_generic_to_shared(const void *at) { return (const char *)at - __start_shim_shared + 1024; }

/* K-major without swizzling, which is ((8, m), (T, 2k)) : ((1T, SBO), (1, LBO)) for T elements in 16 bytes. */
static void tc_read_row(unsigned long long descriptor, int row, unit::rq_a_element *to) {
  const long start = (descriptor & 0x3FFF) << 4, lbo = (descriptor >> 16 & 0x3FFF) << 4, sbo = (descriptor >> 32 & 0x3FFF) << 4;
  const int t = 16 / TC_BYTES;
  if (descriptor & ~0x3FFF3FFF3FFFull) __builtin_trap(); /* a swizzle, a base offset or a reserved bit */
  for (int k = 0; k < TC_K; k++) {
    const char *at = __start_shim_shared + (start - 1024 + row % 8 * 16 + row / 8 * sbo + k % t * TC_BYTES + k / t * lbo);
    to[k] = __start_shim_shared <= at && at < __stop_shim_shared ? *(const unit::rq_a_element *)at : -1;
  }
}

/* It is no barrier: each thread reads shared memory as it finds it. */
template <int count> static void tc_wgmma(unsigned long long a, unsigned long long b, unsigned (&d)[count]) {
  if (blockDim.x != 128) __builtin_trap();
  for (int i = 0; i < 4; i++) {
    const tc_place at = tc_in_c(threadIdx.x, i);
    tc_read_row(a, at.row, tc_a[0][at.row]);
    tc_read_row(b, at.column, tc_b[0][at.column]);
  }
  tc_accumulate(d);
}
