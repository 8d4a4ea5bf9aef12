#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "commands/batch/entry.h"
#include "front/api/service.h"

namespace relight::batch {

// The entries that have been read and not yet written. It keeps the engine busy with them, and
// gives their results back in order. Its size is bounded, so a slow entry at last holds up reading.
class Window {
 public:
  Window(const api::Service& service, size_t max_running);

  bool empty() const { return slots_.empty(); }
  bool has_room() const;
  void push(Entry entry);

  // Takes the oldest entry's result, if it has one.
  std::optional<std::string> pop();

  // Starts what is waiting, and blocks until something that runs has news. It fails if the engine
  // has: that is no answer to a request, so the next run must ask again.
  Result<void> advance();

 private:
  struct Slot {
    Entry entry;
    std::optional<api::Generation> generation;
    std::optional<std::string> result;
    bool alone = false;  // If the queue refuses it even so, that is its answer.

    size_t bytes() const;
  };

  Slot& slot_at(int64_t index) { return slots_[index - first_]; }
  Result<void> start(int64_t index);
  Result<void> read_news(int64_t index);
  Result<void> settle(int64_t index, const api::Response& response);
  void finish(Slot& slot, std::string result);
  std::vector<int64_t> wait_for_news();

  const api::Service& service_;
  const size_t max_running_;

  // The engine's threads use these until the slots are destroyed.
  std::mutex mutex_;
  std::condition_variable has_news_;
  std::vector<int64_t> news_;

  std::deque<Slot> slots_;
  int64_t first_ = 0;  // The index of slots_.front().
  std::set<int64_t> waiting_;
  size_t running_ = 0;
  size_t allowed_;  // To run at once. It falls when the engine's queue is full.
  size_t bytes_ = 0;
};

}  // namespace relight::batch
