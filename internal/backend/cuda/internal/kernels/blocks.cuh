// The part of a recurrent layer that does not depend on S, and so runs on all blocks at once.
// Include recurrence.cuh first.

// A BlockSite is one key head of one block of positions.
struct BlockSite {
  Run run;
  int place, head;
  int first;  // position
  int snapshot;
};

// convolve computes two neighbouring channels of a block, with zeros past the run's end, and writes
// them to the work memory. A snapshot gets the inputs before the block.
DEVICE void convolve(unsigned (&outputs)[BLOCK], const RecurArgs& args, const BlockSite& site, int channel) {
  constexpr int BEFORE = MAX_CONV_WIDTH - 1;
  unsigned inputs[BEFORE + BLOCK];
#pragma unroll
  for (int t = -BEFORE; t < BLOCK; t++) {
    const int position = site.first + t;
    const bool exists = t > -args.conv_width && position >= 0 && position < site.run.end;
    inputs[BEFORE + t] = exists ? *(const unsigned*)(args.inputs_at(site.run, site.head, position) + channel) : 0;
  }
  const int column = (args.first_head + site.head) * args.channels() + channel;
  const Float2 bias = args.conv_bias ? *(const Float2*)(args.conv_bias + column) : Float2{};
  Float2 taps[MAX_CONV_WIDTH];  // the token's own first
#pragma unroll
  for (int back = 0; back < MAX_CONV_WIDTH; back++) {
    const int tap = args.conv_width - 1 - back;
    taps[back] = tap >= 0 ? *(const Float2*)(args.conv + tap * args.all_heads * args.channels() + column) : Float2{};
  }
#pragma unroll
  for (int t = -BEFORE; t < 0; t++) {
    if (site.snapshot >= 0 && t > -args.conv_width) *(unsigned*)(args.kept_inputs(site.snapshot, site.head, t) + channel) = inputs[BEFORE + t];
  }

  Element* dst = args.convolved_of(site.place, site.head) + channel;
#pragma unroll
  for (int t = 0; t < BLOCK; t++) {
    outputs[t] = 0;
    if (site.first + t < site.run.end) {
      Float2 sum = bias;
#pragma unroll
      for (int back = 0; back < MAX_CONV_WIDTH; back++) {
        const Float2 x = widen_pair(inputs[BEFORE + t - back]);
        sum = {fmaf(taps[back].x, x.x, sum.x), fmaf(taps[back].y, x.y, sum.y)};
      }
      outputs[t] = pack(sum.x * logistic(sum.x), sum.y * logistic(sum.y));
    }
    *(unsigned*)(dst + t * args.channels()) = outputs[t];
  }
}

// Products is the shared memory of a block's q and k.
enum { QK, KK, QQ, PRODUCTS };
struct Products {
  Element rows[2][BLOCK][KEY_PITCH];  // q, then k
  float of[PRODUCTS][BLOCK][BLOCK];
};

// multiply_rows is a warp's work on one of the products.
DEVICE void multiply_rows(Products& products, int which) {
  float sums[2][4] = {};
#pragma unroll
  for (int k = 0; k < KEY_DIM; k += 16) {
    unsigned a[4], b[4];
    load_a<KEY_PITCH>(a, &products.rows[which == KK][0][k]);
    load_b<KEY_PITCH>(b, &products.rows[which != QQ][0][k]);
    mma(sums[0], a, b[0], b[1]);
    mma(sums[1], a, b[2], b[3]);
  }
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const int n = i / 2, h = i % 2;
    *(Float2*)&products.of[which][fragment_row(h)][8 * n + fragment_column()] = {sums[n][2 * h], sums[n][2 * h + 1]};
  }
}

// These are the factors that normalize a token's k and q under the delta rule.
DEVICE float key_scale(const Products& products, int t) { return rsqrtf(products.of[KK][t][t] + 1e-6f); }
DEVICE float query_scale(const Products& products, int t) { return rsqrtf((products.of[QQ][t][t] + 1e-6f) * KEY_DIM); }

// softplus keeps small results exact, by undoing the rounding of 1 + small.
DEVICE float softplus(float x) {
  const float small = expf(-fmaxf(x, -x)), sum = 1.0f + small;
  return fmaxf(x, 0.0f) + (sum == 1.0f ? small : logf(sum) * (small / (sum - 1.0f)));
}

// find_coefficients has half a warp for a value head. A thread has token s: its rates, and its column of each triangle.
// Both halves must come, so one may repeat the other's head, and then does not write.
template <bool DELTA>
DEVICE void find_coefficients(const RecurArgs& args, const BlockSite& site, const Products& products, int member, bool writes) {
  const int s = lane_index() % BLOCK, value_head = (args.first_head + site.head) * args.group + member;
  const auto rate = [&](int which) { return site.first + s < site.run.end ? args.rate_at(site.run, site.head, site.first + s, which, member) : 0.0f; };
  const auto of_token = [&](float x, int t) { return __shfl_sync(ALL_LANES, x, lane_index() - s + t); };

  float step = fmaxf(softplus(rate(0) + args.step_bias[value_head]), args.min_step);
  if (args.max_step > 0.0f && step > args.max_step) step = args.max_step;
  const float own_log = -expf(args.log_decay[value_head]) * step * LOG2_E;
  // Row s of U is u divided by this: the step under Mamba-2, and the size of k under the delta rule, where solve has it.
  const float weight = DELTA ? 1.0f : step;
  const float gain = DELTA ? logistic(rate(1)) * key_scale(products, s) : 0.0f;
  const float skip = DELTA ? 0.0f : args.skip[value_head];

  Coefficients& out = args.coefficients_of(site.place, site.head)[member];
  float log_until = 0.0f, log_since = 0.0f;  // the decays of the tokens up to s, and of those after it
  float decay, solved[BLOCK];                // solved leaves the decays out, since they cancel in the substitution
#pragma unroll
  for (int t = 0; t < BLOCK; t++) {
    const float log = of_token(own_log, t);
    log_until += t <= s ? log : 0.0f;
    log_since += t <= s ? 0.0f : log;
    decay = exp2_fast(log_since);
    float mix = products.of[QK][t][s] * decay * weight;
    if constexpr (DELTA) {
      float known = 0.0f;
#pragma unroll
      for (int earlier = 0; earlier < t; earlier++) known = fmaf(products.of[KK][t][earlier], solved[earlier], known);
      solved[t] = of_token(gain, t) * fmaf(-key_scale(products, t), known, t == s ? 1.0f : 0.0f);
      mix *= query_scale(products, t);
      if (writes) out.solve[t][s] = narrow(solved[t] * decay);
    }
    if (writes) out.mix[t][s] = narrow(t < s ? 0.0f : t == s ? mix + skip : mix);
  }
  if (!writes) return;
  const float since_start = exp2_fast(log_until);
  out.key_decay[s] = DELTA ? since_start * key_scale(products, s) : 0.0f;
  out.query_decay[s] = DELTA ? since_start * query_scale(products, s) : since_start;
  out.carry[s] = decay * weight;
  if (s == BLOCK - 1) out.block_decay = since_start, out.snapshot = site.snapshot;
}

// prepare_keys convolves q and k, and finds the coefficients of each of their value heads.
DEVICE void prepare_keys(const RecurArgs& args, const BlockSite& site) {
  Products& products = *(Products*)shared_memory();
  for (int channel = 2 * threadIdx.x; channel < 2 * KEY_DIM; channel += 2 * THREADS) {
    unsigned outputs[BLOCK];
    convolve(outputs, args, site, channel);
#pragma unroll
    for (int t = 0; t < BLOCK; t++) *(unsigned*)&products.rows[channel / KEY_DIM][t][channel % KEY_DIM] = outputs[t];
  }
  __syncthreads();
  if (warp_index() < (args.delta ? PRODUCTS : 1)) multiply_rows(products, warp_index());
  __syncthreads();
  for (int pair = 2 * warp_index(); pair < args.group; pair += 2 * WARPS) {
    const int member = pair + lane_index() / BLOCK;
    if (args.delta) {
      find_coefficients<true>(args, site, products, min(member, args.group - 1), member < args.group);
    } else {
      find_coefficients<false>(args, site, products, min(member, args.group - 1), member < args.group);
    }
  }
}
