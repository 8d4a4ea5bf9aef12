#include "worker/models/drafts/mtp.h"

#include <utility>

namespace relight::models {
namespace {

class MtpHead final : public DraftHead {
 public:
  MtpHead(Loader& load, MtpParts parts, const Trunk& trunk)
      : DraftHead(load),
        tokens_(trunk.network.tokens),
        token_norm_(parts.token_norm),
        state_norm_(parts.state_norm) {
    const int64_t hidden = load.config().hidden_size;
    projection_ = load.sensitive_linear({{parts.projection, hidden, 2 * hidden}});
    features_ = trunk.output;
    carried_ = stream_.hidden;
    layers_ = std::move(parts.layers);
    storing_layers_ = parts.storing_layers;
    final_norm_ = parts.final_norm;
    head_ = {.weight = trunk.network.head.weight};
  }

 private:
  void enter(const Operations& ops, Activations states) const override {
    const Activations hidden = stream_.hidden;
    ops.rows.embed(hidden, stream_.residual, *tokens_, 1);
    ops.rows.norm(hidden, token_norm_);
    ops.rows.copy_into(joined_, 0, hidden);
    ops.rows.norm_into(hidden, states, state_norm_);
    ops.rows.copy_into(joined_, hidden.width, hidden);
    ops.products.linear(hidden, joined_, *projection_, Activation::kNone);
  }

  const backend::Weight* tokens_;
  backend::Norm token_norm_;
  backend::Norm state_norm_;
  const backend::Weight* projection_ = nullptr;
};

}  // namespace

std::unique_ptr<Drafter> load_mtp_head(Loader& load, MtpParts parts, const Trunk& trunk) {
  return std::make_unique<MtpHead>(load, std::move(parts), trunk);
}

}  // namespace relight::models
