/* It writes the transform of one run (3.18), in the input's type. The two arrays may be the same. */
RQ_EXPORT void rq_model_transform(const rq_u32 x[RQ_TRANSFORM], rq_u32 transformed[RQ_TRANSFORM]) {
  rq_u32 run[RQ_TRANSFORM];
  for (int i = 0; i < RQ_TRANSFORM; i++) run[i] = rq_load((rq_input)x[i]);
  for (int j = 0; j < RQ_TRANSFORM; j++) transformed[j] = rq_store(rq_transform_at(run, j));
}
