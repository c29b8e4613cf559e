/* Calls functions of shared libraries for emulated.py, which runs this program under qemu.
 *
 * A request is a path, a name and the arguments. Each argument is a block of memory, which may be empty, and a number: its
 * value, or else its offset in that block. The answer is the result, and then every block as it has become. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST = 20 };
typedef long long word;

static word number(void) {
  word n;
  if (fread(&n, sizeof n, 1, stdin) != 1) exit(0);
  return n;
}

static char *block(word *size) {
  char *bytes = calloc((*size = number()) + 1, 1);
  if (fread(bytes, 1, *size, stdin) != (size_t)*size) exit(1);
  return bytes;
}

int main(void) {
  for (;;) {
    word size, sizes[MOST], a[MOST] = {0};
    char *path = block(&size), *name = block(&size), *blocks[MOST];
    word (*function)() = (word(*)())dlsym(dlopen(path, RTLD_NOW), name);
    const word count = number();
    if (!function || count > MOST) return 1;
    for (int i = 0; i < count; i++) {
      blocks[i] = block(&sizes[i]);
      a[i] = number() + (sizes[i] ? (word)blocks[i] : 0);
    }
    const word result = function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13], a[14],
                                 a[15], a[16], a[17], a[18], a[19]);
    fwrite(&result, sizeof result, 1, stdout);
    for (int i = 0; i < count; i++) fwrite(blocks[i], 1, sizes[i], stdout), free(blocks[i]);
    fflush(stdout);
  }
}
