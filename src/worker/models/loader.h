#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/checkpoint/model_config.h"
#include "common/checkpoint/tensor_store.h"
#include "worker/backend/backend.h"
#include "worker/models/adapters.h"
#include "worker/models/model.h"
#include "worker/models/projection.h"

namespace relight::models {

enum class NormKind : uint8_t {
  kRms,
  kRmsPlusOne,  // Gemma stores each scale less one.
  kLayer,
};

// Activations that every layer uses in turn.
enum class Scratch : uint8_t { kQkv, kHeads, kWide };

// Turns a checkpoint's tensors into a back end's handles.
//
// A model is built twice. First the loader has no back end, and only checks every tensor of every
// stage, so that a bad checkpoint fails before any of it is packed. The first failure is kept for
// `status`, and handles are null from then on, as they are without a back end.
class Loader {
 public:
  // The rows of each in turn.
  using Parts = std::vector<Projection>;

  Loader(const checkpoint::ModelConfig& config, const LoadOptions& options,
         checkpoint::TensorStore& store, AdapterTargets& targets, backend::Backend* backend);

  const checkpoint::ModelConfig& config() const { return config_; }
  Rank rank() const { return {options_.tensor_rank, options_.tensor_ranks}; }
  Range stage_layers() const;
  bool is_first_stage() const { return stage_layers().begin == 0; }
  bool is_last_stage() const { return stage_layers().end == std::ssize(config_.layers); }

  // The classes of transformers put one of several prefixes before the names of a model's body.
  // Returns the one under which this checkpoint has `landmark`, or else the first.
  std::string find_root(std::initializer_list<std::string_view> roots, std::string_view landmark);
  bool has(std::string_view module) const { return store_.contains_module(module); }
  // For a module that checkpoints may hold and that serving has no use for.
  void ignore(std::string_view module);

  // A matrix that --quantization and adapters apply to.
  const backend::Weight* linear(const Parts& parts,
                                backend::WeightUse use = backend::WeightUse::kLinear);
  // One that --quantization alone applies to, and one such for each expert.
  const backend::Weight* shared_expert(const Parts& parts, backend::WeightUse use);
  const backend::Weight* experts(const std::vector<Parts>& experts, backend::WeightUse use);
  // One that neither applies to.
  const backend::Weight* router(const Projection& projection);
  // This rank's share of a matrix with a row for each token.
  const backend::Weight* token_table(const std::string& module, backend::WeightUse use);
  // With the first row of the module `addend`, if one is named, added to every row.
  const backend::Weight* position_table(const std::string& module, const std::string& addend = {});

  backend::Norm norm(const std::string& module, NormKind kind, int32_t size);
  backend::Norm norm(const std::string& module, NormKind kind = NormKind::kRms) {
    return norm(module, kind, config_.hidden_size);
  }
  backend::Rope rope(int32_t layer);
  // The largest value in those of these tensors that exist, or 1.
  float optional_scale(const std::vector<std::string>& names);
  backend::Activations scratch(Scratch purpose, int64_t width);

  void report_progress(double share) const;
  Result<void> status() const { return status_; }

 private:
  // Runs `load` unless something has failed, and keeps its failure.
  template <typename T, typename Load>
  T attempt(Load load);

  Result<checkpoint::Source> open(const Projection& part, Encoding quantize_to);
  Result<checkpoint::Source> open(const Parts& parts, Encoding quantize_to);
  Result<std::vector<checkpoint::Source>> open_experts(std::vector<Parts> experts);
  Result<backend::Weight*> pack(const std::string& name, const MatrixSource& source,
                                backend::WeightUse use);
  backend::Weight* matrix(const Parts& parts, backend::WeightUse use, Encoding quantize_to);
  backend::Vector vector(const std::string& name, int32_t size, float offset);

  const checkpoint::ModelConfig& config_;
  const LoadOptions& options_;
  checkpoint::TensorStore& store_;
  AdapterTargets& targets_;
  backend::Backend* backend_;

  Result<void> status_;
  std::map<std::string, backend::Vector> rope_tables_;
  std::map<std::pair<Scratch, int64_t>, backend::Activations> scratch_;
};

}  // namespace relight::models
