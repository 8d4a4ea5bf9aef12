#include "front/intake/admission.h"

#include <utility>

namespace relight::engine {

Admission::Admission(int64_t max_requests, int64_t max_tokens)
    : max_requests_(max_requests), max_tokens_(max_tokens) {}

Result<std::unique_ptr<Admission::Ticket>> Admission::admit() {
  const std::scoped_lock lock(mutex_);
  if (refusal_) return *refusal_;
  if (!opened_) {
    return make_error(ErrorKind::kUnavailable, "The model is still loading. Try again shortly.");
  }
  if (requests_ >= max_requests_) {
    return make_error(ErrorKind::kOverloaded,
                      "The server is busy: {} requests are open, which is its limit "
                      "(--max-num-queued-reqs). Try again shortly.",
                      requests_);
  }
  ++requests_;
  return std::make_unique<Ticket>(*this);
}

void Admission::open() {
  const std::scoped_lock lock(mutex_);
  opened_ = true;
}

void Admission::close(const Error& refusal) {
  const std::scoped_lock lock(mutex_);
  refusal_ = refusal;
}

int64_t Admission::open_requests() const {
  const std::scoped_lock lock(mutex_);
  return requests_;
}

Admission::Ticket::~Ticket() {
  const std::scoped_lock lock(admission_.mutex_);
  --admission_.requests_;
  admission_.tokens_ -= tokens_;
}

Result<void> Admission::Ticket::queue_tokens(int64_t tokens) {
  const std::scoped_lock lock(admission_.mutex_);
  if (admission_.tokens_ > 0 && admission_.tokens_ + tokens > admission_.max_tokens_) {
    return make_error(
        ErrorKind::kOverloaded,
        "The server is busy: {} prompt tokens are waiting, and {} more would pass its "
        "limit of {} (--max-num-queued-tokens). Try again shortly.",
        admission_.tokens_, tokens, admission_.max_tokens_);
  }
  admission_.tokens_ += tokens;
  tokens_ += tokens;
  return {};
}

void Admission::Ticket::release_tokens(int64_t tokens) {
  const std::scoped_lock lock(admission_.mutex_);
  admission_.tokens_ -= tokens;
  tokens_ -= tokens;
}

}  // namespace relight::engine
