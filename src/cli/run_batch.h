#pragma once

#include "base/result.h"
#include "options/flag.h"

namespace relight::cli {

Result<int> run_batch(options::Arguments arguments);

}  // namespace relight::cli
