#include "worker/models/model.h"

#include <optional>

#include "common/checkpoint/configs/model_config.h"
#include "worker/models/adapters/adapters.h"
#include "worker/models/drafts/draft.h"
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
    const Network checked = family.load(checker);
    const Draft draft = TRY(Draft::open(config_, options_, store.get()));
    draft.load(checker, checked, {}, Taps(checker, draft.tapped_layers()));
    TRY(checker.status());
    pooler_ =
        TRY(Pooler::load(config_, {options_.folder, store.get(), record, checked.logits_table}));
    if (store != nullptr) TRY(store->check_all_taken());
    if (store != nullptr) TRY(draft.check_all_taken());

    Loader loader(config_, options_, store.get(), record, adapter_targets_, &backend_);
    network_ = family.load(loader);
    stream_.hidden = TRY(backend_.allocate_activations(config_.hidden_size));
    stream_.residual = TRY(backend_.allocate_activations(config_.hidden_size));
    first_layer_ = static_cast<int32_t>(loader.stage_layers().begin);
    taps_ = Taps(loader, draft.tapped_layers());
    if (loader.is_last_stage()) drafter_ = draft.load(loader, network_, stream_, taps_);
    TRY(loader.status());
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
      network_.embed(ops_, stream_);
    } else {
      ops_.outputs.receive_from_previous_stage(stream_.hidden);
      ops_.outputs.receive_from_previous_stage(stream_.residual);
      taps_.receive(ops_, first_layer_);
    }
    int32_t index = first_layer_;
    for (const std::unique_ptr<Layer>& layer : network_.layers) {
      taps_.take(ops_, index++, stream_, layer->input_join());
      layer->forward(ops_, stream_);
      if (index < options_.view_levels) ops_.pictures.put_views(stream_.residual, index, true);
    }
    if (options_.stage == options_.stages - 1) {
      finish();
    } else {
      ops_.outputs.send_to_next_stage(stream_.hidden);
      ops_.outputs.send_to_next_stage(stream_.residual);
      taps_.send(ops_, index);
    }
  }

  void finish_pooling(std::span<const backend::SequenceSpan> sequences,
                      std::span<std::vector<float>> embeddings) const override {
    pooler_.finish(sequences, embeddings);
  }

  Drafter* drafter() override { return drafter_.get(); }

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
  void finish() {
    taps_.take(ops_, config_.layers, stream_, network_.final_join);
    network_.normalize_output(ops_, stream_);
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
  Taps taps_;
  std::unique_ptr<Drafter> drafter_;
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
