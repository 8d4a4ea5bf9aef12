#include "worker/models/pooler.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <optional>
#include <utility>

#include "common/checkpoint/matrices/dequantize.h"

namespace relight::models {
namespace {

using checkpoint::HeadLayer;
using Floats = std::vector<float>;

Result<Floats> read_head_rows(checkpoint::TensorStore& store,
                              const checkpoint::QuantizationConfig& quantization,
                              const checkpoint::StoredMatrix& matrix, checkpoint::Range rows) {
  const checkpoint::Source source = TRY(checkpoint::open_matrix(
      store, quantization, matrix, {.rows = rows, .columns = {0, matrix.columns}}, DType::kF32));
  return checkpoint::read_floats(*source);
}

Result<Floats> read_head_vector(checkpoint::TensorStore& store, const std::string& name,
                                int64_t size) {
  const StoredTensor tensor = TRY(store.take_floats(name, {size}));
  Floats values(size);
  to_floats(tensor.dtype, tensor.bytes.data(), values);
  return values;
}

}  // namespace

Result<Pooler> Pooler::load(const checkpoint::ModelConfig& config, const Sources& sources) {
  const checkpoint::PoolerConfig& asked = config.pooler;
  Pooler pooler;
  pooler.hidden_size_ = config.hidden_size;
  pooler.skips_prompt_ = asked.skips_prompt;
  if (asked.on_device() == Pooling::kAll && !asked.is_for_each_token()) {
    pooler.host_modes_ = asked.modes;
  }
  if (asked.token_head) pooler.steps_.push_back(TRY(load_token_head(config, sources)));
  int64_t width = config.hidden_size * std::ssize(asked.modes);
  for (const HeadLayer& layer : asked.head) {
    pooler.steps_.push_back(TRY(load_step(config, sources, layer, width)));
    if (layer.kind == HeadLayer::kDense) width = layer.outputs;
  }
  return pooler;
}

Result<Pooler::Step> Pooler::load_step(const checkpoint::ModelConfig& config,
                                       const Sources& sources, const HeadLayer& layer,
                                       int64_t inputs) {
  Step step{.layer = layer, .inputs = static_cast<size_t>(inputs)};
  if (layer.kind == HeadLayer::kFunction) return step;
  std::optional<checkpoint::TensorStore> own;
  if (!layer.file.empty() && sources.store != nullptr) {
    own = TRY(checkpoint::TensorStore::open_file(sources.folder, layer.file));
  }
  checkpoint::TensorStore* store = own ? &*own : sources.store;
  const int64_t outputs = layer.kind == HeadLayer::kDense ? layer.outputs : inputs;
  const auto kept = [&](const std::string& name, FunctionRef<Result<Floats>()> read) {
    return sources.record.numbers(fmt::format("head {} {}", layer.file, name), read);
  };
  const auto matrix = [&](const std::string& module) {
    return kept(module, [&] {
      return read_head_rows(*store, own ? checkpoint::QuantizationConfig() : config.quantization,
                            {.module = module, .rows = outputs, .columns = inputs}, {0, outputs});
    });
  };
  const std::string bias = layer.module + ".bias";
  step.bias = TRY(kept(bias, [&]() -> Result<Floats> {
    return store->contains(bias) ? read_head_vector(*store, bias, outputs) : Floats();
  }));
  const std::string scale = layer.module + ".weight";
  step.weights = TRY(layer.kind == HeadLayer::kDense ? matrix(layer.module) : kept(scale, [&] {
    return read_head_vector(*store, scale, outputs);
  }));
  if (layer.adds_input && outputs != inputs) step.shortcut = TRY(matrix("residual"));
  if (own) TRY(own->check_all_taken());
  return step;
}

Result<Pooler::Step> Pooler::load_token_head(const checkpoint::ModelConfig& config,
                                             const Sources& sources) {
  const checkpoint::TokenHead& head = *config.pooler.token_head;
  const checkpoint::StoredMatrix table{
      .module = sources.token_table, .rows = config.vocabulary, .columns = config.hidden_size};
  const auto read = [&]() -> Result<Floats> {
    if (head.tokens.size() != config.pooler.labels.size() + (head.is_difference ? 1 : 0) ||
        std::ranges::max(head.tokens) >= config.vocabulary) {
      return configuration_error("{}: {} must hold a token for each of classifier_from_token.",
                                 config.source, checkpoint::kLabelTokensKey);
    }
    Floats rows;
    for (const Token token : head.tokens) {
      const Floats row =
          TRY(read_head_rows(*sources.store, config.quantization, table, {token, token + 1}));
      if (head.is_difference && !rows.empty()) {
        std::ranges::transform(row, rows, rows.begin(), std::minus());
      } else {
        rows.insert(rows.end(), row.begin(), row.end());
      }
    }
    return rows;
  };
  Step step{.layer = {.outputs = config.pooler.width(config.hidden_size)},
            .inputs = static_cast<size_t>(config.hidden_size)};
  step.weights = TRY(sources.record.numbers("head of tokens", read));
  return step;
}

void Pooler::finish(std::span<const backend::SequenceSpan> sequences,
                    std::span<Floats> pooled) const {
  if (pooled.empty()) return;
  auto next = pooled.begin();
  for (const backend::SequenceSpan& sequence : sequences) {
    if (!sequence.pooled || host_modes_.empty()) continue;
    *next = reduce(*next, skips_prompt_ ? sequence.second_segment : 0);
    ++next;
  }
  for (const Step& step : steps_) step.apply(pooled);
}

Floats Pooler::reduce(std::span<const float> rows, size_t first_row) const {
  const size_t end_row = rows.size() / hidden_size_;
  Floats joined;
  for (const Pooling mode : host_modes_) {
    const size_t begin = mode == Pooling::kLast ? end_row - 1 : first_row;
    const size_t end = mode == Pooling::kFirst ? begin + 1 : end_row;
    Floats sums(hidden_size_, mode == Pooling::kMax ? -INFINITY : 0);
    float total = 0;
    for (size_t row = begin; row < end; ++row) {
      const float weight = mode == Pooling::kWeightedMean ? static_cast<float>(row + 1) : 1;
      total += weight;
      std::ranges::transform(sums, rows.subspan(row * hidden_size_), sums.begin(),
                             [&](float sum, float value) {
                               if (mode != Pooling::kMax) return sum + weight * value;
                               return value > sum || std::isnan(value) ? value : sum;
                             });
    }
    if (mode == Pooling::kRootMean) total = std::sqrt(total);
    for (const float sum : sums) joined.push_back(mode == Pooling::kMax ? sum : sum / total);
  }
  return joined;
}

// An entry of the batch is one row, or one for each token.
void Pooler::Step::apply(std::span<Floats> batch) const {
  if (layer.kind == HeadLayer::kDense) return apply_dense(batch);
  for (Floats& rows : batch) {
    for (size_t first = 0; first < rows.size(); first += inputs) {
      const std::span row(&rows[first], inputs);
      layer.kind == HeadLayer::kLayerNorm ? apply_norm(row) : apply_function(layer.function, row);
    }
  }
}

// A band of the weights stays in the cache while the whole batch passes.
void Pooler::Step::apply_dense(std::span<Floats> batch) const {
  constexpr size_t kBand = 16;
  const size_t outputs = layer.outputs;
  const auto product = [&](const Floats& matrix, size_t output, std::span<const float> in) {
    return dot_product(in, std::span(matrix).subspan(output * inputs));
  };
  std::vector<Floats> results;
  for (const Floats& rows : batch) results.emplace_back(rows.size() / inputs * outputs);
  const auto for_each_row = [&](auto work) {
    for (size_t i = 0; i < batch.size(); ++i) {
      for (size_t row = 0; row < batch[i].size() / inputs; ++row) {
        work(std::span(&results[i][row * outputs], outputs),
             std::span(&batch[i][row * inputs], inputs));
      }
    }
  };
  for (size_t band = 0; band < outputs; band += kBand) {
    for_each_row([&](std::span<float> out, std::span<const float> in) {
      for (size_t i = band; i < std::min(band + kBand, outputs); ++i) {
        out[i] = product(weights, i, in) + (bias.empty() ? 0 : bias[i]);
      }
    });
  }
  for_each_row([&](std::span<float> out, std::span<const float> in) {
    apply_function(layer.function, out);
    for (size_t i = 0; layer.adds_input && i < outputs; ++i) {
      out[i] += shortcut.empty() ? in[i] : product(shortcut, i, in);
    }
  });
  std::ranges::move(results, batch.begin());
}

void Pooler::Step::apply_norm(std::span<float> row) const {
  const auto size = static_cast<float>(row.size());
  const float mean = std::accumulate(row.begin(), row.end(), 0.0F) / size;
  for (float& value : row) value -= mean;
  const float factor = 1 / std::sqrt(dot_product(row, row) / size + layer.epsilon);
  for (size_t i = 0; i < row.size(); ++i) {
    row[i] = row[i] * factor * weights[i] + (bias.empty() ? 0 : bias[i]);
  }
}

}  // namespace relight::models
