// What the kernels of recurrent layers share. Include common.cuh first.
//
// A slot keeps S at the start of a block, and the raw inputs of the tokens since. Every step computes
// its blocks from their first token on, so decoding runs the very instructions of prefill, and a
// token's bits cannot depend on where a step began.

constexpr int BLOCK = 16;  // positions
constexpr int MAX_CONV_WIDTH = 4;
constexpr int WARPS = 4, THREADS = WARPS * WARP;
constexpr int KEY_PITCH = KEY_DIM + CHUNK;

// A Run is new tokens of one sequence. Its blocks have places in the work memory, side by side.
struct Run {
  int row;         // of the first new token
  int start, end;  // positions; end is 0 in a graph's padding
  int base;        // of the slot that it starts from
  int from, slot;
  int first_place;

  DEVICE int blocks() const { return (end - base + BLOCK - 1) / BLOCK; }
};

struct Place {
  int run;       // negative if the place is empty
  int snapshot;  // the slot that gets the state before the block, or negative
};

// Coefficients are all that one value head needs of a block's decays and rates. With the
// block's tokens as the rows of Q, K and V, none of them normalized:
//
//   U   = solve (V - key_decay * K S), or V under Mamba-2
//   out = query_decay * Q S + mix U
//   S   = block_decay * S + K' (carry * U)
struct alignas(16) Coefficients {
  Element solve[BLOCK][BLOCK], mix[BLOCK][BLOCK];  // lower triangles
  float key_decay[BLOCK], query_decay[BLOCK], carry[BLOCK];
  float block_decay;
  int snapshot;  // that of the Place
};

struct RecurArgs {
  const Run* runs;
  const Place* places;
  const int* positions;        // by row; negative in a graph's padding
  Element* convolved;          // [place, key head, BLOCK, channels]
  Coefficients* coefficients;  // [place, value head]
  char* slots;                 // of the layer
  Element* dst;
  const Element* inputs;
  const void* rates;
  // The weights and the rates are those of all ranks.
  const float *conv, *conv_bias, *log_decay, *step_bias, *skip, *norm;
  int first_head, heads, all_heads;  // key heads
  int group;                         // value heads for each key head
  int value_dim, conv_width, head_bytes;
  int rates_stride, rates_are_float;
  int delta;  // the gated delta rule, and not Mamba-2
  float min_step, max_step, epsilon;

  DEVICE int values() const { return group * value_dim; }
  DEVICE int channels() const { return 2 * KEY_DIM + values(); }

  DEVICE const Element* inputs_of(int row, int head) const {
    return inputs + ((Offset)row * heads + head) * (channels() + values());
  }

  DEVICE Element* convolved_of(int place, int head) const {
    return convolved + ((Offset)place * heads + head) * BLOCK * channels();
  }

  DEVICE Coefficients* coefficients_of(int place, int head) const {
    return coefficients + ((Offset)place * heads + head) * group;
  }

  // A key head's part of a slot has the following, in this order. It travels between workers as it is.

  // state is S, in tiles of 16 value columns, each in the order of a warp's accumulators.
  DEVICE float* state(int slot, int head) const { return (float*)(slots + ((Offset)slot * heads + head) * head_bytes); }

  // kept_rates are [BLOCK, a or b, group].
  DEVICE float* kept_rates(int slot, int head) const { return state(slot, head) + KEY_DIM * values(); }

  // kept_inputs are those of the token at an offset from the base, which is above -conv_width.
  DEVICE Element* kept_inputs(int slot, int head, int offset) const {
    return (Element*)(kept_rates(slot, head) + BLOCK * 2 * group) + (conv_width - 1 + offset) * channels();
  }

  // inputs_at finds the convolution's inputs for a position, whether it is new or kept.
  DEVICE const Element* inputs_at(const Run& run, int head, int position) const {
    if (position < run.start) return kept_inputs(run.from, head, position - run.base);
    return inputs_of(run.row + position - run.start, head);
  }

  // rate_at does the same for a, which is rate 0, or b, of one member of the key head's group.
  DEVICE float rate_at(const Run& run, int head, int position, int rate, int member) const {
    if (position < run.start) return kept_rates(run.from, head)[((position - run.base) * 2 + rate) * group + member];
    const Offset at = (Offset)(run.row + position - run.start) * rates_stride + (rate * all_heads + first_head + head) * group + member;
    return rates_are_float ? ((const float*)rates)[at] : widen(((const Element*)rates)[at]);
  }
};

DEVICE float logistic(float x) { return 1.0f / (1.0f + exp2_fast(-x * LOG2_E)); }
DEVICE Float2 widen_pair(unsigned pair) { return {widen((Element)pair), widen((Element)(pair >> 16))}; }
