#include "keeper/worker_process.h"

#include <fcntl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "common/base/machine.h"
#include "common/ipc/process.h"

namespace relight::ipc {
namespace {

using protocol::FaultCause;

// Those that a program brings on itself.
constexpr std::array kCrashSignals = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS};

std::string signal_name(int signal) {
  const char* name = ::sigabbrev_np(signal);
  return name != nullptr ? fmt::format("SIG{}", name) : fmt::format("signal {}", signal);
}

}  // namespace

WorkerDied explain(const Ending& ending) {
  if (ending.allocation_failed) return {FaultCause::kOutOfMemory, "an allocation failed"};
  if (WIFEXITED(ending.wait_status)) {
    return {FaultCause::kCrash, fmt::format("exit status {}", WEXITSTATUS(ending.wait_status))};
  }
  const int signal = WTERMSIG(ending.wait_status);
  if (signal == SIGKILL && ending.oom_killer_ran) {
    return {FaultCause::kOutOfMemory, "SIGKILL from the kernel's OOM killer"};
  }
  if (ending.signalled_from_outside || std::ranges::count(kCrashSignals, signal) == 0) {
    return {FaultCause::kKilled, signal_name(signal) + " from outside"};
  }
  return {FaultCause::kCrash, signal_name(signal)};
}

Result<WorkerProcess> WorkerProcess::start(Command command, const Welcome& welcome,
                                           const Poller& poller) {
  UniqueFd page_fd = TRY(create_shared_memory("progress", ::getpagesize()));
  Mapping page = TRY(Mapping::of(page_fd.get(), Access::kReadOnly));
  SocketPair sockets = TRY(make_socket_pair());
  command.socket = sockets.far.get();
  const pid_t pid = TRY(spawn(command));
  Channel channel(std::move(sockets.near));
  channel.watch(poller);
  channel.send(KeeperToWorker{welcome}, descriptors(std::move(page_fd)));
  return WorkerProcess(pid, std::move(channel), std::move(page));
}

WorkerProcess::WorkerProcess(pid_t pid, Channel channel, Mapping page)
    : pid_(pid),
      channel_(std::move(channel)),
      page_(std::move(page)),
      earlier_oom_kills_(oom_kill_count()) {}

const WorkerPage& WorkerProcess::page() const {
  return *reinterpret_cast<const WorkerPage*>(page_.bytes().data());
}

void WorkerProcess::assign(const Assignment& assignment, std::vector<UniqueFd> fds) {
  channel_.send(KeeperToWorker{assignment}, std::move(fds));
}

void WorkerProcess::kill() const { ::kill(pid_, SIGKILL); }

void WorkerProcess::answer_requests(Vault& vault) {
  const Result<std::optional<VaultRequest>> request = channel_.receive<VaultRequest>();
  if (!request) return kill();
  if (!*request) return;

  const std::string& name = (*request)->name;
  std::vector<UniqueFd> found;
  if ((*request)->discards) {
    if (!vault.discard(name, (*request)->spared)) return kill();
  } else if (UniqueFd given = channel_.take_descriptor()) {
    if (!vault.keep(name, std::move(given))) return kill();
  } else if (const Result<int> kept = vault.find(name); kept && *kept >= 0) {
    found.emplace_back(::fcntl(*kept, F_DUPFD_CLOEXEC, 0));
  }
  channel_.send(KeeperToWorker{VaultAnswer{}}, std::move(found));
}

LifeSigns WorkerProcess::life_signs() const {
  return {.work = page().progress.host_work + page().progress.device_work,
          .collectives = page().progress.collectives,
          .loaded_share = page().loaded_share,
          .device_is_open = page().device_is_open,
          .waits_for_peer = page().waits_for_peer,
          .frozen = frozen_};
}

std::optional<WorkerDied> WorkerProcess::check() {
  for (int status = 0; ::waitpid(pid_, &status, WNOHANG | WUNTRACED | WCONTINUED) == pid_;) {
    frozen_ = WIFSTOPPED(status);
    if (WIFEXITED(status) || WIFSIGNALED(status)) {
      return explain({.wait_status = status,
                      .signalled_from_outside = page().signalled_from_outside,
                      .allocation_failed = page().out_of_memory,
                      .oom_killer_ran = oom_kill_count() > earlier_oom_kills_});
    }
  }
  return std::nullopt;
}

}  // namespace relight::ipc
