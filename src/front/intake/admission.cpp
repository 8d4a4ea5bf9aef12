#include "front/intake/admission.h"

#include <utility>

namespace relight::engine {

Admission::Admission(int64_t max_requests, int64_t max_tokens, bool has_rival_tenants)
    : requests_(max_requests, has_rival_tenants), tokens_(max_tokens, has_rival_tenants) {}

Result<std::unique_ptr<Admission::Ticket>> Admission::admit(const Tenant& tenant,
                                                            bool was_accepted) {
  const std::scoped_lock lock(mutex_);
  if (refusal_) return *refusal_;
  if (!opened_) {
    return make_error(ErrorKind::kUnavailable, "The model is still loading. Try again shortly.");
  }
  if (!was_accepted && !requests_.has_room(tenant, 1, 1)) {
    return make_error(
        ErrorKind::kOverloaded,
        "The server is busy: {} requests are open of {} (--max-num-queued-reqs){}. Try again "
        "shortly.",
        requests_.used(), requests_.limit(),
        requests_.used() < requests_.limit() ? ", and the rest are for other keys" : "");
  }
  requests_.take(tenant, 1);
  return std::make_unique<Ticket>(*this, tenant);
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
  return requests_.used();
}

Admission::Ticket::~Ticket() {
  const std::scoped_lock lock(admission_.mutex_);
  admission_.requests_.take(tenant_, -1);
  admission_.tokens_.take(tenant_, -tokens_);
}

Result<void> Admission::Ticket::queue_tokens(int64_t tokens, bool was_accepted) {
  const std::scoped_lock lock(admission_.mutex_);
  SharedPool& pool = admission_.tokens_;
  if (!was_accepted && pool.used() > 0 && !pool.has_room(tenant_, tokens, tokens)) {
    return make_error(ErrorKind::kOverloaded,
                      "The server is busy: {} prompt tokens are waiting, and {} more would leave "
                      "too little of its "
                      "limit of {} (--max-num-queued-tokens). Try again shortly.",
                      pool.used(), tokens, pool.limit());
  }
  pool.take(tenant_, tokens);
  tokens_ += tokens;
  return {};
}

void Admission::Ticket::release_tokens(int64_t tokens) {
  const std::scoped_lock lock(admission_.mutex_);
  admission_.tokens_.take(tenant_, -tokens);
  tokens_ -= tokens;
}

}  // namespace relight::engine
