/* g and A. Each is read from the device where its pointer is not null, so the host never has to wait for it. */

#define RQ_GLOBALS const rq_u32 *__restrict__ g_at, rq_u32 g_value, const rq_u32 *__restrict__ A_at, rq_u32 A_value, rq_i32 has_A
#define RQ_READ_GLOBALS rq_read_globals(g_at, g_value, A_at, A_value, has_A)

struct rq_globals {
  rq_u32 g, A;
};

RQ_FN rq_globals rq_read_globals(RQ_GLOBALS) {
  const rq_u32 g = g_at ? *g_at : g_value;
  return {g, A_at ? *A_at : has_A ? A_value : rq_implied_amax(g)};
}
