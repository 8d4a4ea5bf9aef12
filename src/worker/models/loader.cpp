#include "worker/models/loader.h"

#include <algorithm>
#include <cmath>

#include "common/checkpoint/composed_matrix.h"
#include "common/checkpoint/quantize.h"
#include "worker/models/rope.h"

namespace relight::models {
namespace {

using backend::Weight;
using backend::WeightUse;
using checkpoint::Source;

// Each expert may have its own order of columns.
bool alike_as_experts(MatrixLayout a, const MatrixLayout& b) {
  if (a.input_order.size() != b.input_order.size()) return false;
  a.input_order = b.input_order;
  return checkpoint::stored_alike(a, b);
}

Error quantized_differently(const Projection& a, const Projection& b) {
  return configuration_error(
      "{} and {} are quantized differently, but Relight multiplies by them together. Quantize "
      "both with the same settings.",
      a.stored.module, b.stored.module);
}

}  // namespace

Loader::Loader(const checkpoint::ModelConfig& config, const LoadOptions& options,
               checkpoint::TensorStore& store, AdapterTargets& targets, backend::Backend* backend)
    : config_(config), options_(options), store_(store), targets_(targets), backend_(backend) {}

template <typename T, typename Load>
T Loader::attempt(Load load) {
  if (!status_) return {};
  const Result<T> result = load();
  if (result) return *result;
  status_ = result.error();
  return {};
}

Range Loader::stage_layers() const {
  const Rank stage = backend_ != nullptr ? Rank{options_.stage, options_.stages} : Rank{};
  return share_of_layers(static_cast<int32_t>(config_.layers.size()), stage);
}

std::string Loader::find_root(std::initializer_list<std::string_view> roots,
                              std::string_view landmark) {
  const auto* found = std::ranges::find_if(
      roots, [&](std::string_view root) { return has(std::string(root).append(landmark)); });
  targets_.root = found != roots.end() ? *found : *roots.begin();
  targets_.possible_roots.assign(roots.begin(), roots.end());
  return targets_.root;
}

void Loader::ignore(std::string_view module) { store_.ignore(module); }

Result<Source> Loader::open(const Projection& part, Encoding quantize_to) {
  Source source = TRY(checkpoint::open_matrix(store_, config_.quantization, part.stored,
                                              part.window, options_.dtype, part.biased));
  if (quantize_to == Encoding::kFloat || source->layout().encoding != Encoding::kFloat)
    return source;
  return checkpoint::quantized_at_load(std::move(source), quantize_to);
}

Result<Source> Loader::open(const Parts& parts, Encoding quantize_to) {
  std::vector<Source> sources;
  for (const Projection& part : parts) {
    sources.push_back(TRY(open(part, quantize_to)));
    if (!checkpoint::stored_alike(sources.front()->layout(), sources.back()->layout())) {
      return quantized_differently(parts.front(), part);
    }
  }
  return checkpoint::fused(std::move(sources));
}

Result<std::vector<Source>> Loader::open_experts(std::vector<Parts> experts) {
  std::vector<Source> sources;
  int64_t widest_reordered = 0;
  for (const Parts& parts : experts) {
    sources.push_back(TRY(open(parts, options_.quantize_to)));
    widest_reordered = std::max(widest_reordered, std::ssize(sources.back()->layout().input_order));
  }
  for (size_t i = 0; i < experts.size(); ++i) {
    if (std::ssize(sources[i]->layout().input_order) != widest_reordered) {
      for (Projection& part : experts[i]) part.window.least_columns = widest_reordered;
      sources[i] = TRY(open(experts[i], options_.quantize_to));
    }
    if (!alike_as_experts(sources[0]->layout(), sources[i]->layout())) {
      return quantized_differently(experts[0][0], experts[i][0]);
    }
  }
  return sources;
}

Result<Weight*> Loader::pack(const std::string& name, const MatrixSource& source, WeightUse use) {
  if (backend_ == nullptr) return nullptr;
  return backend_->weights().load_matrix(name, source, use);
}

Weight* Loader::matrix(const Parts& parts, WeightUse use, Encoding quantize_to) {
  return attempt<Weight*>([&]() -> Result<Weight*> {
    const Source source = TRY(open(parts, quantize_to));
    return pack(parts[0].stored.module, *source, use);
  });
}

const Weight* Loader::linear(const Parts& parts, WeightUse use) {
  Weight* weight = matrix(parts, use, options_.quantize_to);
  targets_.add(parts, weight);
  return weight;
}

const Weight* Loader::shared_expert(const Parts& parts, WeightUse use) {
  return matrix(parts, use, options_.quantize_to);
}

const Weight* Loader::experts(const std::vector<Parts>& experts, WeightUse use) {
  return attempt<Weight*>([&]() -> Result<Weight*> {
    const std::vector<Source> sources = TRY(open_experts(experts));
    if (backend_ == nullptr) return nullptr;
    std::vector<const MatrixSource*> borrowed;
    borrowed.reserve(sources.size());
    for (const Source& source : sources) borrowed.push_back(source.get());
    return backend_->weights().load_experts(experts[0][0].stored.module, borrowed, use);
  });
}

const Weight* Loader::router(const Projection& projection) {
  return matrix({projection}, WeightUse::kLinear, Encoding::kFloat);
}

const Weight* Loader::token_table(const std::string& module, WeightUse use) {
  // Four bits, or FP8's three of mantissa, cost far more accuracy here than in a layer. So do eight
  // in GPT-2, whose head is given a few inputs that are hundreds of times the size of the rest.
  const bool integers =
      (options_.quantize_to == Encoding::kInt8 || options_.quantize_to == Encoding::kInt4) &&
      config_.architecture != checkpoint::Architecture::kGpt2;
  const Projection table(module, config_.vocabulary, config_.hidden_size);
  return matrix({table.outputs(share_of_vocabulary(config_.vocabulary, rank()))}, use,
                integers ? Encoding::kInt8 : Encoding::kFloat);
}

const Weight* Loader::position_table(const std::string& module, const std::string& addend) {
  return attempt<Weight*>([&]() -> Result<Weight*> {
    const int32_t first = config_.first_learned_position;
    const Projection table(module, first + config_.learned_positions, config_.hidden_size);
    TRY(store_.take_floats(module + ".weight", {table.stored.rows, table.stored.columns}));
    Source source = TRY(open(table.outputs({first, table.stored.rows}), Encoding::kFloat));
    if (!addend.empty()) {
      source = checkpoint::with_row_added(
          std::move(source),
          TRY(store_.take_floats(addend + ".weight", {config_.token_types, config_.hidden_size})));
    }
    return pack(module, *source, WeightUse::kTable);
  });
}

backend::Vector Loader::vector(const std::string& name, int32_t size, float offset) {
  return attempt<backend::Vector>([&]() -> Result<backend::Vector> {
    const StoredTensor tensor = TRY(store_.take_floats(name, {size}));
    if (backend_ == nullptr) return backend::Vector();
    return backend_->weights().load_vector(name, size, [&](std::span<float> values) {
      to_floats(tensor.dtype, tensor.bytes.data(), values);
      for (float& value : values) value += offset;
    });
  });
}

backend::Norm Loader::norm(const std::string& module, NormKind kind, int32_t size) {
  const bool from_tensorflow = has(module + ".gamma");
  backend::Norm norm{.scale = vector(module + (from_tensorflow ? ".gamma" : ".weight"), size,
                                     kind == NormKind::kRmsPlusOne ? 1 : 0),
                     .epsilon = config_.norm_epsilon,
                     .subtract_mean = kind == NormKind::kLayer};
  if (kind == NormKind::kLayer) {
    norm.bias = vector(module + (from_tensorflow ? ".beta" : ".bias"), size, 0);
  }
  return norm;
}

backend::Rope Loader::rope(int32_t layer) {
  const bool windowed = config_.windowed_rope && config_.layers[layer].window != 0;
  const checkpoint::RopeConfig& rope = windowed ? *config_.windowed_rope : config_.rope;
  if (rope.dimensions == 0 || backend_ == nullptr) return {};
  const std::string name = windowed ? "windowed rope" : "rope";
  backend::Vector& table = rope_tables_[name];
  if (!table) {
    table = attempt<backend::Vector>([&] {
      return backend_->weights().load_vector(
          name, int64_t{options_.max_model_len} * rope.dimensions,
          [&](std::span<float> values) { fill_rope_table(rope, values); });
    });
  }
  return {table, rope.dimensions};
}

float Loader::optional_scale(const std::vector<std::string>& names) {
  return attempt<float>([&]() -> Result<float> {
    float largest = 0;
    for (const std::string& name : names) {
      if (!store_.contains(name)) continue;
      const StoredTensor tensor = TRY(store_.take(name));
      std::vector<float> values(tensor.bytes.size() / size_of(tensor.dtype));
      to_floats(tensor.dtype, tensor.bytes.data(), values);
      for (const float value : values) {
        if (!std::isfinite(value)) return store_.complain(name, "is not a finite scale");
        largest = std::max(largest, value);
      }
    }
    return largest > 0 ? largest : 1;
  });
}

backend::Activations Loader::scratch(Scratch purpose, int64_t width) {
  if (backend_ == nullptr) return {};
  const auto [place, is_new] = scratch_.try_emplace({purpose, width});
  if (is_new) {
    place->second = attempt<backend::Activations>(
        [&] { return backend_->allocate_activations(static_cast<int32_t>(width)); });
  }
  return place->second;
}

void Loader::report_progress(double share) const {
  if (backend_ != nullptr && options_.report_progress != nullptr) options_.report_progress(share);
}

}  // namespace relight::models
