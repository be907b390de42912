// Runs a grid: one block at a time, with a fiber for each thread.
//
// A thread runs until it must wait, and the order of threads turns round from block to block and
// from launch to launch, so that a missing barrier gives a wrong answer. Shared memory starts as
// garbage. A barrier or a warp's instruction that some thread misses is a fault.

#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#define EMULATOR_RUNTIME
#include "device.h"

namespace {

enum State { READY, AT_BARRIER, AT_EXCHANGE, DONE };
struct Fiber { jmp_buf place; State state; int line; unsigned exchanges; bool exists; char* stack; };
const size_t STACK_BYTES = 1 << 20;

Fiber fibers[1024];
jmp_buf scheduler;
// Two sets in turn, since a lane may make its next offer while others still read the last.
Offer offers[2][1024];
void (*kernel)(const void*);
const void* parameters;
char fault[256];
unsigned launches;

void suspend(State state, int line) {
  Fiber& self = fibers[threadIdx.x];
  self.state = state, self.line = line;
  if (!_setjmp(self.place)) _longjmp(scheduler, 1);
}

void run_forever() {
  for (;;) kernel(parameters), suspend(DONE, 0);
}

void resume(unsigned thread) {
  threadIdx.x = thread;
  if (_setjmp(scheduler)) return;
  Fiber& fiber = fibers[thread];
  if (fiber.exists) _longjmp(fiber.place, 1);
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  if (!fiber.stack) fiber.stack = (char*)mmap(0, STACK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber.stack, context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, run_forever, 0);
  fiber.exists = true;
  setcontext(&context);
}

bool all_wait(unsigned first, unsigned end, State state) {
  for (unsigned thread = first; thread < end; thread++)
    if (fibers[thread].state != state || fibers[thread].line != fibers[first].line) return false;
  return true;
}

void run_block(unsigned threads, bool backward) {
  unsigned warps = (threads + 31) / 32;
  for (unsigned thread = 0; thread < threads; thread++) fibers[thread].exchanges = 0;
  do {
    for (unsigned step = 0; step < warps; step++) {
      unsigned first = 32 * (backward ? warps - 1 - step : step);
      unsigned count = threads - first < 32 ? threads - first : 32;
      do {
        for (unsigned lane = 0; lane < count && !*fault; lane++)
          resume(first + (backward ? count - 1 - lane : lane));
        if (*fault) return;
      } while (count == 32 && all_wait(first, first + 32, AT_EXCHANGE));
    }
  } while (all_wait(0, threads, AT_BARRIER));
  for (unsigned thread = 0; thread < threads && !*fault; thread++)
    if (fibers[thread].state != DONE)
      snprintf(fault, sizeof fault, "thread %u waits for ever at line %d", thread, fibers[thread].line);
}

float element_of(unsigned word, unsigned half, char element) {
  unsigned bits = element == 't' ? word & 0xffffe000 : word >> 16 * half << 16;
  return element == 'f' ? emulator_from_float16(bits >> 16) : __builtin_bit_cast(float, bits);
}

}  // namespace

extern "C" {

Index threadIdx, blockIdx, gridDim;

const char* emulator_launch(void (*entry)(const void*), const void* arguments, unsigned blocks,
                            unsigned threads, char* shared, size_t shared_bytes) {
  kernel = entry, parameters = arguments, gridDim.x = blocks, *fault = 0, launches++;
  for (unsigned block = 0; block < blocks && !*fault; block++) {
    blockIdx.x = launches % 2 ? blocks - 1 - block : block;
    memset(shared, 0xcd, shared_bytes);
    run_block(threads, (block + launches / 2) % 2);
  }
  if (!*fault) return nullptr;
  for (Fiber& fiber : fibers) fiber.exists = false;
  return fault;
}

void emulator_fault(const char* what, int line) {
  snprintf(fault, sizeof fault, "%s at line %d, in thread %u", what, line, threadIdx.x);
  _longjmp(scheduler, 1);
}

void emulator_barrier(int line) { suspend(AT_BARRIER, line); }

const Offer* emulator_exchange(const void* offer, size_t bytes, int line) {
  unsigned thread = threadIdx.x;
  Offer* all = offers[fibers[thread].exchanges++ % 2];
  memcpy(all[thread], offer, bytes);
  suspend(AT_EXCHANGE, line);
  return all + thread / 32 * 32;
}

float emulator_from_float16(unsigned short x) {
  int exponent = x >> 10 & 31, fraction = x & 1023;
  float size = exponent == 31 ? (fraction ? NAN : INFINITY)
             : exponent ? ldexpf(1024 + fraction, exponent - 25) : ldexpf(fraction, -24);
  return x >> 15 ? -size : size;
}

// "Matrix fragments for mma.m16n8k16 with floating point type", and the same for m16n8k8 with .tf32.
// `element` is the first letter of the type. Element i of a fragment of halves is half i % 2 of
// register i / 2.
void emulator_mma(float* d, const unsigned* a, const unsigned* b, const float* c, char element) {
  struct Registers { unsigned a[4], b[2]; } own = {{a[0], a[1], a[2], a[3]}, {b[0], b[1]}};
  const Offer* lanes = emulator_exchange(&own, sizeof own, -1);
  // The first lane to get here sets out the matrices for the rest of its warp, which run next.
  static float A[16][16], B[16][8];
  static unsigned arrived;
  for (unsigned lane = 0; arrived % 32 == 0 && lane < 32; lane++) {
    Registers theirs;
    memcpy(&theirs, lanes[lane], sizeof theirs);
    unsigned groupID = lane >> 2, threadID_in_group = lane % 4;
    if (element == 't') {
      for (unsigned i = 0; i < 4; i++) {
        unsigned row = i == 0 || i == 2 ? groupID : groupID + 8;
        unsigned col = i == 0 || i == 1 ? threadID_in_group : threadID_in_group + 4;
        A[row][col] = element_of(theirs.a[i], 0, element);
      }
      B[threadID_in_group][groupID] = element_of(theirs.b[0], 0, element);
      B[threadID_in_group + 4][groupID] = element_of(theirs.b[1], 0, element);
      continue;
    }
    for (unsigned i = 0; i < 8; i++) {
      unsigned row = i < 2 || (4 <= i && i < 6) ? groupID : groupID + 8;
      unsigned col = threadID_in_group * 2 + (i & 1) + (i >= 4 ? 8 : 0);
      A[row][col] = element_of(theirs.a[i / 2], i % 2, element);
    }
    for (unsigned i = 0; i < 4; i++) {
      unsigned row = threadID_in_group * 2 + (i & 1) + (i >= 2 ? 8 : 0);
      B[row][groupID] = element_of(theirs.b[i / 2], i % 2, element);
    }
  }
  arrived++;
  unsigned groupID = threadIdx.x % 32 >> 2, threadID_in_group = threadIdx.x % 4;
  for (unsigned i = 0; i < 4; i++) {
    unsigned row = i < 2 ? groupID : groupID + 8, col = threadID_in_group * 2 + (i & 1);
    double sum = c[i];
    for (unsigned k = 0; k < (element == 't' ? 8 : 16); k++) sum += (double)A[row][k] * B[k][col];
    d[i] = sum;
  }
}

// What C++ leaves undefined, NVRTC may compile to anything. g++ calls these when it happens.
struct Location { const char* file; unsigned line; };
#define UNDEFINED(name, what) \
  void __ubsan_handle_##name(Location* location) { emulator_fault(what, location->line); }
UNDEFINED(type_mismatch_v1, "a misaligned access")
UNDEFINED(out_of_bounds, "an index outside its array")
UNDEFINED(add_overflow, "a signed sum that overflows")
UNDEFINED(sub_overflow, "a signed difference that overflows")
UNDEFINED(mul_overflow, "a signed product that overflows")
UNDEFINED(negate_overflow, "a negation that overflows")
UNDEFINED(divrem_overflow, "a division that traps")
UNDEFINED(shift_out_of_bounds, "a shift by too much")
UNDEFINED(float_cast_overflow, "a float that does not fit its integer")
}
