#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "edge/fronts/model.h"
#include "edge/fronts/reload.h"
#include "front/threads/event_loop.h"

namespace relight::edge {

// How the server was started, which a reload repeats.
struct Launch {
  calls::Plan plan;
  std::vector<std::string> arguments;
  std::filesystem::path program;  // Links are followed anew at each reload.
};

// The server's models and all their processes. It is made, used and destroyed on one thread, since
// children die with the thread that spawned them.
class Roster {
 public:
  struct LastReload {
    std::chrono::system_clock::time_point time;
    std::string state;  // "running", "done" or "refused".
    std::string detail;
  };
  // With a sentence on what changed.
  using OnReloaded = std::function<void(const Result<std::string>&)>;

  static Result<std::unique_ptr<Roster>> create(Launch launch, Reload::Prepare prepare);

  Roster(Launch launch, Reload::Prepare prepare, ipc::Poller poller,
         std::shared_ptr<const FrontProgram> program);

  // Call `service` when it is readable, and at least every 100 ms.
  int poll_fd() const { return grounds_.poller.fd(); }
  void service();

  // One that is asked for during start-up, or another reload, follows it.
  void reload(OnReloaded done);
  void drain();

  bool has_started() const { return has_started_; }
  // Once every model has drained or failed.
  std::optional<Result<void>> outcome() const;

  // In the order of the plan.
  const Models& models() const { return models_; }
  // With those that were removed, and are finishing their calls.
  Models known_models() const;
  // The first, unless the call names another.
  Model& model_for(std::string_view body, std::string_view query) const;

  calls::Health health() const;
  Exposition metrics() const;
  const std::optional<LastReload>& last_reload() const { return last_reload_; }

 private:
  void start_next_model();
  void tend_reload();
  void commit_reload();
  void conclude_reload(const Result<std::string>& outcome);
  void report_failures();

  const Launch launch_;
  const Reload::Prepare prepare_;
  Grounds grounds_;
  engine::AwakeClock clock_;
  std::shared_ptr<const FrontProgram> first_program_;  // Until every model has it.
  Models models_;
  Models removed_;
  std::set<const Lineage*> reported_failures_;
  Time sweep_due_;
  bool has_started_ = false;
  bool is_draining_ = false;

  std::unique_ptr<Reload> reload_;
  std::vector<OnReloaded> awaiting_this_reload_;
  std::vector<OnReloaded> awaiting_next_reload_;
  std::optional<LastReload> last_reload_;
  uint64_t reloads_done_ = 0;
  uint64_t reloads_refused_ = 0;
};

}  // namespace relight::edge
