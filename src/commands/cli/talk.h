#pragma once

#include "common/base/result.h"
#include "common/options/flag.h"

namespace relight::cli {

// Both send each line of standard input to a running server, and print its reply as it comes.
Result<int> run_chat(options::Arguments arguments);
Result<int> run_complete(options::Arguments arguments);

}  // namespace relight::cli
