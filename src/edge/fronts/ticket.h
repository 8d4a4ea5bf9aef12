#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "common/calls/messages.h"
#include "front/budget/budget.h"

namespace relight::edge {

class Lineage;

// One open call: all that a front needs to take it up, and what has come for its client. It is
// shared by whoever waits for the answer and by the lineage that owes it.
struct Ticket {
  explicit Ticket(calls::Call call) : message(std::move(call)) {}
  Ticket(const Ticket&) = delete;
  Ticket& operator=(const Ticket&) = delete;
  ~Ticket() {
    if (on_closed) on_closed(work);
  }

  calls::Call& call() { return std::get<calls::Call>(message); }
  bool has_ended() const { return whole || stream_has_ended; }

  calls::ToFront message;
  api::ErrorStyle errors = api::ErrorStyle::kOpenAi;
  bool serves_while_starting = false;
  // It asks about the front that is there now, and so gets 503 if there is none or that one dies.
  bool is_probe = false;
  engine::Charge charge;  // For the body, the journal and a whole answer.

  // What the waiter reads, after each `wake`.
  std::function<void()> wake;
  std::optional<calls::Whole> whole;  // After a stream has begun, it is the error that ends it.
  std::string stream_type;            // Once a stream has begun.
  std::string unwritten;
  bool stream_has_ended = false;

  // When both have let go. `work` is that of calls::Closed.
  std::function<void(std::string_view work)> on_closed;
  std::string work;

  // The lineage's own.
  Lineage* lineage = nullptr;  // Until it is closed.
  bool is_with_front = false;
  bool is_detached = false;
  bool is_abandoned = false;
  bool has_lost_journal = false;
  int64_t unreported_bytes = 0;  // Written to the client, and not yet Taken.
};

}  // namespace relight::edge
