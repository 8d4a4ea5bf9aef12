// relight-keeper: holds a host's weights and KV cache, so that they outlive any worker.
//
// With --join it is instead what Ray runs on each host: see headless.h.

#include <cstdlib>

#include "common/base/logging/log.h"
#include "keeper/headless.h"
#include "keeper/keeper.h"

int main(int argc, char** argv) {
  using namespace relight;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const std::filesystem::path folder = std::filesystem::path(argv[0]).parent_path();
  const Result<void> outcome = arguments == std::vector<std::string>{"--join"}
                                   ? ipc::join_for_ray(folder)
                                   : ipc::run_keeper(folder, arguments);
  if (outcome) return ipc::kDismissed;
  // Whoever started it knows when the front has gone.
  if (outcome.error().kind != ErrorKind::kUnavailable) log::error("{}", outcome.error().message);
  return EXIT_FAILURE;
}
