// Sampling and log probabilities. A block has one row of logits.
//
// Probabilities are 40-bit fixed point, so their sums are exact in any order, and each cut is
// found by bisection: nothing is sorted and no memory is needed beside the row.
#include "common.cuh"

constexpr int THREADS = 1024;

typedef unsigned long long Mass;
constexpr float UNIT_MASS = 1099511627776.0f;  // 2^40, the weight of the highest logit

struct Adjustment {
  int token;
  float repetition, add;
  float original;  // set here
};

struct SampleRow {
  double draw;
  int first_adjustment, adjustments;
  int mask;  // offset in masks; negative for none
  float temperature;
  int top_k;
  float top_p, min_p;
  int forced;        // a token; negative for none
  int top_logprobs;  // negative for no logprobs at all
  int unused;
};

struct SampleArgs {
  Sampled* results;
  float* logits;
  const SampleRow* rows;
  Adjustment* adjustments;
  const unsigned* masks;
  int vocab, stride;
};

struct Logits {
  float* values;
  const unsigned* mask;  // may be null
  int vocab;

  // each visits this thread's share of the allowed tokens in [from, to). from is a multiple of 4.
  template <class Visit>
  DEVICE void each(int from, int to, Visit visit) const {
#pragma unroll 4
    for (int first = from + 4 * threadIdx.x; first < to; first += 4 * THREADS) {
      const Float4 four = *(const Float4*)(values + first);
      const unsigned allowed = mask ? mask[first / 32] >> first % 32 : 15;
#pragma unroll
      for (int i = 0; i < 4; i++) {
        if (first + i < to && (allowed >> i & 1)) visit(first + i, four.at[i]);
      }
    }
  }

  // reduce combines term(token, logit) over the allowed tokens in [from, to).
  template <class T, class Op, class Term>
  DEVICE T reduce(int from, int to, Op op, Term term) const {
    T result = 0;
    each(from, to, [&](int token, float x) { result = op(result, term(token, x)); });
    return reduce_block<THREADS>(result, op);
  }

  // best_below is the highest rank under limit, or 0 if there is none.
  DEVICE Rank best_below(Rank limit) const {
    return reduce<Rank>(0, vocab, Max(), [=](int token, float x) {
      const Rank rank = rank_of(x, token);
      return rank < limit ? rank : 0;
    });
  }

  // mass_from sums weight(logit) over the logits in [from, to) whose order key is at least cut.
  template <class Weight>
  DEVICE Mass mass_from(unsigned cut, int from, int to, Weight weight) const {
    return reduce<Mass>(from, to, Sum(), [=](int, float x) { return order_key(x) >= cut ? weight(x) : 0; });
  }
};

constexpr int LEADERS = 8;

// Leaders keeps each thread's highest logits in registers. Top-k and top-p take some fifty trial
// cuts, and a cut that keeps no more than a few hundred tokens then needs no pass over the row.
struct Leaders {
  const Logits& logits;
  unsigned keys[LEADERS] = {};  // highest first
  unsigned floor = ~0u;         // every key above it is in some thread's keys

  DEVICE void collect() {
    logits.each(0, logits.vocab, [&](int, float x) {
      unsigned key = order_key(x);
#pragma unroll
      for (int i = 0; i < LEADERS; i++) {
        const unsigned lower = min(keys[i], key);
        keys[i] = Max()(keys[i], key);
        key = lower;
      }
    });
    floor = reduce_block<THREADS>(keys[LEADERS - 1], Max());
  }

  // mass_from is that of the whole row.
  template <class Weight>
  DEVICE Mass mass_from(unsigned cut, Weight weight) const {
    if (cut <= floor) return logits.mass_from(cut, 0, logits.vocab, weight);
    Mass mass = 0;
#pragma unroll
    for (int i = 0; i < LEADERS; i++) {
      if (keys[i] >= cut) mass += weight(value_of((Rank)keys[i] << 32));
    }
    return reduce_block<THREADS>(mass, Sum());
  }

  // highest_cut is the highest key in [low, high] that keeps the needed mass, or else low.
  template <class Weight>
  DEVICE unsigned highest_cut(unsigned low, unsigned high, Mass needed, Weight weight) const {
    while (low < high) {
      const unsigned middle = low <= floor && floor < high ? floor + 1 : high - (high - low) / 2;
      if (mass_from(middle, weight) >= needed) {
        low = middle;
      } else {
        high = middle - 1;
      }
    }
    return low;
  }
};

constexpr Rank NO_LIMIT = ~0ull;

// report_top writes the highest log probabilities, and returns the log of the softmax's denominator.
DEVICE float report_top(const Logits& logits, int count, TokenLogprob* top) {
  Rank rank = logits.best_below(NO_LIMIT);
  const float peak = value_of(rank);
  const float mass = logits.reduce<float>(0, logits.vocab, Sum(), [=](int, float x) { return x == x ? expf(x - peak) : 0.0f; });
  const float log_total = peak + logf(mass);
  for (int i = 0; i < count; i++) {
    if (i > 0) rank = logits.best_below(rank);
    if (threadIdx.x == 0) top[i] = TokenLogprob{index_of(rank), value_of(rank) - log_total};
  }
  return log_total;
}

DEVICE void adjust(float* logits, Adjustment* adjustments, int count) {
  for (int i = threadIdx.x; i < count; i += THREADS) {
    Adjustment& a = adjustments[i];
    const float x = a.original = logits[a.token];
    logits[a.token] = (x > 0.0f ? x / a.repetition : x * a.repetition) + a.add;
  }
  __syncthreads();
}

// token_at is the token whose share covers target, when the kept tokens lie end to end.
template <class Weight>
DEVICE int token_at(const Logits& logits, unsigned cut, Mass target, Weight weight) {
  int from = 0, to = logits.vocab;
  while (to - from > 1) {
    // Loads start at multiples of 4, so the last four tokens are measured from their first.
    const int aligned = from / 4 * 4;
    const int middle = to - from > 4 ? from + (to - from + 7) / 8 * 4 : from + 1;
    const Mass before = logits.mass_from(cut, aligned, middle, weight);
    if (target < before) {
      to = middle;
      continue;
    }
    if (middle % 4 == 0) target -= before;
    from = middle;
  }
  return from;
}

DEVICE int choose(const Logits& logits, const SampleRow& row) {
  const Rank best = logits.best_below(NO_LIMIT);
  if (best == 0) return 0;  // the mask allows nothing
  const float peak = value_of(best);
  if (row.temperature == 0.0f || peak == minus_infinity()) return index_of(best);

  const float scale = LOG2_E / row.temperature;
  const auto share = [=](float x) { return x == peak ? 1.0f : x < peak ? exp2_fast((x - peak) * scale) : 0.0f; };
  const auto weight = [=](float x) { return (Mass)(share(x) * UNIT_MASS); };
  const float min_p = row.min_p;
  const auto kept_weight = [=](float x) { return share(x) >= min_p ? weight(x) : 0; };

  const unsigned top = order_key(peak);
  unsigned cut = min(top, order_key(peak - 41.0f / scale));  // lower logits have no weight
  const bool by_count = row.top_k > 0 && row.top_k < logits.vocab, by_mass = row.top_p < 1.0f;
  Leaders leaders = {logits};
  if (by_count || by_mass) leaders.collect();
  if (by_count) cut = leaders.highest_cut(cut, top, row.top_k, [](float) { return (Mass)1; });
  if (by_mass) {
    const double needed = (double)row.top_p * (double)leaders.mass_from(cut, weight);
    cut = leaders.highest_cut(cut, top, (Mass)ceil(needed), weight);
  }
  const Mass total = leaders.mass_from(cut, kept_weight);
  const Mass target = (Mass)(row.draw * (double)total);
  return token_at(logits, cut, target < total ? target : total - 1, kept_weight);
}

KERNEL(sample, THREADS, SampleArgs) {
  const SampleRow row = args.rows[blockIdx.x];
  Sampled& result = args.results[blockIdx.x];
  Adjustment* adjustments = args.adjustments + row.first_adjustment;
  Logits logits = {args.logits + (Offset)blockIdx.x * args.stride, nullptr, args.vocab};

  const bool logprobs = row.top_logprobs >= 0;
  const float log_total = logprobs ? report_top(logits, row.top_logprobs, result.top) : 0.0f;
  int token = row.forced;
  if (token < 0) {
    adjust(logits.values, adjustments, row.adjustments);
    if (row.mask >= 0) logits.mask = args.masks + row.mask;
    token = choose(logits, row);
    for (int i = threadIdx.x; i < row.adjustments; i += THREADS) logits.values[adjustments[i].token] = adjustments[i].original;
    __syncthreads();
  }
  if (threadIdx.x == 0) result.chosen = TokenLogprob{token, logprobs ? logits.values[token] - log_total : 0.0f};
}
