#include "front/threads/task_pool.h"

#include <chrono>
#include <optional>
#include <utility>

namespace relight::engine {

TaskPool::TaskPool(int threads, int spare_threads) : queue_(threads, spare_threads) {
  threads_.resize(threads + spare_threads);
  for (std::thread& thread : threads_) thread = std::thread([this] { work(); });
}

TaskPool::~TaskPool() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void TaskPool::post(std::function<void()> task, const Effort& effort) {
  const std::scoped_lock lock(mutex_);
  queue_.push(effort, std::move(task));
  changed_.notify_one();
}

// Whatever still waits at closing waits for a running task, whose thread comes back for it.
void TaskPool::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    std::optional<TaskQueue::Started> started = queue_.start();
    if (!started) {
      if (closing_) return;
      changed_.wait(lock);
      continue;
    }
    lock.unlock();
    const Time began = std::chrono::steady_clock::now();
    std::exchange(started->task, nullptr)();
    const Duration took = std::chrono::steady_clock::now() - began;
    lock.lock();
    queue_.finish(*started, took);
    if (!queue_.empty()) changed_.notify_one();
  }
}

}  // namespace relight::engine
