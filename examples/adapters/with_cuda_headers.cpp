// The host path of NVIDIA's cuda_fp8.h and cuda_fp4.h. It needs the headers, but no GPU.
//
//   c++ -O2 -I CUDA/include with_cuda_headers.cpp -o cuda_casts
//   refquant conform ./cuda_casts --scheme e4m3
#include <cuda_fp4.h>
#include <cuda_fp8.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

int main() {
  const char *name = std::getenv("REFQUANT_SCHEME");
  const std::string scheme = name ? name : "";
  unsigned bits;
  while (std::scanf("%x", &bits) == 1) {
    float x;
    std::memcpy(&x, &bits, sizeof x);
    if (scheme == "e4m3") std::printf("%02X\n", __nv_cvt_float_to_fp8(x, __NV_SATFINITE, __NV_E4M3));
    else if (scheme == "e5m2") std::printf("%02X\n", __nv_cvt_float_to_fp8(x, __NV_SATFINITE, __NV_E5M2));
    else if (scheme == "e2m1") std::printf("%X\n", __nv_cvt_float_to_fp4(x, __NV_E2M1, cudaRoundNearest));
    else if (scheme == "e8m0") std::printf("%02X\n", __nv_cvt_float_to_e8m0(x, __NV_SATFINITE, cudaRoundPosInf));
    else return 2;
  }
}
