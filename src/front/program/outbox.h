#pragma once

#include <mutex>
#include <thread>

#include "common/calls/messages.h"
#include "front/threads/event_loop.h"

namespace relight::front {

// What waits to be sent to the edge, in order. Any thread may add to it.
class Outbox {
 public:
  // The thread that runs the loop is the one that takes, and is woken to do so.
  explicit Outbox(engine::EventLoop& loop) : loop_(loop) {}

  void put(calls::FromFront message);
  calls::Batch take();

 private:
  engine::EventLoop& loop_;
  std::mutex mutex_;
  calls::Batch batch_;
  std::thread::id taker_;
};

}  // namespace relight::front
