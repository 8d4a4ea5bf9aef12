#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <vector>

#include "common/ipc/process.h"
#include "common/ipc/program.h"
#include "common/ipc/programs.h"

namespace relight::ipc {

// A host's programs, as start-up opened them.
class HostPrograms {
 public:
  static Result<std::shared_ptr<const HostPrograms>> open(const std::filesystem::path& folder);
  // In a keeper: those that `keeper_command` passed on. `folder` only names them.
  static std::shared_ptr<const HostPrograms> inherit(const std::filesystem::path& folder);

  const Program& keeper() const { return keeper_; }
  const Program& worker(DeviceKind device) const { return workers_[static_cast<size_t>(device)]; }

  // The shelf's door is the first bequest of each.
  Result<Command> keeper_command(int shelf_door) const;
  Result<Command> worker_command(DeviceKind device, int shelf_door) const;

 private:
  Result<Command> command(const Program& program, int shelf_door) const;

  Program keeper_;
  std::array<Program, kDevices.size()> workers_;
  std::vector<UniqueFd> libraries_;  // That were installed with them, as in a wheel.
};

}  // namespace relight::ipc
