#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "front/threads/task_queue.h"

namespace relight::engine {

// Threads that share their time fairly, as TaskQueue describes. Tasks of one tenant and size start
// in the order given. Destroying it waits for every task.
class TaskPool {
 public:
  explicit TaskPool(int threads, int spare_threads = 0);
  ~TaskPool();

  void post(std::function<void()> task, const Effort& effort = {});

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  TaskQueue queue_;
  bool closing_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace relight::engine
