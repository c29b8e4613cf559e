/* Vectors of the widest registers that the compiler may use: AVX-512, AVX2, or the 128 bits of NEON and SSE2. */

#if defined(__AVX512BW__) && defined(__AVX512DQ__)
#define RQ_BYTES 64
#elif defined(__AVX2__)
#define RQ_BYTES 32
#else
#define RQ_BYTES 16
#endif

/* The float32 lanes of a vector. */
#define RQ_N (RQ_BYTES / 4)
#define RQ_UNROLL _Pragma("GCC unroll 8")

#define RQ_VECTOR(type, name) typedef type name __attribute__((vector_size(RQ_BYTES)))
RQ_VECTOR(float, rq_vf);
RQ_VECTOR(double, rq_vd);
RQ_VECTOR(signed char, rq_vb);
RQ_VECTOR(short, rq_vs);
RQ_VECTOR(rq_i32, rq_vi);
RQ_VECTOR(rq_u32, rq_vu);
RQ_VECTOR(rq_i64, rq_vl);
RQ_VECTOR(rq_u64, rq_vw);

RQ_FN rq_vi rq_all(rq_i32 n) { return (rq_vi){0} + n; }
RQ_FN rq_vi rq_choose(rq_vi mask, rq_vi yes, rq_vi no) { return (mask & yes) | (~mask & no); }
