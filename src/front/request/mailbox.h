#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "common/base/clock.h"
#include "front/budget/budget.h"
#include "front/request/reply.h"

namespace relight::engine {

// Carries one request's updates from the engine to whoever holds its Reply.
class Mailbox {
 public:
  // A streamed request pauses with this many tokens unread, or sooner if it runs out of memory.
  static constexpr size_t kUnreadLimit = 4096;

  explicit Mailbox(std::shared_ptr<Account> account = nullptr)
      : updates_charge_(std::move(account)) {}

  // The engine's end. Whatever follows Finished or an Error is dropped.

  // `bytes` are charged until the reader has taken the update, and come back for more.
  void put(Update update, int64_t bytes = 0);
  // For what the reader holds until it leaves.
  void keep(Charge charge);
  bool is_full();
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
  int64_t unread_bytes_ = 0;
  Charge updates_charge_;
  std::vector<Charge> kept_;
  bool was_full_ = false;
  bool closed_ = false;
  bool abandoned_ = false;
};

}  // namespace relight::engine
