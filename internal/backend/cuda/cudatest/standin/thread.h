// What an emulated GPU thread can see and do. It includes nothing, so that kernels compile quickly.
#pragma once

namespace standin {

struct Dim {
  unsigned x, y, z;
};

struct Entry {
  void (*run)(const void* args);
  unsigned max_threads;
  unsigned long args_size;
};

extern Dim threadIdx, blockIdx, gridDim;
extern unsigned char shared[];

void barrier();
unsigned long long shuffle(unsigned mask, unsigned long long value, int lane);
int atomic_add(int* address, int value);
void copy_async(void* to, const void* from, bool live);
void commit_copies();
void await_copies(unsigned pending);
void load_matrices(unsigned* registers, const void* row, bool transposed);
void mma(float* c, const unsigned* a, unsigned b0, unsigned b1, bool f16);

inline float widen(unsigned short element, bool f16) {
  return f16 ? (float)__builtin_bit_cast(_Float16, element) : __builtin_bit_cast(float, (unsigned)element << 16);
}

inline unsigned short narrow(float x, bool f16) {
  if (f16) return __builtin_bit_cast(unsigned short, (_Float16)x);
  const unsigned bits = __builtin_bit_cast(unsigned, x);
  return x == x ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fff;
}

}  // namespace standin
