// What hopper.h says that its kernels do, as plain loops. It tests their callers, and says nothing
// of the kernels themselves.

#include "worker/backend/gpu/cuda/hopper/hopper.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "common/base/check.h"
#include "common/base/tensors/small_floats.h"
#include "tests/worker/backend/gpu/cuda/stand_in/runtime.h"

namespace relight::backend::cuda::hopper {
namespace {

using Floats = std::vector<float>;

Floats read_values(bool is_bf16, const void* data, int64_t first, int32_t count) {
  const auto* values = static_cast<const uint16_t*>(data) + first;
  RELIGHT_CHECK(reinterpret_cast<uintptr_t>(values) % 16 == 0);
  Floats floats(count);
  std::transform(values, values + count, floats.begin(), is_bf16 ? bf16_to_float : f16_to_float);
  return floats;
}

void write_value(bool is_bf16, void* data, int64_t index, float value) {
  value *= stand_in::error_factor();
  static_cast<uint16_t*>(data)[index] = is_bf16 ? float_to_bf16(value) : float_to_f16(value);
}

float dot_of(const Floats& a, const Floats& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0F);
}

cudaError_t enqueue_kernel(cudaStream_t stream, const std::function<void()>& kernel) {
  if (stand_in::capability() != 90) return cudaErrorNoKernelImageForDevice;
  ++stand_in::hopper_launches;
  stand_in::enqueue(stream, [kernel] { return kernel(), true; });
  return cudaSuccess;
}

void attend_with_head(const PagedLayer& layer, int32_t request, int32_t row, int32_t head) {
  const int32_t size = layer.head_size;
  const auto stored = [&](int32_t part, int32_t position) {
    const int64_t block = layer.pages[layer.page_starts[request] + position / layer.block_size];
    const int64_t kv_head = part * layer.kv_heads + head / (layer.heads / layer.kv_heads);
    const int64_t vector = kv_head * layer.block_size + position % layer.block_size;
    return read_values(layer.is_bf16, layer.blocks, block * layer.block_stride + vector * size,
                       size);
  };
  const Floats query =
      read_values(layer.is_bf16, layer.queries,
                  row * layer.row_stride + int64_t{head} * layer.head_stride, size);
  const int32_t end = layer.positions[request] + row - request + 1;
  double total = layer.sinks != nullptr ? std::exp(layer.sinks[head]) : 0;
  std::vector<double> sums(size);
  for (int32_t key = layer.window > 0 ? std::max(end - layer.window, 0) : 0; key < end; ++key) {
    const double weight = std::exp(double{layer.scale} * dot_of(query, stored(0, key)));
    const Floats value = stored(1, key);
    for (int32_t i = 0; i < size; ++i) sums[i] += weight * value[i];
    total += weight;
  }
  for (int32_t i = 0; i < size; ++i) {
    write_value(layer.is_bf16, layer.out, (int64_t{row} * layer.heads + head) * size + i,
                sums[i] / total);
  }
}

template <typename Weights>
void multiply_rows(const ProductCall& call, int32_t first, int32_t end, Weights weights_of) {
  RELIGHT_CHECK(call.inputs % 8 == 0 && call.outputs % 8 == 0 && call.out.stride % 8 == 0);
  std::vector<Floats> inputs;
  for (int32_t row = first; row < end; ++row) {
    inputs.push_back(read_values(call.is_bf16, call.in.data, row * call.in.stride, call.inputs));
  }
  for (int32_t output = 0; output < call.outputs && first < end; ++output) {
    const Floats weights = weights_of(output);
    for (int32_t row = first; row < end; ++row) {
      write_value(call.is_bf16, call.out.data, row * call.out.stride + output,
                  dot_of(inputs[row - first], weights));
    }
  }
}

}  // namespace

cudaError_t load_attention() { return cudaSuccess; }
cudaError_t load_products() { return cudaSuccess; }

cudaError_t attend(const PagedLayer& layer, const QueryTile* tiles, int32_t tile_count,
                   cudaStream_t stream) {
  RELIGHT_CHECK(attends(layer.head_size) && !layer.fp8_cache && layer.softcap == 0);
  return enqueue_kernel(stream, [=] {
    const int32_t size = query_tile(layer.head_size);
    for (const auto [request, index] : std::span(tiles, tile_count)) {
      for (int32_t i = index * size; i < std::min((index + 1) * size, layer.request_rows[request]);
           ++i) {
        for (int32_t head = 0; head < layer.heads; ++head) {
          attend_with_head(layer, request, request + i, head);
        }
      }
    }
  });
}

cudaError_t multiply_groups(const ProductCall& call, const RowGroup* groups, int32_t group_count,
                            cudaStream_t stream) {
  return enqueue_kernel(stream, [=] {
    for (const RowGroup& group : std::span(groups, group_count)) {
      multiply_rows(call, group.first, group.end, [&](int32_t row) {
        return read_values(call.is_bf16, group.weights.data, row * group.weights.stride,
                           call.inputs);
      });
    }
  });
}

cudaError_t multiply_mixed(const ProductCall& call, const FourBitMatrix& matrix, int32_t count,
                           cudaStream_t stream) {
  RELIGHT_CHECK(call.inputs % 64 == 0 && matrix.group_size % 64 == 0);
  return enqueue_kernel(stream, [=] {
    multiply_rows(call, 0, count, [&](int64_t row) {
      Floats weights(call.inputs);
      for (int32_t i = 0; i < call.inputs; ++i) {
        const auto pair = std::to_integer<int>(matrix.codes[(row * call.inputs + i) / 2]);
        const int64_t group = int64_t{i / matrix.group_size} * call.outputs + row;
        weights[i] = (pair >> (i % 2 * 4) & 15) * matrix.scales[group] + matrix.offsets[group];
      }
      return weights;
    });
  });
}

}  // namespace relight::backend::cuda::hopper
