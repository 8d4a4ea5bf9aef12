#include "worker/models/model.h"

#include <optional>

#include "common/checkpoint/configs/model_config.h"
#include "worker/models/adapters/adapters.h"
#include "worker/models/family.h"
#include "worker/models/pooler.h"
#include "worker/models/registry.h"

namespace relight::models {
namespace {

using backend::Backend;
using checkpoint::ModelConfig;

Result<void> check_options(const ModelConfig& config, const LoadOptions& options) {
  if (config.learned_positions > 0 && options.max_model_len > config.learned_positions) {
    return configuration_error("--max-model-len is {}, but this model has only {} positions.",
                               options.max_model_len, config.learned_positions);
  }
  return checkpoint::check_split(config, options.tensor_ranks, options.stages);
}

Result<std::unique_ptr<checkpoint::TensorStore>> open_store(const Folder& folder,
                                                            const Family& family) {
  auto store =
      std::make_unique<checkpoint::TensorStore>(TRY(checkpoint::TensorStore::open_folder(folder)));
  for (const std::string_view module : family.unused) {
    store->ignore(module);
    store->ignore(fmt::format("model.{}", module));
  }
  return store;
}

class Stage final : public Model {
 public:
  Stage(ModelConfig config, LoadOptions options, Backend& backend)
      : config_(std::move(config)),
        options_(std::move(options)),
        backend_(backend),
        ops_(backend.operations()) {}

  Result<void> load(Vault& vault) {
    TRY(check_options(config_, options_));
    const Family& family = family_of(config_);
    LoadRecord record = TRY(LoadRecord::open(vault));
    std::unique_ptr<checkpoint::TensorStore> store;
    if (!record.is_complete()) store = TRY(open_store(options_.folder, family));
    Loader checker(config_, options_, store.get(), record, adapter_targets_, nullptr);
    const std::string token_table = family.load(checker).logits_table;
    TRY(checker.status());
    pooler_ = TRY(Pooler::load(config_, {options_.folder, store.get(), record, token_table}));
    if (store != nullptr) TRY(store->check_all_taken());

    Loader loader(config_, options_, store.get(), record, adapter_targets_, &backend_);
    network_ = family.load(loader);
    first_layer_ = static_cast<int32_t>(loader.stage_layers().begin);
    TRY(loader.status());
    stream_.hidden = TRY(backend_.allocate_activations(config_.hidden_size));
    stream_.residual = TRY(backend_.allocate_activations(config_.hidden_size));
    caches_ = checker.caches();
    TRY(backend_.finish_loading(caches_));
    if (options_.adapter_vault != nullptr) {
      adapters_.emplace(adapter_targets_, options_.dtype, *options_.adapter_vault,
                        backend_.adapters());
      TRY(adapters_->take_fingerprints(store.get(), record, config_.quantization));
    }
    if (!record.is_complete()) TRY(record.keep_in(vault));
    loader.report_progress(1);
    return {};
  }

  void forward() override {
    if (options_.stage == 0) {
      embed();
    } else {
      ops_.outputs.receive_from_previous_stage(stream_.hidden);
      ops_.outputs.receive_from_previous_stage(stream_.residual);
    }
    int32_t index = first_layer_;
    for (const std::unique_ptr<Layer>& layer : network_.layers) {
      layer->forward(ops_, stream_);
      if (++index < options_.view_levels) ops_.pictures.put_views(stream_.residual, index, true);
    }
    if (options_.stage == options_.stages - 1) {
      finish();
    } else {
      ops_.outputs.send_to_next_stage(stream_.hidden);
      ops_.outputs.send_to_next_stage(stream_.residual);
    }
  }

  void finish_pooling(std::span<const backend::SequenceSpan> sequences,
                      std::span<std::vector<float>> embeddings) const override {
    pooler_.finish(sequences, embeddings);
  }

  Result<void> load_adapter(int32_t id, const Folder& folder, int32_t max_rank) override {
    if (!adapters_) return configuration_error("Adapters need --enable-lora.");
    TRY(adapters_->load(id, folder, max_rank));
    return backend_.finish_loading(caches_);
  }

  Result<void> keep_adapters(std::span<const int32_t> ids) override {
    if (!adapters_) return {};
    TRY(adapters_->keep_only(ids));
    return backend_.finish_loading(caches_);
  }

 private:
  void embed() {
    ops_.rows.embed(stream_.hidden, stream_.residual, *network_.tokens, network_.embedding_scale);
    ops_.pictures.put_views(stream_.hidden, 0, /*adds=*/false);
    if (network_.embedding_norm) ops_.rows.norm(stream_.hidden, *network_.embedding_norm);
    if (network_.positions != nullptr) {
      ops_.rows.add_positions(stream_.hidden, *network_.positions, network_.second_type);
    }
  }

  void finish() {
    ops_.rows.add_norm(stream_.hidden, stream_.residual, network_.final_norm, network_.final_join);
    if (network_.head.weight != nullptr) ops_.outputs.sample(stream_.hidden, network_.head);
    ops_.outputs.pool(stream_.hidden, config_.pooler.on_device());
  }

  ModelConfig config_;
  LoadOptions options_;
  Backend& backend_;
  Operations ops_;
  Network network_;
  Pooler pooler_;
  Stream stream_;
  int32_t first_layer_ = 0;
  std::vector<backend::CacheNeeds> caches_;
  AdapterTargets adapter_targets_;
  std::optional<Adapters> adapters_;
};

}  // namespace

Result<std::unique_ptr<Model>> load_model(const ModelConfig& config, const LoadOptions& options,
                                          Backend& backend, Vault& vault) {
  auto stage = std::make_unique<Stage>(config, options, backend);
  TRY(stage->load(vault));
  return stage;
}

}  // namespace relight::models
