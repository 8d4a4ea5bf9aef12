#pragma once

#include "common/base/result.h"
#include "common/options/flag.h"

namespace relight::cli {

Result<int> run_reload(options::Arguments arguments);

}  // namespace relight::cli
