#include "worker/models/model.h"

#include "common/checkpoint/model_config.h"
#include "worker/models/network.h"

namespace relight::models {
namespace {

using backend::Backend;
using checkpoint::ModelConfig;

Network load_network(Loader& load) {
  using enum checkpoint::Architecture;
  switch (load.config().architecture) {
    case kLlama:
    case kMistral:
    case kGranite:
      break;
    case kMixtral:
      return load_mixtral(load);
    case kQwen2:
    case kQwen2Moe:
    case kQwen3:
    case kQwen3Moe:
      return load_qwen(load);
    case kGraniteMoe:
      return load_granite_moe(load);
    case kGemma2:
    case kGemma3:
      return load_gemma(load);
    case kPhi3:
      return load_phi3(load);
    case kGpt2:
      return load_gpt2(load);
    case kBert:
      return load_bert(load);
  }
  return load_llama(load);
}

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

  Result<void> load() {
    TRY(check_options(config_, options_));
    checkpoint::TensorStore store = TRY(checkpoint::TensorStore::open_folder(options_.folder));
    Loader checker(config_, options_, store, adapter_targets_, nullptr);
    load_network(checker);
    TRY(checker.status());
    TRY(store.check_all_taken());

    Loader loader(config_, options_, store, adapter_targets_, &backend_);
    network_ = load_network(loader);
    TRY(loader.status());
    stream_.hidden = TRY(backend_.allocate_activations(config_.hidden_size));
    stream_.residual = TRY(backend_.allocate_activations(config_.hidden_size));
    kv_ = {.layers = config_.is_encoder ? 0 : static_cast<int32_t>(network_.layers.size()),
           .kv_heads = static_cast<int32_t>(share_of_heads(config_.kv_heads, loader.rank()).size()),
           .head_size = config_.head_size,
           .heads = config_.heads / options_.tensor_ranks};
    TRY(backend_.finish_loading(kv_));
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
    for (const std::unique_ptr<Layer>& layer : network_.layers) layer->forward(ops_, stream_);
    if (options_.stage == options_.stages - 1) {
      finish();
    } else {
      ops_.outputs.send_to_next_stage(stream_.hidden);
      ops_.outputs.send_to_next_stage(stream_.residual);
    }
  }

  Result<void> load_adapter(int32_t id, const Folder& folder, int32_t max_rank) override {
    Result<void> loaded = load_lora_adapter(id, folder, max_rank, adapter_targets_, options_.dtype,
                                            backend_.weights());
    // Even a part of an adapter has made the weights writable.
    const Result<void> finished = backend_.finish_loading(kv_);
    return loaded ? finished : loaded;
  }

 private:
  void embed() {
    ops_.rows.embed(stream_.hidden, stream_.residual, *network_.tokens, config_.embedding_scale);
    if (network_.positions != nullptr) ops_.rows.add_positions(stream_.hidden, *network_.positions);
  }

  void finish() {
    ops_.rows.add_norm(stream_.hidden, stream_.residual, network_.final_norm,
                       {.branch_scale = config_.residual_scale});
    if (network_.head != nullptr) {
      ops_.outputs.sample(stream_.hidden, {.weight = network_.head,
                                           .scale = config_.logit_scale,
                                           .softcap = config_.logit_softcap});
    }
    ops_.outputs.pool(stream_.hidden, options_.pooling);
  }

  ModelConfig config_;
  LoadOptions options_;
  Backend& backend_;
  Operations ops_;
  Network network_;
  Stream stream_;
  backend::KvShape kv_;
  AdapterTargets adapter_targets_;
};

}  // namespace

Result<std::unique_ptr<Model>> load_model(const ModelConfig& config, const LoadOptions& options,
                                          Backend& backend) {
  auto stage = std::make_unique<Stage>(config, options, backend);
  TRY(stage->load());
  return stage;
}

}  // namespace relight::models
