#include "worker/models/adapters/targets.h"

namespace relight::models {

void AdapterTargets::add(std::span<const Projection> parts, backend::AdaptedWeight weight,
                         bool gated) {
  int64_t rows = 0;
  for (const Projection& part : parts) rows += part.window.rows.size();
  int64_t first_row = 0;
  for (const Projection& part : parts) {
    Matrix& matrix = matrices[part.stored.module];
    matrix.stored = part.stored;
    matrix.biased = part.biased;
    if (weight.weight != nullptr) {
      matrix.placements.push_back({weight, first_row, part.window, gated ? rows : 0});
    }
    first_row += part.window.rows.size();
  }
}

std::string AdapterTargets::name_in_checkpoint(std::string_view name) const {
  if (name == "lm_head" || name == "language_model.lm_head") return head;
  for (const std::string& other_root : possible_roots) {
    if (!name.starts_with(other_root)) continue;
    std::string own = root + std::string(name.substr(other_root.size()));
    if (matrices.contains(own) || norms.contains(own)) return own;
  }
  return std::string(name);
}

}  // namespace relight::models
