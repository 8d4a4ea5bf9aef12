#include "worker/models/drafts/head.h"

namespace relight::models {

DraftHead::DraftHead(Loader& load)
    : stream_{load.scratch("draft's hidden", load.config().hidden_size),
              load.scratch("draft's residual", load.config().hidden_size)},
      joined_(load.scratch("draft's input", int64_t{2} * load.config().hidden_size)),
      picked_(load.scratch("draft's states", load.config().hidden_size)) {}

void DraftHead::absorb(const Operations& ops) const {
  read_trunk(ops);
  enter(ops, features_);
  for (size_t i = 0; i + 1 < storing_layers_; ++i) layers_[i]->forward(ops, stream_);
  layers_[storing_layers_ - 1]->store(ops, stream_);
}

void DraftHead::propose(const Operations& ops, Origins origins) const {
  for (int32_t row = 0; row < std::ssize(origins.rows); ++row) {
    ops.rows.copy_row(picked_, row, origins.in_model ? features_ : carried_, origins.rows[row]);
  }
  enter(ops, picked_);
  for (const std::unique_ptr<Layer>& layer : layers_) layer->forward(ops, stream_);
  ops.rows.add_norm(stream_.hidden, stream_.residual, final_norm_, {});
  ops.outputs.sample(stream_.hidden, head_);
}

}  // namespace relight::models
