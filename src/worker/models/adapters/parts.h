#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/function_ref.h"
#include "common/checkpoint/adapter.h"
#include "worker/models/adapters/targets.h"

namespace relight::models {

// Which of this rank's rows of `saved` differ from the model's table of that name.
using ChangedRows =
    FunctionRef<Result<std::vector<int32_t>>(const std::string& table, const MatrixSource& saved)>;

// Checks all of an adapter against the model, and returns this rank's share, which borrows from it.
Result<backend::AdapterParts> cut_adapter(checkpoint::Adapter& adapter,
                                          const AdapterTargets& targets, DType float_type,
                                          ChangedRows changed_rows);

}  // namespace relight::models
