#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/base/unique_fd.h"
#include "common/ipc/process.h"
#include "keeper/host_programs.h"

namespace relight::ipc {

// What a host decides for itself.
struct KeeperConfig {
  std::shared_ptr<const HostPrograms> programs;
  int shelf_door = -1;
  std::vector<int> cpus;     // Empty is all that may be used.
  std::string model_folder;  // Empty is the front's.
};

// The keeper's exit status when the front has finished with it.
inline constexpr int kDismissed = 0;

// For relight-keeper, connected to the front through `socket`.
Result<Command> keeper_command(const KeeperConfig& config, int socket);

// The keeper's side of that: holds the workers' memory and starts and stops them, until the front
// dismisses it (which is success) or goes with no other to follow.
Result<void> run_keeper(const std::filesystem::path& program_folder,
                        const std::vector<std::string>& arguments);

}  // namespace relight::ipc
