#include "worker/models/drafts/draft.h"

#include <utility>

#include "worker/models/drafts/eagle3.h"
#include "worker/models/drafts/mtp.h"
#include "worker/models/family.h"
#include "worker/models/registry.h"

namespace relight::models {
namespace {

class DraftModel final : public Drafter {
 public:
  explicit DraftModel(Loader& load)
      : network_(family_of(load.config()).load(load)),
        stream_{load.scratch("draft's hidden", load.config().hidden_size),
                load.scratch("draft's residual", load.config().hidden_size)} {}

  void propose(const Operations& ops, Origins /*origins*/) const override {
    network_.embed(ops, stream_);
    for (const std::unique_ptr<Layer>& layer : network_.layers) layer->forward(ops, stream_);
    network_.normalize_output(ops, stream_);
    ops.outputs.sample(stream_.hidden, network_.head);
  }

 private:
  Network network_;
  Stream stream_;
};

}  // namespace

Result<void> Draft::read_config(const Folder& folder) {
  if (method_ == DraftMethod::kMtp) {
    if (family_of(*model_).load_mtp == nullptr) {
      return configuration_error(
          "Relight knows no MTP head of {}. Speculate with ngram, draft_model or eagle3.",
          model_->architecture_name);
    }
    config_ = *model_;
    return {};
  }
  config_ =
      TRY(method_ == DraftMethod::kEagle3 ? read_eagle3_config(folder) : read_model_config(folder));
  if (!config_.can_generate) {
    return configuration_error("{} generates nothing, so it cannot draft.", folder.path().string());
  }
  if (config_.vocabulary != model_->vocabulary) {
    return configuration_error(
        "The draft {} has {} tokens, and the model has {}. Choose one with the same vocabulary.",
        folder.path().string(), config_.vocabulary, model_->vocabulary);
  }
  if (method_ == DraftMethod::kEagle3) tapped_layers_ = TRY(read_tapped_layers(config_, *model_));
  return {};
}

Result<Draft> Draft::survey(const checkpoint::ModelConfig& model, const DraftOptions& options,
                            int32_t tensor_ranks) {
  Draft draft(model, options.method);
  if (!has_network(options.method)) return draft;
  TRY(draft.read_config(options.folder));

  Loader trunk(model);
  Loader load = trunk.for_draft(draft.config_, nullptr);
  draft.build(load, {}, {}, Taps(trunk, draft.tapped_layers_));
  TRY(load.status());
  if (!load.caches().front().states.empty()) {
    return configuration_error(
        "The draft {} has recurrent layers, which Relight cannot take back to before a wrong "
        "guess. Choose one with attention alone, or the method mtp.",
        draft.config_.architecture_name);
  }
  checkpoint::ModelConfig split = draft.config_;
  split.splits = load.splits();
  if (const Result<void> fits = checkpoint::check_split(split, tensor_ranks, 1); !fits) {
    return configuration_error("The draft is split as the model is. {}", fits.error().message);
  }
  return draft;
}

Result<Draft> Draft::open(const checkpoint::ModelConfig& model, const LoadOptions& options,
                          checkpoint::TensorStore* model_store) {
  Draft draft = TRY(survey(model, options.draft, options.tensor_ranks));
  draft.store_ = model_store;
  if (!has_network(draft.method_) || draft.method_ == DraftMethod::kMtp) return draft;

  const bool is_eagle3 = draft.method_ == DraftMethod::kEagle3;
  if (!is_eagle3 && model_store == nullptr) return draft;
  draft.own_store_ =
      TRY(open_store(options.draft.folder, is_eagle3 ? Family() : family_of(draft.config_)));
  if (model_store != nullptr) draft.store_ = draft.own_store_.get();
  if (is_eagle3) draft.vocabulary_ = TRY(read_draft_vocabulary(draft.config_, *draft.own_store_));
  return draft;
}

std::unique_ptr<Drafter> Draft::load(Loader& model, const Network& network, Stream stream,
                                     const Taps& taps) const {
  if (!has_network(method_)) return nullptr;
  Loader own = model.for_draft(config_, store_);
  std::unique_ptr<Drafter> drafter = build(own, network, stream, taps);
  model.join_draft(own);
  return drafter;
}

std::unique_ptr<Drafter> Draft::build(Loader& load, const Network& network, Stream stream,
                                      const Taps& taps) const {
  if (method_ == DraftMethod::kModel) return std::make_unique<DraftModel>(load);
  const Trunk trunk{network, stream.hidden, taps};
  if (method_ == DraftMethod::kEagle3) return load_eagle3_head(load, *model_, trunk, vocabulary_);
  return load_mtp_head(load, family_of(*model_).load_mtp(load), trunk);
}

Result<void> Draft::check_all_taken() const {
  return own_store_ != nullptr ? own_store_->check_all_taken() : Result<void>();
}

}  // namespace relight::models
