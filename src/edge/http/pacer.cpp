#include "edge/http/pacer.h"

#include <boost/asio/post.hpp>

namespace relight::http {

void Pacer::post(std::function<void()> task) {
  tasks_.push_back(std::move(task));
  if (tasks_.size() == 1) schedule();
}

void Pacer::schedule() {
  boost::asio::post(executor_, [this] { run_some(); });
}

void Pacer::run_some() {
  constexpr int kTasksAtOnce = 32;
  for (int i = 0; i < kTasksAtOnce && !tasks_.empty(); ++i) {
    tasks_.front()();
    tasks_.pop_front();
  }
  if (!tasks_.empty()) schedule();
}

}  // namespace relight::http
