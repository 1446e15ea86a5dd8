// Runs a kernel with a fiber for each thread.
//
// Kernels are compiled with GCC's kernel-address instrumentation, which calls out on each load and
// store. Every access is checked for bounds and alignment, and those to shared memory for races.
// An asynchronous copy fills its target with NaN at once, and lands as late as the program allows.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <vector>

#include "fragments.h"
#include "machine.h"

#ifndef __x86_64__
#error "fibers are written for x86-64"
#endif

// switch_stack saves the callee-saved registers at *from, and resumes the stack at to.
extern "C" __attribute__((visibility("hidden"))) void switch_stack(void** from, void* to);
asm(R"(
  .text
  .hidden switch_stack
  .globl switch_stack
switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

namespace standin {

Dim threadIdx, blockIdx, gridDim;
alignas(16) unsigned char shared[MAX_SHARED];

namespace {

constexpr unsigned WARP = 32, MAX_THREADS = 1024;
constexpr size_t STACK = 16 * 1024 + 64;  // the odd size spreads the stacks over the cache

// Stop is why a thread is not running. Those after AT_BARRIER take a whole warp.
enum Stop { READY, EXITED, AT_BARRIER, SHUFFLE, LOAD, LOAD_TRANSPOSED, MMA_BF16, MMA_F16 };

struct Copy {
  void* to;
  const void* from;  // null for zeros
  unsigned group;
};

struct Thread {
  void* stack;  // null before it has paused
  Stop stop;
  unsigned long long value;
  const void* input;
  void* output;
  unsigned groups;
  std::vector<Copy> copies;
};

// Two accesses to a word of shared memory race unless they are by one thread or in different epochs.
constexpr int SEVERAL = -1, ATOMIC = -2;
struct Access {
  unsigned long epoch;
  int thread;
};
struct Word {
  Access write, read;
};

alignas(64) unsigned char stacks[MAX_THREADS * STACK];
Thread threads[MAX_THREADS];
Word words[MAX_SHARED / 4];
unsigned long epoch = 0;  // advances at each barrier and each block
void* scheduler;
const Entry* kernel;
const void* arguments;
Span shared_span, argument_span;
Span recent_spans[2][4];  // read, and written
char failure[200];

void fault(const char* what, uintptr_t address = 0) {
  snprintf(failure, sizeof failure, "%s (thread %u of block %u,%u,%u, address %#lx)", what, threadIdx.x, blockIdx.x,
           blockIdx.y, blockIdx.z, address);
  switch_stack(&threads[threadIdx.x].stack, scheduler);
}

void start_thread();

// resume runs the thread threadIdx.x, and gives it a stack if it has not started.
void resume(void** from) {
  void* stack = threads[threadIdx.x].stack;
  if (!stack) {
    void** top = (void**)(stacks + (threadIdx.x + 1) * STACK);
    top[-2] = (void*)start_thread;  // where switch_stack returns to, above six registers
    stack = top - 8;
  }
  switch_stack(from, stack);
}

// pause stops this thread and runs the next ready lane of its warp, or else the scheduler.
void pause(Stop stop) {
  Thread& self = threads[threadIdx.x];
  self.stop = stop;
  while (++threadIdx.x % WARP != 0) {
    if (threads[threadIdx.x].stop == READY) return resume(&self.stack);
  }
  switch_stack(&self.stack, scheduler);
}

// A lane that exits leaves its stack to the next, if that has not started. So a kernel that never waits hardly switches.
void start_thread() {
  for (;; threadIdx.x++) {
    kernel->run(arguments);
    Thread& self = threads[threadIdx.x];
    if (!self.copies.empty()) fault("exit with asynchronous copies in flight");
    if ((threadIdx.x + 1) % WARP == 0 || (&self + 1)->stack) pause(EXITED);
    self.stop = EXITED;
  }
}

void touch_shared(uintptr_t address, size_t size, bool write, int thread) {
  if (!shared_span.holds(address, size)) fault("access outside shared memory", address);
  const auto races = [&](Access other) { return other.epoch == epoch && (other.thread != thread || thread == SEVERAL); };
  const size_t offset = address - shared_span.begin;
  for (Word* word = words + offset / 4; word < words + (offset + size + 3) / 4; word++) {
    if (races(word->write) || (write && races(word->read))) fault("race on shared memory", address);
    if (write) {
      word->write = {epoch, thread};
    } else {
      word->read = {epoch, races(word->read) ? SEVERAL : thread};
    }
  }
}

void touch_global(uintptr_t address, size_t size, bool write = false) {
  Span(&recent)[4] = recent_spans[write];
  for (const Span& span : recent) {
    if (span.holds(address, size)) return;
  }
  std::rotate(recent, recent + 3, recent + 4);
  if (const char* mistake = reach(address, size, write, recent)) fault(mistake, address);
}

void require_aligned(uintptr_t address, size_t alignment) {
  if (address % alignment != 0) fault("misaligned access", address);
}

inline void touch(uintptr_t address, size_t size, size_t alignment, bool write) {
  if (address - (uintptr_t)stacks < sizeof stacks || (!write && argument_span.holds(address, size))) return;
  require_aligned(address, alignment);
  if (address - shared_span.begin < MAX_SHARED) {
    touch_shared(address, size, write, threadIdx.x);
  } else {
    touch_global(address, size, write);
  }
}

void finish_shuffle(Thread* lanes) {
  for (unsigned l = 0; l < WARP; l++) *(unsigned long long*)lanes[l].output = lanes[(uintptr_t)lanes[l].input % WARP].value;
}

template <bool TRANSPOSED>
void finish_load(Thread* lanes) {
  for (unsigned l = 0; l < WARP; l++) {
    unsigned short values[8];
#pragma GCC unroll 8
    for (int v = 0; v < 8; v++) {
      const Cell cell = loaded_cell(l, v, TRANSPOSED);
      memcpy(&values[v], (const unsigned short*)lanes[cell.row].input + cell.column, 2);
    }
    memcpy(lanes[l].output, values, sizeof values);
  }
}

template <bool F16>
void finish_mma(Thread* lanes) {
  typedef float Row __attribute__((vector_size(32)));
  float a[16][16];
  Row b[16], c[16];
  for (unsigned l = 0; l < WARP; l++) {
    unsigned short values[8];
    memcpy(values, lanes[l].input, sizeof values);
#pragma GCC unroll 8
    for (int v = 0; v < 8; v++) a[a_cell(l, v).row][a_cell(l, v).column] = widen(values[v], F16);
#pragma GCC unroll 4
    for (int v = 0; v < 4; v++) {
      b[b_cell(l, v).row][b_cell(l, v).column] = widen(lanes[l].value >> 16 * v, F16);
      c[c_cell(l, v).row][c_cell(l, v).column] = ((float*)lanes[l].output)[v];
    }
  }
  for (int k = 0; k < 16; k++) {
#pragma GCC unroll 16
    for (int m = 0; m < 16; m++) c[m] += a[m][k] * b[k];
  }
  for (unsigned l = 0; l < WARP; l++) {
#pragma GCC unroll 4
    for (int v = 0; v < 4; v++) ((float*)lanes[l].output)[v] = c[c_cell(l, v).row][c_cell(l, v).column];
  }
}

// run_warp runs a warp until each lane has exited or is at a barrier.
void run_warp(Thread* lanes) {
  for (;;) {
    Thread* first = std::find_if(lanes, lanes + WARP, [](Thread& t) { return t.stop == READY; });
    if (first == lanes + WARP) return;
    threadIdx.x = first - threads;
    resume(&scheduler);
    if (failure[0] || std::all_of(lanes, lanes + WARP, [](Thread& t) { return t.stop <= AT_BARRIER; })) return;
    const Stop stop = lanes->stop;
    if (std::any_of(lanes, lanes + WARP, [=](Thread& t) { return t.stop != stop; })) {
      strcpy(failure, "only some lanes of a warp reached a warp-wide instruction");
      return;
    }
    static constexpr void (*finish[])(Thread*) = {finish_shuffle, finish_load<false>, finish_load<true>, finish_mma<false>, finish_mma<true>};
    finish[stop - SHUFFLE](lanes);
    for (unsigned l = 0; l < WARP; l++) lanes[l].stop = READY;
  }
}

void run_block(unsigned count) {
  memset(shared, 0xff, shared_span.end - shared_span.begin);
  for (unsigned t = 0; t < count; t++) {
    threads[t].stack = nullptr;
    threads[t].stop = READY;
    threads[t].copies.clear();
  }
  for (bool waiting = true; waiting && !failure[0];) {
    epoch++;
    for (unsigned t = 0; t < count && !failure[0]; t += WARP) run_warp(threads + t);
    waiting = false;
    for (unsigned t = 0; t < count; t++) {
      if (threads[t].stop == AT_BARRIER) threads[t].stop = READY, waiting = true;
    }
  }
}

}  // namespace

std::string run_grid(const Entry& entry, Dim grid, unsigned count, unsigned shared_bytes, const void* args) {
  kernel = &entry;
  arguments = args;
  gridDim = grid;
  shared_span = {(uintptr_t)shared, (uintptr_t)shared + shared_bytes};
  argument_span = {(uintptr_t)args, (uintptr_t)args + entry.args_size};
  for (auto& recent : recent_spans) std::fill(recent, recent + 4, Span{});
  failure[0] = 0;
  // Last block first: a kernel must not count on their order.
  for (unsigned long i = (unsigned long)grid.x * grid.y * grid.z; i-- > 0 && !failure[0];) {
    blockIdx = {unsigned(i % grid.x), unsigned(i / grid.x % grid.y), unsigned(i / grid.x / grid.y)};
    run_block(count);
  }
  return failure;
}

void barrier() { pause(AT_BARRIER); }

unsigned long long shuffle(unsigned mask, unsigned long long value, int lane) {
  if (mask != ~0u) fault("shuffle of part of a warp");
  Thread& self = threads[threadIdx.x];
  self.value = value;
  self.input = (const void*)(uintptr_t)lane;
  self.output = &value;
  pause(SHUFFLE);
  return value;
}

int atomic_add(int* address, int value) {
  touch_shared((uintptr_t)address, 4, true, ATOMIC);
  return (*address += value) - value;
}

void copy_async(void* to, const void* from, bool live) {
  require_aligned((uintptr_t)to | (uintptr_t)from, 16);
  touch_global((uintptr_t)from, 16);
  touch_shared((uintptr_t)to, 16, true, threadIdx.x);
  memset(to, 0xff, 16);
  Thread& self = threads[threadIdx.x];
  self.copies.push_back({to, live ? from : nullptr, self.groups});
}

void commit_copies() { threads[threadIdx.x].groups++; }

void await_copies(unsigned pending) {
  Thread& self = threads[threadIdx.x];
  auto copy = self.copies.begin();
  for (; copy != self.copies.end() && self.groups - copy->group > pending; ++copy) {
    touch_shared((uintptr_t)copy->to, 16, true, threadIdx.x);
    copy->from ? memcpy(copy->to, copy->from, 16) : memset(copy->to, 0, 16);
  }
  self.copies.erase(self.copies.begin(), copy);
}

void load_matrices(unsigned* registers, const void* row, bool transposed) {
  require_aligned((uintptr_t)row, 16);
  touch_shared((uintptr_t)row, 16, false, SEVERAL);
  Thread& self = threads[threadIdx.x];
  self.input = row;
  self.output = registers;
  pause(transposed ? LOAD_TRANSPOSED : LOAD);
}

void mma(float* c, const unsigned* a, unsigned b0, unsigned b1, bool f16) {
  Thread& self = threads[threadIdx.x];
  self.input = a;
  self.value = b0 | (unsigned long long)b1 << 32;
  self.output = c;
  pause(f16 ? MMA_F16 : MMA_BF16);
}

#define ACCESS_HOOKS(size)                                                                                \
  extern "C" void __asan_load##size##_noabort(uintptr_t address) { touch(address, size, size, false); }   \
  extern "C" void __asan_store##size##_noabort(uintptr_t address) { touch(address, size, size, true); }
ACCESS_HOOKS(1)
ACCESS_HOOKS(2)
ACCESS_HOOKS(4)
ACCESS_HOOKS(8)
ACCESS_HOOKS(16)
extern "C" void __asan_loadN_noabort(uintptr_t address, size_t size) { touch(address, size, 4, false); }
extern "C" void __asan_storeN_noabort(uintptr_t address, size_t size) { touch(address, size, 4, true); }

// GCC takes a vector apart before it instruments it, so the alignment of its type has a check of its own.
extern "C" void __ubsan_handle_type_mismatch_v1(void*, uintptr_t address) { fault("misaligned access", address); }

}  // namespace standin
