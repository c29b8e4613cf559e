/* A matrix product, one thread a result. The arithmetic is product::rq_dot, from kernels/products.h. */

/* An operand's arrays are [along K, every row of every matrix], so that neighbouring threads read neighbouring items. */
RQ_FN product::rq_dot_row rq_row(const void *elements, int size, const rq_u8 *scales, const rq_u32 *factors, rq_index rows, rq_index row) {
  return {(const char *)elements + row * size, scales ? scales + row : scales, factors ? factors + row : factors, rows, rows, rows};
}

#define RQ_OPERAND(x)                                                                                   \
  const product::rq_##x##_element *__restrict__ x##_elements, const rq_u8 *__restrict__ x##_scales, \
      const rq_u32 *__restrict__ x##_factors, rq_i64 x##_rows
#define RQ_ROW(x, row) rq_row(x##_elements, sizeof *x##_elements, x##_scales, x##_factors, x##_rows, row)

/* `count` results from number `first` on, in the order of a C array [pairs, m, n]. The addend's strides count items. */
RQ_KERNEL rq_matmul(
    RQ_OPERAND(a), RQ_OPERAND(b), const rq_i64 *__restrict__ pairs, const product::rq_result *__restrict__ addend,
    rq_i64 pair_stride, rq_i64 row_stride, rq_i64 column_stride, rq_i64 m, rq_i64 n, rq_i64 length, rq_i64 run,
    rq_i64 first, rq_i64 count, product::rq_result *__restrict__ results) {
  if (rq_thread() >= count) return;
  const rq_index at = first + rq_thread(), column = at % n, row = at / n % m, pair = at / n / m;
  results[rq_thread()] = (product::rq_result)product::rq_dot(
      RQ_ROW(a, pairs[2 * pair] * m + row), RQ_ROW(b, pairs[2 * pair + 1] * n + column), length, run,
      addend[pair * pair_stride + row * row_stride + column * column_stride]);
}
