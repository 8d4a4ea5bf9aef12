#include "common/ipc/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <string_view>
#include <thread>

#include "common/base/environment.h"
#include "common/base/function_ref.h"

namespace relight::ipc {
namespace {

using namespace std::chrono_literals;

constexpr int kParentSocket = 3;
constexpr int kImage = 4;
constexpr int kFirstBequest = 5;
constexpr const char* kParentVariable = "RELIGHT_PARENT_PID";
// A process that is stuck in a driver cannot be killed, and must not hold up the front's exit.
constexpr Duration kExitPatience = 5s;

constexpr std::string_view kOwnDescriptors = "/proc/self/fd/";

// The loader looks for no library whose name it has loaded already. The user's own come first, and
// this process's descriptors mean nothing in the child.
std::string preloaded_libraries(const Command& command) {
  std::string paths = environment_variable("LD_PRELOAD").value_or("");
  paths.resize(std::min(paths.size(), paths.find(fmt::format(":{}", kOwnDescriptors))));
  for (size_t i = 0; i < command.libraries.size(); ++i) {
    paths += fmt::format(":{}{}", kOwnDescriptors, kFirstBequest + command.bequests.size() + i);
  }
  return paths;
}

std::vector<std::string> child_environment(const Command& command) {
  std::vector<std::string> environment = command.variables;
  environment.push_back(fmt::format("{}={}", kParentVariable, ::getpid()));
  if (!command.libraries.empty() || environment_variable("LD_PRELOAD"))
    environment.push_back("LD_PRELOAD=" + preloaded_libraries(command));
  const auto given = std::ssize(environment);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text(*entry);
    const auto replaces_it = [&](const std::string& each) {
      return each.starts_with(text.substr(0, text.find('=') + 1));
    };
    if (std::none_of(environment.begin(), environment.begin() + given, replaces_it)) {
      environment.emplace_back(text);
    }
  }
  return environment;
}

std::vector<char*> null_terminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& string : strings) pointers.push_back(string.data());
  pointers.push_back(nullptr);
  return pointers;
}

Result<pid_t> spawn_with_flags(const Command& command, int flags) {
  std::vector<int> passed = {command.socket, command.image};
  passed.insert(passed.end(), command.bequests.begin(), command.bequests.end());
  passed.insert(passed.end(), command.libraries.begin(), command.libraries.end());
  const int end = kParentSocket + static_cast<int>(passed.size());
  // One that lies where another is to go would be overwritten before its turn.
  std::vector<UniqueFd> moved;
  for (int& fd : passed) {
    if (fd < 0 || fd >= end) continue;
    fd = moved.emplace_back(::fcntl(fd, F_DUPFD_CLOEXEC, end)).get();
    if (fd < 0) return errno_error("start " + command.program.string());
  }

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  if (command.output >= 0) posix_spawn_file_actions_adddup2(&files, command.output, STDOUT_FILENO);
  for (int place = kParentSocket; const int fd : passed) {
    if (fd >= 0) posix_spawn_file_actions_adddup2(&files, fd, place);
    if (fd < 0) posix_spawn_file_actions_addclose(&files, place);
    ++place;
  }
  posix_spawn_file_actions_addclosefrom_np(&files, end);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  if (command.silent) {
    posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  }

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(
      &attributes, static_cast<short>(flags | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF));

  std::vector<std::string> arguments = command.arguments;
  arguments.insert(arguments.begin(), command.program);
  std::vector<std::string> environment = child_environment(command);
  const std::string file =
      command.image >= 0 ? fmt::format("{}{}", kOwnDescriptors, kImage) : command.program.string();
  pid_t pid = 0;
  const int error =
      ::posix_spawnp(&pid, file.c_str(), &files, &attributes, null_terminated(arguments).data(),
                     null_terminated(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error == 0) return pid;
  errno = error;
  return errno_error("start " + command.program.string());
}

void poll_until(Duration patience, FunctionRef<bool()> done) {
  const Time deadline = std::chrono::steady_clock::now() + patience;
  while (!done() && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(1ms);
}

}  // namespace

Result<pid_t> spawn(const Command& command) { return spawn_with_flags(command, 0); }

Result<UniqueFd> join_parent() {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  // A parent that died before that call sent no signal.
  const char* parent = std::getenv(kParentVariable);
  if (parent == nullptr || parent != std::to_string(::getppid()) ||
      ::fcntl(kParentSocket, F_SETFD, FD_CLOEXEC) != 0) {
    return configuration_error("{} is started by the server. Run `relight serve MODEL` instead.",
                               program_invocation_short_name);
  }
  // A program that was run from a descriptor is named after its number.
  ::prctl(PR_SET_NAME, program_invocation_short_name);
  ::fcntl(kImage, F_SETFD, FD_CLOEXEC);
  return UniqueFd(kParentSocket);
}

UniqueFd take_bequest(int index) {
  const int fd = kFirstBequest + index;
  return UniqueFd(::fcntl(fd, F_SETFD, FD_CLOEXEC) == 0 ? fd : -1);
}

Result<ProcessTree> ProcessTree::start(const Command& command) {
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  return ProcessTree(TRY(spawn_with_flags(command, POSIX_SPAWN_SETSID)));
}

ProcessTree::ProcessTree(ProcessTree&& other) noexcept
    : root_(other.root_),
      is_reaped_(std::exchange(other.is_reaped_, true)),
      killed_(other.killed_) {}

ProcessTree::~ProcessTree() {
  poll_until(kExitPatience, [this] { return kill_and_reap(); });
}

bool ProcessTree::is_frozen() const {
  siginfo_t info{};
  return ::waitid(P_PID, root_, &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 && info.si_pid != 0;
}

std::optional<int> ProcessTree::exit_status() const {
  siginfo_t info{};
  // It is left unreaped, so that its number cannot pass to a stranger before the group is killed.
  if (::waitid(P_PID, root_, &info, WEXITED | WNOHANG | WNOWAIT) != 0) return EXIT_FAILURE;
  if (info.si_pid == 0) return std::nullopt;
  return info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
}

std::optional<int> ProcessTree::await_exit_status(Duration patience) const {
  poll_until(patience, [this] { return exit_status().has_value(); });
  return exit_status();
}

bool ProcessTree::kill_and_reap() {
  if (is_reaped_) return true;
  if (!std::exchange(killed_, true)) ::kill(-root_, SIGKILL);
  for (siginfo_t info{}; ::waitid(P_PGID, root_, &info, WEXITED | WNOHANG) == 0; info = {}) {
    if (info.si_pid == 0) return false;
  }
  is_reaped_ = true;
  return true;
}

}  // namespace relight::ipc
