#include "commands/drill/drill.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <optional>
#include <sstream>
#include <string>
#include <thread>

#include "common/base/files/file.h"
#include "common/base/logging/log.h"
#include "common/client/openai.h"

namespace relight::drill {
namespace {

constexpr Duration kPollPeriod = std::chrono::milliseconds(10);
constexpr Duration kAnswerPatience = std::chrono::seconds(5);

enum class Victim : uint8_t { kWorker, kKeeper, kFront };

struct Blow {
  std::string_view name;
  int signal = 0;
  Victim victim = Victim::kWorker;
};

constexpr std::array kBlows = {
    Blow{"worker killed (SIGKILL)", SIGKILL},
    Blow{"worker crashed (SIGSEGV)", SIGSEGV},
    Blow{"worker frozen (SIGSTOP)", SIGSTOP},
    Blow{"weights and KV lost", SIGKILL, Victim::kKeeper},
    Blow{"front killed (SIGKILL)", SIGKILL, Victim::kFront},
    Blow{"front frozen (SIGSTOP)", SIGSTOP, Victim::kFront},
};

// The processes of a server that serves.
struct Targets {
  pid_t front = 0;
  pid_t worker = 0;
};

// Nothing while a worker is missing.
Result<std::optional<Targets>> find_targets(const json::object& status) {
  Targets targets{.front = status.at("front_pid").to_number<pid_t>()};
  for (const json::value& worker : status.at("workers").as_array()) {
    if (worker.at("state") != "serving" || worker.at("pid").is_null()) return std::nullopt;
    if (targets.worker == 0 && worker.at("host") == "localhost")
      targets.worker = worker.at("pid").to_number<pid_t>();
  }
  if (targets.worker == 0) return configuration_error("The drill needs a worker on this host.");
  return targets;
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

// Each blow costs the worker. The server's own deadlines bound this wait.
Result<Targets> await_targets(const std::string& url, pid_t struck_worker) {
  while (true) {
    const std::optional<Targets> targets = TRY(find_targets(TRY(await_service(url))));
    if (targets && targets->worker != struck_worker) return *targets;
    std::this_thread::sleep_for(kPollPeriod);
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

Result<Round> run_round(const Load& load, const Blow& blow, const Targets& targets,
                        const std::vector<Transcript>& calm) {
  log::info("Drill: {}.", blow.name);
  Round round{.name = blow.name};
  pid_t victim = blow.victim == Victim::kFront ? targets.front : targets.worker;
  if (blow.victim == Victim::kKeeper) victim = TRY(parent_of(targets.worker));
  Result<void> struck = make_error(ErrorKind::kUnavailable, "The server stopped answering.");
  compare(round, calm, run_load(load, [&](int32_t open) {
            round.streams_open = open;
            struck =
                ::kill(victim, blow.signal) == 0 ? Result<void>() : errno_error("signal a process");
          }));
  TRY(struck);
  return round;
}

}  // namespace

Result<json::object> await_service(const std::string& url) {
  client::Client http;
  for (const client::Endpoint server{.url = url};; std::this_thread::sleep_for(kPollPeriod)) {
    client::Request request = server.get("/status");
    request.timeout = kAnswerPatience;
    const Result<json::value> status = client::json_reply(http.send(std::move(request)));
    const std::string_view state = status ? client::text_at(*status, "/state") : "failed";
    if (state == "serving" && !status->at("workers").as_array().empty()) return status->as_object();
    if (state == "draining" || state == "failed") {
      return make_error(ErrorKind::kUnavailable, "The server stopped before the drill's end.");
    }
  }
}

Result<std::vector<Round>> run_drill(const Load& load) {
  std::vector<Round> rounds = {{.name = "none", .streams_open = load.streams}};
  log::info("Drill: a calm run.");
  const std::vector<Transcript> calm = run_load(load, [](int32_t) {});
  for (const Transcript& transcript : calm) TRY(transcript.end);
  compare(rounds.front(), calm, calm);
  Targets targets = TRY(await_targets(load.url, 0));
  for (const Blow& blow : kBlows) {
    rounds.push_back(TRY(run_round(load, blow, targets, calm)));
    targets = TRY(await_targets(load.url, targets.worker));
  }
  return rounds;
}

}  // namespace relight::drill
