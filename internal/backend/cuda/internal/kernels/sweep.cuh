// The loop of paged flash attention: one thread block takes its queries over a run of positions.
#include "softmax.cuh"
#include "cache.cuh"

DEVICE int first_visible(const Cache& cache, int position) {
  return cache.window ? max(0, position - cache.window + 1) : 0;
}

// Queries are the rows of a thread block: a group's heads for each of some adjacent tokens, or
// a part of a larger group for one token.
struct Queries {
  int token, head;  // of the first row
  int tokens, rows;
  int position;  // of the first token
  int table, kv_head;
  int from, to;  // the positions to read

  // index is where a row is in an array of [token, width], if the first token is at first.
  DEVICE int index(const Cache& cache, int row, int first, int width) const {
    return (first + cache.group.quotient(row)) * width + head + cache.group.remainder(row);
  }

  // A position outside those to read is masked, but its slot may hold a NaN, which a weight of 0 would
  // not cancel. The nearest position inside takes its place.
  DEVICE int nearest(int other) const { return min(max(other, from), to - 1); }
};

// Shape is how a thread block shares out its work, and how it uses shared memory. It has a twin in attention.go.
template <int ROW_WARPS_, int FRAGMENTS_, int COLUMN_WARPS_, int COLUMNS_, int STAGES_>
struct Shape {
  // A warp has FRAGMENTS times 16 rows and COLUMNS of the output. Warps with the same rows each
  // compute all of their scores.
  static constexpr int ROW_WARPS = ROW_WARPS_, FRAGMENTS = FRAGMENTS_, COLUMN_WARPS = COLUMN_WARPS_, COLUMNS = COLUMNS_;
  static constexpr int STAGES = STAGES_;  // blocks of K, and of V, in shared memory

  static constexpr int THREADS = ROW_WARPS * COLUMN_WARPS * WARP;
  static constexpr int ROWS = ROW_WARPS * FRAGMENTS * 16;
  static constexpr int OUT_DIM = COLUMN_WARPS * COLUMNS;  // if that is less than a head, grid z has the rest
  static constexpr int QK_PITCH = HEAD_DIM + CHUNK, V_PITCH = OUT_DIM + CHUNK;
  // A lane has OPERANDS of the queries, and keeps KEPT of them in registers: at most 24, and fewer beside over 64 sums.
  static constexpr int OPERANDS = FRAGMENTS * HEAD_DIM / 16;
  static constexpr int ROOM = FRAGMENTS * COLUMNS <= 128 ? 24 : 16 / FRAGMENTS - 1;
  static constexpr int KEPT = OPERANDS < ROOM ? OPERANDS : ROOM;

  typedef Softmax<COLUMNS> Result[FRAGMENTS];

  static DEVICE int first_row() { return warp_index() / COLUMN_WARPS % ROW_WARPS * FRAGMENTS * 16; }
  static DEVICE int row(int fragment, int h) { return first_row() + 16 * fragment + fragment_row(h); }
  static DEVICE int warp_column() { return warp_index() % COLUMN_WARPS * COLUMNS; }
  static DEVICE int block_column() { return OUT_DIM < HEAD_DIM ? blockIdx.z * OUT_DIM : 0; }

  // Shared memory holds K, V, the other operands, and then whatever the kernel keeps. Before all
  // that, the queries pass through its start.
  static DEVICE Element* keys(int stage) { return (Element*)shared_memory() + stage * BLOCK * QK_PITCH; }
  static DEVICE Element* values(int stage) { return keys(STAGES) + stage * BLOCK * V_PITCH; }
  // own is this thread's i-th 16 bytes. Those of a warp are adjacent, so that no banks conflict.
  static DEVICE void* own(int i) { return (Chunk*)values(STAGES) + i * THREADS + threadIdx.x; }
  static DEVICE Chunk& operand(int i) { return *(Chunk*)own(i - KEPT); }
  static DEVICE Float4& spare(int i) { return *(Float4*)own(OPERANDS - KEPT + i); }
};

// Eight adjacent threads copy 128 adjacent bytes of a row, and a thread's other copies from that row
// are at constant offsets.
constexpr int LINE = 8 * CHUNK;
DEVICE int copy_row() { return threadIdx.x / 8; }
DEVICE int copy_column() { return threadIdx.x % 8 * CHUNK; }

template <int COLUMNS>
DEVICE void copy_lines(Element* to, const Element* from) {
#pragma unroll
  for (int column = 0; column < COLUMNS; column += LINE) {
    if (column + LINE <= COLUMNS || column + copy_column() < COLUMNS) copy_async(to + column, from + column, true);
  }
}

// Operands are a warp's queries, as the A operands of their products with K.
template <class S>
struct Operands {
  Chunk kept[S::KEPT];

  DEVICE Operands(const Cache& cache, const Element* qkv, const Queries& q) {
    Element* tile = (Element*)shared_memory();
#pragma unroll
    for (int first = 0; first < S::ROWS; first += S::THREADS / 8) {
      const int row = first + copy_row();  // spare rows repeat the last
      const Offset source = q.index(cache, min(row, q.rows - 1), q.token, cache.qkv_heads);
      copy_lines<HEAD_DIM>(tile + row * S::QK_PITCH + copy_column(), qkv + source * HEAD_DIM + copy_column());
    }
    commit_copies();
    await_copies<0>();
    __syncthreads();
    Chunk all[S::OPERANDS];
#pragma unroll
    for (int i = 0; i < S::OPERANDS; i++) {
      load_a<S::QK_PITCH>(all[i].pair, tile + (S::first_row() + i % S::FRAGMENTS * 16) * S::QK_PITCH + i / S::FRAGMENTS * 16);
    }
    __syncthreads();  // before the tile is written over
#pragma unroll
    for (int i = 0; i < S::KEPT; i++) kept[i] = all[i];
#pragma unroll
    for (int i = S::KEPT; i < S::OPERANDS; i++) S::operand(i) = all[i];
  }

  DEVICE Chunk at(int fragment, int depth) const {
    const int i = depth / 16 * S::FRAGMENTS + fragment;
    return i < S::KEPT ? kept[i] : S::operand(i);
  }
};

// FP8Tile brings a block of FP8 rows into a tile of Elements. A thread copies 16 bytes to where the first
// half of their Elements belong, and later widens them in place. So no other thread's copy concerns it,
// and it takes no more shared memory. A row's scale waits in the room for the other half.
template <class S, int COLUMNS>
struct FP8Tile {
  static constexpr int PIECE = 2 * CHUNK, ROW_THREADS = 4;  // the rows' pitch keeps eight threads in different banks

  static DEVICE int row(int first) { return first + threadIdx.x / ROW_THREADS; }
  static DEVICE int column() { return threadIdx.x % ROW_THREADS * PIECE; }
  static DEVICE bool has_piece(int i) { return i + ROW_THREADS * PIECE <= COLUMNS || i + column() < COLUMNS; }
  static DEVICE Element* place(Element* tile, int first) { return tile + row(first) * (COLUMNS + CHUNK) + column(); }

  static DEVICE void copy(Element* tile, const Cache& cache, int first_column, int lane_source) {
#pragma unroll
    for (int first = 0; first < BLOCK; first += S::THREADS / ROW_THREADS) {
      const FP8Row source(cache, __shfl_sync(ALL_LANES, lane_source, row(first)));
      Element* to = place(tile, first);
      copy_async(to + CHUNK, source.scales + (source.scale & ~15), true);
#pragma unroll
      for (int i = 0; i < COLUMNS; i += ROW_THREADS * PIECE) {
        if (has_piece(i)) copy_async(to + i, source.elements + first_column + column() + i, true);
      }
    }
  }

  // first_scale is the index of slot 0's scale.
  static DEVICE void widen(Element* tile, const Cache& cache, const Queries& q, int block, int first_scale) {
#pragma unroll
    for (int first = 0; first < BLOCK; first += S::THREADS / ROW_THREADS) {
      Element* own = place(tile, first);
      const unsigned scale = first_scale + cache.page_size.remainder(q.nearest(block + row(first)));
      const unsigned factor = factor_of(((const Byte*)(own + CHUNK))[scale % 16]);
#pragma unroll
      for (int i = 0; i < COLUMNS; i += ROW_THREADS * PIECE) {
        if (!has_piece(i)) continue;
        Chunk* piece = (Chunk*)(own + i);
        const Chunk bytes = piece[0];
        piece[0] = widen_fp8(bytes.pair[0], bytes.pair[1], factor);
        piece[1] = widen_fp8(bytes.pair[2], bytes.pair[3], factor);
      }
    }
  }
};

// Loader copies K and V into shared memory, by turns, a block at a time. Each call commits one group.
template <class S>
struct Loader {
  const Cache& cache;
  const Queries& q;
  int block;   // the next to be copied
  int key;     // the key_row of this lane's position in that block, once its K is on the way
  Place next;  // looked up a block early, to hide the latency

  DEVICE Loader(const Cache& cache, const Queries& q, int block) : cache(cache), q(q), block(block), next(look_up(block)) {}

  DEVICE Place look_up(int first) const { return place_of(cache, q.table, q.nearest(first + lane_index())); }

  DEVICE void copy_keys() {
    key = key_row(cache, next, q.kv_head);
    if (block < q.to) copy<HEAD_DIM>(S::keys(stage_of(block)), 0, key);
    commit_copies();
    next = look_up(block + BLOCK);
  }

  DEVICE void copy_values() {
    const bool wanted = S::STAGES == 1 || block < q.to;  // with one stage it is the block in hand
    if (wanted) copy<S::OUT_DIM>(S::values(stage_of(block)), S::block_column(), key + cache.page_size.value);
    commit_copies();
    block += BLOCK;
  }

  template <int COLUMNS>
  DEVICE void copy(Element* tile, int first_column, unsigned lane_source) const {
    if (KV_FP8) return FP8Tile<S, COLUMNS>::copy(tile, cache, first_column, lane_source);
    const Element* layer = cache.layer + first_column;
#pragma unroll
    for (int first = 0; first < BLOCK; first += S::THREADS / 8) {
      const int row = first + copy_row();
      const Offset source = __shfl_sync(ALL_LANES, lane_source, row);
      copy_lines<COLUMNS>(tile + row * (COLUMNS + CHUNK) + copy_column(), layer + copy_column() + source * HEAD_DIM);
    }
  }

  static DEVICE int stage_of(unsigned block) { return block / BLOCK % S::STAGES; }

  // await returns when the oldest K or V has landed in tile, and every warp has finished with the one before it.
  template <int COLUMNS>
  DEVICE void await(Element* tile, int oldest, int first_scale) const {
    await_copies<2 * S::STAGES - 2>();
    if (KV_FP8) FP8Tile<S, COLUMNS>::widen(tile, cache, q, oldest, first_scale);
    __syncthreads();
  }

  DEVICE void await_keys(int oldest) const { await<HEAD_DIM>(S::keys(stage_of(oldest)), oldest, 0); }
  DEVICE void await_values(int oldest) const { await<S::OUT_DIM>(S::values(stage_of(oldest)), oldest, cache.page_size.value); }
};

template <class S>
DEVICE void score_block(Scores (&scores)[S::FRAGMENTS], const Operands<S>& queries, const Element* k, float scale) {
#pragma unroll
  for (int depth = 0; depth < HEAD_DIM; depth += 16) {
    Chunk a[S::FRAGMENTS];
#pragma unroll
    for (int f = 0; f < S::FRAGMENTS; f++) a[f] = queries.at(f, depth);
#pragma unroll
    for (int n = 0; n < BLOCK / 8; n += 2) {
      unsigned b[4];
      load_b<S::QK_PITCH>(b, k + n * 8 * S::QK_PITCH + depth);
#pragma unroll
      for (int f = 0; f < S::FRAGMENTS; f++) {
        mma(scores[f][n], a[f].pair, b[0], b[1]);
        mma(scores[f][n + 1], a[f].pair, b[2], b[3]);
      }
    }
  }
#pragma unroll
  for (int f = 0; f < S::FRAGMENTS; f++) {
#pragma unroll
    for (int i = 0; i < BLOCK / 2; i++) scores[f][i / 4][i % 4] *= scale;
  }
}

template <class S>
DEVICE void mask_block(Scores (&scores)[S::FRAGMENTS], const Cache& cache, const Queries& q, int block) {
#pragma unroll
  for (int i = 0; i < 2 * S::FRAGMENTS; i++) {
    const int position = q.position + cache.group.quotient(S::row(i / 2, i % 2));
    mask_row(scores[i / 2], i % 2, position - block, cache.window ? cache.window : 1u << 31);
  }
}

// Two adjacent accumulators have the layout of one A operand, so the weights stay in registers.
template <class S>
DEVICE void add_values(typename S::Result& result, const Scores (&weights)[S::FRAGMENTS], const Element* v) {
#pragma unroll
  for (int k = 0; k < BLOCK / 8; k += 2) {
    unsigned a[S::FRAGMENTS][4];
#pragma unroll
    for (int i = 0; i < 4 * S::FRAGMENTS; i++) {
      const float(&w)[4] = weights[i / 4][k + i % 4 / 2];
      a[i / 4][i % 4] = pack(w[i % 2 * 2], w[i % 2 * 2 + 1]);
    }
#pragma unroll
    for (int n = 0; n < S::COLUMNS / 8; n += 2) {
      unsigned b[4];
      load_b_transposed<S::V_PITCH>(b, v + k * 8 * S::V_PITCH + n * 8);
#pragma unroll
      for (int f = 0; f < S::FRAGMENTS; f++) {
        mma(result[f].sum[n], a[f], b[0], b[1]);
        mma(result[f].sum[n + 1], a[f], b[2], b[3]);
      }
    }
  }
}

// sweep attends over q's positions. It leaves each split in result in turn, and calls finish, which
// is told whether that was the first.
template <class S, class Finish>
DEVICE void sweep(typename S::Result& result, const Cache& cache, const Element* qkv, const Queries& q, float scale, Finish finish) {
  int block = q.from / BLOCK * BLOCK;
  Loader<S> loader(cache, q, block);
  const Operands<S> queries(cache, qkv, q);
  loader.copy_keys();
#pragma unroll
  for (int stage = 1; stage < S::STAGES; stage++) loader.copy_values(), loader.copy_keys();

  // Every row sees the positions from seen_by_all to q.position, so the blocks between need no mask.
  const int seen_by_all = first_visible(cache, q.position + q.tokens - 1);
  do {
#pragma unroll
    for (int f = 0; f < S::FRAGMENTS; f++) result[f].clear();
    do {
      Scores scores[S::FRAGMENTS] = {};
      loader.await_keys(block);
      loader.copy_values();
      score_block<S>(scores, queries, S::keys(loader.stage_of(block)), scale);
      loader.await_values(block);
      loader.copy_keys();
      if (block < seen_by_all || block + BLOCK - 1 > q.position) mask_block<S>(scores, cache, q, block);
#pragma unroll
      for (int i = 0; i < 2 * S::FRAGMENTS; i++) result[i / 2].weigh(scores[i / 2], i % 2);
      add_values<S>(result, scores, S::values(loader.stage_of(block)) + S::warp_column());
      block += BLOCK;
    } while (block % SPLIT != 0 && block < q.to);
#pragma unroll
    for (int f = 0; f < S::FRAGMENTS; f++) result[f].end_split();
    finish((block - 1) / SPLIT == q.from / SPLIT);
  } while (block < q.to);
}
