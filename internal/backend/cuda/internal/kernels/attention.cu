// RoPE with the KV write, and paged flash attention, for heads of HEAD_DIM elements.
//
// A query's positions are cut into splits of SPLIT and blocks of BLOCK, both counted from position 0.
// Each split has an online softmax of its own, block by block, and the splits are merged in order.
// attend_tiles does all of that in one thread block, for 64 tokens of one head. attend_splits gives
// each split of one token to a warp, and merge_splits finishes. They share sweep and Merger, and a
// block or split that is wholly masked changes no bit, so the two routes give the same result.
#include "common.cuh"

constexpr int SPLIT = 256;
constexpr int BLOCK = WARP;  // a lane looks up the page of one position
constexpr int TILE_WARPS = 4;
// Two accumulators of 256 columns do not fit the registers, so grid z shares out the output's columns.
constexpr int OUT_DIM = HEAD_DIM < 128 ? HEAD_DIM : 128;
constexpr int QK_PITCH = HEAD_DIM + CHUNK;
constexpr int V_PITCH = OUT_DIM + CHUNK;
// The peak before any score. It is finite so that subtracting it from itself gives no NaN.
constexpr float NO_PEAK = -1e30f;

// Cache is one layer's pages, [page, kv head, K or V, slot, HEAD_DIM], and the batch's view of them.
struct Cache {
  Element* layer;
  const int* positions;  // of each token; negative for padding
  const int* tables;     // where in pages each token's page table starts
  const int* pages;
  int heads, kv_heads, page_size, window;
};

// key_row is where in the layer, counted in heads, a position's K is. Its V is page_size further.
DEVICE int key_row(const Cache& cache, int table, int kv_head, int position) {
  const int page = cache.pages[table + position / cache.page_size];
  return (page * cache.kv_heads + kv_head) * 2 * cache.page_size + position % cache.page_size;
}

DEVICE int first_visible(const Cache& cache, int position) {
  return cache.window ? max(0, position - cache.window + 1) : 0;
}

DEVICE int qkv_stride(const Cache& cache) { return (cache.heads + 2 * cache.kv_heads) * HEAD_DIM; }

struct RopeArgs {
  Cache cache;
  Element* qkv;
  const float* rope;
  const float *q_norm, *k_norm;  // may be null
  float q_epsilon, k_epsilon;
};

constexpr int ROPE_WARPS = 4;
constexpr int PER_LANE = HEAD_DIM / WARP;

DEVICE void normalize_head(float (&x)[PER_LANE], const float* weight, float epsilon) {
  float squares = 0.0f;
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) squares = fmaf(x[i], x[i], squares);
  const float scale = rsqrtf(reduce_lanes(squares, Sum()) / HEAD_DIM + epsilon);
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) x[i] = x[i] * scale * weight[i * WARP + lane_index()];
}

DEVICE void rotate_head(float (&x)[PER_LANE], const float* angles) {
#pragma unroll
  for (int i = 0; i < PER_LANE / 2; i++) {
    const float cosine = angles[i * WARP + lane_index()], sine = angles[HEAD_DIM / 2 + i * WARP + lane_index()];
    const float a = x[i], b = x[i + PER_LANE / 2];
    x[i] = a * cosine - b * sine;
    x[i + PER_LANE / 2] = b * cosine + a * sine;
  }
}

// A warp has one Q, K or V head of one token.
KERNEL(rope_store, ROPE_WARPS * WARP, RopeArgs) {
  const Cache& cache = args.cache;
  const int token = blockIdx.x, head = blockIdx.y * ROPE_WARPS + warp_index();
  const int position = cache.positions[token];
  if (position < 0 || head >= cache.heads + 2 * cache.kv_heads) return;
  const bool is_query = head < cache.heads, is_value = head >= cache.heads + cache.kv_heads;

  Element* row = args.qkv + (Offset)token * qkv_stride(cache) + head * HEAD_DIM;
  float x[PER_LANE];
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) x[i] = widen(row[i * WARP + lane_index()]);
  if (!is_value) {
    const float* weight = is_query ? args.q_norm : args.k_norm;
    if (weight) normalize_head(x, weight, is_query ? args.q_epsilon : args.k_epsilon);
    rotate_head(x, args.rope + (Offset)position * HEAD_DIM);
  }
  if (!is_query) {
    const int key = key_row(cache, cache.tables[token], (head - cache.heads) % cache.kv_heads, position);
    row = cache.layer + (Offset)(is_value ? key + cache.page_size : key) * HEAD_DIM;
  }
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) row[i * WARP + lane_index()] = narrow(x[i]);
}

struct Tile {
  int first_token, tokens;
};

struct Split {
  int token, index;
};

struct AttendArgs {
  Cache cache;
  Element* dst;
  const Element* qkv;
  const Tile* tiles;
  const Split* splits;  // a token's splits are adjacent and in order
  const int* split_count;
  const int* first_splits;  // of each token; negative unless it takes the split route
  float* partial_sums;      // [split, head, HEAD_DIM]
  Float2* partial_stats;    // [split, head]: peak and mass
  float scale;              // times log2(e)
};

// Queries are the rows that a thread block attends for, 16 to a warp. They share a KV head.
struct Queries {
  const Element* first;
  int stride, count;
  int position, step;  // row r is at position + r * step
  int table, kv_head;
  int from, to;  // the positions to read
};

// Softmax is an unnormalized result for the two rows of a lane's fragments.
struct Softmax {
  float sum[OUT_DIM / 8][4];  // of weight * V
  float peak[2], mass[2];     // the highest score, and the sum of the weights, which are relative to it

  DEVICE void clear() {
#pragma unroll
    for (int n = 0; n < OUT_DIM / 8; n++) sum[n][0] = sum[n][1] = sum[n][2] = sum[n][3] = 0.0f;
    peak[0] = peak[1] = NO_PEAK;
    mass[0] = mass[1] = 0.0f;
  }
};

// Merger adds the next split of a row to those before it.
struct Merger {
  float keep, take;

  DEVICE Merger(float& peak, float next_peak) {
    const float highest = fmaxf(peak, next_peak);
    keep = exp2_fast(peak - highest);
    take = exp2_fast(next_peak - highest);
    peak = highest;
  }
  DEVICE void add(float& total, float next) const { total = fmaf(next, take, total * keep); }
};

template <int WARPS>
struct Staged {
  Element q[16 * WARPS * QK_PITCH];
  Element k[2][BLOCK * QK_PITCH];
  Element v[2][BLOCK * V_PITCH];
};

template <int WARPS>
DEVICE void stage_queries(Element* tile, const Queries& q) {
  constexpr int CHUNKS = HEAD_DIM / CHUNK;
#pragma unroll 4
  for (int i = threadIdx.x; i < 16 * WARPS * CHUNKS; i += WARPS * WARP) {
    const int row = i / CHUNKS, column = i % CHUNKS * CHUNK;
    const bool live = row < q.count;
    copy_async(tile + row * QK_PITCH + column, q.first + (live ? (Offset)row * q.stride + column : 0), live);
  }
}

// lane_key is the key_row of this lane's position in a block, or -1 if that must not be read.
DEVICE int lane_key(const Cache& cache, const Queries& q, int block) {
  const int position = block + lane_index();
  return position >= q.from && position < q.to ? key_row(cache, q.table, q.kv_head, position) : -1;
}

// stage_block copies COLUMNS of each position of a block. Unread positions become zeros: a masked
// weight of 0 would not cancel a NaN left in the page.
template <int WARPS, int COLUMNS>
DEVICE void stage_block(Element* tile, const Element* base, int key) {
  constexpr int CHUNKS = COLUMNS / CHUNK;
#pragma unroll 4
  for (int pass = 0; pass < CHUNKS / WARPS; pass++) {
    const int i = pass * WARPS * WARP + threadIdx.x, row = i / CHUNKS, column = i % CHUNKS * CHUNK;
    const int source = __shfl_sync(ALL_LANES, key, row);
    copy_async(tile + row * (COLUMNS + CHUNK) + column, base + (Offset)max(source, 0) * HEAD_DIM + column, source >= 0);
  }
}

DEVICE void score_block(float (&scores)[BLOCK / 8][4], const Element* q, const Element* k) {
#pragma unroll
  for (int d = 0; d < HEAD_DIM; d += 16) {
    unsigned a[4], b[4];
    load_a<QK_PITCH>(a, q + d);
#pragma unroll
    for (int n = 0; n < BLOCK / 8; n += 2) {
      load_b<QK_PITCH>(b, k + n * 8 * QK_PITCH + d);
      mma(scores[n], a, b[0], b[1]);
      mma(scores[n + 1], a, b[2], b[3]);
    }
  }
}

// weigh_row turns the scores of fragment row h into weights, and rescales what came before them.
// The row sees the block's columns from first to last.
DEVICE void weigh_row(Softmax& s, float (&scores)[BLOCK / 8][4], int h, int first, int last, float scale) {
  float peak = s.peak[h];
#pragma unroll
  for (int i = 0; i < BLOCK / 4; i++) {
    const int column = i / 2 * 8 + fragment_column() + i % 2;
    float& score = scores[i / 2][2 * h + i % 2];
    score = column >= first && column <= last ? score * scale : minus_infinity();
    peak = fmaxf(peak, score);
  }
  peak = reduce_lanes<4>(peak, Max());
  const float decay = exp2_fast(s.peak[h] - peak);
  s.peak[h] = peak;
  s.mass[h] *= decay;
#pragma unroll
  for (int i = 0; i < BLOCK / 4; i++) {
    float& score = scores[i / 2][2 * h + i % 2];
    score = exp2_fast(score - peak);
    s.mass[h] += score;
  }
#pragma unroll
  for (int n = 0; n < OUT_DIM / 8; n++) s.sum[n][2 * h] *= decay, s.sum[n][2 * h + 1] *= decay;
}

// Two adjacent accumulators have the layout of one A operand, so the weights stay in registers.
DEVICE void add_values(Softmax& s, const float (&w)[BLOCK / 8][4], const Element* v) {
#pragma unroll
  for (int k = 0; k < BLOCK / 8; k += 2) {
    const unsigned a[4] = {pack(w[k][0], w[k][1]), pack(w[k][2], w[k][3]), pack(w[k + 1][0], w[k + 1][1]),
                           pack(w[k + 1][2], w[k + 1][3])};
#pragma unroll
    for (int n = 0; n < OUT_DIM / 8; n += 2) {
      unsigned b[4];
      load_b_transposed<V_PITCH>(b, v + k * 8 * V_PITCH + n * 8);
      mma(s.sum[n], a, b[0], b[1]);
      mma(s.sum[n + 1], a, b[2], b[3]);
    }
  }
}

// sweep attends over q's positions, loading one block while it computes the one before, and calls
// finish with the result of each split.
template <int WARPS, class Finish>
DEVICE void sweep(const AttendArgs& args, const Queries& q, Finish finish) {
  const Cache& cache = args.cache;
  Staged<WARPS>& staged = *(Staged<WARPS>*)shared_memory();
  const Element* values = cache.layer + cache.page_size * HEAD_DIM + blockIdx.z * OUT_DIM;
  const int first_row = 16 * warp_index(), first_block = q.from / BLOCK * BLOCK;
  int key = lane_key(cache, q, first_block);
  auto prefetch = [&](int block) {
    stage_block<WARPS, HEAD_DIM>(staged.k[block / BLOCK % 2], cache.layer, key);
    stage_block<WARPS, OUT_DIM>(staged.v[block / BLOCK % 2], values, key);
    commit_copies();
    key = lane_key(cache, q, block + BLOCK);
  };

  stage_queries<WARPS>(staged.q, q);
  prefetch(first_block);
  Softmax split;
  split.clear();
  for (int block = first_block; block < q.to; block += BLOCK) {
    const int next = block + BLOCK;
    await_copies<0>();
    __syncthreads();
    if (next < q.to) prefetch(next);
    if (first_row < q.count && block <= q.position + (first_row + 15) * q.step) {
      float scores[BLOCK / 8][4] = {};
      score_block(scores, staged.q + first_row * QK_PITCH, staged.k[block / BLOCK % 2]);
#pragma unroll
      for (int h = 0; h < 2; h++) {
        const int position = q.position + (first_row + fragment_row(h)) * q.step;
        weigh_row(split, scores, h, first_visible(cache, position) - block, position - block, args.scale);
      }
      add_values(split, scores, staged.v[block / BLOCK % 2]);
    }
    if (next % SPLIT == 0 || next >= q.to) {
#pragma unroll
      for (int h = 0; h < 2; h++) split.mass[h] = reduce_lanes<4>(split.mass[h], Sum());
      finish(split);
      split.clear();
    }
  }
}

// Grid x is the head, so that the blocks that read one KV head run together, and y is the tile.
KERNEL(attend_tiles, TILE_WARPS * WARP, AttendArgs) {
  const Cache& cache = args.cache;
  const Tile tile = args.tiles[blockIdx.y];
  const int head = blockIdx.x;
  Queries q;
  q.stride = qkv_stride(cache);
  q.first = args.qkv + (Offset)tile.first_token * q.stride + head * HEAD_DIM;
  q.count = tile.tokens;
  q.position = cache.positions[tile.first_token];
  q.step = 1;
  q.table = cache.tables[tile.first_token];
  q.kv_head = head / (cache.heads / cache.kv_heads);
  q.from = first_visible(cache, q.position);
  q.to = q.position + tile.tokens;

  Softmax total;
  total.clear();
  sweep<TILE_WARPS>(args, q, [&](const Softmax& split) {
#pragma unroll
    for (int h = 0; h < 2; h++) {
      const Merger merger(total.peak[h], split.peak[h]);
      merger.add(total.mass[h], split.mass[h]);
#pragma unroll
      for (int i = 0; i < OUT_DIM / 4; i++) merger.add(total.sum[i / 2][2 * h + i % 2], split.sum[i / 2][2 * h + i % 2]);
    }
  });

#pragma unroll
  for (int h = 0; h < 2; h++) {
    const int row = 16 * warp_index() + fragment_row(h);
    if (row >= tile.tokens) continue;
    Element* out = args.dst + ((Offset)(tile.first_token + row) * cache.heads + head) * HEAD_DIM + blockIdx.z * OUT_DIM;
    const float inverse = 1.0f / total.mass[h];
#pragma unroll
    for (int n = 0; n < OUT_DIM / 8; n++) {
      *(unsigned*)(out + n * 8 + fragment_column()) = pack(total.sum[n][2 * h] * inverse, total.sum[n][2 * h + 1] * inverse);
    }
  }
}

// The rows are up to 16 of the heads that share a KV head. The grid strides over the splits, whose
// number is in device memory, so one recorded launch serves any context length.
KERNEL(attend_splits, WARP, AttendArgs) {
  const Cache& cache = args.cache;
  const int group = cache.heads / cache.kv_heads, kv_head = blockIdx.x % cache.kv_heads;
  const int in_group = blockIdx.x / cache.kv_heads * 16, first_head = kv_head * group + in_group;
  for (int item = blockIdx.y; item < *args.split_count; item += gridDim.y) {
    const Split work = args.splits[item];
    Queries q;
    q.stride = HEAD_DIM;
    q.first = args.qkv + (Offset)work.token * qkv_stride(cache) + first_head * HEAD_DIM;
    q.count = min(16, group - in_group);
    q.position = cache.positions[work.token];
    q.step = 0;
    q.table = cache.tables[work.token];
    q.kv_head = kv_head;
    q.from = max(work.index * SPLIT, first_visible(cache, q.position));
    q.to = min((work.index + 1) * SPLIT, q.position + 1);

    sweep<1>(args, q, [&](const Softmax& split) {
#pragma unroll
      for (int h = 0; h < 2; h++) {
        if (fragment_row(h) >= q.count) continue;
        const Offset row = (Offset)item * cache.heads + first_head + fragment_row(h);
        if (blockIdx.z == 0 && fragment_column() == 0) args.partial_stats[row] = Float2{split.peak[h], split.mass[h]};
        float* out = args.partial_sums + row * HEAD_DIM + blockIdx.z * OUT_DIM + fragment_column();
#pragma unroll
        for (int n = 0; n < OUT_DIM / 8; n++) *(Float2*)(out + n * 8) = Float2{split.sum[n][2 * h], split.sum[n][2 * h + 1]};
      }
    });
    __syncthreads();  // before the next split is staged over this one
  }
}

// A block has one head of one token, and a thread two of its columns.
KERNEL(merge_splits, HEAD_DIM / 2, AttendArgs) {
  const Cache& cache = args.cache;
  const int token = blockIdx.x, head = blockIdx.y, column = 2 * threadIdx.x;
  const int first = args.first_splits[token];
  if (first < 0) return;
  const int position = cache.positions[token];
  const int count = position / SPLIT - first_visible(cache, position) / SPLIT + 1;
  float peak = NO_PEAK, mass = 0.0f, x = 0.0f, y = 0.0f;
#pragma unroll 4
  for (int item = first; item < first + count; item++) {
    const Offset row = (Offset)item * cache.heads + head;
    const Float2 stats = args.partial_stats[row], sum = *(const Float2*)(args.partial_sums + row * HEAD_DIM + column);
    const Merger merger(peak, stats.x);
    merger.add(mass, stats.y);
    merger.add(x, sum.x);
    merger.add(y, sum.y);
  }
  const float inverse = 1.0f / mass;
  *(unsigned*)(args.dst + ((Offset)token * cache.heads + head) * HEAD_DIM + column) = pack(x * inverse, y * inverse);
}
