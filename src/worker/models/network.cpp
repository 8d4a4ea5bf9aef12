#include "worker/models/network.h"

namespace relight::models {

void Network::embed(const Operations& ops, Stream stream) const {
  ops.rows.embed(stream.hidden, stream.residual, *tokens, embedding_scale);
  ops.pictures.put_views(stream.hidden, 0, /*adds=*/false);
  if (embedding_norm) ops.rows.norm(stream.hidden, *embedding_norm);
  if (positions != nullptr) ops.rows.add_positions(stream.hidden, *positions, second_type);
}

void Network::normalize_output(const Operations& ops, Stream stream) const {
  ops.rows.add_norm(stream.hidden, stream.residual, final_norm, final_join);
}

Layers load_layers(Loader& load, FunctionRef<std::unique_ptr<Layer>(int32_t)> load_layer) {
  const Range share = load.stage_layers();
  Layers layers;
  for (auto index = static_cast<int32_t>(share.begin); index < share.end; ++index) {
    load.begin_layer(index);
    layers.push_back(load_layer(index));
    // What is not a layer counts as one more.
    load.report_progress(static_cast<double>(layers.size()) / (share.size() + 1));
  }
  return layers;
}

// As in transformers, tying stands in for whichever matrix is missing, and never replaces a stored
// one by another that differs.
void load_vocabulary(Loader& load, const VocabularyTensors& tensors, Network& network) {
  const bool generates = load.config().can_generate;
  const bool needs_head = generates && load.is_last_stage();
  const bool may_tie = load.fields().flag("tie_word_embeddings");
  const bool has_head = load.has(tensors.head);
  const bool has_only_head = may_tie && has_head && !load.has(tensors.tokens);
  const bool compares = needs_head || (generates && load.is_first_stage());
  const bool tied = may_tie && (!has_head || has_only_head ||
                                (compares && load.are_one_table(tensors.tokens, tensors.head)));
  if (load.is_first_stage() || (needs_head && (tied || load.feeds_head()))) {
    network.tokens = load.token_table(has_only_head ? tensors.head : tensors.tokens,
                                      backend::WeightUse::kTable, tensors.quantizable);
  }
  if (needs_head) {
    network.head.weight =
        tied ? network.tokens
             : load.token_table(tensors.head, backend::WeightUse::kLinear, tensors.quantizable);
  }
  network.logits_table = has_head || !may_tie ? tensors.head : tensors.tokens;
  if (!generates) load.ignore(tensors.head);
  load.adapt_vocabulary(tensors.tokens, load.is_first_stage() ? network.tokens : nullptr,
                        tensors.head, network.head.weight, tied);
}

}  // namespace relight::models
