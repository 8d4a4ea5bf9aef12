#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>

#include "common/base/result.h"
#include "front/budget/shared_pool.h"
#include "front/budget/tenant.h"

namespace relight::engine {

// The bound on open requests and on prompt tokens that wait, each shared as a SharedPool is. It may
// be used from any thread.
class Admission {
 public:
  static constexpr std::string_view kTooManyRequests = "max_num_queued_reqs";
  static constexpr std::string_view kTooManyTokens = "max_num_queued_tokens";

  // One request's place in the queue, which it keeps until this is destroyed.
  class Ticket {
   public:
    Ticket(Admission& admission, const Tenant& tenant) : admission_(admission), tenant_(tenant) {}
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    // With no token waiting it always succeeds, so that a large request is not refused for ever.
    Result<void> queue_tokens(int64_t tokens, bool was_accepted = false);
    void release_tokens(int64_t tokens);

   private:
    Admission& admission_;
    const Tenant& tenant_;
    int64_t tokens_ = 0;
  };

  Admission(int64_t max_requests, int64_t max_tokens, bool has_rival_tenants);

  // One that an earlier front had accepted is past the bounds.
  Result<std::unique_ptr<Ticket>> admit(const Tenant& tenant, bool was_accepted = false);

  // Requests are admitted from `open` until `close`, which is final and says what they are told.
  void open();
  void close(const Error& refusal);
  int64_t open_requests() const;

 private:
  mutable std::mutex mutex_;
  bool opened_ = false;
  std::optional<Error> refusal_;
  SharedPool requests_;
  SharedPool tokens_;
};

}  // namespace relight::engine
