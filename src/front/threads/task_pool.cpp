#include "front/threads/task_pool.h"

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <utility>

namespace relight::engine {

struct TaskPool::Threads : boost::asio::thread_pool {
  using thread_pool::thread_pool;
};

TaskPool::TaskPool(int threads) : threads_(std::make_unique<Threads>(threads)) {}

TaskPool::~TaskPool() { threads_->join(); }

void TaskPool::post(std::function<void()> task) { boost::asio::post(*threads_, std::move(task)); }

}  // namespace relight::engine
