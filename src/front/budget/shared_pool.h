#pragma once

#include <cstdint>
#include <map>

#include "front/budget/tenant.h"

namespace relight::engine {

// A bounded amount that tenants take and give back: bytes, places in the queue or waiting tokens.
//
// What has been accepted is never taken away, so room for a newcomer has to be kept in advance. The
// more a party holds, the more it must leave free. A heavy party is therefore refused first, heavy
// tenants tend to their weights, and little stands idle. It does no locking.
class SharedPool {
 public:
  // With no other tenant to keep room for, `has_rivals` is false.
  SharedPool(int64_t limit, bool has_rivals) : limit_(limit), has_rivals_(has_rivals) {}

  int64_t limit() const { return limit_; }
  void set_limit(int64_t limit) { limit_ = limit; }
  int64_t used() const { return used_; }

  // Whether the tenant may take `amount`, after which the request would hold `request_total`.
  bool has_room(const Tenant& tenant, int64_t amount, int64_t request_total) const;
  // Negative to give back.
  void take(const Tenant& tenant, int64_t amount);

 private:
  int64_t limit_;
  bool has_rivals_;
  int64_t used_ = 0;
  std::map<const Tenant*, int64_t> held_;  // By those that hold any.
};

}  // namespace relight::engine
