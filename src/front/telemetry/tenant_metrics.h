#pragma once

#include <string>

#include "front/budget/budget.h"

namespace relight::engine {

// The budget, and each tenant's use by its name, in Prometheus's text format.
std::string tenant_metrics(const Budget& budget, const std::string& model_name);

}  // namespace relight::engine
