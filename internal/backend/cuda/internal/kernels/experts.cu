// The two matrix products of a mixture-of-experts layer. The first also applies the gate.
//
// A block multiplies a tile of one expert's assignments by a band of that expert's weights. Every
// tiling adds an output's terms in the same order, 16 at a time, so all give the same bits.
#include "common.cuh"
#include "gate.cuh"
#include "routing.cuh"

struct ProductArgs {
  Routing routing;
  Element* dst;          // [assignment, out]
  const Chunk* src;      // [row, chunks]
  const int* src_rows;   // for each place in the order
  const Chunk* weights;  // [expert, out, chunks]; if gated, [expert, gate and up, out, chunks]
  int out, chunks;
  Epilogue epilogue;
};

// A Tiling has a twin in experts.go. A stage holds DEPTH columns of ROWS inputs, and then of COLS
// rows of weights. The warps form a grid of DOWN by ACROSS.
template <int ROWS_, int COLS_, int DEPTH, int STAGES_, int DOWN_, int ACROSS_>
struct Tiling {
  static constexpr int ROWS = ROWS_, COLS = COLS_, STAGES = STAGES_, DOWN = DOWN_, ACROSS = ACROSS_;
  static constexpr int THREADS = DOWN * ACROSS * WARP;
  static constexpr int CHUNKS = DEPTH / CHUNK, ROW_BYTES = CHUNKS * sizeof(Chunk), STAGE_BYTES = (ROWS + COLS) * ROW_BYTES;
  // A warp's share of a stage, in pieces of 16 by 16.
  static constexpr int M = ROWS / DOWN / 16, N = COLS / ACROSS / 16, K = DEPTH / 16;
  // In one pass, each thread copies a chunk.
  static constexpr int PASS_ROWS = THREADS / CHUNKS, SRC_PASSES = ROWS / PASS_ROWS, PASSES = (ROWS + COLS) / PASS_ROWS;

  using Half = Tiling<ROWS / 2, COLS, DEPTH, STAGES, DOWN, ACROSS>;

  // place is the offset of a chunk in a stage. It permutes the chunks of a row, since padding the
  // rows would not fit in shared memory. The permutations repeat every eight rows.
  static DEVICE constexpr unsigned place(unsigned row, unsigned chunk) {
    return row * ROW_BYTES + (chunk ^ (CHUNKS >= 8 ? row % 8 : row / 2 % 4)) * sizeof(Chunk);
  }

  // Shared memory serves the eight rows of a matrix at once if their chunks differ modulo 8.
  static DEVICE constexpr bool matrices_load_at_once() {
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
      unsigned banks = 0;
      for (int row = 0; row < 8; row++) banks |= 1 << place(row, chunk) / sizeof(Chunk) % 8;
      if (banks != 0xff) return false;
    }
    return true;
  }
};

// Band is the columns of dst that a block computes. If gated, it has half as many as the block
// has rows of weights: their gates come first, and then their ups.
struct Band {
  int first, width;
};

// Stager copies a thread's share of the operands to shared memory, one stage after another.
template <class T>
struct Stager {
  const int my_row = threadIdx.x / T::CHUNKS, my_chunk = threadIdx.x % T::CHUNKS;
  int rows_left;              // of src that are still to be read, from my_row on
  int chunks_left;            // from this thread's next one to the end of a row
  const char *src, *weights;  // that chunk, in the first row of each
  // Of each pass's row. Registers are scarce, so the host keeps src and each expert under 4 GiB.
  unsigned offsets[T::PASSES];

  DEVICE Stager(const ProductArgs& args, const ExpertTile& tile, const Band& band) {
    chunks_left = args.chunks - my_chunk;
    rows_left = chunks_left > 0 ? tile.rows - my_row : 0;
    const int chunk = min(my_chunk, args.chunks - 1), ups = args.epilogue.gated ? args.out : 0;
    src = (const char*)(args.src + chunk);
    weights = (const char*)(args.weights + (Offset)tile.expert * (args.out + ups) * args.chunks + chunk);
    // Rows past an edge stand for the last one. Their results are never stored.
#pragma unroll
    for (int pass = 0; pass < T::PASSES; pass++) {
      const int row = pass * T::PASS_ROWS + my_row, column = band.first + row - T::ROWS;
      if (pass < T::SRC_PASSES) {
        offsets[pass] = args.src_rows[tile.first + min(row, tile.rows - 1)];
      } else if (pass * T::PASS_ROWS < T::ROWS + T::COLS / 2) {
        offsets[pass] = min(column, args.out - 1);
      } else {
        offsets[pass] = min(column - (T::COLS - band.width), args.out - 1) + ups;
      }
      offsets[pass] *= args.chunks * (unsigned)sizeof(Chunk);
    }
  }

  // copy starts one of the PARTS parts of the next stage. Past the end of the rows it writes zeros,
  // which keeps the main loop free of branches.
  template <int PARTS>
  DEVICE void copy(char* stage, int part) const {
    // The weights come from further away, so they go first.
#pragma unroll
    for (int pass = T::PASSES - 1; pass >= 0; pass--) {
      if ((T::PASSES - 1 - pass) * PARTS / T::PASSES != part) continue;
      const int first_row = pass * T::PASS_ROWS;
      char* to = stage + T::place(first_row % 8 + my_row, my_chunk) + first_row / 8 * 8 * T::ROW_BYTES;
      if (pass >= T::SRC_PASSES) {
        copy_async(to, weights + offsets[pass], chunks_left > 0);
      } else {
        copy_async(to, src + offsets[pass], first_row < rows_left);
      }
    }
  }

  DEVICE void finish_stage() {
    commit_copies();
    chunks_left -= T::CHUNKS;
    if (chunks_left > 0) {
      src += T::ROW_BYTES;
      weights += T::ROW_BYTES;
    } else {
      rows_left = 0;
    }
  }
};

// Fragments are a warp's operands for 16 columns of a stage.
template <class T>
struct Fragments {
  unsigned a[T::M][4], b[T::N][4];

  static DEVICE unsigned first_row() { return threadIdx.x / WARP / T::ACROSS * T::M * 16; }
  static DEVICE unsigned first_column() { return threadIdx.x / WARP % T::ACROSS * T::N * 16; }

  DEVICE void load(const char* stage, int k) {
    // place(row, 2 * k + chunk) is place(row, chunk) with k's bits flipped, which takes one instruction.
    const unsigned lane = threadIdx.x % WARP, flip = 2 * k * sizeof(Chunk);
    const char* src = stage + (T::place(first_row() + lane % 16, lane / 16) ^ flip);
    const char* weights = stage + (T::place(T::ROWS + first_column() + lane % 8 + lane / 16 * 8, lane / 8 % 2) ^ flip);
#pragma unroll
    for (int m = 0; m < T::M; m++) load_matrices(a[m], src + m * 16 * T::ROW_BYTES);
#pragma unroll
    for (int n = 0; n < T::N; n++) load_matrices(b[n], weights + n * 16 * T::ROW_BYTES);
  }

  DEVICE void add_product(float (&sums)[T::M][2 * T::N][4]) const {
#pragma unroll
    for (int m = 0; m < T::M; m++) {
#pragma unroll
      for (int n = 0; n < 2 * T::N; n++) mma(sums[m][n], a[m], b[n / 2][n % 2 * 2], b[n / 2][n % 2 * 2 + 1]);
    }
  }
};

// A tile's results take the place of the stages, so that whole chunks can be gated and stored.
template <int COLS>
struct alignas(16) ResultRow {
  Element sums[COLS];
  int assignment;  // also moves the next row to other banks
};

// multiply leaves a tile's rounded sums in shared memory.
template <class T>
DEVICE void multiply(const ProductArgs& args, const ExpertTile& tile, const Band& band) {
  static_assert(T::matrices_load_at_once(), "the rows of a matrix share a bank");
  static_assert(T::ROWS * sizeof(ResultRow<T::COLS>) <= T::STAGES * T::STAGE_BYTES, "the results do not fit");
  constexpr int LAST_STAGE = (T::STAGES - 1) * T::STAGE_BYTES;
  char* stages = (char*)shared_memory();
  Stager<T> stager(args, tile, band);
#pragma unroll 1
  for (int writing = 0; writing < LAST_STAGE; writing += T::STAGE_BYTES) {
    stager.template copy<1>(stages + writing, 0);
    stager.finish_stage();
  }
  await_copies<T::STAGES - 2>();
  __syncthreads();

  // While the tensor cores work on one set of fragments, the other is loaded, and a part of a later
  // stage is requested. So the wait for the next stage comes before the last product of this one.
  float sums[T::M][2 * T::N][4] = {};
  Fragments<T> fragments[2];
  fragments[0].load(stages, 0);
  int reading = 0, writing = LAST_STAGE;
#pragma unroll 1
  for (int done = 0; done < args.chunks; done += T::CHUNKS) {
#pragma unroll
    for (int k = 0; k < T::K; k++) {
      if (k == T::K - 1) {
        stager.finish_stage();
        await_copies<T::STAGES - 2>();
        __syncthreads();
        writing = reading;
        reading = reading == LAST_STAGE ? 0 : reading + T::STAGE_BYTES;
      }
      fragments[(k + 1) % 2].load(stages + reading, (k + 1) % T::K);
      stager.template copy<T::K - 1>(stages + writing, k);
      fragments[k % 2].add_product(sums);
    }
  }
  await_copies<0>();
  __syncthreads();

  ResultRow<T::COLS>* results = (ResultRow<T::COLS>*)shared_memory();
  if (threadIdx.x < (unsigned)tile.rows) results[threadIdx.x].assignment = args.routing.order[tile.first + threadIdx.x];
#pragma unroll
  for (int i = 0; i < 2 * T::M; i++) {
    const int m = i / 2, h = i % 2;
    Element* row = results[Fragments<T>::first_row() + m * 16 + fragment_row(h)].sums + Fragments<T>::first_column();
#pragma unroll
    for (int n = 0; n < 2 * T::N; n++) *(unsigned*)(row + n * 8 + fragment_column()) = pack(sums[m][n][2 * h], sums[m][n][2 * h + 1]);
  }
  __syncthreads();
}

// store writes a band of dst. Neighbouring threads have neighbouring chunks of a row.
template <class T>
DEVICE void store(const ProductArgs& args, const ExpertTile& tile, const Band& band) {
  const ResultRow<T::COLS>* results = (const ResultRow<T::COLS>*)shared_memory();
  const unsigned across = band.width / CHUNK;
  const int column = threadIdx.x % across * CHUNK;
  if (band.first + column >= args.out) return;
#pragma unroll 1
  for (int row = threadIdx.x / across; row < tile.rows; row += T::THREADS / across) {
    const Element* sums = results[row].sums + column;
    Element* to = args.dst + (Offset)results[row].assignment * args.out + band.first + column;
    if (args.epilogue.activated || args.epilogue.bias) {
      float x[CHUNK];
      load_chunk(x, sums);
      args.epilogue.apply(x, tile.expert, args.out, band.first + column, [&](float(&up)[CHUNK]) { load_chunk(up, sums + band.width); });
      store_chunk(to, x);
    } else {
      *(Chunk*)to = *(const Chunk*)sums;
    }
  }
}

// multiply_pair computes one band of one tile, and returns false if there is no such tile. Blocks that
// run together share their operands through the L2 cache, since a tile's bands are neighbouring pairs,
// and an expert's tiles are neighbours too.
template <class T>
DEVICE bool multiply_pair(const ProductArgs& args, unsigned pair) {
  const unsigned width = args.epilogue.gated ? T::COLS / 2 : T::COLS, bands = (args.out + width - 1) / width;
  if (pair >= args.routing.tile_count * bands) return false;
  const ExpertTile tile = args.routing.tiles[pair / bands];
  if (tile.rows == 0) return false;
  const Band band = {(int)(pair % bands * width), (int)width};
  if constexpr (T::M < 4) {
    multiply<T>(args, tile, band);
  } else if (tile.rows > T::ROWS / 2) {
    multiply<T>(args, tile, band);
  } else {
    multiply<typename T::Half>(args, tile, band);  // an expert's last tile is seldom full
  }
  store<T>(args, tile, band);
  return true;
}

// With few rows, only the reading of weights counts. These have many blocks, and long runs of each row in flight.
using Small = Tiling<16, 32, 128, 4, 1, 2>;
using Medium = Tiling<32, 64, 128, 4, 1, 4>;
// With many, a warp has 64 by 64 outputs, for the fewest loads from shared memory. Wide asks less of the L2 cache.
using Large = Tiling<128, 128, 64, 3, 2, 2>;
using Wide = Tiling<128, 256, 32, 4, 2, 4>;

// This one's blocks take turns, so that there may be fewer of them than pairs.
KERNEL(expert_product_16x32, Small::THREADS, ProductArgs) {
  for (unsigned pair = blockIdx.x; multiply_pair<Small>(args, pair); pair += gridDim.x) {
    __syncthreads();  // before the next pair is staged over these results
  }
}

KERNEL(expert_product_32x64, Medium::THREADS, ProductArgs) { multiply_pair<Medium>(args, blockIdx.x); }
KERNEL(expert_product_128x128, Large::THREADS, ProductArgs) { multiply_pair<Large>(args, blockIdx.x); }
KERNEL(expert_product_128x256, Wide::THREADS, ProductArgs) { multiply_pair<Wide>(args, blockIdx.x); }
