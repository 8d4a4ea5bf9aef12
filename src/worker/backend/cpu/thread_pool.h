#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <thread>
#include <vector>

#include "common/base/function_ref.h"
#include "common/base/progress.h"

namespace relight::backend::cpu {

// Runs a job's items on the calling thread, which is number 0, and on helpers.
//
// Each thread starts with a run of neighbouring items, so that it streams through memory, and then
// takes from the far end of the others' runs. A job waits for items and never for threads, so a
// helper that is asleep or has lost its CPU delays nothing that it has not begun.
class ThreadPool {
 public:
  using Work = FunctionRef<void(int64_t item, int thread)>;

  // One thread for each of `cpus`, pinned to it unless it is negative.
  explicit ThreadPool(std::span<const int> cpus);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return static_cast<int>(runs_.size()); }

  // Each item that the calling thread completes advances `progress`.
  void for_each(int64_t items, Progress& progress, Work work);

 private:
  // Items [low half, high half) are not yet taken.
  struct alignas(128) Run {
    std::atomic<uint64_t> left;

    int64_t take(bool from_front);
  };

  void help(int thread);
  void await_job_after(uint32_t job);
  void work_on_job(int thread);

  std::vector<Run> runs_;
  std::vector<std::jthread> helpers_;

  // Read only by a thread that holds an item, and so while the job cannot end.
  alignas(128) const Work* work_ = nullptr;
  Progress* progress_ = nullptr;
  std::atomic<uint32_t> job_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> stopping_ = false;

  alignas(128) std::atomic<int64_t> unfinished_ = 0;
};

}  // namespace relight::backend::cpu
