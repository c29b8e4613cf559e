/* The check of Blackwell's FP4 conversion against the portable form, before a module that has it is used.
 *
 * A thread takes one bfloat16 and the float32 on either side. Those include every tie, both zeros, subnormals and
 * both infinities. */

RQ_KERNEL rq_check_fp4(rq_u32 *differences) {
#pragma unroll
  for (int step = -1; step <= 1; step++) {
    const rq_u32 y = ((rq_u32)rq_thread() << 16) + step;
    if (!rq_is_nan(y) && rq_fp4_pair(y, y ^ RQ_SIGN) != (rq_fp4_code(y) | rq_fp4_code(y ^ RQ_SIGN) << 4)) atomicAdd(differences, 1u);
  }
}
