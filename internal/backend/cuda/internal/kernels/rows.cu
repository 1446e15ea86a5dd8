// Kernels that work on one row at a time: block x has row x.
#include "common.cuh"
#include "gate.cuh"

constexpr int THREADS = 256;

#define FOR_EACH_CHUNK(column, cols) for (int column = threadIdx.x * CHUNK; column < (cols); column += THREADS * CHUNK)

struct EmbedArgs {
  float* residual;
  const Element* table;
  const int* tokens;        // negative: the complement of a row of previous
  const Sampled* previous;  // the results of the step before
  int cols;
  float scale;
};

KERNEL(embed, THREADS, EmbedArgs) {
  int token = args.tokens[blockIdx.x];
  if (token < 0) token = args.previous[~token].chosen.token;
  FOR_EACH_CHUNK(column, args.cols) {
    float x[CHUNK];
    load_chunk(x, args.table + (Offset)token * args.cols + column);
#pragma unroll
    for (int i = 0; i < CHUNK; i++) x[i] *= args.scale;
    store_chunk(args.residual + (Offset)blockIdx.x * args.cols + column, x);
  }
}

struct NormArgs {
  Element* dst;
  float* residual;       // null counts as zeros
  const Element* delta;  // null counts as zeros; may be dst
  const float* weight;
  int cols;
  float epsilon;
};

KERNEL(add_norm, THREADS, NormArgs) {
  const Offset row = (Offset)blockIdx.x * args.cols;
  float squares = 0.0f;
  FOR_EACH_CHUNK(column, args.cols) {
    float x[CHUNK] = {}, delta[CHUNK] = {};
    if (args.residual) load_chunk(x, args.residual + row + column);
    if (args.delta) load_chunk(delta, args.delta + row + column);
#pragma unroll
    for (int i = 0; i < CHUNK; i++) {
      x[i] += delta[i];
      squares = fmaf(x[i], x[i], squares);
    }
    if (args.residual && args.delta) store_chunk(args.residual + row + column, x);
  }
  const float scale = rsqrtf(reduce_block<THREADS>(squares, Sum()) / args.cols + args.epsilon);
  FOR_EACH_CHUNK(column, args.cols) {
    float x[CHUNK], weight[CHUNK];
    if (args.residual) {
      load_chunk(x, args.residual + row + column);
    } else {
      load_chunk(x, args.delta + row + column);
    }
    load_chunk(weight, args.weight + column);
#pragma unroll
    for (int i = 0; i < CHUNK; i++) x[i] = x[i] * scale * weight[i];
    store_chunk(args.dst + row + column, x);
  }
}

struct BiasArgs {
  void* rows;
  const float* bias;  // padded to whole chunks, like the rows
  int stride;
  int is_float;
};

template <class T>
DEVICE void add_bias_to(T* row, const BiasArgs& args) {
  FOR_EACH_CHUNK(column, args.stride) {
    float x[CHUNK], bias[CHUNK];
    load_chunk(x, row + column);
    load_chunk(bias, args.bias + column);
#pragma unroll
    for (int i = 0; i < CHUNK; i++) x[i] += bias[i];
    store_chunk(row + column, x);
  }
}

KERNEL(add_bias, THREADS, BiasArgs) {
  const Offset row = (Offset)blockIdx.x * args.stride;
  if (args.is_float) {
    add_bias_to((float*)args.rows + row, args);
  } else {
    add_bias_to((Element*)args.rows + row, args);
  }
}

struct GateArgs {
  Element* dst;
  const Element* gate_up;
  int cols;  // of dst
  int activation;
};

// Rows are long and a decode step has few, so grid y shares out a row's chunks.
KERNEL(gate, THREADS, GateArgs) {
  const int column = (blockIdx.y * THREADS + threadIdx.x) * CHUNK;
  if (column >= args.cols) return;
  const Offset row = (Offset)blockIdx.x * args.cols;
  const Element* gate = args.gate_up + 2 * row + column;
  float x[CHUNK], up[CHUNK];
  load_chunk(x, gate);
  load_chunk(up, gate + args.cols);
  gate_chunk(x, up, args.activation);
  store_chunk(args.dst + row + column, x);
}

// Operand is a buffer of either type.
struct Operand {
  void* rows;
  int stride, is_float;

  DEVICE Offset at(int column) const { return (Offset)blockIdx.x * stride + column; }

  DEVICE void load(float (&x)[CHUNK], int column) const {
    if (is_float) return load_chunk(x, (const float*)rows + at(column));
    load_chunk(x, (const Element*)rows + at(column));
  }

  DEVICE void store(int column, const float (&x)[CHUNK]) const {
    if (is_float) return store_chunk((float*)rows + at(column), x);
    store_chunk((Element*)rows + at(column), x);
  }
};

// These are the values of ElementOp in args.go. 0 copies.
constexpr int SUM = 1, SCALE = 2, ACTIVATE = 3, MODULATE = 4, MODULATE_ROW = 5, CAP = 6;

struct ElementArgs {
  Operand dst, a, b;  // b may have no rows
  const float* factor;
  int op, activation;
  float limit;
};

DEVICE float map_element(const ElementArgs& args, float a, float b) {
  switch (args.op) {
    case SUM: return a + b;
    case SCALE: return a * *args.factor;
    case ACTIVATE: return activate(a, args.activation);
    case MODULATE:
    case MODULATE_ROW: return a * activate(b, args.activation);
    case CAP: return args.limit * tanhf(a / args.limit);
  }
  return a;
}

// Its grid is that of gate.
KERNEL(map_elements, THREADS, ElementArgs) {
  const int column = (blockIdx.y * THREADS + threadIdx.x) * CHUNK;
  if (column >= args.dst.stride) return;
  const bool one_gate = args.op == MODULATE_ROW;
  float a[CHUNK], b[CHUNK] = {};
  args.a.load(a, column);
  if (args.b.rows) args.b.load(b, one_gate ? 0 : column);
#pragma unroll
  for (int i = 0; i < CHUNK; i++) a[i] = map_element(args, a[i], one_gate ? b[0] : b[i]);
  args.dst.store(column, a);
}

struct SelectArgs {
  Chunk* dst;
  const Chunk* src;
  const int* rows;
  int chunks;  // in a row
};

KERNEL(select_rows, THREADS, SelectArgs) {
  const Chunk* src = args.src + (Offset)args.rows[blockIdx.x] * args.chunks;
  for (int i = threadIdx.x; i < args.chunks; i += THREADS) args.dst[(Offset)blockIdx.x * args.chunks + i] = src[i];
}

constexpr int MAX_MOVED_PAGES = 256;

struct MoveArgs {
  Chunk* layer;
  Chunk* staging;  // the pages end to end
  int chunks;      // in a page
  int pages[MAX_MOVED_PAGES];
};

KERNEL(gather_pages, THREADS, MoveArgs) {
  const Chunk* page = args.layer + (Offset)args.pages[blockIdx.x] * args.chunks;
  for (int i = threadIdx.x; i < args.chunks; i += THREADS) args.staging[(Offset)blockIdx.x * args.chunks + i] = page[i];
}

KERNEL(scatter_pages, THREADS, MoveArgs) {
  Chunk* page = args.layer + (Offset)args.pages[blockIdx.x] * args.chunks;
  for (int i = threadIdx.x; i < args.chunks; i += THREADS) page[i] = args.staging[(Offset)blockIdx.x * args.chunks + i];
}

// The probe tests a matrix product for batch invariance: it repeats `period` noisy rows through a
// batch, starting at row `phase`, and compares each result with the reference for its row.
struct ProbeArgs {
  Chunk* rows;
  const Chunk* reference;
  int* differs;
  int chunks;  // in a row
  int period, phase;
  float mirror;  // the second half of a row is its first half, rotated, times this
};

// noise is in [-16, 16], over many binades so that sums of its products are inexact.
DEVICE float noise(unsigned x) {
  x = (x ^ x >> 16) * 0x85ebca6bu;
  x = (x ^ x >> 13) * 0xc2b2ae35u;
  const float uniform = (int)(x ^ x >> 16) * (1.0f / 2147483648.0f);
  return 16.0f * uniform * uniform * uniform;
}

KERNEL(fill_probe, THREADS, ProbeArgs) {
  const unsigned row = (blockIdx.x + args.phase) % args.period, half = args.chunks * CHUNK / 2;
  for (int i = threadIdx.x; i < args.chunks; i += THREADS) {
    float x[CHUNK];
#pragma unroll
    for (int j = 0; j < CHUNK; j++) {
      const unsigned column = i * CHUNK + j;
      x[j] = column < half ? noise(row * half + column) : args.mirror * noise(row * half + (column + 3) % half);
    }
    store_chunk((Element*)(args.rows + (Offset)blockIdx.x * args.chunks + i), x);
  }
}

KERNEL(compare_probe, THREADS, ProbeArgs) {
  const Chunk* reference = args.reference + (Offset)((blockIdx.x + args.phase) % args.period) * args.chunks;
  unsigned difference = 0;
  for (int i = threadIdx.x; i < args.chunks; i += THREADS) {
    const Chunk got = args.rows[(Offset)blockIdx.x * args.chunks + i], want = reference[i];
#pragma unroll
    for (int j = 0; j < 4; j++) difference |= got.pair[j] ^ want.pair[j];
  }
  if (difference) *args.differs = 1;
}
