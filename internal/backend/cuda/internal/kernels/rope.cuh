// What happens to a head before attention: its norm, RoPE, and the write to the pool. It follows cache.cuh.

// Squares has the sum of the squares of each query head and each key head, for norms that span them all.
// A token's row has a part for each rank: its query heads, and then its key heads.
struct Squares {
  float* sums;  // null if each head has a norm of its own
  int stride, rank_stride;
  int heads, kv_heads;  // of all ranks
  int holders;          // how many neighbouring ranks have each KV head
};

struct Norm {
  const float* weight;  // may be null
  float epsilon;
};

struct RopeArgs {
  Cache cache;
  Element* qkv;
  const float* rope;     // may be null
  const int* rope_rows;  // of each token
  Norm q_norm, k_norm, v_norm;
  Squares squares;
  int rope_dim;
};

constexpr int ROPE_WARPS = 4;
constexpr int PER_LANE = HEAD_DIM / WARP;

// Head is a warp's work. A lane has its elements i * WARP + lane.
struct Head {
  int token, index;  // among the token's Q, K and V
  int position;
  bool is_query, is_value;
  Element* row;

  DEVICE Head(const RopeArgs& args) : token(blockIdx.x), index(blockIdx.y * ROPE_WARPS + warp_index()) {
    const Cache& cache = args.cache;
    position = index < cache.qkv_heads ? cache.positions[token] : -1;
    is_query = index < cache.heads;
    is_value = index >= cache.heads + cache.kv_heads.value;
    row = args.qkv + ((Offset)token * cache.qkv_heads + index) * HEAD_DIM;
  }

  DEVICE bool is_live() const { return position >= 0; }

  DEVICE void load(float (&x)[PER_LANE]) const {
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) x[i] = widen(row[i * WARP + lane_index()]);
  }
};

DEVICE float squares_of(const float (&x)[PER_LANE]) {
  float squares = 0.0f;
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) squares = fmaf(x[i], x[i], squares);
  return reduce_lanes(squares, Sum());
}

// wide_mean is the mean square of all heads of a kind. Its order of additions does not depend on the ranks.
DEVICE float wide_mean(const RopeArgs& args, const Head& head) {
  const Squares& s = args.squares;
  const int all = head.is_query ? s.heads : s.kv_heads, held = head.is_query ? args.cache.heads : args.cache.kv_heads.value;
  const int step = head.is_query ? s.rank_stride : s.holders * s.rank_stride;
  const float* sums = s.sums + (Offset)head.token * s.stride + (head.is_query ? 0 : args.cache.heads);
  float sum = 0.0f;
  for (int i = lane_index(); i < all; i += WARP) sum += sums[i / held * step + i % held];
  return reduce_lanes(sum, Sum()) / (all * HEAD_DIM);
}

struct HeadNorm {
  const float* weight;  // null if the head has no norm
  float scale;

  DEVICE HeadNorm(const RopeArgs& args, const Head& head, const float (&x)[PER_LANE]) {
    const Norm norm = head.is_query ? args.q_norm : head.is_value ? args.v_norm : args.k_norm;
    weight = norm.weight, scale = 1.0f;
    if (!weight) return;
    const bool wide = args.squares.sums && !head.is_value;
    if (wide) weight += (head.is_query ? head.index : head.index - args.cache.heads) * HEAD_DIM;
    scale = rsqrtf((wide ? wide_mean(args, head) : squares_of(x) / HEAD_DIM) + norm.epsilon);
  }

  DEVICE float apply(float x, int column) const { return weight ? x * scale * weight[column] : x; }
};

// rotate_head is for a whole head whose halves are whole warps, so that a lane has both elements of a pair.
DEVICE void rotate_head(float (&x)[PER_LANE], const float* angles) {
#pragma unroll
  for (int i = 0; i < PER_LANE / 2; i++) {
    const float cosine = angles[i * WARP + lane_index()], sine = angles[HEAD_DIM / 2 + i * WARP + lane_index()];
    const float a = x[i], b = x[i + PER_LANE / 2];
    x[i] = a * cosine - b * sine;
    x[i + PER_LANE / 2] = b * cosine + a * sine;
  }
}

// rotate_part rotates the first dim elements. It reads the other element of each pair from the row.
DEVICE void rotate_part(float (&x)[PER_LANE], const float* angles, int dim, const Head& head, const HeadNorm& norm) {
  const int half = dim / 2;
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) {
    const int column = i * WARP + lane_index();
    if (column >= dim) continue;
    const bool is_first = column < half;
    const int pair = is_first ? column : column - half, other = is_first ? column + half : pair;
    const float turned = norm.apply(widen(head.row[other]), other) * angles[half + pair];
    x[i] = x[i] * angles[pair] + (is_first ? -turned : turned);
  }
  __syncwarp();  // before a query is written over the row
}

// spread_head multiplies a query or a key by a Hadamard matrix, in runs of SPREAD elements. That multiplies
// a score by SPREAD, which the two divide out between them.
constexpr int SPREAD = HEAD_DIM & -HEAD_DIM;
DEVICE void spread_head(float (&x)[PER_LANE], bool is_query) {
#pragma unroll
  for (int distance = 1; distance < WARP; distance *= 2) {
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) {
      const float other = __shfl_xor_sync(ALL_LANES, x[i], distance);
      x[i] = lane_index() & distance ? other - x[i] : x[i] + other;
    }
  }
#pragma unroll
  for (int distance = 1; distance < SPREAD / WARP; distance *= 2) {
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) {
      if (i & distance) continue;
      const float a = x[i], b = x[i | distance];
      x[i] = a + b, x[i | distance] = a - b;
    }
  }
  constexpr float QUERY_PART = HEAD_DIM < 256 ? 8 : 16;
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) x[i] *= is_query ? 1 / QUERY_PART : QUERY_PART / SPREAD;
}

DEVICE void store_fp8(const FP8Row& row, const float (&x)[PER_LANE]) {
  unsigned peak = 0;
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) peak = Max()(peak, __float_as_uint(x[i]) & 0x7fffffffu);
  peak = reduce_lanes(peak, Max());
  const int scale = scale_for(peak);
  if (lane_index() == 0) row.scales[row.scale] = peak > 0x7f800000u ? NAN_SCALE : scale;
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) row.elements[i * WARP + lane_index()] = round_to_fp8(x[i], scale);
}

// store_head leaves a query in its row, and puts a key or a value in its page.
DEVICE void store_head(const Cache& cache, const Head& head, const float (&x)[PER_LANE]) {
  Element* row = head.row;
  if (!head.is_query) {
    const Place place = place_of(cache, cache.tables[head.token], head.position);
    const int key = key_row(cache, place, cache.kv_heads.remainder(head.index - cache.heads));
    const int stored = head.is_value ? key + cache.page_size.value : key;
    if (KV_FP8) return store_fp8(FP8Row(cache, stored), x);
    row = cache.layer + (Offset)stored * HEAD_DIM;
  }
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) row[i * WARP + lane_index()] = narrow(x[i]);
}
