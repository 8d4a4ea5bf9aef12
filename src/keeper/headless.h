#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "common/base/result.h"

namespace relight::ipc {

struct HeadlessConfig {
  std::filesystem::path program_folder;
  std::string master_address;
  uint16_t master_port = 0;
  std::string secret;
  int32_t node_rank = 1;
  std::vector<int> cpus;     // Empty is all that may be used.
  std::string model_folder;  // This host's copy. Empty if it has the same path as the front's.
};

// Lends this host to the front on another, which decides everything else. It waits for that front
// to appear, and joins again whenever the link or the keeper is lost: with fresh memory, unless it
// is only the front that was replaced. It returns once the front has shut down, or with an error if
// the front turns the host away.
//
// Its children die with the calling thread, so a signal may simply end the process.
Result<void> run_headless(const HeadlessConfig& config);

// What Ray runs on each host. It reads where to join from standard input, which keeps the secret
// out of the process list, and then does as `run_headless`.
Result<void> join_for_ray(const std::filesystem::path& program_folder);

}  // namespace relight::ipc
