/* An MXFP4 quantizer as a conformance target. Each line in is one block: 32 float32 as one hex word, lane 0 last.
 * Each line out is its 32 codes as one hex word, then its scale.
 *
 *   cc -O2 mxfp4.c -o mxfp4 -lm
 *   refquant conform ./mxfp4 --scheme mxfp4
 */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static int e2m1(double y) {
  static const double midpoints[] = {0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5};
  int code = 0;
  while (code < 7 && (fabs(y) > midpoints[code] || (fabs(y) == midpoints[code] && code % 2))) code++;
  return code | (signbit(y) ? 8 : 0);
}

int main(void) {
  for (;;) {
    float x[32];
    uint32_t bits, amax = 0;
    for (int i = 0; i < 32; i++) {
      if (scanf("%8" SCNx32, &bits) != 1) return 0;
      memcpy(&x[i], &bits, sizeof bits);
      if ((bits & 0x7FFFFFFF) > amax) amax = bits & 0x7FFFFFFF;
    }
    const int field = (int)(amax >> 23), scale = field == 255 ? 255 : field > 2 ? field - 2 : 0;
    for (int i = 0; i < 32; i++) printf("%X", scale == 255 ? 0 : e2m1(ldexp(x[i], 127 - scale)));
    printf(" %02X\n", scale);
  }
}
