#pragma once

// Starting and ending children, without signal handlers and without touching anyone else's: the
// front may be a library in a Python process.

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace relight::ipc {

struct Command {
  std::filesystem::path program;  // A bare name is looked up on the PATH.
  std::vector<std::string> arguments;
  std::vector<std::string> variables;  // NAME=VALUE, besides the caller's.
  // The child's only descriptors beyond the standard three. Each may be -1.
  int socket = -1;             // See `join_parent`.
  int image = -1;              // The program's open file, which is run whatever is now at its path.
  std::vector<int> bequests;   // See `take_bequest`.
  std::vector<int> libraries;  // More bequests: shared libraries, which it uses likewise.
  int output = -1;             // In place of the caller's standard output.
  bool silent = false;
};

// The child starts with default signal handling, and stays in the caller's process group.
Result<pid_t> spawn(const Command& command);

// For a spawned child: arranges to be killed when the spawning thread ends, and returns the socket
// to it. It also restores the name that `ps` shows. Fails if the program was started in some other
// way, or the parent has gone already.
Result<UniqueFd> join_parent();

// That one of the parent's `bequests`, or none. Call it before this process opens anything.
UniqueFd take_bequest(int index);

// A child and all that it spawns. They have a session of their own, out of reach of the terminal's
// Ctrl-C, and the caller inherits those that the child leaves behind. Destroying it ends them.
class ProcessTree {
 public:
  static Result<ProcessTree> start(const Command& command);

  ProcessTree(ProcessTree&& other) noexcept;
  ProcessTree& operator=(ProcessTree&&) = delete;
  ~ProcessTree();

  pid_t pid() const { return root_; }
  // By a signal or a debugger.
  bool is_frozen() const;

  // The root's exit status once it has ended, or 128 + the signal that ended it.
  std::optional<int> exit_status() const;
  std::optional<int> await_exit_status(Duration patience) const;

  // Kills them all and reaps those that have died. Returns whether none is left.
  bool kill_and_reap();

 private:
  explicit ProcessTree(pid_t root) : root_(root) {}

  pid_t root_;  // Also the process group.
  bool is_reaped_ = false;
  bool killed_ = false;
};

}  // namespace relight::ipc
