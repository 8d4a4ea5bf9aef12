#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <mutex>
#include <vector>

#include "common/base/clock.h"
#include "front/request/reply.h"

namespace relight::engine {

// Carries one request's updates from the engine to whoever holds its Reply.
class Mailbox {
 public:
  // With this many tokens unread, a streamed request pauses.
  static constexpr size_t kUnreadLimit = 4096;

  // The engine's end. Whatever follows Finished or an Error is dropped.

  void put(Update update);
  bool is_full() const;
  bool is_abandoned() const;
  // Called, until the last update, when the reader leaves or empties a full mailbox.
  void on_reader_change(std::function<void()> notify);

  // The reader's end, as Reply describes it.

  void on_update(std::function<void()> notify);
  std::vector<Update> wait(Duration timeout);
  void abandon();

 private:
  // Both callbacks run with the mutex held, so that once one is cleared it is not running.
  mutable std::mutex mutex_;
  std::function<void()> notify_reader_;
  std::function<void()> notify_engine_;
  std::condition_variable filled_;
  std::vector<Update> updates_;
  size_t unread_tokens_ = 0;
  bool closed_ = false;
  bool abandoned_ = false;
};

}  // namespace relight::engine
