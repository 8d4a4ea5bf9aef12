#include "worker/backend/gpu/cuda/kernels/recurrent/state.cuh"

namespace relight::backend::cuda {
namespace {

// A warp for each tile of each check.
__global__ void check_states_kernel(int32_t* damaged, const BlockCheck* checks, StateMemory memory,
                                    const TileExtent* extents, int32_t tiles_per_block) {
  const BlockCheck check = checks[blockIdx.x];
  const TileExtent tile = extents[int64_t{check.part} * tiles_per_block + blockIdx.y];
  if (tile.floats == 0) return;
  const float* values = memory.values + check.block * memory.block_floats + tile.offset;
  uint32_t checksum = 0;
#pragma unroll 4
  for (int i = lane_index(); i < tile.floats; i += kWarp) checksum += hash_state(i, values[i]);
  checksum = warp_reduce(checksum, Sum{});
  const uint32_t stored = memory.checksums[check.block * memory.block_checksums + blockIdx.y];
  if (lane_index() == 0 && checksum != stored) damaged[blockIdx.x] = 1;
}

}  // namespace

void check_states(int32_t* damaged, const BlockCheck* checks, int32_t count,
                  const StateMemory& memory, const TileExtent* extents, int32_t tiles_per_block,
                  cudaStream_t stream) {
  launch(check_states_kernel, {dim3(count, tiles_per_block)}, stream, damaged, checks, memory,
         extents, tiles_per_block);
}

}  // namespace relight::backend::cuda
