#pragma once

// The inner loops of the recurrent operations. Each takes one tile of a state through some rows.

#include <cstdint>

namespace relight::backend::cpu {

struct TileRun {
  const float* from = nullptr;  // The tile before the first row. It may be `to`.
  float* to = nullptr;
  const float* next = nullptr;  // If not null, a tile that is fetched meanwhile.
  int32_t rows = 0;
  int32_t columns = 0;  // How many of the tile's exist.

  // Both point at the first row and the tile's first column.
  const float* in = nullptr;
  float* out = nullptr;
  int64_t in_stride = 0;
  int64_t out_stride = 0;

  // If not null, the run is one row and `to` is in the cache, so the kernel writes it as
  // StateKernels::store would, and puts here what that would return. Only a scan is asked to.
  uint32_t* checksum = nullptr;
};

// A tile is [taps - 1, kTileChannels].
struct ConvolutionTask {
  TileRun run;
  const float* weights = nullptr;  // These two start at the tile's first channel too.
  const float* bias = nullptr;
  int32_t channels = 0;
  int32_t taps = 0;
  bool gated = false;
};

// What one position does to one head's state.
struct HeadStep {
  float decay = 0;
  float strength = 0;  // Of what it writes.
};

// A tile is [key_size, kTileColumns]. The run's inputs are the values.
struct ScanTask {
  TileRun run;
  const float* queries = nullptr;  // Both have the stride of the values.
  const float* keys = nullptr;
  int32_t key_size = 0;
  const HeadStep* steps = nullptr;
  int64_t steps_stride = 0;
  float skip = 0;
};

struct RecurrentKernels {
  void (*convolve)(const ConvolutionTask& task) = nullptr;
  void (*scan_delta)(const ScanTask& task) = nullptr;
  void (*scan_mamba)(const ScanTask& task) = nullptr;
  // Of the values, each times silu(its gate) if there are gates.
  float (*sum_of_squares)(const float* values, const float* gates, int64_t size) = nullptr;
  // values = values × silu(gates) × scale × factor
  void (*gate_and_scale)(float* values, const float* gates, const float* scale, float factor,
                         int64_t size) = nullptr;
};

}  // namespace relight::backend::cpu
