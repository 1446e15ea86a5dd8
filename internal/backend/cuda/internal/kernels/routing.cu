// The steps of a mixture-of-experts layer around its products: route, group and combine. None needs the host.
#include "common.cuh"
#include "routing.cuh"

struct RouteArgs {
  Routing routing;
  const float* scores;
  const int* positions;  // negative for padding
  const float *bias, *choice_bias, *scales;  // of each expert; may be null
  float* keys;  // like scores: what experts are chosen by, if that is not their scores; else null
  int tokens, stride;
  int renormalize, sigmoid;
  int first_held, held;  // the experts on this card, which tiles number from 0
};

// output_of is an expert's score with its bias, and then its sigmoid if that is how experts are weighed.
DEVICE float output_of(const RouteArgs& args, const float* scores, int expert) {
  const float score = args.bias ? scores[expert] + args.bias[expert] : scores[expert];
  return args.sigmoid ? 1.0f / (1.0f + expf(-score)) : score;
}

// keys_of returns what a token's experts are chosen by. A lane may read only those of its own experts.
DEVICE const float* keys_of(const RouteArgs& args, const float* scores, int token) {
  if (!args.keys) return scores;
  float* keys = args.keys + (Offset)token * args.stride;
  for (int expert = lane_index(); expert < args.routing.expert_count; expert += WARP) {
    keys[expert] = output_of(args, scores, expert) + (args.choice_bias ? args.choice_bias[expert] : 0.0f);
  }
  return keys;
}

// softmax_weight is that of the expert that this lane has chosen.
DEVICE float softmax_weight(const RouteArgs& args, const float* keys, Rank mine) {
  const float peak = value_of(__shfl_sync(ALL_LANES, mine, 0));
  const float weight = lane_index() < args.routing.top_k ? expf(value_of(mine) - peak) : 0.0f;
  float mass = weight;
  if (!args.renormalize) {
    mass = 0.0f;
    for (int expert = lane_index(); expert < args.routing.expert_count; expert += WARP) mass += expf(keys[expert] - peak);
  }
  return weight / reduce_lanes(mass, Sum());
}

DEVICE float sigmoid_weight(const RouteArgs& args, const float* scores, Rank mine) {
  const float weight = lane_index() < args.routing.top_k ? output_of(args, scores, index_of(mine)) : 0.0f;
  return args.renormalize ? weight / (reduce_lanes(weight, Sum()) + 1e-20f) : weight;  // all may be 0
}

// A warp routes one token, and lane r keeps its r-th expert.
DEVICE void route_token(const RouteArgs& args, int token) {
  const Routing& r = args.routing;
  const int lane = lane_index(), assignment = token * r.top_k + lane;
  if (args.positions[token] < 0) {
    if (lane < r.top_k) r.experts[assignment] = -1;
    return;
  }
  const float* scores = args.scores + (Offset)token * args.stride;
  const float* keys = keys_of(args, scores, token);
  Rank last = ~0ull, mine = 0;
  for (int rank = 0; rank < r.top_k; rank++) {
    Rank best = 0;
    for (int expert = lane; expert < r.expert_count; expert += WARP) {
      const Rank candidate = rank_of(keys[expert], expert);
      if (candidate < last && candidate > best) best = candidate;
    }
    last = reduce_lanes(best, Max());
    if (lane == rank) mine = last;
  }
  const float weight = args.sigmoid ? sigmoid_weight(args, scores, mine) : softmax_weight(args, keys, mine);
  if (lane < r.top_k) {
    r.experts[assignment] = index_of(mine);
    r.weights[assignment] = args.scales ? weight * args.scales[index_of(mine)] : weight;
  }
}

constexpr int GROUP_THREADS = 1024;

// for_each_assignment shares the assignments to held experts out over the block. A thread reads
// several experts before it visits any, so that it waits for memory only once.
template <class Visit>
DEVICE void for_each_assignment(const RouteArgs& args, Visit visit) {
  constexpr int AT_ONCE = 8;
  const int count = args.tokens * args.routing.top_k;
  for (int first = threadIdx.x; first < count; first += AT_ONCE * GROUP_THREADS) {
    int experts[AT_ONCE];
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) {
      const int assignment = first + i * GROUP_THREADS;
      experts[i] = assignment < count ? args.routing.experts[assignment] - args.first_held : -1;
    }
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) {
      if (experts[i] >= 0 && experts[i] < args.held) visit(first + i * GROUP_THREADS, experts[i]);
    }
  }
}

// sum_before adds up x over the lanes before this one.
DEVICE int sum_before(int x) {
  int sum = x;
#pragma unroll
  for (int distance = 1; distance < WARP; distance *= 2) {
    const int earlier = __shfl_sync(ALL_LANES, sum, max(lane_index() - distance, 0));
    if (lane_index() >= distance) sum += earlier;
  }
  return sum - x;
}

// cut_tiles writes the tiles, and replaces each expert's count by its first place in the order.
// One warp runs it, and a lane has a run of experts.
DEVICE void cut_tiles(const Routing& r, int* counts) {
  const int run = (r.expert_count + WARP - 1) / WARP;
  const int from = lane_index() * run, to = min(from + run, r.expert_count);
  int rows = 0, tiles = 0;
  for (int expert = from; expert < to; expert++) {
    rows += counts[expert];
    tiles += (counts[expert] + r.tile_rows - 1) / r.tile_rows;
  }
  int first = sum_before(rows), tile = sum_before(tiles);
  for (int expert = from; expert < to; expert++) {
    const int count = counts[expert];
#pragma unroll 1
    for (int done = 0; done < count; done += r.tile_rows) {
      r.tiles[tile++] = ExpertTile{expert, first + done, min(r.tile_rows, count - done)};
    }
    counts[expert] = first;
    first += count;
  }
  const int used = __shfl_sync(ALL_LANES, tile, WARP - 1);
  for (int spare = used + lane_index(); spare < r.tile_count; spare += WARP) r.tiles[spare] = ExpertTile{};
}

// One block sorts the assignments by counting. It needs an int of shared memory for each expert.
DEVICE void group(const RouteArgs& args) {
  const Routing& r = args.routing;
  int* counts = (int*)shared_memory();
  for (int expert = threadIdx.x; expert < r.expert_count; expert += GROUP_THREADS) counts[expert] = 0;
  __syncthreads();  // route_and_group's experts become visible here too
  for_each_assignment(args, [&](int, int expert) { atomicAdd(&counts[expert], 1); });
  __syncthreads();
  if (warp_index() == 0) cut_tiles(r, counts);
  __syncthreads();
  for_each_assignment(args, [&](int assignment, int expert) {
    const int place = atomicAdd(&counts[expert], 1);
    r.order[place] = assignment;
    r.tokens[place] = assignment / r.top_k;
  });
}

KERNEL(route, WARP, RouteArgs) { route_token(args, blockIdx.x); }

KERNEL(group_by_expert, GROUP_THREADS, RouteArgs) { group(args); }

// route_and_group saves a launch where the block has a warp for every token.
KERNEL(route_and_group, GROUP_THREADS, RouteArgs) {
  if (warp_index() < args.tokens) route_token(args, warp_index());
  group(args);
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
