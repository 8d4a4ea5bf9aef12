#include "worker/models/drafts/taps.h"

#include <fmt/format.h>

namespace relight::models {

Taps::Taps(Loader& load, std::span<const int32_t> layers) {
  for (const int32_t layer : layers) {
    const std::string purpose = fmt::format("tap {}", taps_.size());
    taps_.push_back({layer, load.scratch(purpose, load.config().hidden_size)});
  }
}

void Taps::take(const Operations& ops, int32_t layer, Stream stream, backend::Join join) const {
  for (const Tap& tap : taps_) {
    if (tap.layer != layer) continue;
    ops.rows.copy_into(tap.values, 0, stream.hidden);
    if (join.branch_scale != 1) ops.rows.add(tap.values, stream.hidden, join.branch_scale / 2);
    ops.rows.add(tap.values, stream.residual, join.sum_scale);
  }
}

void Taps::send(const Operations& ops, int32_t layer) const {
  for (const Tap& tap : taps_) {
    if (tap.layer < layer) ops.outputs.send_to_next_stage(tap.values);
  }
}

void Taps::receive(const Operations& ops, int32_t layer) const {
  for (const Tap& tap : taps_) {
    if (tap.layer < layer) ops.outputs.receive_from_previous_stage(tap.values);
  }
}

}  // namespace relight::models
