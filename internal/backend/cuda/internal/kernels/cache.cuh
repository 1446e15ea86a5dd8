// Where K and V are in the pool, and how they are stored if KV_FP8 is set. It follows common.cuh.

// Divisor divides numbers below 2^31 in two instructions, where the operator takes twenty.
struct Divisor {
  int value;
  unsigned multiplier, shift;

  DEVICE int quotient(int n) const { return (int)((unsigned long long)(unsigned)n * multiplier >> shift); }
  DEVICE int remainder(int n) const { return n - quotient(n) * value; }
};

// Cache is one layer's pages, [page, kv head, K or V, slot, HEAD_DIM], and the batch's view of them.
struct Cache {
  Element* layer;
  const int* positions;  // of each token; negative for padding
  const int* tables;     // where in pages each token's page table starts
  const int* pages;
  int heads, window;
  Divisor kv_heads, page_size, group;  // a group is the heads that share a KV head
  int qkv_heads;                       // in a row of qkv, which has no K and V if the pages are borrowed
};

struct Place {
  int page, slot;
};

DEVICE Place place_of(const Cache& cache, int table, int position) {
  return {cache.pages[table + cache.page_size.quotient(position)], cache.page_size.remainder(position)};
}

// key_row is where in the layer, counted in heads, a position's K is. Its V is page_size further.
DEVICE int key_row(const Cache& cache, Place place, int kv_head) {
  return (place.page * cache.kv_heads.value + kv_head) * 2 * cache.page_size.value + place.slot;
}

// In FP8 a row has HEAD_DIM bytes, and a head's scales lie between its K and its V. The package
// backend has the rules, at KVFP8 and HeadBytes.
typedef unsigned char Byte;

constexpr int LEAST_SCALE = 127 - 22, GREATEST_SCALE = 127 + 7, NAN_SCALE = 0xff;

// FP8Row finds a row, counted as key_row does, and its scale.
struct FP8Row {
  Byte *elements, *scales;
  int scale;  // its index among the head's

  DEVICE FP8Row(const Cache& cache, int row) {
    const unsigned slots = cache.page_size.value, part = cache.page_size.quotient(row), head = part / 2;
    const unsigned scale_bytes = (2 * slots + 15) / 16 * 16;
    Byte* start = (Byte*)cache.layer + (Offset)head * scale_bytes;
    elements = start + (Offset)row * HEAD_DIM + part % 2 * scale_bytes;
    scales = start + (Offset)((part | 1) * slots) * HEAD_DIM;
    scale = row - 2 * head * slots;
  }
};

// scale_for is the scale of a row whose largest magnitude has these bits.
DEVICE int scale_for(unsigned peak) { return min(max((int)(peak >> 23) - 7, LEAST_SCALE), GREATEST_SCALE); }

DEVICE Byte round_to_fp8(float x, int scale) {
  const unsigned bits = __float_as_uint(x), magnitude = bits & 0x7fffffffu;
  const int code = (int)((magnitude + 0x7ffff + (magnitude >> 20 & 1)) >> 20) - (scale - 7) * 8;
  return (bits >> 24 & 0x80) | (code < 8 ? 0 : min(code, 0x7e));
}

// An FP8 is widened by moving its fields to an Element's, which needs no instruction that sm_80 lacks.
// One product then applies the scale, and makes up for the larger bias of the exponent.
constexpr int MANTISSA_BITS = ELEMENT_F16 ? 10 : 7, EXPONENT_BIAS = ELEMENT_F16 ? 15 : 127;
constexpr unsigned BOTH_HALVES = 0x10001;

// factor_of is that product's other pair. NAN_SCALE gives infinities.
DEVICE unsigned factor_of(unsigned scale) {
  return min(scale - 127 + 2 * EXPONENT_BIAS - 7, 2u * EXPONENT_BIAS + 1) * (BOTH_HALVES << MANTISSA_BITS);
}

DEVICE Chunk widen_fp8(unsigned first, unsigned second, unsigned factor) {
  constexpr int SHIFT = MANTISSA_BITS - 3;
  Chunk chunk;
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const unsigned extended = permute_bytes(first, second, 0x9180 + 0x2222 * i);  // two bytes, each with its sign
    chunk.pair[i] = fma_pairs((extended << SHIFT) & ((0x8000 | 0x7f << SHIFT) * BOTH_HALVES), factor, 0);
  }
  return chunk;
}
