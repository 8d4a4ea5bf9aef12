#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>

#include "common/base/result.h"

namespace relight::engine {

// The bound on open requests and on prompt tokens that wait. It may be used from any thread.
class Admission {
 public:
  static constexpr std::string_view kTooManyRequests = "max_num_queued_reqs";
  static constexpr std::string_view kTooManyTokens = "max_num_queued_tokens";

  // One request's place in the queue, which it keeps until this is destroyed.
  class Ticket {
   public:
    explicit Ticket(Admission& admission) : admission_(admission) {}
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    // With no token waiting it always succeeds, so that a large request is not refused for ever.
    Result<void> queue_tokens(int64_t tokens);
    void release_tokens(int64_t tokens);

   private:
    Admission& admission_;
    int64_t tokens_ = 0;
  };

  Admission(int64_t max_requests, int64_t max_tokens);

  Result<std::unique_ptr<Ticket>> admit();

  // Requests are admitted from `open` until `close`, which is final and says what they are told.
  void open();
  void close(const Error& refusal);
  int64_t open_requests() const;

 private:
  const int64_t max_requests_;
  const int64_t max_tokens_;
  mutable std::mutex mutex_;
  bool opened_ = false;
  std::optional<Error> refusal_;
  int64_t requests_ = 0;
  int64_t tokens_ = 0;
};

}  // namespace relight::engine
