#pragma once

#include "common/options/flag.h"

namespace relight::cli {

// Runs the command that the first argument names, and returns the exit status. A failure is one
// line on standard error, with 2 if a flag or a file must change and 1 otherwise.
int run(options::Arguments arguments);

}  // namespace relight::cli
