// RoPE with the KV write, and paged flash attention, for heads of HEAD_DIM elements.
//
// A token takes one of three routes, which all have the arithmetic of softmax.cuh:
//   - In a whole tile, one thread block sweeps all the splits of some tokens and merges them.
//   - A dealt tile has a thread block for each split, and merge_tiles finishes.
//   - In decoding, each split of each token has a thread block, and merge_splits finishes.
#include "sweep.cuh"
#include "rope.cuh"

// In both of these, a warp has one Q, K or V head of one token.
KERNEL(sum_squares, ROPE_WARPS * WARP, RopeArgs) {
  const Head head(args);
  if (!head.is_live() || head.is_value) return;
  float x[PER_LANE];
  head.load(x);
  const float sum = squares_of(x);
  if (lane_index() == 0) args.squares.sums[(Offset)head.token * args.squares.stride + head.index] = sum;
}

KERNEL(rope_store, ROPE_WARPS * WARP, RopeArgs) {
  const Head head(args);
  if (!head.is_live()) return;
  float x[PER_LANE];
  head.load(x);
  const HeadNorm norm(args, head, x);
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) x[i] = norm.apply(x[i], i * WARP + lane_index());
  if (!head.is_value && args.rope) {
    const float* angles = args.rope + (Offset)args.rope_rows[head.token] * args.rope_dim;
    if (PER_LANE % 2 == 0 && args.rope_dim == HEAD_DIM) {
      rotate_head(x, angles);
    } else {
      rotate_part(x, angles, args.rope_dim, head, norm);
    }
  }
  if (KV_FP8 && !head.is_value) spread_head(x, head.is_query);
  store_head(args.cache, head, x);
}

// AttendArgs are what the kernels of all routes are given.
struct AttendArgs {
  Cache cache;
  Element* dst;
  const Element* qkv;
  // A slot holds the unnormalized result of some splits of one token.
  float* partial_sums;    // [slot, head, HEAD_DIM]
  Float2* partial_stats;  // [slot, head]: peak and mass
  const float* sinks;     // of each head; may be null
  float scale;            // times log2(e)
};

// inverse_mass normalizes a head's result, once all splits are merged. A sink adds to the mass only here.
DEVICE float inverse_mass(const AttendArgs& a, int head, float peak, float mass) {
  return 1.0f / (a.sinks ? mass + exp2_fast(a.sinks[head] * LOG2_E - peak) : mass);
}

// queries_of takes the heads from head_block. A group of more than S::ROWS heads has several.
template <class S>
DEVICE Queries queries_of(const Cache& cache, int head_block, int token, int tokens) {
  const int group = cache.group.value, in_group = cache.kv_heads.quotient(head_block) * S::ROWS;
  Queries q;
  q.token = token;
  q.tokens = tokens;
  q.kv_head = cache.kv_heads.remainder(head_block);
  q.head = q.kv_head * group + in_group;
  q.rows = tokens * min(S::ROWS, group - in_group);
  q.position = cache.positions[token];
  q.table = cache.tables[token];
  q.from = first_visible(cache, q.position);
  q.to = q.position + tokens;
  return q;
}

DEVICE void keep_split(Queries& q, int split) {
  q.from = max(q.from, split * SPLIT);
  q.to = min(q.to, (split + 1) * SPLIT);
}

// store_partial writes one split to the slots from first_slot, one for each token.
template <class S>
DEVICE void store_partial(const AttendArgs& a, const Queries& q, const typename S::Result& split, int first_slot) {
  const int column = S::block_column() + S::warp_column() + fragment_column();
#pragma unroll
  for (int i = 0; i < 2 * S::FRAGMENTS; i++) {
    const int h = i % 2, row = S::row(i / 2, h);
    if (row >= q.rows) continue;
    const auto& s = split[i / 2];
    const Offset at = q.index(a.cache, row, first_slot, a.cache.heads);
    if (column == 0) a.partial_stats[at] = Float2{s.peak[h], s.mass[h]};
    float* out = a.partial_sums + at * HEAD_DIM + column;
#pragma unroll
    for (int n = 0; n < S::COLUMNS / 8; n++) *(Float2*)(out + n * 8) = Float2{s.sum[n][2 * h], s.sum[n][2 * h + 1]};
  }
}

template <class S>
DEVICE void store_output(const AttendArgs& a, const Queries& q, const typename S::Result& total) {
  const int column = S::block_column() + S::warp_column() + fragment_column();
#pragma unroll
  for (int i = 0; i < 2 * S::FRAGMENTS; i++) {
    const int h = i % 2, row = S::row(i / 2, h);
    if (row >= q.rows) continue;
    const auto& s = total[i / 2];
    Element* out = a.dst + (Offset)q.index(a.cache, row, q.token, a.cache.heads) * HEAD_DIM + column;
    const float inverse = inverse_mass(a, q.head + a.cache.group.remainder(row), s.peak[h], s.mass[h]);
#pragma unroll
    for (int n = 0; n < S::COLUMNS / 8; n++) *(unsigned*)(out + n * 8) = pack(s.sum[n][2 * h] * inverse, s.sum[n][2 * h + 1] * inverse);
  }
}

// Totals are a tile's splits so far. They change once in a split, so their sums wait in shared
// memory and leave the registers to more rows.
template <class S>
struct Totals {
  Float2 stats = {NO_PEAK, 0.0f};  // four lanes have the same rows, and the i-th keeps the peak and mass of the i-th

  DEVICE Merger merge_stats(int i, float& split_peak, float& split_mass) {
    const int keeper = lane_index() / 4 * 4 + i;
    float peak = __shfl_sync(ALL_LANES, stats.x, keeper);
    const Merger merger(peak, split_peak);
    split_mass = merger.merged(__shfl_sync(ALL_LANES, stats.y, keeper), split_mass);
    if (lane_index() == keeper) stats = {peak, split_mass};
    split_peak = peak;
    return merger;
  }

  // merge adds a split, and replaces its sums, peaks and masses with the totals.
  DEVICE void merge(typename S::Result& split, bool first) {
#pragma unroll
    for (int f = 0; f < S::FRAGMENTS; f++) {
      auto& s = split[f];
      const Merger mergers[2] = {merge_stats(2 * f, s.peak[0], s.mass[0]), merge_stats(2 * f + 1, s.peak[1], s.mass[1])};
#pragma unroll
      for (int n = 0; n < S::COLUMNS / 8; n++) {
        Float4& stored = S::spare(f * S::COLUMNS / 8 + n);
        Float4 sums = {};
        if (!first) sums = stored;
#pragma unroll
        for (int i = 0; i < 4; i++) s.sum[n][i] = sums.at[i] = mergers[i / 2].merged(sums.at[i], s.sum[n][i]);
        stored = sums;
      }
    }
  }
};

struct Tile {
  int first_token, tokens;
  int first_slot;  // if it is dealt: how many tokens the dealt tiles before it have
};

// Round is the part of the dealt tiles that fits the slots: some splits of each tile, counted from
// the tile's first. The slots are [1 + splits, tokens], and the first carry the rounds so far.
struct Round {
  int first_split, splits;  // splits is 0 for whole tiles
  int tokens;

  DEVICE int slot(const Tile& tile, int split) const { return (1 + split) * tokens + tile.first_slot; }
};

struct TileArgs {
  AttendArgs attend;
  const Tile* tiles;
  Divisor head_blocks;  // of each tile
  Round round;
};

// Grid x is the tile and its heads, and y is the split in the round. So the thread blocks that read
// the same positions run together.
template <class S>
DEVICE void attend_tile(const TileArgs& args) {
  const AttendArgs& a = args.attend;
  const bool dealt = args.round.splits > 0;
  const Tile tile = args.tiles[args.head_blocks.quotient(blockIdx.x)];
  Queries q = queries_of<S>(a.cache, args.head_blocks.remainder(blockIdx.x), tile.first_token, tile.tokens);
  if (dealt) keep_split(q, q.from / SPLIT + args.round.first_split + blockIdx.y);
  if (q.from >= q.to) return;

  typename S::Result result;
  Totals<S> totals;
  sweep<S>(result, a.cache, a.qkv, q, a.scale, [&](bool first) {
    if (!dealt) totals.merge(result, first);
  });
  if (dealt) {
    store_partial<S>(a, q, result, args.round.slot(tile, blockIdx.y));
  } else {
    store_output<S>(a, q, result);
  }
}

// A lane has up to 64 sums in a small tile. In a large one it has twice as many, so that each
// operand from shared memory serves more products.
typedef Shape<4, 1, 1, HEAD_DIM < 128 ? HEAD_DIM : 128, 1> SmallTile;
typedef Shape<4, HEAD_DIM < 256 ? 2 : 1, 1, HEAD_DIM < 256 ? HEAD_DIM : 256, 1> LargeTile;

KERNEL(attend_tiles_small, RESIDENT(SmallTile::THREADS, HEAD_DIM < 256 ? 3 : 2), TileArgs) { attend_tile<SmallTile>(args); }
KERNEL(attend_tiles_large, RESIDENT(LargeTile::THREADS, 2), TileArgs) { attend_tile<LargeTile>(args); }

struct Split {
  int token, index;
};

struct SplitArgs {
  AttendArgs attend;
  const Split* splits;  // one for each slot; a token's splits are adjacent and in order
  const int* split_count;
  const int* first_splits;  // of each token; negative unless it takes this route
};

// Grid x is the heads. Grid y strides over the splits, whose number is in device memory, so one
// recorded launch serves any context length.
template <class S>
DEVICE void attend_splits(const SplitArgs& args) {
  const AttendArgs& a = args.attend;
  for (int slot = blockIdx.y; slot < *args.split_count; slot += gridDim.y) {
    const Split split = args.splits[slot];
    Queries q = queries_of<S>(a.cache, blockIdx.x, split.token, 1);
    keep_split(q, split.index);
    typename S::Result result;
    sweep<S>(result, a.cache, a.qkv, q, a.scale, [](bool) {});
    store_partial<S>(a, q, result, slot);
    __syncthreads();  // before the next split is staged over this one
  }
}

// The warps share out the copies and the output's columns. Four finish a split sooner, and two repeat
// less of its scores. A warp takes whole runs of 16 columns, and at most 128. The largest heads have
// one stage, since some cards give a block only 99 KiB.
#if HEAD_DIM % 64 == 0
typedef Shape<1, 1, 4, HEAD_DIM / 4, HEAD_DIM <= 256 ? 2 : 1> FourWarps;
KERNEL(attend_splits_4, RESIDENT(FourWarps::THREADS, HEAD_DIM < 256 ? 4 : 2), SplitArgs) { attend_splits<FourWarps>(args); }
#endif

#if HEAD_DIM <= 256
typedef Shape<1, 1, 2, HEAD_DIM / 2, 2> TwoWarps;
KERNEL(attend_splits_2, RESIDENT(TwoWarps::THREADS, 4), SplitArgs) { attend_splits<TwoWarps>(args); }
#endif

// In the merging kernels grid y is the head, and a thread has two of its columns. A block is whole
// warps, so some threads may have none.
constexpr int MERGE_THREADS = (HEAD_DIM / 2 + WARP - 1) / WARP * WARP;
DEVICE bool has_columns() { return MERGE_THREADS == HEAD_DIM / 2 || threadIdx.x < HEAD_DIM / 2; }

// Partial is a thread's part of a slot.
struct Partial {
  Float2 stats = {NO_PEAK, 0.0f}, sums = {0.0f, 0.0f};

  static DEVICE Offset row(const AttendArgs& a, int slot) { return (Offset)slot * a.cache.heads + blockIdx.y; }
  static DEVICE Offset column(const AttendArgs& a, int slot) { return row(a, slot) * HEAD_DIM + 2 * threadIdx.x; }

  DEVICE void load(const AttendArgs& a, int slot) {
    stats = a.partial_stats[row(a, slot)];
    sums = *(const Float2*)(a.partial_sums + column(a, slot));
  }

  DEVICE void store(const AttendArgs& a, int slot) const {
    if (threadIdx.x == 0) a.partial_stats[row(a, slot)] = stats;
    *(Float2*)(a.partial_sums + column(a, slot)) = sums;
  }

  // merge adds count slots that are stride apart. It loads several at once, since latency bounds it.
  DEVICE void merge(const AttendArgs& a, int first, int stride, int count) {
    constexpr int AT_ONCE = 8;
    for (int done = 0; done < count; done += AT_ONCE) {
      Partial next[AT_ONCE];
#pragma unroll
      for (int i = 0; i < AT_ONCE; i++) next[i].load(a, first + min(done + i, count - 1) * stride);
#pragma unroll
      for (int i = 0; i < AT_ONCE; i++) {
        if (done + i < count) add(next[i]);
      }
    }
  }

  DEVICE void add(const Partial& next) {
    const Merger merger(stats.x, next.stats.x);
    stats.y = merger.merged(stats.y, next.stats.y);
    sums = {merger.merged(sums.x, next.sums.x), merger.merged(sums.y, next.sums.y)};
  }

  DEVICE void output(const AttendArgs& a, int token) const {
    const float inverse = inverse_mass(a, blockIdx.y, stats.x, stats.y);
    *(unsigned*)(a.dst + column(a, token)) = pack(sums.x * inverse, sums.y * inverse);
  }
};

// count_splits is how many splits some adjacent tokens see.
DEVICE int count_splits(const Cache& cache, int token, int tokens) {
  const int position = cache.positions[token];
  return (position + tokens - 1) / SPLIT - first_visible(cache, position) / SPLIT + 1;
}

// Grid x is the token.
KERNEL(merge_splits, MERGE_THREADS, SplitArgs) {
  const AttendArgs& a = args.attend;
  const int token = blockIdx.x, first = args.first_splits[token];
  if (first < 0 || !has_columns()) return;
  Partial total;
  total.merge(a, first, 1, count_splits(a.cache, token, 1));
  total.output(a, token);
}

// Grid z is the tile, and x is the token in it.
KERNEL(merge_tiles, MERGE_THREADS, TileArgs) {
  const AttendArgs& a = args.attend;
  const Round& round = args.round;
  const Tile tile = args.tiles[blockIdx.z];
  const int token = blockIdx.x, carry = tile.first_slot + token;
  const int left = count_splits(a.cache, tile.first_token, tile.tokens) - round.first_split;
  if (token >= tile.tokens || left <= 0 || !has_columns()) return;
  Partial total;
  if (round.first_split > 0) total.load(a, carry);
  total.merge(a, round.slot(tile, 0) + token, round.tokens, min(left, round.splits));
  if (left <= round.splits) return total.output(a, tile.first_token + token);
  __syncthreads();  // every thread has read the carried stats
  total.store(a, carry);
}
