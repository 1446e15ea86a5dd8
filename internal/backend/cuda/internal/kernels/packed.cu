// Products with packed weights, for dense layers and for experts, and the unpacking of a matrix.
//
// A warp owns whole tiles of the weights and walks them from the first column to the last, so each
// weight is read and dequantized once for all of a block's rows. The terms of an output are added 16
// at a time and in order, as in experts.cu, and every tiling gives the same bits.
#include "common.cuh"
#include "gate.cuh"
#include "packing.cuh"
#include "routing.cuh"

struct UnpackArgs {
  PackedMatrix matrix;
  Element* dst;  // [rows, cols]
  int rows;
};

constexpr int UNPACK_WARPS = 8, UNPACK_THREADS = UNPACK_WARPS * WARP;

// Grid y has the tiles, and each warp takes a unit. Shared memory turns fragments into whole chunks.
KERNEL(unpack, UNPACK_THREADS, UnpackArgs) {
  constexpr int COLS = UNPACK_WARPS * UNIT_COLS, PITCH = COLS + CHUNK;
  const PackedMatrix& matrix = args.matrix;
  const char* tile = matrix.tiles + blockIdx.y * matrix.tile_bytes;
  const int unit = blockIdx.x * UNPACK_WARPS + warp_index();
  Element* weights = (Element*)shared_memory();
  if (unit < matrix.units) {
    Decoder decoder;
    decoder.open(matrix, tile, matrix.column_groups);
    unsigned a[UNIT_STEPS][4];
    decoder.decode(a, ((const Chunk*)tile)[unit * WARP + lane_index()], unit * UNIT_COLS,
                   [&](int step) { return matrix.record(tile, unit * UNIT_STEPS + step); });
#pragma unroll
    for (int i = 0; i < 4 * UNIT_STEPS; i++) {
      *(unsigned*)(weights + fragment_row(i % 2) * PITCH + warp_index() * UNIT_COLS + i / 2 * 8 + fragment_column()) = a[i / 4][i % 4];
    }
  }
  __syncthreads();
#pragma unroll
  for (int pass = 0; pass < UNIT_STEPS; pass++) {
    const unsigned at = (pass * UNPACK_THREADS + threadIdx.x) * CHUNK;
    const int row = blockIdx.y * TILE + at / COLS, column = blockIdx.x * COLS + at % COLS;
    if (row < args.rows && column < matrix.cols) {
      *(Chunk*)(args.dst + (Offset)row * matrix.cols + column) = *(const Chunk*)(weights + at / COLS * PITCH + at % COLS);
    }
  }
}

struct PackedProductArgs {
  Routing routing;      // a dense product has only tile_count
  PackedMatrix matrix;  // of the first expert; if gated, its gates and then its ups
  Offset expert_bytes;
  void* dst;            // [assignment or row, out]
  const Chunk* src;     // [row, cols]
  const int* src_rows;  // for each place in the order; null in a dense product
  int rows;             // of a dense product
  int out;
  int is_float;
  Epilogue epilogue;
};

// The most that every supported card gives a block.
constexpr int MOST_SHARED_BYTES = 99 * 1024;

// A Tiling has a twin in packed.go. A stage holds DEPTH columns of ROWS inputs, and then, for each
// tile of the COLS outputs, its units and a record for each span.
template <int ROWS_, int COLS_, int DEPTH_, int MOST_STAGES, int WARPS>
struct Tiling {
  static constexpr int ROWS = ROWS_, COLS = COLS_, DEPTH = DEPTH_, THREADS = WARPS * WARP;
  static constexpr int TILES = COLS / TILE, M = TILES / WARPS, N = ROWS / 8;
  // One chunk of padding keeps the eight rows of a matrix in different banks.
  static constexpr int CHUNKS = DEPTH / CHUNK, PITCH = (CHUNKS + 1) * sizeof(Chunk);
  static constexpr int PASS_ROWS = THREADS / CHUNKS, PASSES = ROWS / PASS_ROWS;
  static constexpr int UNITS = DEPTH / UNIT_COLS, SPAN_STEPS = (SPAN < DEPTH ? SPAN : DEPTH) / STEP;
  static constexpr int RECORDS = REORDERED ? 0 : DEPTH / STEP / SPAN_STEPS;
  static constexpr int TILE_BYTES = UNITS * UNIT_BYTES + RECORDS * RECORD_BYTES, STAGE_BYTES = ROWS * PITCH + TILES * TILE_BYTES;
  static constexpr int STAGES = MOST_STAGES * STAGE_BYTES <= MOST_SHARED_BYTES ? MOST_STAGES : MOST_STAGES - 1;

  // first_tile is the offset in a stage of this warp's tiles.
  static DEVICE unsigned first_tile() { return ROWS * PITCH + threadIdx.x / WARP * M * TILE_BYTES; }
};

// Work is a block's share: some rows of one expert, and a band of the columns of dst. If gated,
// the band is half as wide as the block's weights, whose gates come first, and then their ups.
struct Work {
  ExpertTile rows;
  int first, width;
};

// Stager copies a thread's share of the operands to shared memory, one stage after another.
template <class T>
struct Stager {
  const PackedMatrix& matrix;
  const int my_row = threadIdx.x / T::CHUNKS, my_chunk = threadIdx.x % T::CHUNKS;
  int column = 0;  // of the next stage
  int rows_left;   // of src that are to be read, from my_row on
  const char* src;
  unsigned offsets[T::PASSES];  // of each pass's row; the host keeps src under 4 GiB
  const char* tiles[T::M];

  // Rows and tiles past an edge stand for the last one. Their results are never stored.
  DEVICE Stager(const PackedProductArgs& args, const Work& work) : matrix(args.matrix) {
    rows_left = work.rows.rows - my_row;
    src = (const char*)args.src;
#pragma unroll
    for (int pass = 0; pass < T::PASSES; pass++) {
      const int place = work.rows.first + min(pass * T::PASS_ROWS + my_row, work.rows.rows - 1);
      offsets[pass] = (args.src_rows ? args.src_rows[place] : place) * (unsigned)(matrix.cols * sizeof(Element));
    }
#pragma unroll
    for (int m = 0; m < T::M; m++) {
      const int at = (warp_index() * T::M + m) * TILE;
      const bool is_up = at >= work.width;
      const int row = min(work.first + at - (is_up ? work.width : 0), args.out - 1) + (is_up ? args.out : 0);
      tiles[m] = matrix.tiles + work.rows.expert * args.expert_bytes + row / TILE * matrix.tile_bytes;
    }
  }

  // copy starts the next stage. Past the last column it writes zeros, which keeps the main loop free
  // of branches. The addresses that it then names are within the slack after a matrix.
  DEVICE void copy(char* stage) {
    const unsigned lane = threadIdx.x % WARP;
    const int first_unit = column / (unsigned)UNIT_COLS, units_left = matrix.units - first_unit;
    const unsigned offset = min(first_unit, matrix.units) * UNIT_BYTES + lane * sizeof(Chunk);
#pragma unroll
    for (int m = 0; m < T::M; m++) {
      char* to = stage + T::first_tile() + m * T::TILE_BYTES + lane * sizeof(Chunk);
#pragma unroll
      for (int unit = 0; unit < T::UNITS; unit++) copy_async(to + unit * UNIT_BYTES, tiles[m] + offset + unit * UNIT_BYTES, unit < units_left);
      constexpr int RECORD_CHUNKS = RECORD_BYTES / sizeof(Chunk);
#pragma unroll
      for (int first = 0; first < T::RECORDS * RECORD_CHUNKS; first += WARP) {
        const unsigned i = first + lane;
        const char* record = matrix.record(tiles[m], column / (unsigned)STEP + i / RECORD_CHUNKS * T::SPAN_STEPS);
        if ((int)i < T::RECORDS * RECORD_CHUNKS) {
          copy_async(to + T::UNITS * UNIT_BYTES + first * sizeof(Chunk), record + i % RECORD_CHUNKS * sizeof(Chunk), true);
        }
      }
    }
    const int my_column = column + my_chunk * CHUNK;
    if (my_column >= matrix.cols) rows_left = 0;
    const char* from = src + (unsigned)(min(my_column, matrix.cols - CHUNK) * sizeof(Element));
    char* to = stage + my_row * T::PITCH + my_chunk * sizeof(Chunk);
#pragma unroll
    for (int pass = 0; pass < T::PASSES; pass++) {
      copy_async(to + pass * T::PASS_ROWS * T::PITCH, from + offsets[pass], pass * T::PASS_ROWS < rows_left);
    }
    commit_copies();
    column += T::DEPTH;
  }
};

// add_stage multiplies the stage that starts at a column. The weights are the A operand, so a batch of 8 takes one mma.
template <class T>
DEVICE void add_stage(float (&sums)[T::M][T::N][4], const Decoder (&decoders)[T::M], const char* stage, int column) {
  const unsigned lane = threadIdx.x % WARP;
  const char* inputs = stage + lane % 8 * T::PITCH + lane / 8 * sizeof(Chunk);
#pragma unroll
  for (int unit = 0; unit < T::UNITS; unit++) {
    unsigned a[T::M][UNIT_STEPS][4];
#pragma unroll
    for (int m = 0; m < T::M; m++) {
      const char* tile = stage + T::first_tile() + m * T::TILE_BYTES;
      decoders[m].decode(a[m], ((const Chunk*)tile)[unit * WARP + lane], column + unit * UNIT_COLS, [&](unsigned step) {
        return tile + T::UNITS * UNIT_BYTES + (unit * UNIT_STEPS + step) / T::SPAN_STEPS * RECORD_BYTES;
      });
    }
#pragma unroll
    for (int step = 0; step < UNIT_STEPS; step += 2) {
      if (T::M > 1 && step > 0) hold_back_loads();  // or the inputs are loaded so early that registers spill
#pragma unroll
      for (int n = 0; n < T::N; n++) {
        unsigned b[4];
        load_matrices(b, inputs + n * 8 * T::PITCH + (unit * UNIT_COLS + step * STEP) * sizeof(Element));
#pragma unroll
        for (int i = 0; i < 2 * T::M; i++) mma(sums[i % T::M][n], a[i % T::M][step + i / T::M], b[i / T::M * 2], b[i / T::M * 2 + 1]);
      }
    }
  }
}

// A block's sums take the place of the stages, so that whole chunks can be gated and stored.
template <int COLS>
struct alignas(16) SumRow {
  float sums[COLS + 4];  // the padding moves the next row to other banks
};

template <class T>
DEVICE void multiply(const PackedProductArgs& args, const Work& work) {
  constexpr int LAST_STAGE = (T::STAGES - 1) * T::STAGE_BYTES;
  char* stages = (char*)shared_memory();
  Stager<T> stager(args, work);
#pragma unroll 1
  for (int writing = 0; writing < LAST_STAGE; writing += T::STAGE_BYTES) stager.copy(stages + writing);
  Decoder decoders[T::M];
#pragma unroll
  for (int m = 0; m < T::M; m++) {
    decoders[m].open(args.matrix, stager.tiles[m], (const int*)((const char*)args.matrix.column_groups + work.rows.expert * args.expert_bytes));
  }

  float sums[T::M][T::N][4] = {};
  int reading = 0, writing = LAST_STAGE;
#pragma unroll 1
  for (int column = 0; column < args.matrix.cols; column += T::DEPTH) {
    await_copies<T::STAGES - 2>();
    __syncthreads();
    stager.copy(stages + writing);
    add_stage<T>(sums, decoders, stages + reading, column);
    writing = reading;
    reading = reading == LAST_STAGE ? 0 : reading + T::STAGE_BYTES;
  }
  await_copies<0>();
  __syncthreads();

  SumRow<T::COLS>* results = (SumRow<T::COLS>*)shared_memory() + fragment_column();
#pragma unroll
  for (int m = 0; m < T::M; m++) {
#pragma unroll
    for (int i = 0; i < 4 * T::N; i++) {
      results[i / 4 * 8 + i % 2].sums[(warp_index() * T::M + m) * TILE + fragment_row(i / 2 % 2)] = sums[m][i / 4][i % 4];
    }
  }
  __syncthreads();
}

// round_chunk gives an epilogue the sums that experts.cu does, which keeps them as elements.
DEVICE void round_chunk(float (&x)[CHUNK]) {
#pragma unroll
  for (int i = 0; i < CHUNK; i++) x[i] = widen(narrow(x[i]));
}

// store writes a band of dst. Neighbouring threads have neighbouring chunks of a row.
template <class T>
DEVICE void store(const PackedProductArgs& args, const Work& work) {
  const SumRow<T::COLS>* results = (const SumRow<T::COLS>*)shared_memory();
  const unsigned across = work.width / CHUNK;
  const int column = threadIdx.x % across * CHUNK;
  if (work.first + column >= args.out) return;
#pragma unroll 1
  for (int row = threadIdx.x / across; row < work.rows.rows; row += T::THREADS / across) {
    const int place = work.rows.first + row;
    const Offset to = (Offset)(args.src_rows ? args.routing.order[place] : place) * args.out + work.first + column;
    float x[CHUNK];
    load_chunk(x, results[row].sums + column);
    if (args.epilogue.activated || args.epilogue.bias) {
      round_chunk(x);
      args.epilogue.apply(x, work.rows.expert, args.out, work.first + column, [&](float(&up)[CHUNK]) {
        load_chunk(up, results[row].sums + column + work.width);
        round_chunk(up);
      });
    }
    if (args.is_float) {
      store_chunk((float*)args.dst + to, x);
    } else {
      store_chunk((Element*)args.dst + to, x);
    }
  }
}

// multiply_pair computes one band for one run of rows, and returns false if there is no such run. Neighbouring
// pairs run together and share operands through the L2 cache: an expert's inputs, or a dense layer's weights.
template <class T>
DEVICE bool multiply_pair(const PackedProductArgs& args, unsigned pair) {
  const unsigned width = args.epilogue.gated ? T::COLS / 2 : T::COLS, bands = (args.out + width - 1) / width, runs = args.routing.tile_count;
  if (pair >= runs * bands) return false;
  const int first_row = pair % runs * T::ROWS;
  Work work = {{0, first_row, min(T::ROWS, args.rows - first_row)}, (int)(pair / runs * width), (int)width};
  if (args.src_rows) work = {args.routing.tiles[pair / bands], (int)(pair % bands * width), (int)width};
  if (work.rows.rows == 0) return false;
  multiply<T>(args, work);
  store<T>(args, work);
  return true;
}

// One stream is limited by reading the weights. 8,192 outputs make 128 blocks of 64, one for each of an
// H100's multiprocessors and a warp for each scheduler, with 12 KiB of FP8 in flight for each warp.
using Single = Tiling<8, 64, 256, 4, 4>;
// Narrow spreads a rank's share, or a few experts, over twice as many multiprocessors.
using Narrow = Tiling<16, 32, 256, 4, 2>;
using Medium = Tiling<32, 64, 128, 4, 4>;
using Tall = Tiling<64, 64, 128, 4, 4>;
// With many rows, a warp has 32 outputs, which halves its loads of the inputs. A scale for each step
// leaves no registers for that.
constexpr int LARGE_WARPS = SPAN == STEP ? 8 : 4;
using Large = Tiling<128, 128, 64, 3, LARGE_WARPS>;

// This one's blocks take turns, so that there may be fewer of them than pairs.
KERNEL(packed_product_16x32, RESIDENT(Narrow::THREADS, 4), PackedProductArgs) {
  for (unsigned pair = blockIdx.x; multiply_pair<Narrow>(args, pair); pair += gridDim.x) {
    __syncthreads();  // before the next pair is staged over these results
  }
}

KERNEL(packed_product_8x64, RESIDENT(Single::THREADS, 3), PackedProductArgs) { multiply_pair<Single>(args, blockIdx.x); }
KERNEL(packed_product_32x64, RESIDENT(Medium::THREADS, 3), PackedProductArgs) { multiply_pair<Medium>(args, blockIdx.x); }
KERNEL(packed_product_64x64, RESIDENT(Tall::THREADS, 2), PackedProductArgs) { multiply_pair<Tall>(args, blockIdx.x); }
KERNEL(packed_product_128x128, RESIDENT(Large::THREADS, 8 / LARGE_WARPS), PackedProductArgs) { multiply_pair<Large>(args, blockIdx.x); }
