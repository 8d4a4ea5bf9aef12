#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "common/ipc/lending/estate.h"
#include "common/ipc/process.h"
#include "common/ipc/program.h"
#include "common/ipc/programs.h"

namespace relight::ipc {

// The libraries that were installed with these programs, as in a wheel.
Result<std::vector<Program>> open_bundled_libraries(std::span<const Program* const> programs,
                                                    Estate& estate);

// A host's programs, as start-up opened them.
class HostPrograms {
 public:
  static Result<std::shared_ptr<const HostPrograms>> open(const std::filesystem::path& folder,
                                                          Estate& estate);
  // In a keeper: those that `keeper_command` passed on. `folder` only names them.
  static std::shared_ptr<const HostPrograms> inherit(const std::filesystem::path& folder);

  const Program& keeper() const { return keeper_; }
  const Program& worker(DeviceKind device) const { return workers_[static_cast<size_t>(device)]; }

  Result<Command> keeper_command() const;
  Result<Command> worker_command(DeviceKind device) const;

 private:
  Result<Command> command(const Program& program) const;

  Program keeper_;
  std::array<Program, kDevices.size()> workers_;
  std::vector<Program> libraries_;
};

}  // namespace relight::ipc
