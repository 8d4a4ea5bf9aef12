#include "edge/fronts/front_process.h"

#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <utility>

#include "common/base/machine.h"
#include "common/ipc/programs.h"
#include "keeper/host_programs.h"
#include "keeper/worker_process.h"

namespace relight::edge {
namespace {

constexpr Duration kReapPeriod = std::chrono::milliseconds(1);
// Between them, clients are written to and probes are answered.
constexpr int kBatchesAtOnce = 4;

}  // namespace

Result<std::shared_ptr<const FrontProgram>> FrontProgram::open(
    const std::filesystem::path& folder) {
  auto front = std::make_shared<FrontProgram>();
  front->program = TRY(ipc::Program::open(folder / ipc::kFrontProgram));
  if (front->program.fd() < 0) {
    return configuration_error("{} is not in {}. Build it with `make`.", ipc::kFrontProgram,
                               folder.string());
  }
  ipc::Estate none;
  const std::array<const ipc::Program*, 1> programs = {&front->program};
  front->libraries = TRY(ipc::open_bundled_libraries(programs, none));
  return front;
}

Result<ipc::ProcessTree> Graveyard::start(const ipc::Command& command) {
  ipc::ProcessTree tree = TRY(ipc::ProcessTree::start(command));
  roots_.insert(tree.pid());
  return tree;
}

void Graveyard::reap_orphans() const {
  for (siginfo_t dead{}; ::waitid(P_ALL, 0, &dead, WEXITED | WNOHANG | WNOWAIT) == 0; dead = {}) {
    if (dead.si_pid == 0 || roots_.contains(dead.si_pid)) return;
    ::waitpid(dead.si_pid, nullptr, 0);
  }
}

void Graveyard::bury(ipc::ProcessTree tree) {
  roots_.erase(tree.pid());
  dying_.push_back(std::move(tree));
  service();
}

void Graveyard::service() {
  for (auto tree = dying_.begin(); tree != dying_.end();) {
    tree = tree->kill_and_reap() ? dying_.erase(tree) : std::next(tree);
  }
  if (!dying_.empty()) poller_.set_alarm(10 * kReapPeriod);
}

Result<std::unique_ptr<FrontProcess>> FrontProcess::start(const FrontProgram& program,
                                                          const calls::ToFront& order,
                                                          ipc::Poller& poller, Graveyard& graveyard,
                                                          Time now) {
  TRY(program.program.check_unchanged());
  ipc::SocketPair link = TRY(ipc::make_socket_pair());
  ipc::SocketPair estate = TRY(ipc::make_socket_pair());
  const UniqueFd page = TRY(create_shared_memory("last-words", 1));
  Mapping last_words = TRY(Mapping::of(page.get(), Access::kReadOnly));
  ipc::Command command{.program = program.program.path(),
                       .socket = link.far.get(),
                       .image = program.program.fd(),
                       .bequests = {estate.far.get(), page.get()}};
  for (const ipc::Program& library : program.libraries) command.libraries.push_back(library.fd());

  auto front =
      std::make_unique<FrontProcess>(TRY(graveyard.start(command)), poller, graveyard, now);
  front->last_words_ = std::move(last_words);
  front->link_ = ipc::Channel(std::move(link.near));
  front->estate_ = ipc::Channel(std::move(estate.near));
  front->link_.watch(poller);
  front->estate_.watch(poller);
  front->link_.send(calls::Version{});
  front->send(order);
  return front;
}

FrontProcess::FrontProcess(ipc::ProcessTree tree, ipc::Poller& poller, Graveyard& graveyard,
                           Time now)
    : tree_(std::move(tree)),
      poller_(poller),
      graveyard_(graveyard),
      earlier_oom_kills_(oom_kill_count()),
      heard_at_(now) {}

FrontProcess::~FrontProcess() { graveyard_.bury(std::move(tree_)); }

std::vector<calls::FromFront> FrontProcess::hear(Time now) {
  std::vector<calls::FromFront> messages;
  if (!has_greeted_) {
    const Result<std::optional<calls::Version>> version = link_.receive<calls::Version>();
    if (!version) garbage_ = version.error();
    if (!version || !*version) return messages;
    has_greeted_ = true;
    if ((*version)->number != calls::kVersion) {
      messages.emplace_back(
          calls::Ended{fmt::format("The new {} speaks version {} of the edge's protocol, and this "
                                   "edge {}. Restart the server to upgrade.",
                                   ipc::kFrontProgram, (*version)->number, calls::kVersion),
                       true});
      return messages;
    }
  }
  for (int count = 0; count < kBatchesAtOnce; ++count) {
    Result<std::optional<calls::Batch>> batch = link_.receive<calls::Batch>();
    if (!batch) garbage_ = batch.error();
    if (!batch || !*batch) break;
    heard_at_ = now;
    std::ranges::move((*batch)->messages, std::back_inserter(messages));
  }
  return messages;
}

std::optional<FrontProcess::Death> FrontProcess::check(Time now, Duration patience) {
  using protocol::FaultCause;
  if (garbage_) return Death{{FaultCause::kBadMessage, 0, "it sent " + garbage_->message}, true};
  if (!link_.is_open()) {
    if (const std::optional<int> status = tree_.exit_status()) {
      ipc::WorkerDied death = ipc::explain(
          {.wait_status = *status > 128 ? W_EXITCODE(0, *status - 128) : W_EXITCODE(*status, 0),
           .signalled_from_outside = last_words_.bytes().front() != std::byte{0},
           .oom_killer_ran = oom_kill_count() > earlier_oom_kills_});
      return Death{{death.cause, 0, std::move(death.detail)}, death.cause != FaultCause::kKilled};
    }
    poller_.set_alarm(kReapPeriod);
  }
  if (silence(now) < patience) return std::nullopt;
  const bool is_frozen = tree_.is_frozen();
  return Death{{FaultCause::kHang, 0,
                fmt::format("{} for {:g} s", is_frozen ? "stopped from outside" : "silent",
                            to_seconds(patience))},
               !is_frozen};
}

}  // namespace relight::edge
