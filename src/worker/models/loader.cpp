#include "worker/models/loader.h"

#include <algorithm>
#include <cmath>

#include "common/checkpoint/matrices/composed_matrix.h"
#include "common/checkpoint/matrices/dequantize.h"
#include "common/checkpoint/matrices/quantize.h"
#include "common/checkpoint/matrices/transposed_matrix.h"
#include "common/checkpoint/mistral_files.h"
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

// Several matrices may be parts of one module.
std::string name_in_arena(const Projection& part) {
  return fmt::format("{} from {}, {}", part.stored.module, part.window.rows.begin,
                     part.window.columns.begin);
}

Error quantized_differently(const Projection& a, const Projection& b) {
  return configuration_error(
      "{} and {} are quantized differently, but Relight multiplies by them together. Quantize "
      "both with the same settings.",
      a.stored.module, b.stored.module);
}

}  // namespace

Loader::Loader(const checkpoint::ModelConfig& config, LoadOptions options,
               checkpoint::TensorStore* store, LoadRecord& record, AdapterTargets& targets,
               backend::Backend* backend)
    : config_(config),
      options_(std::move(options)),
      store_(store),
      record_(&record),
      targets_(&targets),
      backend_(backend) {}

Loader Loader::for_draft(const checkpoint::ModelConfig& config,
                         checkpoint::TensorStore* store) const {
  Loader draft(config);
  draft.is_draft_ = true;
  draft.options_ = {.dtype = options_.dtype,
                    .quantize_to = options_.draft.quantize_to,
                    .max_model_len = options_.max_model_len,
                    .tensor_rank = options_.tensor_rank,
                    .tensor_ranks = options_.tensor_ranks};
  draft.store_ = store;
  draft.record_ = record_;
  draft.backend_ = backend_;
  draft.status_ = status_;
  draft.caches_ = {caches_.back()};
  draft.ropes_ = ropes_;
  draft.vectors_ = vectors_;
  draft.scratch_ = scratch_;
  return draft;
}

void Loader::join_draft(const Loader& draft) {
  caches_.back() = draft.caches_.front();
  status_ = draft.status();
}

std::string Loader::own(std::string_view name) const {
  return fmt::format("{}{}", is_draft_ ? "draft " : "", name);
}

template <typename T, typename Load>
T Loader::attempt(Load load) {
  if (record_ == nullptr || !status_) return {};
  const Result<T> result = load();
  if (result) return *result;
  status_ = result.error();
  return {};
}

Range Loader::stage_layers() const {
  const Rank stage = backend_ != nullptr ? Rank{options_.stage, options_.stages} : Rank{};
  return share_of_layers(config_.layers, config_.splits.last_layers, stage);
}

Range Loader::note_heads(const checkpoint::Splits::Heads& heads) {
  if (std::ranges::count(splits_.heads, heads) == 0) splits_.heads.push_back(heads);
  return models::share_of_heads(heads.count, rank());
}

Range Loader::share_of_heads(int32_t count, std::string_view name) {
  return note_heads({.name = std::string(name), .count = count});
}

Range Loader::share_of_repeatable_heads(int32_t count, std::string_view name) {
  return note_heads({.name = std::string(name), .count = count, .may_repeat = true});
}

Range Loader::share_of_width(int64_t width) {
  splits_.narrowest = std::min(splits_.narrowest, width);
  return models::share_of_width(width, rank());
}

std::string Loader::find_root(std::initializer_list<std::string_view> roots,
                              std::string_view landmark) {
  const auto* found = std::ranges::find_if(
      roots, [&](std::string_view root) { return has(std::string(root).append(landmark)); });
  std::string root(found != roots.end() ? *found : *roots.begin());
  if (targets_ != nullptr) {
    targets_->root = root;
    targets_->possible_roots.assign(roots.begin(), roots.end());
  }
  return root;
}

bool Loader::has(std::string_view module) const {
  const auto look = [&]() -> Result<float> { return store_->contains_module(module) ? 1 : 0; };
  return record_ != nullptr && *record_->number("has " + own(module), look) != 0;
}

bool Loader::has_shape(const std::string& tensor, const checkpoint::Shape& shape) const {
  const auto look = [&]() -> Result<float> { return store_->take(tensor, shape) ? 1 : 0; };
  return record_ != nullptr && *record_->number(fmt::format("shape of {}", tensor), look) != 0;
}

void Loader::ignore(std::string_view module) {
  if (store_ != nullptr) store_->ignore(module);
}

Precision Loader::precision(MatrixRole role) const {
  return precision_of(role, layer_, config_, options_.quantize_to,
                      backend_ != nullptr && backend_->weights().takes_lean_matrices());
}

Precision Loader::precision(const Parts& parts, bool is_wide) const {
  if (parts.size() == 1 && parts[0].stored.rows == config_.hidden_size) {
    return precision(MatrixRole::kToStream);
  }
  return precision(is_wide ? MatrixRole::kWide : MatrixRole::kFromStream);
}

Result<Source> Loader::open(const Projection& part) {
  checkpoint::StoredMatrix stored = part.stored;
  if (store_->has_rotary_pairs(stored.module)) {
    stored.interleaved_rows = checkpoint::rows_of_rotary_head(config_.fields());
  }
  return checkpoint::open_matrix(*store_, config_.quantization, stored, part.window, options_.dtype,
                                 part.biased);
}

Result<Source> Loader::open(const Parts& parts, Precision precision) {
  std::vector<Source> sources;
  for (const Projection& part : parts) {
    sources.push_back(TRY(open(part)));
    if (!checkpoint::stored_alike(sources.front()->layout(), sources.back()->layout())) {
      return quantized_differently(parts.front(), part);
    }
  }
  Source source = checkpoint::fused(std::move(sources));
  if (precision.encoding == Encoding::kFloat || source->layout().encoding != Encoding::kFloat) {
    return source;
  }
  // Of queries, keys and values, it is the values whose weights show which inputs are large.
  const int64_t first_measured_row =
      parts.size() == 3 ? source->layout().rows - parts.back().window.rows.size() : 0;
  return checkpoint::quantized_at_load(std::move(source), precision.encoding,
                                       {precision.lean_bits, first_measured_row});
}

Result<std::vector<Source>> Loader::open_experts(std::vector<Parts> experts) {
  std::vector<Source> sources;
  const Precision of_experts = precision(experts[0], /*is_wide=*/true);
  int64_t widest_reordered = 0;
  for (const Parts& parts : experts) {
    sources.push_back(TRY(open(parts, of_experts)));
    widest_reordered = std::max(widest_reordered, std::ssize(sources.back()->layout().input_order));
  }
  for (size_t i = 0; i < experts.size(); ++i) {
    if (std::ssize(sources[i]->layout().input_order) != widest_reordered) {
      for (Projection& part : experts[i]) part.window.least_columns = widest_reordered;
      sources[i] = TRY(open(experts[i], of_experts));
    }
    if (!alike_as_experts(sources[0]->layout(), sources[i]->layout())) {
      return quantized_differently(experts[0][0], experts[i][0]);
    }
  }
  return sources;
}

Weight* Loader::pack(const std::string& name, WeightUse use,
                     FunctionRef<Result<Source>()> open_it) {
  return attempt<Weight*>([&]() -> Result<Weight*> {
    const Source source = TRY(record_->source(own(name), open_it));
    if (backend_ == nullptr) return nullptr;
    return backend_->weights().load_matrix(own(name), *source, use);
  });
}

Weight* Loader::pack_each(const std::string& name, WeightUse use,
                          FunctionRef<Result<LoadRecord::Sources>()> open_them) {
  return attempt<Weight*>([&]() -> Result<Weight*> {
    const LoadRecord::Sources sources = TRY(record_->sources(own(name), open_them));
    if (backend_ == nullptr) return nullptr;
    std::vector<const MatrixSource*> borrowed;
    borrowed.reserve(sources.size());
    for (const Source& source : sources) borrowed.push_back(source.get());
    Weight* weight = TRY(backend_->weights().load_experts(own(name), borrowed, use));
    if (store_ != nullptr) store_->drop_pages();
    return weight;
  });
}

float Loader::number(const std::string& name, FunctionRef<Result<float>()> read) {
  return attempt<float>([&] { return record_->number(own(name), read); });
}

Weight* Loader::matrix(const Parts& parts, WeightUse use, Precision precision) {
  return pack(name_in_arena(parts[0]), use, [&] { return open(parts, precision); });
}

const Weight* Loader::linear(const Parts& parts, WeightUse use) {
  Weight* weight = matrix(parts, use, precision(parts, use == WeightUse::kGated));
  if (targets_ != nullptr) targets_->add(parts, {weight}, use == WeightUse::kGated);
  return weight;
}

const Weight* Loader::sensitive_linear(const Parts& parts) {
  Weight* weight = matrix(parts, WeightUse::kLinear);
  if (targets_ != nullptr) targets_->add(parts, {weight});
  return weight;
}

const Weight* Loader::shared_expert(const Parts& parts, WeightUse use) {
  return matrix(parts, use, precision(parts, /*is_wide=*/true));
}

const Weight* Loader::experts(const std::vector<Parts>& experts, WeightUse use) {
  return pack_each(experts[0][0].stored.module, use, [&] { return open_experts(experts); });
}

const Weight* Loader::by_head(const Parts& heads, bool transposed) {
  return pack_each(
      name_in_arena(heads[0]), WeightUse::kByHead, [&]() -> Result<LoadRecord::Sources> {
        const auto convert = transposed ? checkpoint::transposed : checkpoint::dequantized;
        std::vector<Source> sources;
        for (const Projection& head : heads) {
          sources.push_back(convert(TRY(open(head)), options_.dtype));
        }
        return sources;
      });
}

const Weight* Loader::router(const Projection& projection) {
  return matrix({projection}, WeightUse::kLinear);
}

const Weight* Loader::token_table(const std::string& module, WeightUse use, bool quantizable) {
  return token_table(Projection(module, config_.vocabulary, config_.hidden_size), use, quantizable);
}

const Weight* Loader::token_table(const Projection& table, WeightUse use, bool quantizable) {
  const Weight*& weight = token_tables_[name_in_arena(table)];
  if (weight != nullptr) return weight;
  const bool is_lookup = use == WeightUse::kTable && !fields_.flag("tie_word_embeddings");
  return weight =
             matrix({table.outputs(share_of_vocabulary(config_.vocabulary, rank()))}, use,
                    quantizable ? precision(is_lookup ? MatrixRole::kLookup : MatrixRole::kHead)
                                : Precision());
}

void Loader::adapt_vocabulary(const std::string& tokens, const Weight* lookup,
                              const std::string& head, const Weight* product, bool tied) {
  if (targets_ == nullptr) return;
  const auto share_of = [&](const std::string& module) {
    const Projection table(module, config_.vocabulary, config_.hidden_size);
    return Parts{table.outputs(share_of_vocabulary(config_.vocabulary, rank()))};
  };
  targets_->tokens = tokens;
  targets_->head = head;
  targets_->add(share_of(tokens), {lookup, /*is_lookup=*/true});
  targets_->add(share_of(head), {product});
  if (!tied) return;
  const std::string& stored = has(tokens) ? tokens : head;
  targets_->matrices[tokens].stored.module = targets_->matrices[head].stored.module = stored;
}

bool Loader::are_one_table(const std::string& first, const std::string& second) {
  const auto compare = [&]() -> Result<float> {
    const auto open_table = [&](const std::string& module) {
      const Projection table(module, config_.vocabulary, config_.hidden_size);
      return open(table.outputs(share_of_vocabulary(config_.vocabulary, rank())));
    };
    const Source a = TRY(open_table(first));
    const Source b = TRY(open_table(second));
    return checkpoint::have_equal_values(*a, *b) ? 1 : 0;
  };
  return backend_ != nullptr && number(fmt::format("{} is {}", first, second), compare) != 0;
}

const Weight* Loader::position_table(const PositionTensors& tensors) {
  return pack(tensors.module, WeightUse::kTable, [&]() -> Result<Source> {
    const int64_t rows = int64_t{tensors.unused_rows} + config_.learned_positions;
    const Projection table(tensors.module, rows, config_.hidden_size);
    TRY(store_->take_floats(tensors.module + ".weight", {rows, config_.hidden_size}));
    Source source = TRY(open(table.outputs({tensors.unused_rows, rows})));
    if (!tensors.addend.empty()) {
      source = checkpoint::with_row_added(
          std::move(source), TRY(store_->take_floats(tensors.addend + ".weight",
                                                     {tensors.addend_rows, config_.hidden_size})));
    }
    return source;
  });
}

backend::Vector Loader::vector(
    const std::string& name, const checkpoint::Shape& shape, int64_t size,
    FunctionRef<void(std::span<const float>, std::span<float>)> arrange) {
  return attempt<backend::Vector>([&]() -> Result<backend::Vector> {
    StoredTensor tensor;  // Without a store, an earlier worker has filled the vector.
    if (store_ != nullptr) tensor = TRY(store_->take_floats(name, shape));
    return vector_once(own(name), size, [&](std::span<float> values) {
      std::vector<float> stored(tensor.bytes.size() / size_of(tensor.dtype));
      to_floats(tensor.dtype, tensor.bytes.data(), stored);
      arrange(stored, values);
    });
  });
}

backend::Vector Loader::vector(const std::string& name, int64_t size, Range part, float offset) {
  return vector(name, {size}, part.size(), [&](std::span<const float> all, std::span<float> out) {
    for (int64_t i = 0; i < part.size(); ++i) out[i] = all[part.begin + i] + offset;
  });
}

float Loader::scalar(const std::string& name) {
  return number(name, [&]() -> Result<float> {
    const StoredTensor tensor = TRY(store_->take_floats(name, {1}));
    float value = 0;
    to_floats(tensor.dtype, tensor.bytes.data(), {&value, 1});
    return value;
  });
}

backend::Vector Loader::vector_once(const std::string& name, int64_t size,
                                    FunctionRef<void(std::span<float>)> fill) {
  backend::Vector& vector = vectors_[name];
  if (vector || backend_ == nullptr) return vector;
  return vector = attempt<backend::Vector>(
             [&] { return backend_->weights().load_vector(name, size, fill); });
}

backend::Norm Loader::bare_norm(float epsilon, int32_t size) {
  const auto fill = [](std::span<float> values) { std::ranges::fill(values, 1.0F); };
  return {.scale = vector_once(fmt::format("{} ones", size), size, fill), .epsilon = epsilon};
}

backend::Norm Loader::norm(const std::string& module, NormStyle style, int32_t size) {
  const bool from_tensorflow = has(module + ".gamma");
  backend::Norm norm{
      .scale = vector(module + (from_tensorflow ? ".gamma" : ".weight"), size, {0, size},
                      style.kind == NormKind::kRmsPlusOne ? 1 : 0),
      .epsilon = style.epsilon,
      .subtract_mean = style.kind == NormKind::kLayer || style.kind == NormKind::kUnbiasedLayer};
  if (style.kind == NormKind::kLayer) {
    norm.bias = vector(module + (from_tensorflow ? ".beta" : ".bias"), size);
  }
  return norm;
}

backend::Norm Loader::norm(const std::string& module, NormStyle style) {
  const backend::Norm handle = norm(module, style, config_.hidden_size);
  if (targets_ != nullptr) {
    targets_->norms[module] = {handle, config_.hidden_size,
                               style.kind == NormKind::kRmsPlusOne ? 1.0F : 0.0F};
  }
  return handle;
}

backend::Rope Loader::rope(const checkpoint::RopeConfig& config) {
  if (config.dimensions == 0) return {};
  const int64_t index = std::ranges::find(ropes_, config) - ropes_.begin();
  if (index == std::ssize(ropes_)) ropes_.push_back(config);
  return {.table = vector_once(fmt::format("rope {}", index),
                               int64_t{options_.max_model_len} * config.dimensions,
                               [&](std::span<float> values) { fill_rope_table(config, values); }),
          .dimensions = config.dimensions,
          .interleaved = config.interleaved,
          .gap = std::max(config.whole_size - config.dimensions, 0) / 2,
          .axes = config.pairs_down + config.pairs_across == 0
                      ? backend::Vector()
                      : vector_once(fmt::format("rope {} axes", index), config.dimensions / 2,
                                    [&](std::span<float> axes) { fill_rope_axes(config, axes); })};
}

backend::Vector Loader::query_scales(const checkpoint::RopeConfig& config) {
  if (config.query_growth == 0) return {};
  return vector_once(
      fmt::format("query scales {} {}", config.query_growth, config.original_positions),
      options_.max_model_len, [&](std::span<float> values) { fill_query_scales(config, values); });
}

checkpoint::RopeConfig Loader::widest_rope() const {
  for (const checkpoint::RopeConfig& config : ropes_) {
    if (config.type != checkpoint::RopeType::kDefault) return config;
  }
  return {};
}

float Loader::optional_scale(const std::vector<std::string>& names) {
  return number(names[0], [&]() -> Result<float> {
    float largest = 0;
    for (const std::string& name : names) {
      if (!store_->contains(name)) continue;
      const StoredTensor tensor = TRY(store_->take(name));
      std::vector<float> values(tensor.bytes.size() / size_of(tensor.dtype));
      to_floats(tensor.dtype, tensor.bytes.data(), values);
      for (const float value : values) {
        if (!std::isfinite(value)) return store_->complain(name, "is not a finite scale");
        largest = std::max(largest, value);
      }
    }
    return largest > 0 ? largest : 1;
  });
}

backend::Activations Loader::scratch(const std::string& purpose, int64_t width) {
  if (backend_ == nullptr) return {};
  const auto [place, is_new] = scratch_.try_emplace({purpose, width});
  if (is_new) {
    place->second = attempt<backend::Activations>(
        [&] { return backend_->allocate_activations(static_cast<int32_t>(width)); });
  }
  return place->second;
}

int32_t Loader::stage_of(int32_t layer) const {
  if (is_draft_) return 0;  // A head's layers are numbered on from the model's last.
  int32_t stage = 0;
  while (
      share_of_layers(config_.layers, config_.splits.last_layers, {stage, options_.stages}).end <=
      layer)
    ++stage;
  return stage;
}

int32_t Loader::kv_cache(const backend::Attention& attention) {
  sees_ahead_ |= attention.sees_ahead;
  backend::CacheNeeds& needs = caches_[stage_of(layer_)];
  if (config_.is_encoder) {
    needs.encoder = backend::KvShape::of(attention);
    return 0;
  }
  needs.kv.push_back(backend::KvShape::of(attention));
  needs.kv.back().is_draft = is_draft_;
  return kv_cache_of_layer_[layer_] = static_cast<int32_t>(needs.kv.size()) - 1;
}

int32_t Loader::shortest_window() const {
  int32_t shortest = 0;
  for (const backend::CacheNeeds& stage : caches_) {
    for (const backend::KvShape& kv : stage.kv) {
      if (kv.window > 0 && (shortest == 0 || kv.window < shortest)) shortest = kv.window;
    }
  }
  return shortest;
}

int32_t Loader::kv_cache_of(int32_t layer) {
  splits_.last_layers = std::max(splits_.last_layers, config_.layers - layer);
  return kv_cache_of_layer_[layer];
}

int32_t Loader::state(backend::StateShape shape) {
  std::vector<backend::StateShape>& states = caches_[stage_of(layer_)].states;
  states.push_back(shape);
  return static_cast<int32_t>(states.size()) - 1;
}

Result<void> Loader::status() const {
  TRY(fields_.status());
  return status_;
}

void Loader::report_progress(double share) const {
  if (backend_ != nullptr && options_.report_progress != nullptr) options_.report_progress(share);
}

}  // namespace relight::models
