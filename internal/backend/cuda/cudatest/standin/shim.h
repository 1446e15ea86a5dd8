// Lets g++ compile a .cu source. It takes the place of ptx.cuh and of CUDA's built-ins.
#pragma once
#define BATON_PTX_CUH

#include "thread.h"

#define DEVICE inline

#define RESIDENT(threads, blocks) threads
#define ENTRY(symbol, Args, threads) DEFINE_ENTRY(symbol, threads, Args)
#define DEFINE_ENTRY(symbol, threads, Args)                                                        \
  static void symbol##_body(const Args& args);                                                     \
  extern "C" __attribute__((visibility("default"))) const standin::Entry symbol = {                \
      [](const void* args) { symbol##_body(*(const Args*)args); }, threads, sizeof(Args)};         \
  static void symbol##_body(const Args& args)

using standin::blockIdx;
using standin::gridDim;
using standin::threadIdx;

inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float fmaxf(float a, float b) { return a > b || b != b ? a : b; }
inline float rsqrtf(float x) { return 1.0f / __builtin_sqrtf(x); }
inline float expf(float x) { return __builtin_expf(x); }
inline float logf(float x) { return __builtin_logf(x); }
inline float tanhf(float x) { return __builtin_tanhf(x); }
inline double ceil(double x) { return __builtin_ceil(x); }
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline unsigned min(unsigned a, unsigned b) { return a < b ? a : b; }

inline void __syncthreads() { standin::barrier(); }
inline void __syncwarp() { standin::shuffle(~0u, 0, 0); }
inline int atomicAdd(int* address, int value) { return standin::atomic_add(address, value); }

template <class T>
inline T __shfl_sync(unsigned mask, T value, int lane) {
  if constexpr (sizeof(T) == 8) {
    return standin::shuffle(mask, value, lane);
  } else {
    return __builtin_bit_cast(T, (unsigned)standin::shuffle(mask, __builtin_bit_cast(unsigned, value), lane));
  }
}

template <class T>
inline T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ distance);
}

inline void* shared_memory() { return standin::shared; }
inline float widen(unsigned short element) { return standin::widen(element, ELEMENT_F16); }

inline unsigned pack(float low, float high) {
  return standin::narrow(low, ELEMENT_F16) | (unsigned)standin::narrow(high, ELEMENT_F16) << 16;
}

inline float exp2_fast(float x) { return x < -126.0f ? 0.0f : __builtin_exp2f(x); }
inline void copy_async(void* shared, const void* global, bool live) { standin::copy_async(shared, global, live); }
inline void commit_copies() { standin::commit_copies(); }

template <int PENDING>
inline void await_copies() {
  standin::await_copies(PENDING);
}

inline void load_matrices(unsigned (&r)[4], const void* row) { standin::load_matrices(r, row, false); }
inline void load_matrices_transposed(unsigned (&r)[4], const void* row) { standin::load_matrices(r, row, true); }
inline void hold_back_loads() {}
inline void mma(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { standin::mma(c, a, b0, b1, ELEMENT_F16); }

// The kernels give it only operands whose result is exact in float32, so this rounds once too.
inline unsigned fma_pairs(unsigned a, unsigned b, unsigned c) {
  return pack(fmaf(widen(a), widen(b), widen(c)), fmaf(widen(a >> 16), widen(b >> 16), widen(c >> 16)));
}

inline unsigned permute_bytes(unsigned a, unsigned b, unsigned selector) {
  const auto pick = [both = (unsigned long long)b << 32 | a, selector](int i) {
    const unsigned nibble = selector >> 4 * i, byte = both >> 8 * (nibble & 7) & 0xff;
    return (nibble & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
  };
  return pick(0) | pick(1) | pick(2) | pick(3);
}

inline unsigned select_bits(unsigned a, unsigned b, unsigned mask) { return (a & mask) | (b & ~mask); }
inline float widen_half(unsigned short half) { return standin::widen(half, true); }

// Warps take turns, so that every test runs the code for cards with the instruction and without.
inline bool converts_fp8() { return threadIdx.x / 32 % 2; }

inline unsigned fp8_to_halves(unsigned short both) {
  const auto convert = [](unsigned bits) -> unsigned {
    const int exponent = bits >> 3 & 15, mantissa = bits & 7;
    if (exponent == 15 && mantissa == 7) return 0x7fff;
    return (bits & 0x80) << 8 | standin::narrow((exponent ? (8 + mantissa) << (exponent - 1) : mantissa) / 512.0f, true);
  };
  return convert(both & 0xff) | convert(both >> 8) << 16;
}
