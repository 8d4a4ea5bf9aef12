#include "worker/backend/gpu/context.h"

#include <utility>

namespace relight::backend::gpu {

Context::Context(const BackendConfig& config, const BackendServices& services,
                 std::unique_ptr<Vendor> vendor)
    : config(config), services(services), vendor(std::move(vendor)) {}

Rows Context::rows(Activations activations) const {
  return padded_rows(activations.data, traits.row_type, activations.width);
}

void Context::sum_over_ranks(Activations activations) const {
  if (config.tensor_ranks > 1) group->all_reduce(rows(activations), step.plan.rows);
}

}  // namespace relight::backend::gpu
