// Recurrent layers, for one KEY_DIM: prepare_blocks, then a scan, then finish_rows.
#include "common.cuh"
#include "recurrence.cuh"
#include "blocks.cuh"
#include "scan.cuh"

// prepare_blocks works on a key head (y) of a place (z). Thread block 0 in x has q and k, and the others share out v.
KERNEL(prepare_blocks, RESIDENT(THREADS, 3), RecurArgs) {
  const Place place = args.places[blockIdx.z];
  if (place.run < 0) return;
  BlockSite site = {args.runs[place.run], (int)blockIdx.z, (int)blockIdx.y, 0, place.snapshot};
  site.first = site.run.base + (site.place - site.run.first_place) * BLOCK;
  if (blockIdx.x == 0) return prepare_keys(args, site);

  const int column = 2 * ((blockIdx.x - 1) * THREADS + threadIdx.x);
  unsigned outputs[BLOCK];
  if (column < args.values()) convolve(outputs, args, site, 2 * KEY_DIM + column);
}

#define SCAN_THREADS RESIDENT(THREADS, (KEY_DIM > 128 ? 2 : 3))

KERNEL(scan_delta, SCAN_THREADS, RecurArgs) { scan<true>(args); }
KERNEL(scan_mamba, SCAN_THREADS, RecurArgs) { scan<false>(args); }

// finish_rows gates and normalizes row x of dst in place. A warp has the columns of one norm.
KERNEL(finish_rows, THREADS, RecurArgs) {
  const int row = blockIdx.x, span = args.delta ? args.value_dim : args.values();
  const int first = (blockIdx.y * WARPS + warp_index()) * span, cols = args.heads * args.values();
  if (first >= cols) return;
  Element* dst = args.dst + (Offset)row * cols + first;
  if (args.positions[row] < 0) {  // no scan has written it
    for (int i = lane_index() * CHUNK; i < span; i += WARP * CHUNK) *(Chunk*)(dst + i) = Chunk{};
    return;
  }
  const Element* gates = args.inputs_of(row, first / args.values()) + args.channels() + first % args.values();
  const float* weights = args.norm + args.first_head * args.values() + first;

  float squares = 0.0f, x[CHUNK], z[CHUNK], weight[CHUNK];
  for (int i = lane_index() * CHUNK; i < span; i += WARP * CHUNK) {
    load_chunk(x, dst + i);
    if (!args.delta) load_chunk(z, gates + i);
#pragma unroll
    for (int j = 0; j < CHUNK; j++) {
      if (!args.delta) x[j] *= z[j] * logistic(z[j]);
      squares = fmaf(x[j], x[j], squares);
    }
  }
  const float scale = rsqrtf(reduce_lanes(squares, Sum()) / span + args.epsilon);
  for (int i = lane_index() * CHUNK; i < span; i += WARP * CHUNK) {
    load_chunk(x, dst + i);
    load_chunk(z, gates + i);
    load_chunk(weight, weights + i);
#pragma unroll
    for (int j = 0; j < CHUNK; j++) x[j] *= z[j] * logistic(z[j]) * scale * weight[j];
    store_chunk(dst + i, x);
  }
}
