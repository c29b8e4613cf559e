/* Matrix products, one dot product at a time. */

/* A stack of matrices, with strides in items. products.py writes these. */
typedef struct {
  rq_i64 address, strides[3];
} rq_stack;

typedef struct {
  rq_stack elements, scales, factors;
} rq_operand;

typedef struct {
  rq_i64 count, rows, columns, length, run;
  rq_operand a, b;
  rq_stack addend;
} rq_job;

RQ_FN const void *rq_row_of(const rq_stack *s, rq_i64 matrix, rq_i64 row, rq_i64 width) {
  return (const void *)(__UINTPTR_TYPE__)(s->address + (matrix * s->strides[0] + row * s->strides[1]) * width);
}

RQ_FN rq_dot_row rq_vector_of(const rq_operand *x, rq_i64 matrix, rq_i64 row, rq_i64 width) {
  const rq_dot_row v = {
      rq_row_of(&x->elements, matrix, row, width), rq_row_of(&x->scales, matrix, row, 1), rq_row_of(&x->factors, matrix, row, 4),
      x->elements.strides[2], x->scales.strides[2], x->factors.strides[2]};
  return v;
}

rq_i64 rq_dot_items(const rq_job *job, rq_i64 first, rq_i64 end, const rq_i64 *pairs, rq_result *results) {
  for (rq_i64 at = first; at < end; at++) {
    const rq_i64 column = at % job->columns, row = at / job->columns % job->rows, item = at / job->columns / job->rows;
    const rq_result *addend = rq_row_of(&job->addend, item, row, sizeof(rq_result));
    results[at] = (rq_result)rq_dot(rq_vector_of(&job->a, pairs[2 * item], row, sizeof(rq_a_element)),
                                    rq_vector_of(&job->b, pairs[2 * item + 1], column, sizeof(rq_b_element)), job->length,
                                    job->run, addend[column * job->addend.strides[2]]);
  }
  return 0;
}
