#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>

#include "common/base/memory/host_memory.h"
#include "common/base/views.h"
#include "worker/models/loader.h"
#include "worker/models/towers/canvas.h"

namespace relight::models {

// A Loader whose fields are the vision_config's, with what only towers need. They are loaded in one
// pass, unsharded, and neither --quantization nor adapters apply to them.
class TowerLoader : public Loader {
 public:
  struct Sources {
    checkpoint::TensorStore* store;  // Null if the record is complete.
    LoadRecord& record;
    AdapterTargets& targets;
    Vault& vault;
    backend::Backend& backend;
    std::deque<Mapping>& tables;  // Keeps what `host_table` returns.
  };

  TowerLoader(const checkpoint::ModelConfig& config, const LoadOptions& options,
              const TowerShape& shape, const Sources& sources)
      : Loader(config, options, sources.store, sources.record, sources.targets, &sources.backend),
        shape_(shape),
        dtype_(options.dtype),
        sources_(sources) {}

  const TowerShape& shape() const { return shape_; }

  // A convolution whose stride is its size, as a matrix for patches.
  const backend::Weight* convolution(const std::string& module, const checkpoint::Shape& shape);
  // A bare tensor of [inputs, outputs].
  const backend::Weight* transposed(const std::string& name, int64_t inputs, int64_t outputs);
  // For the host to read. It is empty after a failure.
  std::span<const float> host_table(const std::string& name, const checkpoint::Shape& shape);
  // A tensor with no axes.
  float constant(const std::string& name);
  // The first half of the pairs turn with one of a patch's coordinates, and the rest with the
  // other.
  backend::Rope axial_rope(int32_t head_size, double default_theta, bool across_first);

  // Call it once. A row for each token fits `wide` at the tokens' width.
  TowerBuffers allocate(int64_t narrow, int64_t wide);
  void note_attention(const backend::Attention& attention) {
    heads_ = backend::KvShape::of(attention);
  }

  const TowerBuffers& buffers() const { return buffers_; }
  Result<void> finish();

 private:
  template <typename T>
  T keep_failure(Result<T> result);
  const backend::Weight* pack_tensor(const std::string& name,
                                     FunctionRef<Result<checkpoint::Source>()> open);

  TowerShape shape_;
  DType dtype_;
  Sources sources_;
  TowerBuffers buffers_;
  backend::KvShape heads_{.heads = 1, .kv_heads = 1, .head_size = 1};
  Result<void> failure_;
};

}  // namespace relight::models
