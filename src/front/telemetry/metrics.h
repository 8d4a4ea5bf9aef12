#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "common/base/clock.h"
#include "common/protocol/fault.h"
#include "front/core/replica.h"
#include "front/deployment/deployment.h"
#include "front/request/status.h"
#include "front/request/timeline.h"

namespace relight::engine {

// vLLM's metrics, old names included, and Relight's own. It may be used from any thread.
class Metrics {
 public:
  struct TokenTotals {
    uint64_t computed_prompt = 0;  // Without what the prefix cache held.
    uint64_t generated = 0;
  };

  // For each replica, over the last interval of the stats line.
  struct Averages {
    double prompt_tokens_per_second = 0;
    double generated_tokens_per_second = 0;
    double prefix_hit_rate = 0;
  };

  Metrics(const std::string& model_name, const Deployment& deployment);
  ~Metrics();

  // Requests.
  void on_rejected(std::string_view reason);
  void on_culprit_refused();
  void on_first_output(const Timeline& choice);
  void on_tokens(int32_t replica, int64_t count);
  void on_token_gap(int32_t replica, Duration gap);
  void on_choice_ended(const Timeline& choice, Outcome outcome);
  void on_request_ended(int32_t replica, int32_t n, int64_t longest_choice);
  void set_adapters(const std::set<std::string>& running, const std::set<std::string>& waiting);

  // Replicas.
  void on_kv_planned(int32_t replica, int32_t blocks);
  void on_step(int32_t replica, int32_t tokens);
  void on_restart(int32_t replica, protocol::FaultCause cause);
  void on_recovered(int32_t replica, Duration pause);
  void set_stats(int32_t replica, const core::ReplicaStats& stats);
  void set_averages(int32_t replica, const Averages& averages);

  TokenTotals token_totals(int32_t replica) const;
  void add_totals_to(Status& status) const;
  std::string text() const;

 private:
  struct Families;
  std::unique_ptr<Families> families_;
};

}  // namespace relight::engine
