#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "common/base/clock.h"
#include "common/base/result.h"
#include "common/protocol/tiers.h"

namespace relight::worker {

// A thread that does copies in order.
class CopyLane {
 public:
  using Work = std::function<Result<void>()>;

  struct News {
    protocol::CopyId ended = 0;
    std::vector<protocol::CopyId> failed;
    std::optional<Error> error;  // The first of those.
  };

  // It runs on any of `cpus`, rather than on the one that its maker is bound to.
  explicit CopyLane(const std::vector<int>& cpus);

  // `id` is the last copy that the work does, or 0 if it does none.
  void add(protocol::CopyId id, Work work);
  size_t backlog() const;
  // Whether all its copies up to `id` have ended by then.
  bool await(protocol::CopyId id, Time deadline) const;
  News take_news();

 private:
  struct Job {
    protocol::CopyId id = 0;
    Work work;
  };

  void run(const std::stop_token& stop);

  mutable std::mutex mutex_;
  mutable std::condition_variable_any changed_;
  std::deque<Job> jobs_;  // The first may be running.
  protocol::CopyId last_added_ = 0;
  News news_;
  std::jthread thread_;
};

}  // namespace relight::worker
