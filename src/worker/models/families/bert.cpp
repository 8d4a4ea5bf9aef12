// BERT, RoBERTa and XLM-RoBERTa.

#include "worker/models/family.h"
#include "worker/models/parts/encoder.h"

namespace relight::models {
namespace {

Network load_bert(Loader& load) {
  return load_encoder(load, {.root = load.find_root({"", "bert.", "roberta."}, "embeddings"),
                             .token_types = load.fields().size("type_vocab_size", 2)});
}

void read_bert_outline(const Fields& fields, checkpoint::ModelConfig& config) {
  read_encoder_outline(fields, config, 0);
}

void read_roberta_outline(const Fields& fields, checkpoint::ModelConfig& config) {
  read_encoder_outline(fields, config, fields.integer("pad_token_id", 0, 1 << 20, 1) + 1);
}

void add_bert_head(const Fields& /*fields*/, checkpoint::ModelConfig& config) {
  add_encoder_head(config, "bert.pooler.dense", VectorFunction::kTanh, "classifier");
}

void add_roberta_head(const Fields& /*fields*/, checkpoint::ModelConfig& config) {
  add_encoder_head(config, "classifier.dense", VectorFunction::kTanh, "classifier.out_proj");
}

}  // namespace

Families bert_families() {
  return {{.headless = {"BertModel", "BertForMaskedLM"},
           .unused = {"cls"},
           .outline = read_bert_outline,
           .classifier = add_bert_head,
           .load = load_bert},
          {.headless = {"RobertaModel", "RobertaForMaskedLM", "XLMRobertaModel",
                        "XLMRobertaForMaskedLM"},
           .outline = read_roberta_outline,
           .classifier = add_roberta_head,
           .load = load_bert}};
}

}  // namespace relight::models
