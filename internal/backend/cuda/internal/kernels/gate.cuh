// The activations, and the gate of a feed-forward layer, for dense layers and for experts. Include common.cuh first.

// These are the values of Activation in the package backend.
constexpr int SILU = 0, GELU_TANH = 1, RELU_SQUARED = 2, SIGMOID = 3;

DEVICE float times_sigmoid(float x, float z) { return x / (1.0f + exp2_fast(-z * LOG2_E)); }

// GELU is x * sigmoid(z) too, since (1 + tanh(u)) / 2 = sigmoid(2u).
DEVICE float activate(float x, int activation) {
  if (activation == RELU_SQUARED) return x < 0.0f ? 0.0f : x * x;
  const float z = activation == GELU_TANH ? 1.5957691216057308f * fmaf(0.044715f * x * x, x, x) : x;
  return times_sigmoid(activation == SIGMOID ? 1.0f : x, z);
}

DEVICE void gate_chunk(float (&x)[CHUNK], const float (&up)[CHUNK], int activation) {
#pragma unroll
  for (int i = 0; i < CHUNK; i++) x[i] = activate(x[i], activation) * up[i];
}

DEVICE void add_chunk(float (&x)[CHUNK], const float* p) {
  float more[CHUNK];
  load_chunk(more, p);
#pragma unroll
  for (int i = 0; i < CHUNK; i++) x[i] += more[i];
}

// Epilogue is what follows an expert's product. The zero value is nothing.
struct Epilogue {
  const float* bias;  // [expert, out]; if gated, [expert, gate and up, out]; may be null
  int gated;
  int activated;  // the activation applies, with or without a gate
  int activation;
  float limit, alpha;  // of ClampedGate in the package backend, unless limit is 0

  // apply finishes the chunk x at a column of an expert's out. If gated, load_up gets the chunk of ups.
  template <class Load>
  DEVICE void apply(float (&x)[CHUNK], int expert, int out, int column, Load load_up) const {
    const Offset biases = (Offset)expert * (gated ? 2 * out : out) + column;
    if (bias) add_chunk(x, bias + biases);
    if (!activated) return;
    float up[CHUNK];
#pragma unroll
    for (int i = 0; i < CHUNK; i++) up[i] = 1.0f;
    if (gated) load_up(up);
    if (gated && bias) add_chunk(up, bias + biases + out);
    if (limit == 0.0f) return gate_chunk(x, up, activation);
#pragma unroll
    for (int i = 0; i < CHUNK; i++) {
      const float g = x[i] > limit ? limit : x[i], u = up[i] > limit ? limit : up[i] < -limit ? -limit : up[i];
      x[i] = times_sigmoid(g, alpha * g) * (u + 1.0f);
    }
  }
};
