#pragma once

#include <functional>
#include <memory>

namespace relight::engine {

// Threads that run tasks in the order given. Destroying it waits for every task.
class TaskPool {
 public:
  explicit TaskPool(int threads);
  ~TaskPool();

  void post(std::function<void()> task);

 private:
  struct Threads;
  std::unique_ptr<Threads> threads_;
};

}  // namespace relight::engine
