// The sequential part of a recurrent layer. Include recurrence.cuh first.
//
// Value columns do not affect each other, so a warp takes 16 of them through all of a run's blocks. It keeps
// their part of S, transposed, in float32 accumulators, and only rounds it to use it as an operand.
// Accumulator rows r and r + 8 are columns 2r and 2r + 1, so that a lane reads and writes whole words.

constexpr int TILE = 16;  // value columns
constexpr int STAGES = 3;
constexpr int VALUE_PITCH = WARPS * TILE + CHUNK;

// A Stage is one block in shared memory.
struct Stage {
  Element rows[2][BLOCK][KEY_PITCH];  // q, then k
  Element values[BLOCK][VALUE_PITCH];
  Coefficients coefficients[WARPS];
};

// fetch starts the copies of a stage. member is this warp's value head within the group.
DEVICE void fetch(Stage& stage, const RecurArgs& args, int place, int head, int member) {
  constexpr int KEY_CHUNKS = KEY_DIM / CHUNK, THREADS_OF_ROW = THREADS / BLOCK;
  const int t = threadIdx.x / THREADS_OF_ROW, own = threadIdx.x % THREADS_OF_ROW;
  const Element* row = args.convolved_of(place, head) + t * args.channels();
#pragma unroll
  for (int first = 0; first < 2 * KEY_CHUNKS; first += THREADS_OF_ROW) {
    const int chunk = first + own;
    if (chunk < 2 * KEY_CHUNKS) copy_async(&stage.rows[chunk / KEY_CHUNKS][t][chunk % KEY_CHUNKS * CHUNK], row + chunk * CHUNK, true);
  }
  const int column = blockIdx.x * WARPS * TILE + own * CHUNK;
  if (column < args.values()) copy_async(&stage.values[t][own * CHUNK], row + 2 * KEY_DIM + column, true);

  constexpr int CHUNKS = sizeof(Coefficients) / sizeof(Chunk);
  const Chunk* from = (const Chunk*)(args.coefficients_of(place, head) + member);
#pragma unroll
  for (int first = 0; first < CHUNKS; first += WARP) {
    const int chunk = first + lane_index();
    const bool unused = first == 0 && !args.delta;  // solve
    if (chunk < CHUNKS && !unused) copy_async((Chunk*)&stage.coefficients[warp_index()] + chunk, from + chunk, true);
  }
}

// A Square is 16 value columns by a block's tokens, in accumulators.
struct Square {
  float at[2][4] = {};

  // token is that of at[n][i].
  static DEVICE int token(int n, int i) { return 8 * n + fragment_column() + i % 2; }

  DEVICE void add_product(const unsigned (&a)[4], const unsigned (&b)[4]) {
    mma(at[0], a, b[0], b[1]);
    mma(at[1], a, b[2], b[3]);
  }

  DEVICE void scale(const float (&by_token)[BLOCK]) {
#pragma unroll
    for (int i = 0; i < 8; i++) at[i / 4][i % 4] *= by_token[token(i / 4, i % 4)];
  }
};

// to_operand rounds two neighbouring accumulators to an A operand.
DEVICE void to_operand(unsigned (&a)[4], const float (&left)[4], const float (&right)[4]) {
  a[0] = pack(left[0], left[1]), a[1] = pack(left[2], left[3]);
  a[2] = pack(right[0], right[1]), a[3] = pack(right[2], right[3]);
}

// add_triangle adds x times the transpose of a triangle to sum.
DEVICE void add_triangle(Square& sum, const Square& x, const Element (&triangle)[BLOCK][BLOCK]) {
  unsigned a[4], b[4];
  to_operand(a, x.at[0], x.at[1]);
  load_b<BLOCK>(b, triangle[0]);
  sum.add_product(a, b);
}

// A StateTile is a warp's part of S.
struct StateTile {
  float at[KEY_DIM / 8][4] = {};

  DEVICE void load(const float* tile) {
#pragma unroll
    for (int n = 0; n < KEY_DIM / 8; n++) {
      const Float4 x = ((const Float4*)tile)[n * WARP + lane_index()];
      at[n][0] = x.at[0], at[n][1] = x.at[1], at[n][2] = x.at[2], at[n][3] = x.at[3];
    }
  }

  DEVICE void store(float* tile) const {
#pragma unroll
    for (int n = 0; n < KEY_DIM / 8; n++) ((Float4*)tile)[n * WARP + lane_index()] = Float4{{at[n][0], at[n][1], at[n][2], at[n][3]}};
  }

  // read finds a block's U and outputs.
  template <bool DELTA>
  DEVICE void read(Square& u, Square& out, const Stage& stage) const {
    const Coefficients& c = stage.coefficients[warp_index()];
    Square recalled, v;
#pragma unroll
    for (int k = 0; k < KEY_DIM; k += 16) {
      unsigned a[4], b[4];
      to_operand(a, at[k / 8], at[k / 8 + 1]);
      if constexpr (DELTA) {
        load_b<KEY_PITCH>(b, &stage.rows[1][0][k]);
        recalled.add_product(a, b);
      }
      load_b<KEY_PITCH>(b, &stage.rows[0][0][k]);
      out.add_product(a, b);
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const int n = i / 2, odd = i % 2, t = Square::token(n, odd);
      const Float2 pair = widen_pair(*(const unsigned*)&stage.values[t][warp_index() * TILE + 2 * fragment_row(0)]);
      v.at[n][odd] = DELTA ? fmaf(-c.key_decay[t], recalled.at[n][odd], pair.x) : pair.x;
      v.at[n][odd + 2] = DELTA ? fmaf(-c.key_decay[t], recalled.at[n][odd + 2], pair.y) : pair.y;
    }
    if constexpr (DELTA) {
      add_triangle(u, v, c.solve);
    } else {
      u = v;
    }
    out.scale(c.query_decay);
    add_triangle(out, u, c.mix);
  }

  // advance moves S past a whole block.
  DEVICE void advance(Square u, const Stage& stage) {
    const Coefficients& c = stage.coefficients[warp_index()];
    const float decay = c.block_decay;
    unsigned a[4], b[4];
    u.scale(c.carry);
    to_operand(a, u.at[0], u.at[1]);
#pragma unroll
    for (int n = 0; n < KEY_DIM / 8; n += 2) {
#pragma unroll
      for (int i = 0; i < 8; i++) at[n + i / 4][i % 4] *= decay;
      load_b_transposed<KEY_PITCH>(b, &stage.rows[1][0][8 * n]);
      mma(at[n], a, b[0], b[1]);
      mma(at[n + 1], a, b[2], b[3]);
    }
  }
};

// keep_inputs leaves in the run's slot what the next step needs of its last block, which starts at base.
// The thread blocks of a key head share the work. A thread takes its channels in rising order of
// position, so it reads a kept row before it overwrites it.
DEVICE void keep_inputs(const RecurArgs& args, const Run& run, int head, int base) {
  const int thread = blockIdx.x * THREADS + threadIdx.x, threads = gridDim.x * THREADS;
  const int first = base == run.base && run.from == run.slot ? run.start : max(0, base + 1 - args.conv_width);
  for (int channel = thread * CHUNK; channel < args.channels(); channel += threads * CHUNK) {
#pragma unroll 1
    for (int position = first; position < run.end; position++) {
      *(Chunk*)(args.kept_inputs(run.slot, head, position - base) + channel) = *(const Chunk*)(args.inputs_at(run, head, position) + channel);
    }
  }
  const int first_new = max(base, run.start), rates = args.delta ? 2 : 1;
  for (int i = thread; i < (run.end - first_new) * rates * args.group; i += threads) {
    const int member = i % args.group, rate = i / args.group % rates, position = first_new + i / args.group / rates;
    args.kept_rates(run.slot, head)[((position - base) * 2 + rate) * args.group + member] = args.rate_at(run, head, position, rate, member);
  }
}

// write_outputs stores those of a block's outputs that are of new tokens.
DEVICE void write_outputs(const RecurArgs& args, const Run& run, const Square& out, int first, int column) {
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const int n = i / 2, odd = i % 2, position = first + Square::token(n, odd);
    Element* dst = args.dst + (Offset)(run.row + position - run.start) * (args.heads * args.values()) + column + 2 * fragment_row(0);
    if (position >= run.start && position < run.end) *(unsigned*)dst = pack(out.at[n][odd], out.at[n][odd + 2]);
  }
}

// scan takes 64 value columns (x) of a key head (y) through a run (z).
template <bool DELTA>
DEVICE void scan(const RecurArgs& args) {
  const Run run = args.runs[blockIdx.z];
  if (run.end == 0) return;
  const int head = blockIdx.y, blocks = run.blocks(), column = (blockIdx.x * WARPS + warp_index()) * TILE;
  const bool has_columns = column < args.values();  // a warp without any still fetches
  const int member = has_columns ? column / args.value_dim : 0;
  Stage* stages = (Stage*)shared_memory();
  const auto prefetch = [&](int block) {
    if (block < blocks) fetch(stages[block % STAGES], args, run.first_place + block, head, member);
    commit_copies();
  };
  const auto tile_in = [&](int slot) { return args.state(slot, head) + column * KEY_DIM; };

  StateTile state;  // zero at base 0, where a slot's is neither read nor written
  if (has_columns && run.base > 0) state.load(tile_in(run.from));
#pragma unroll 1
  for (int block = 0; block < STAGES - 1; block++) prefetch(block);
  keep_inputs(args, run, head, run.base + (blocks - 1) * BLOCK);

#pragma unroll 1
  for (int block = 0; block < blocks; block++) {
    await_copies<STAGES - 2>();
    __syncthreads();
    prefetch(block + STAGES - 1);
    if (!has_columns) continue;

    const Stage& stage = stages[block % STAGES];
    const int first = run.base + block * BLOCK, snapshot = stage.coefficients[warp_index()].snapshot;
    const bool last = block == blocks - 1;
    if (snapshot >= 0) state.store(tile_in(snapshot));
    if (last && first > 0 && (block > 0 || run.from != run.slot)) state.store(tile_in(run.slot));

    Square u, out;
    state.read<DELTA>(u, out, stage);
    write_outputs(args, run, out, first, head * args.values() + column);
    if (!last) state.advance(u, stage);
  }
}
