// A mixture-of-experts layer, with no step on the host: route, group, two grouped products, combine.
//
// An assignment is one token's use of one expert, numbered token * top_k + rank. Intermediate rows are
// stored by assignment, so the order in which grouping happens to list them changes no bit.
#include "common.cuh"

constexpr int TILE_ROWS = 64, TILE_COLS = 64, TILE_DEPTH = 64, STAGES = 3;
constexpr int PITCH = TILE_DEPTH + CHUNK;

// ExpertTile is a run of `order` whose assignments all go to one expert.
struct ExpertTile {
  int expert, first, rows;
};

struct Routing {
  int* experts;    // of each assignment; negative for padding
  float* weights;  // of each assignment
  int* order;      // the assignments, by expert
  ExpertTile* tiles;
  int* tile_count;
  int expert_count, top_k;
};

struct RouteArgs {
  Routing routing;
  const float* scores;
  const int* positions;  // negative for padding
  int stride;
  int renormalize;
};

// A warp has one token, and lane r keeps its r-th expert.
KERNEL(route, WARP, RouteArgs) {
  const Routing& r = args.routing;
  const int token = blockIdx.x, lane = lane_index(), assignment = token * r.top_k + lane;
  if (args.positions[token] < 0) {
    if (lane < r.top_k) r.experts[assignment] = -1;
    return;
  }
  const float* scores = args.scores + (Offset)token * args.stride;
  Rank last = ~0ull, mine = 0;
  for (int rank = 0; rank < r.top_k; rank++) {
    Rank best = 0;
    for (int expert = lane; expert < r.expert_count; expert += WARP) {
      const Rank candidate = rank_of(scores[expert], expert);
      if (candidate < last && candidate > best) best = candidate;
    }
    last = reduce_lanes(best, Max());
    if (lane == rank) mine = last;
  }
  const float peak = value_of(__shfl_sync(ALL_LANES, mine, 0));
  const float weight = lane < r.top_k ? expf(value_of(mine) - peak) : 0.0f;
  float mass = weight;
  if (!args.renormalize) {
    mass = 0.0f;
    for (int expert = lane; expert < r.expert_count; expert += WARP) mass += expf(scores[expert] - peak);
  }
  mass = reduce_lanes(mass, Sum());
  if (lane < r.top_k) {
    r.experts[assignment] = index_of(mine);
    r.weights[assignment] = weight / mass;
  }
}

struct GroupArgs {
  Routing routing;
  int assignments;
};

constexpr int GROUP_THREADS = 512;

// One block sorts the assignments by counting. It needs two ints of shared memory for each expert.
KERNEL(group_by_expert, GROUP_THREADS, GroupArgs) {
  const Routing& r = args.routing;
  int* counts = (int*)shared_memory();
  int* cursors = counts + r.expert_count;
  for (int expert = threadIdx.x; expert < r.expert_count; expert += GROUP_THREADS) counts[expert] = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < args.assignments; i += GROUP_THREADS) {
    if (r.experts[i] >= 0) atomicAdd(&counts[r.experts[i]], 1);
  }
  __syncthreads();
  for (int expert = threadIdx.x; expert < r.expert_count; expert += GROUP_THREADS) {
    int first = 0, tile = 0;
    for (int earlier = 0; earlier < expert; earlier++) {
      first += counts[earlier];
      tile += (counts[earlier] + TILE_ROWS - 1) / TILE_ROWS;
    }
    cursors[expert] = first;
    for (int done = 0; done < counts[expert]; done += TILE_ROWS) {
      r.tiles[tile++] = ExpertTile{expert, first + done, min(TILE_ROWS, counts[expert] - done)};
    }
    if (expert == r.expert_count - 1) *r.tile_count = tile;
  }
  __syncthreads();
  for (int i = threadIdx.x; i < args.assignments; i += GROUP_THREADS) {
    if (r.experts[i] >= 0) r.order[atomicAdd(&cursors[r.experts[i]], 1)] = i;
  }
}

struct ProductArgs {
  Routing routing;
  Element* dst;            // [assignment, out]
  const Element* src;      // [assignment / share, in]
  const Element* weights;  // [expert, out, in]
  int out, in, share;
};

constexpr int PRODUCT_THREADS = TILE_COLS / 16 * WARP;
constexpr int ROWS_PER_PASS = PRODUCT_THREADS * CHUNK / TILE_DEPTH, PASSES = TILE_ROWS / ROWS_PER_PASS;
static_assert(TILE_ROWS == TILE_COLS, "both operands are staged by one loop");

struct Operands {
  Element src[TILE_ROWS * PITCH], weights[TILE_COLS * PITCH];
};

// Grid x is the block of columns, of which a warp has 16, and y strides over the tiles.
DEVICE void multiply_tile(const ProductArgs& args, const ExpertTile& tile) {
  Operands* stages = (Operands*)shared_memory();
  const int* order = args.routing.order + tile.first;
  const int first_column = blockIdx.x * TILE_COLS;
  const int my_row = threadIdx.x / (TILE_DEPTH / CHUNK), my_depth = threadIdx.x % (TILE_DEPTH / CHUNK) * CHUNK;
  const Element *src[PASSES], *weights[PASSES];  // null past the edge
#pragma unroll
  for (int pass = 0; pass < PASSES; pass++) {
    const int row = pass * ROWS_PER_PASS + my_row, column = first_column + row;
    src[pass] = row < tile.rows ? args.src + (Offset)(order[row] / args.share) * args.in : nullptr;
    weights[pass] = column < args.out ? args.weights + ((Offset)tile.expert * args.out + column) * args.in : nullptr;
  }
  auto prefetch = [&](int step) {
    const int depth = step * TILE_DEPTH + my_depth;
    auto stage = [&](Element* to, const Element* row) {
      const bool live = row && depth < args.in;
      copy_async(to, live ? row + depth : args.src, live);
    };
    if (step * TILE_DEPTH < args.in) {
#pragma unroll
      for (int pass = 0; pass < PASSES; pass++) {
        const int at = (pass * ROWS_PER_PASS + my_row) * PITCH + my_depth;
        if (pass * ROWS_PER_PASS < tile.rows) stage(stages[step % STAGES].src + at, src[pass]);
        stage(stages[step % STAGES].weights + at, weights[pass]);
      }
    }
    commit_copies();
  };

  float sums[TILE_ROWS / 16][2][4] = {};
  for (int step = 0; step < STAGES - 1; step++) prefetch(step);
  for (int step = 0; step * TILE_DEPTH < args.in; step++) {
    await_copies<STAGES - 2>();
    __syncthreads();
    prefetch(step + STAGES - 1);
    const Operands& operands = stages[step % STAGES];
#pragma unroll
    for (int d = 0; d < TILE_DEPTH; d += 16) {
      unsigned a[4], b[4];
      load_b<PITCH>(b, operands.weights + warp_index() * 16 * PITCH + d);
#pragma unroll
      for (int m = 0; m < TILE_ROWS / 16; m++) {
        if (m * 16 >= tile.rows) continue;
        load_a<PITCH>(a, operands.src + m * 16 * PITCH + d);
        mma(sums[m][0], a, b[0], b[1]);
        mma(sums[m][1], a, b[2], b[3]);
      }
    }
  }

#pragma unroll
  for (int i = 0; i < TILE_ROWS / 4; i++) {
    const int m = i / 4, h = i / 2 % 2, n = i % 2;
    const int row = m * 16 + fragment_row(h), column = first_column + warp_index() * 16 + n * 8 + fragment_column();
    if (row >= tile.rows || column >= args.out) continue;
    *(unsigned*)(args.dst + (Offset)order[row] * args.out + column) = pack(sums[m][n][2 * h], sums[m][n][2 * h + 1]);
  }
}

KERNEL(expert_product, PRODUCT_THREADS, ProductArgs) {
  for (int i = blockIdx.y; i < *args.routing.tile_count; i += gridDim.y) {
    const ExpertTile tile = args.routing.tiles[i];
    multiply_tile(args, tile);
    __syncthreads();  // before the next tile is staged over this one
  }
}

struct CombineArgs {
  Routing routing;
  Element* dst;
  const Element* outputs;  // [assignment, cols]
  int cols;
};

constexpr int COMBINE_THREADS = 256;

KERNEL(combine_experts, COMBINE_THREADS, CombineArgs) {
  const Routing& r = args.routing;
  const int first = blockIdx.x * r.top_k;
  if (r.experts[first] < 0) return;
  for (int column = threadIdx.x * CHUNK; column < args.cols; column += COMBINE_THREADS * CHUNK) {
    float sum[CHUNK] = {}, x[CHUNK];
    for (int assignment = first; assignment < first + r.top_k; assignment++) {
      load_chunk(x, args.outputs + (Offset)assignment * args.cols + column);
#pragma unroll
      for (int i = 0; i < CHUNK; i++) sum[i] = fmaf(x[i], r.weights[assignment], sum[i]);
    }
    store_chunk(args.dst + (Offset)blockIdx.x * args.cols + column, sum);
  }
}
