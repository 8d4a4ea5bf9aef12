#pragma once

// The subcommands of `relight bench`. Each takes the arguments after its name, and returns the exit
// status. `program_folder` holds relight-keeper and the workers.

#include <filesystem>

#include "common/base/result.h"
#include "common/options/flag.h"

namespace relight::bench {

Result<int> run_serve(options::Arguments arguments);
Result<int> run_throughput(options::Arguments arguments,
                           const std::filesystem::path& program_folder);
Result<int> run_latency(options::Arguments arguments, const std::filesystem::path& program_folder);
Result<int> run_roofline(options::Arguments arguments);

}  // namespace relight::bench
