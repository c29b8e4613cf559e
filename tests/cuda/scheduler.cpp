/* CUDA's execution model on one host thread, with each thread of a thread block as a fiber.
 *
 * A warp runs as far as it can before the next one starts, and the order of warps alternates, so a missing barrier
 * shows. Whatever CUDA leaves undefined ends the launch with a message. */

#include <string.h>
#include <ucontext.h>

#include "shim.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };

struct Fiber {
  ucontext_t context;
  State state;
  unsigned long long offered, received;
  int distance;
  alignas(64) char stack[1 << 16];
};

Fiber fibers[1024], launcher;
ucontext_t caller;
const shim_kernel *kernel;
void **arguments;
const char *failure;
bool in_fiber, has_waited;
unsigned ends_only;

void fail(const char *why) {
  failure = why;
  setcontext(&caller);
}

void start(Fiber &fiber, void (*body)(), ucontext_t *after) {
  getcontext(&fiber.context);
  fiber.context.uc_stack = {fiber.stack, 0, sizeof fiber.stack};
  fiber.context.uc_link = after;
  fiber.state = READY;
  makecontext(&fiber.context, body, 0);
}

void wait(State state) {
  if (!in_fiber) fail("this thread block synchronises, and the first did not");
  has_waited = true;
  fibers[threadIdx.x].state = state;
  swapcontext(&fibers[threadIdx.x].context, &launcher.context);
}

void run_thread() {
  kernel->call(arguments);
  fibers[threadIdx.x].state = DONE;
}

unsigned count(State state, unsigned first, unsigned end) {
  unsigned found = 0;
  for (unsigned i = first; i < end; i++) found += fibers[i].state == state;
  return found;
}

/* Until each of its threads is at a barrier or done. */
void run_warp(unsigned first, unsigned end) {
  for (;;) {
    for (threadIdx.x = first; threadIdx.x < end; threadIdx.x++) swapcontext(&launcher.context, &fibers[threadIdx.x].context);
    const unsigned shuffling = count(AT_SHUFFLE, first, end);
    if (!shuffling) return;
    if (shuffling != 32) fail("a shuffle names a thread that does not take part in it");
    for (unsigned i = first; i < end; i++) fibers[i].received = fibers[i ^ fibers[i].distance].offered;
  }
}

void run_as_fibers() {
  const unsigned threads = blockDim.x, warps = (threads + 31) / 32;
  for (unsigned i = 0; i < threads; i++) start(fibers[i], run_thread, &launcher.context);
  while (count(DONE, 0, threads) < threads) {
    if (count(DONE, 0, threads)) fail("a barrier waits for a thread that has exited");
    for (unsigned i = 0; i < warps; i++) {
      const unsigned first = 32 * (blockIdx.x % 2 ? warps - 1 - i : i);
      run_warp(first, first + 32 < threads ? first + 32 : threads);
    }
  }
}

/* Fibers are slow, so a kernel whose first thread block never waits is then run as a plain loop. */
void run_grid() {
  has_waited = false;
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) {
    if (ends_only && blockIdx.x == ends_only && gridDim.x > 2 * ends_only) blockIdx.x = gridDim.x - ends_only;
    if (kernel->shared) memset(kernel->shared, 0x7B, kernel->shared_end - kernel->shared);
    in_fiber = blockIdx.x == 0 || has_waited;
    if (in_fiber) run_as_fibers();
    else for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) kernel->call(arguments);
  }
}

}  // namespace

void __syncthreads() { wait(AT_BARRIER); }

unsigned long long shim_shuffle(unsigned mask, unsigned long long value, int distance) {
  if (mask != 0xFFFFFFFF || distance < 0 || distance > 31) fail("only shuffles within a whole warp are modelled");
  Fiber &self = fibers[threadIdx.x];
  self.offered = value, self.distance = distance;
  wait(AT_SHUFFLE);
  return self.received;
}

/* Kernels are compiled with -fsanitize=alignment, which calls this. */
extern "C" void __ubsan_handle_type_mismatch_v1(void *, void *) { fail("misaligned address"); }

/* Returns null, or why the launch failed. If `ends` is not 0, only that many thread blocks run at either end. */
extern "C" const char *shim_launch(const shim_kernel *which, void **values, unsigned grid, unsigned threads, unsigned ends) {
  kernel = which, arguments = values, ends_only = ends, failure = 0;
  gridDim = {grid, 1, 1}, blockDim = {threads, 1, 1};
  start(launcher, run_grid, &caller);
  swapcontext(&caller, &launcher.context);
  return failure;
}
