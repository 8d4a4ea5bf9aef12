#pragma once

#include <sys/types.h>

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "front/hosts/worker_group.h"
#include "tests/front/hosts/scripted_worker.h"

namespace relight::ipc {

// The real keeper, and the scripted worker under both workers' names.
const std::filesystem::path& test_programs();

ClusterConfig layout(int tensor_ranks, int stages = 1, int groups = 1);

pid_t parent_of(pid_t pid);
std::vector<pid_t> children_of(pid_t pid);
bool exists(pid_t pid);

// Drives a real cluster as the engine does. Its clock stands still unless a test moves it, so no
// deadline passes because the machine is busy.
class TestCluster {
 public:
  explicit TestCluster(const ClusterConfig& config);

  WorkerGroup& group(int index = 0) { return cluster_->group(index); }
  pid_t pid(int rank, int index = 0) { return group(index).processes().at(rank).pid; }
  protocol::Epoch epoch() const { return epoch_; }

  // The group's next event other than progress, which must be of this type.
  template <typename Event>
  Event expect(int index = 0) {
    return std::get<Event>(next_event(index));
  }

  // These start a new epoch, and return whether the KV survived.
  bool bring_up(int index = 0);
  bool restart(bool discard_memory = false);

  void act(Act act, int rank = 0, int index = 0);
  // Services the cluster, moving the clock by `tick` each time.
  void run_until(const std::function<bool()>& done, Duration tick = {});
  bool has_event(int index = 0) const { return !events_.at(index).empty(); }

  int progress_events = 0;
  std::vector<protocol::RankReport> reports;

 private:
  GroupEvent next_event(int index);

  std::unique_ptr<Cluster> cluster_;
  std::vector<std::deque<GroupEvent>> events_;
  Time now_{std::chrono::hours(1)};
  protocol::Epoch epoch_ = 0;
  protocol::StepId step_ = 0;
};

}  // namespace relight::ipc
