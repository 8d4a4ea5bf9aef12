#include "commands/drill/drill.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <sstream>
#include <string>
#include <thread>

#include "common/base/files/file.h"
#include "common/base/logging/log.h"

namespace relight::drill {
namespace {

struct Blow {
  std::string_view name;
  int signal = 0;
  bool hits_keeper = false;
};

constexpr std::array kBlows = {
    Blow{"worker killed (SIGKILL)", SIGKILL},
    Blow{"worker crashed (SIGSEGV)", SIGSEGV},
    Blow{"worker frozen (SIGSTOP)", SIGSTOP},
    Blow{"weights and KV lost", SIGKILL, true},
};

Result<engine::WorkerStatus> local_worker(const engine::Engine& engine) {
  for (const engine::WorkerStatus& worker : engine.status().workers) {
    if (worker.host == "localhost" && worker.pid > 0) return worker;
  }
  return configuration_error("The drill needs a worker on this host.");
}

// /proc/PID/stat reads "PID (NAME) STATE PARENT ...".
Result<pid_t> parent_of(pid_t pid) {
  const std::string stat = TRY(read_file(fmt::format("/proc/{}/stat", pid)));
  char state = 0;
  pid_t parent = 0;
  std::istringstream(stat.substr(stat.rfind(')') + 1)) >> state >> parent;
  if (parent > 1 && parent != ::getpid()) return parent;
  return make_error(ErrorKind::kSystem, "Worker {} has no keeper.", pid);
}

// The engine's own deadlines bound this wait.
Result<void> await_replacement(const engine::Engine& engine, const engine::WorkerStatus& struck) {
  const auto replaces_it = [&](const engine::WorkerStatus& worker) {
    return worker.replica == struck.replica && worker.epoch > struck.epoch &&
           worker.state == engine::State::kServing;
  };
  while (true) {
    const engine::Status status = engine.status();
    if (status.health.state == engine::State::kDraining ||
        status.health.state == engine::State::kFailed) {
      return make_error(ErrorKind::kUnavailable, "The server stopped before the drill's end.");
    }
    if (std::ranges::any_of(status.workers, replaces_it)) return {};
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

void compare(Round& round, const std::vector<Transcript>& calm,
             const std::vector<Transcript>& received) {
  for (size_t i = 0; i < calm.size(); ++i) {
    round.longest_pause = std::max(round.longest_pause, received[i].longest_gap);
    if (received[i].end) {
      round.tokens_changed += count_changes(calm[i], received[i]);
    } else {
      log::warning("A request was lost. {}", received[i].end.error().message);
      ++round.requests_lost;
    }
  }
}

Result<Round> run_round(const engine::Engine& engine, const Load& load, const Blow& blow,
                        const std::vector<Transcript>& calm) {
  log::info("Drill: {}.", blow.name);
  Round round{.name = blow.name};
  std::optional<Result<engine::WorkerStatus>> struck;
  const auto strike = [&]() -> Result<engine::WorkerStatus> {
    engine::WorkerStatus worker = TRY(local_worker(engine));
    const pid_t victim = blow.hits_keeper ? TRY(parent_of(worker.pid)) : worker.pid;
    if (::kill(victim, blow.signal) != 0) return errno_error("signal a worker");
    return worker;
  };
  compare(round, calm, run_load(load, [&](int32_t open) {
            round.streams_open = open;
            struck = strike();
          }));
  if (!struck) return make_error(ErrorKind::kUnavailable, "The server stopped answering.");
  TRY(await_replacement(engine, TRY(*struck)));
  return round;
}

}  // namespace

Result<std::vector<Round>> run_drill(const engine::Engine& engine, const Load& load) {
  std::vector<Round> rounds = {{.name = "none", .streams_open = load.streams}};
  log::info("Drill: a calm run.");
  const std::vector<Transcript> calm = run_load(load, [](int32_t) {});
  for (const Transcript& transcript : calm) TRY(transcript.end);
  compare(rounds.front(), calm, calm);
  for (const Blow& blow : kBlows) rounds.push_back(TRY(run_round(engine, load, blow, calm)));
  return rounds;
}

}  // namespace relight::drill
