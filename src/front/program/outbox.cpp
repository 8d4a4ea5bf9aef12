#include "front/program/outbox.h"

#include <utility>

namespace relight::front {

void Outbox::put(calls::FromFront message) {
  const std::scoped_lock lock(mutex_);
  if (batch_.messages.empty() && std::this_thread::get_id() != taker_) loop_.post([] {});
  batch_.messages.push_back(std::move(message));
}

calls::Batch Outbox::take() {
  const std::scoped_lock lock(mutex_);
  taker_ = std::this_thread::get_id();
  return std::exchange(batch_, {});
}

}  // namespace relight::front
