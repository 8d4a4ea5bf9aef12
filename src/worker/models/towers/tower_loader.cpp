#include "worker/models/towers/tower_loader.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "common/checkpoint/matrices/composed_matrix.h"
#include "common/checkpoint/matrices/float_matrix.h"
#include "worker/models/rope.h"

namespace relight::models {
namespace {

int64_t elements_of(const checkpoint::Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

}  // namespace

template <typename T>
T TowerLoader::keep_failure(Result<T> result) {
  if (result) return *std::move(result);
  if (failure_) failure_ = result.error();
  return {};
}

const backend::Weight* TowerLoader::pack_tensor(const std::string& name,
                                                FunctionRef<Result<checkpoint::Source>()> open) {
  const checkpoint::Source source = keep_failure(sources_.record.source(name, open));
  if (source == nullptr) return nullptr;
  return keep_failure(
      sources_.backend.weights().load_matrix(name, *source, backend::WeightUse::kLinear));
}

const backend::Weight* TowerLoader::convolution(const std::string& module,
                                                const checkpoint::Shape& shape) {
  return pack_tensor(module, [&]() -> Result<checkpoint::Source> {
    StoredTensor weight = TRY(sources_.store->take_floats(module + ".weight", shape));
    weight.shape = {shape[0], elements_of(shape) / shape[0]};
    const checkpoint::Window all{.rows = {0, weight.shape[0]}, .columns = {0, weight.shape[1]}};
    const StoredTensor bias = TRY(sources_.store->take_floats(module + ".bias", {shape[0]}));
    return checkpoint::with_bias(checkpoint::float_matrix(weight, false, all, dtype_), bias, 0);
  });
}

const backend::Weight* TowerLoader::transposed(const std::string& name, int64_t inputs,
                                               int64_t outputs) {
  return pack_tensor(name, [&]() -> Result<checkpoint::Source> {
    const StoredTensor weight = TRY(sources_.store->take_floats(name, {inputs, outputs}));
    return checkpoint::float_matrix(weight, true, {.rows = {0, outputs}, .columns = {0, inputs}},
                                    dtype_);
  });
}

std::span<const float> TowerLoader::host_table(const std::string& name,
                                               const checkpoint::Shape& shape) {
  return keep_failure([&]() -> Result<std::span<const float>> {
    StoredTensor tensor;  // Without a store, an earlier worker has filled the table.
    if (sources_.store != nullptr) tensor = TRY(sources_.store->take_floats(name, shape));
    const size_t size = elements_of(shape);
    const auto fill = [&](std::span<std::byte> bytes) {
      to_floats(tensor.dtype, tensor.bytes.data(), {reinterpret_cast<float*>(bytes.data()), size});
    };
    Mapping table = TRY(find_or_fill(sources_.vault, name, size * sizeof(float), fill));
    const std::byte* start = sources_.tables.emplace_back(std::move(table)).bytes().data();
    return std::span(reinterpret_cast<const float*>(start), size);
  }());
}

float TowerLoader::constant(const std::string& name) {
  return keep_failure(sources_.record.number(name, [&]() -> Result<float> {
    const StoredTensor tensor = TRY(sources_.store->take(name));
    if (elements_of(tensor.shape) != 1) return sources_.store->complain(name, "is not one number");
    float value = 0;
    to_floats(tensor.dtype, tensor.bytes.data(), {&value, 1});
    return value;
  }));
}

backend::Rope TowerLoader::axial_rope(int32_t head_size, double default_theta, bool across_first) {
  const Fields parameters = fields().object("rope_parameters");
  const std::string type = parameters.text("rope_type", "axial");
  if (type != "axial" && type != "default") parameters.reject("rope_type", "it must be axial");
  if (head_size % 4 != 0) {
    fields().reject("hidden_size", "a head's size must be a multiple of 4");
    return {};
  }
  const checkpoint::RopeConfig one_axis{.dimensions = head_size / 2,
                                        .theta = parameters.positive("rope_theta", default_theta)};
  const int64_t quarter = head_size / 4;
  // Each axis has the same cosines, and the same sines.
  const auto fill_table = [&](std::span<float> table) {
    std::vector<float> halves(table.size() / 2);
    fill_rope_table(one_axis, halves);
    for (int64_t run = 0; run < std::ssize(table) / quarter; ++run) {
      std::copy_n(&halves[run / 2 * quarter], quarter, &table[run * quarter]);
    }
  };
  const auto fill_axes = [&](std::span<float> axes) {
    std::ranges::fill(axes.first(quarter), across_first ? 2 : 1);
    std::ranges::fill(axes.last(quarter), across_first ? 1 : 2);
  };
  backend::WeightStorage& weights = sources_.backend.weights();
  const int64_t positions = int64_t{shape_.longest_side} * shape_.merge;
  return {.table = keep_failure(weights.load_vector("rope", positions * head_size, fill_table)),
          .dimensions = head_size,
          .axes = keep_failure(weights.load_vector("rope axes", 2 * quarter, fill_axes))};
}

TowerBuffers TowerLoader::allocate(int64_t narrow, int64_t wide) {
  const int32_t width = shape_.patch_width;
  const int64_t for_tokens = ceil_div(shape_.token_width, shape_.merge * shape_.merge);
  return buffers_ = {.stream = scratch("stream", width),
                     .hidden = scratch("hidden", width),
                     .narrow = scratch("narrow", std::max<int64_t>(narrow, width)),
                     .wide = scratch("wide", std::max(wide, for_tokens))};
}

Result<void> TowerLoader::finish() {
  TRY(status());
  TRY(failure_);
  const backend::CacheNeeds needs{.encoder = heads_};
  return sources_.backend.finish_loading({&needs, 1});
}

}  // namespace relight::models
