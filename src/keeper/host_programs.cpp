#include "keeper/host_programs.h"

#include <fcntl.h>

#include <set>
#include <sstream>
#include <string>

#include "common/base/files/file.h"
#include "common/base/memory/host_memory.h"
#include "common/ipc/lending/remember.h"

namespace relight::ipc {
namespace {

constexpr Duration kLoaderPatience = std::chrono::seconds(30);

enum Bequest : int { kFirstWorker, kFirstLibrary = kFirstWorker + kDevices.size() };

// Asks the dynamic loader, as ldd does. A library that it finds from $ORIGIN has ".." in its path.
Result<void> add_bundled_libraries(const Program& program, std::set<std::string>& paths) {
  if (::access(program.path().c_str(), X_OK) != 0) return {};
  const UniqueFd listing = TRY(create_shared_memory("libraries", 0));
  const ProcessTree loader = TRY(ProcessTree::start({.program = program.path(),
                                                     .variables = {"LD_TRACE_LOADED_OBJECTS=1"},
                                                     .image = program.fd(),
                                                     .output = listing.get(),
                                                     .silent = true}));
  loader.await_exit_status(kLoaderPatience);
  std::istringstream lines(TRY(read_file(fmt::format("/proc/self/fd/{}", listing.get()))));
  // Each is "NAME => PATH (ADDRESS)".
  for (std::string line; std::getline(lines, line);) {
    const size_t arrow = line.find(" => ");
    if (arrow == std::string::npos || line.find("/../") == std::string::npos) continue;
    paths.insert(line.substr(arrow + 4, line.rfind(" (") - arrow - 4));
  }
  return {};
}

}  // namespace

Result<std::vector<Program>> open_bundled_libraries(std::span<const Program* const> programs,
                                                    Estate& estate) {
  using Paths = std::vector<std::string>;
  const auto ask_loader = [&]() -> Result<Paths> {
    std::set<std::string> paths;
    for (const Program* program : programs) TRY(add_bundled_libraries(*program, paths));
    return Paths(paths.begin(), paths.end());
  };
  std::vector<Program> libraries;
  for (const std::string& path : TRY(remember<Paths>(estate, "libraries", ask_loader))) {
    libraries.push_back(TRY(Program::open(path, estate)));
    if (libraries.back().fd() < 0) return configuration_error("{} is missing.", path);
  }
  return libraries;
}

Result<std::shared_ptr<const HostPrograms>> HostPrograms::open(const std::filesystem::path& folder,
                                                               Estate& estate) {
  auto programs = std::make_shared<HostPrograms>();
  programs->keeper_ = TRY(Program::open(folder / kKeeperProgram, estate));
  std::vector<const Program*> all = {&programs->keeper_};
  for (size_t i = 0; i < kDevices.size(); ++i) {
    programs->workers_[i] = TRY(Program::open(folder / kDevices[i].worker, estate));
    all.push_back(&programs->workers_[i]);
  }
  programs->libraries_ = TRY(open_bundled_libraries(all, estate));
  return programs;
}

std::shared_ptr<const HostPrograms> HostPrograms::inherit(const std::filesystem::path& folder) {
  auto programs = std::make_shared<HostPrograms>();
  for (int i = 0; i < std::ssize(kDevices); ++i) {
    programs->workers_[i] =
        Program::adopt(folder / kDevices[i].worker, take_bequest(kFirstWorker + i));
  }
  for (int index = kFirstLibrary;; ++index) {
    UniqueFd library = take_bequest(index);
    if (!library) break;
    programs->libraries_.push_back(Program::adopt({}, std::move(library)));
  }
  return programs;
}

Result<Command> HostPrograms::command(const Program& program) const {
  TRY(program.check_unchanged());
  Command command{.program = program.path(), .image = program.fd()};
  for (const Program& library : libraries_) command.libraries.push_back(library.fd());
  return command;
}

Result<Command> HostPrograms::keeper_command() const {
  Command keeper = TRY(command(keeper_));
  // The keeper would take whatever it is given for the original.
  for (const Program& worker : workers_) {
    keeper.bequests.push_back(worker.check_unchanged() ? worker.fd() : -1);
  }
  return keeper;
}

Result<Command> HostPrograms::worker_command(DeviceKind device) const {
  return command(worker(device));
}

}  // namespace relight::ipc
