#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "common/base/clock.h"
#include "common/base/result.h"
#include "front/core/replica.h"
#include "front/deployment/adapters.h"
#include "front/deployment/deployment.h"
#include "front/deployment/kv_plan.h"
#include "front/hosts/worker_group.h"
#include "front/request/status.h"
#include "front/telemetry/metrics.h"

namespace relight::engine {

// Runs one core::Replica against its real workers: it tells the state machine what they did, and
// carries out its commands. What concerns anyone else comes back as events.
class ReplicaRunner {
 public:
  ReplicaRunner(int32_t index, const Deployment& deployment, ipc::WorkerGroup& group,
                Adapters& adapters, Metrics& metrics);

  int32_t index() const { return index_; }
  core::Replica& replica() { return replica_; }
  const core::Replica& replica() const { return replica_; }

  // Takes in what the workers have reported.
  std::vector<core::Event> absorb(Time now);
  // Checks deadlines and sends the next steps.
  std::vector<core::Event> advance(Time now);

  // The workers were started or stopped since `absorb`, which may already have an answer for it.
  bool has_news() const { return has_news_; }

  // Has the workers load every adapter in use that they lack, now or once they are ready.
  void send_new_adapters();
  // Nothing while the present workers have not tried it.
  std::optional<Result<void>> adapter_outcome(protocol::AdapterId id) const;

  // Why the first workers cannot serve, if trying again would not help.
  const std::optional<Error>& refusal() const { return refusal_; }
  // Why it cannot start again, though it once did.
  const std::optional<Error>& obstacle() const { return obstacle_; }
  // Known once the first workers have loaded.
  const std::optional<KvPlan>& kv() const { return kv_; }
  int64_t kv_bytes() const;
  std::vector<WorkerStatus> workers() const;

 private:
  void on_loaded(Time now, const std::vector<protocol::RankReport>& ranks);
  void on_ready(Time now, ipc::event::Ready ready);
  void on_refused(Time now, const Error& error);
  void free_unused_adapters();
  void on_adapter(const ipc::event::AdapterLoaded& answer);
  void start_workers(protocol::Epoch epoch);
  std::vector<core::Event> carry_out(std::vector<core::Event> events);
  void log_layout() const;
  void log_tiers() const;

  const int32_t index_;
  const Deployment& deployment_;
  ipc::WorkerGroup& group_;
  Adapters& adapters_;
  Metrics& metrics_;
  core::Replica replica_;

  std::vector<protocol::RankReport> ranks_;
  std::optional<KvPlan> kv_;
  std::optional<Error> refusal_;
  std::optional<Error> obstacle_;
  bool was_ever_ready_ = false;
  bool is_ready_ = false;
  bool has_news_ = false;
  std::map<protocol::AdapterId, std::optional<Result<void>>> adapter_outcomes_;
};

}  // namespace relight::engine
