// DistilBERT: BERT under other names, with no types of token.

#include "worker/models/family.h"
#include "worker/models/parts/encoder.h"

namespace relight::models {
namespace {

Network load_distilbert(Loader& load) {
  load.ignore("pre_classifier");
  return load_encoder(load, {.root = load.find_root({"", "distilbert."}, "embeddings"),
                             .names = {.layers = "transformer.layer",
                                       .query = "attention.q_lin",
                                       .key = "attention.k_lin",
                                       .value = "attention.v_lin",
                                       .output = "attention.out_lin",
                                       .attention_norm = "sa_layer_norm",
                                       .up = "ffn.lin1",
                                       .down = "ffn.lin2",
                                       .mlp_norm = "output_layer_norm"}});
}

void read_distilbert_outline(const Fields& fields, checkpoint::ModelConfig& config) {
  read_encoder_outline(fields, config, 0);
}

void add_distilbert_head(const Fields& /*fields*/, checkpoint::ModelConfig& config) {
  add_encoder_head(config, "pre_classifier", VectorFunction::kRelu, "classifier");
}

}  // namespace

Families distilbert_families() {
  return {{.headless = {"DistilBertModel", "DistilBertForMaskedLM"},
           .aliases = {{"dim", "hidden_size"},
                       {"hidden_dim", "intermediate_size"},
                       {"n_heads", "num_attention_heads"},
                       {"n_layers", "num_hidden_layers"},
                       {"activation", "hidden_act"}},
           .unused = {"vocab_transform", "vocab_layer_norm", "vocab_projector"},
           .outline = read_distilbert_outline,
           .classifier = add_distilbert_head,
           .load = load_distilbert}};
}

}  // namespace relight::models
