#pragma once

// Who competes with whom. Tenants are rivals, by weight, and so are the requests of one tenant.

#include <cstdint>
#include <map>
#include <set>
#include <span>

#include "front/core/sequence.h"

namespace relight::core {

struct Holding {
  int32_t slots = 0;
  int32_t blocks = 0;  // One that several sequences share counts for each.

  Holding operator+(Holding other) const { return {slots + other.slots, blocks + other.blocks}; }
  Holding operator-(Holding other) const { return {slots - other.slots, blocks - other.blocks}; }
};

inline Holding holding_of(const Sequence& running) { return {1, running.holdings.blocks}; }

struct TenantParty;

struct RequestParty {
  struct Older {
    bool operator()(const Sequence* a, const Sequence* b) const { return a->id() < b->id(); }
  };

  RequestId id = 0;
  int64_t priority = 0;
  TenantParty* tenant = nullptr;
  int32_t sequences = 0;
  Holding held;
  std::set<Sequence*, Older> waiting;
  int64_t waiting_tokens = 0;
};

struct TenantParty {
  struct InTurn {
    bool operator()(const RequestParty* a, const RequestParty* b) const;
  };
  struct Shorter {
    bool operator()(const RequestParty* a, const RequestParty* b) const;
  };

  double weight = 1;
  Holding held;
  double served = 0;  // Prompt tokens computed, over its weight.
  std::map<RequestId, RequestParty> requests;

  // Its requests with a sequence that waits, in two orders. Priority comes first in both.
  std::set<RequestParty*, InTurn> in_turn;  // The fewest slots, then the oldest.
  std::set<RequestParty*, Shorter> by_length;
};

inline TenantParty& tenant_of(const Sequence& sequence) { return *sequence.request->tenant; }

// The parties that have sequences, with what each holds and what it waits with.
class Parties {
 public:
  void join(Sequence& sequence);
  void leave(Sequence& sequence);

  // Each does nothing if it is already so.
  void enqueue(Sequence& sequence);
  void dequeue(Sequence& sequence);
  bool anyone_waits() const { return waiting_ > 0; }

  void on_started(const Sequence& sequence);
  void on_stopping(const Sequence& sequence);
  // Block tables grow without telling, so counts of blocks hold only from this call to the next
  // step.
  void count_blocks(std::span<Sequence* const> running);

  std::map<TenantId, TenantParty>& tenants() { return tenants_; }

  // The service that every tenant is taken to have had, so that none saves up while it is idle.
  double clock() const { return clock_; }
  void advance_clock(double served);

  // Whether the last step held work back for a newcomer's sake.
  bool hurried = false;

 private:
  std::map<TenantId, TenantParty> tenants_;
  int64_t waiting_ = 0;
  double clock_ = 0;
};

}  // namespace relight::core
