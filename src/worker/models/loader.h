#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/function_ref.h"
#include "common/checkpoint/configs/model_config.h"
#include "common/checkpoint/tensor_store.h"
#include "worker/backend/backend.h"
#include "worker/models/adapters/targets.h"
#include "worker/models/load_record.h"
#include "worker/models/model.h"
#include "worker/models/precision.h"
#include "worker/models/projection.h"

namespace relight::models {

using checkpoint::Fields;

enum class NormKind : uint8_t {
  kRms,
  kRmsPlusOne,  // Gemma stores each scale less one.
  kLayer,
  kUnbiasedLayer,
};

struct NormStyle {
  NormKind kind = NormKind::kRms;
  float epsilon = 0;
};

// A learned table of positions.
struct PositionTensors {
  std::string module;
  int32_t unused_rows = 0;  // Before those of the positions.
  std::string addend;       // If it names a table, that one's first row is added to every row.
  int32_t addend_rows = 0;
};

// Turns a checkpoint's tensors into a back end's handles.
//
// A model is built three times. A *survey* has no tensors: it checks the config, and learns what
// the front must know. A *check* has no back end, and takes every tensor of every stage, so that a
// bad checkpoint fails before any of it is packed. Only the *load* makes handles that are not null.
// The first failure is kept for `status`, and a family goes on as if there were none.
class Loader {
 public:
  // The rows of each in turn.
  using Parts = std::vector<Projection>;

  // A survey.
  explicit Loader(const checkpoint::ModelConfig& config) : config_(config) {}
  // A load, or without a back end a check. With a complete record it needs no store.
  Loader(const checkpoint::ModelConfig& config, LoadOptions options, checkpoint::TensorStore* store,
         LoadRecord& record, AdapterTargets& targets, backend::Backend* backend);

  // One for the draft network, whose layers and caches follow this model's on its last stage. It
  // shares the tables and activations that have been made so far, and no adapter applies to it.
  Loader for_draft(const checkpoint::ModelConfig& config, checkpoint::TensorStore* store) const;
  // Takes in the caches that such a loader has been asked for, and its failure.
  void join_draft(const Loader& draft);
  bool feeds_head() const { return is_head(options_.draft.method); }

  const checkpoint::ModelConfig& config() const { return config_; }
  const Fields& fields() const { return fields_; }

  Rank rank() const { return {options_.tensor_rank, options_.tensor_ranks}; }
  Range stage_layers() const;
  bool is_first_stage() const { return stage_layers().begin == 0; }
  bool is_last_stage() const { return stage_layers().end == config_.layers; }

  // This rank's part of something. A survey notes each, to learn which numbers of ranks will do.
  Range share_of_heads(int32_t count, std::string_view name);
  // With more ranks than heads, neighbouring ranks hold the same one.
  Range share_of_repeatable_heads(int32_t count, std::string_view name);
  Range share_of_width(int64_t width);

  // The classes of transformers put one of several prefixes before the names of a model's body.
  // Returns the one under which this checkpoint has `landmark`, or else the first.
  std::string find_root(std::initializer_list<std::string_view> roots, std::string_view landmark);
  bool has(std::string_view module) const;
  bool has_shape(const std::string& tensor, const checkpoint::Shape& shape) const;
  // For a module that checkpoints may hold and that serving has no use for.
  void ignore(std::string_view module);

  // A matrix that --quantization and adapters apply to.
  const backend::Weight* linear(const Parts& parts,
                                backend::WeightUse use = backend::WeightUse::kLinear);
  // One that adapters alone apply to.
  const backend::Weight* sensitive_linear(const Parts& parts);
  // One that --quantization alone applies to, and one such for each expert.
  const backend::Weight* shared_expert(const Parts& parts, backend::WeightUse use);
  const backend::Weight* experts(const std::vector<Parts>& experts, backend::WeightUse use);
  // For project_heads, unquantized: one for each head, or the transpose of each.
  const backend::Weight* by_head(const Parts& heads, bool transposed);
  // One that neither applies to.
  const backend::Weight* router(const Projection& projection);
  // This rank's share of a matrix with a row for each token. Asking again gives the same one.
  const backend::Weight* token_table(const std::string& module, backend::WeightUse use,
                                     bool quantizable = true);
  const backend::Weight* token_table(const Projection& table, backend::WeightUse use,
                                     bool quantizable = true);
  // Lets adapters change the two tables. A weight is null if this stage does not use it so.
  void adapt_vocabulary(const std::string& tokens, const backend::Weight* lookup,
                        const std::string& head, const backend::Weight* product, bool tied);
  // Whether this rank's shares of two such matrices are equal. Only a load looks, and the others
  // take them to differ.
  bool are_one_table(const std::string& first, const std::string& second);
  const backend::Weight* position_table(const PositionTensors& tensors);

  // `size` values, which `arrange` makes from all those of the tensor.
  backend::Vector vector(const std::string& name, const checkpoint::Shape& shape, int64_t size,
                         FunctionRef<void(std::span<const float>, std::span<float>)> arrange);
  // `part` of a tensor of `size` values, with `offset` added to each.
  backend::Vector vector(const std::string& name, int64_t size, Range part, float offset = 0);
  backend::Vector vector(const std::string& name, int64_t size) {
    return vector(name, size, {0, size});
  }
  float scalar(const std::string& name);

  backend::Norm norm(const std::string& module, NormStyle style, int32_t size);
  // An RMS norm that has no weights.
  backend::Norm bare_norm(float epsilon, int32_t size);
  // One of the stream's size, for RowOperations, which adapters may replace.
  backend::Norm norm(const std::string& module, NormStyle style);
  // Layers with equal configs share one table.
  backend::Rope rope(const checkpoint::RopeConfig& config);
  backend::Vector query_scales(const checkpoint::RopeConfig& config);
  // The largest value in those of these tensors that exist, or 1.
  float optional_scale(const std::vector<std::string>& names);
  // Blocks that ask for the same purpose and width get the same activations.
  backend::Activations scratch(const std::string& purpose, int64_t width);

  // What a layer keeps from step to step. Each returns the index by which operations name it. They
  // are for the layer that was last begun.
  void begin_layer(int32_t layer) { layer_ = layer; }
  int32_t kv_cache(const backend::Attention& attention);
  // That of an earlier layer, for one that stores no KV of its own. That layer and all after it
  // are then kept on the last pipeline stage.
  int32_t kv_cache_of(int32_t layer);
  int32_t state(backend::StateShape shape);

  void report_progress(double share) const;

  // What was learned.
  Result<void> status() const;
  // Of each stage. Only a check has seen them all.
  const std::vector<backend::CacheNeeds>& caches() const { return caches_; }
  const checkpoint::Splits& splits() const { return splits_; }
  // Of the layers' RoPEs, one that extends the context if any does.
  checkpoint::RopeConfig widest_rope() const;
  int32_t shortest_window() const;
  bool sees_ahead() const { return sees_ahead_; }

 private:
  // Runs `load` unless this is a survey or something has failed, and keeps its failure.
  template <typename T, typename Load>
  T attempt(Load load);

  Precision precision(MatrixRole role) const;
  Precision precision(const Parts& parts, bool is_wide) const;
  Result<checkpoint::Source> open(const Projection& part);
  Result<checkpoint::Source> open(const Parts& parts, Precision precision);
  Result<std::vector<checkpoint::Source>> open_experts(std::vector<Parts> experts);
  backend::Weight* pack(const std::string& name, backend::WeightUse use,
                        FunctionRef<Result<checkpoint::Source>()> open_it);
  backend::Weight* pack_each(const std::string& name, backend::WeightUse use,
                             FunctionRef<Result<LoadRecord::Sources>()> open_them);
  float number(const std::string& name, FunctionRef<Result<float>()> read);
  backend::Weight* matrix(const Parts& parts, backend::WeightUse use, Precision precision = {});
  int32_t stage_of(int32_t layer) const;
  // A name is filled once, however many layers ask for it.
  backend::Vector vector_once(const std::string& name, int64_t size,
                              FunctionRef<void(std::span<float>)> fill);
  Range note_heads(const checkpoint::Splits::Heads& heads);
  // The draft's tensors may have the same names as the model's.
  std::string own(std::string_view name) const;

  const checkpoint::ModelConfig& config_;
  Fields fields_ = config_.fields();
  LoadOptions options_;
  checkpoint::TensorStore* store_ = nullptr;
  LoadRecord* record_ = nullptr;
  AdapterTargets* targets_ = nullptr;
  backend::Backend* backend_ = nullptr;

  Result<void> status_;
  bool is_draft_ = false;
  checkpoint::Splits splits_;
  int32_t layer_ = 0;
  bool sees_ahead_ = false;
  std::vector<backend::CacheNeeds> caches_ = std::vector<backend::CacheNeeds>(options_.stages);
  std::map<int32_t, int32_t> kv_cache_of_layer_;
  std::vector<checkpoint::RopeConfig> ropes_;
  std::map<std::string, backend::Vector> vectors_;
  std::map<std::string, const backend::Weight*> token_tables_;
  std::map<std::pair<std::string, int64_t>, backend::Activations> scratch_;
};

}  // namespace relight::models
