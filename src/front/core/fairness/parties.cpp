#include "front/core/fairness/parties.h"

#include <algorithm>
#include <tuple>

#include "common/base/function_ref.h"

namespace relight::core {
namespace {

// Runs `change`, which may move the request in its tenant's queues.
void reorder(RequestParty& request, FunctionRef<void()> change) {
  TenantParty& tenant = *request.tenant;
  tenant.in_turn.erase(&request);
  tenant.by_length.erase(&request);
  change();
  if (request.waiting.empty()) return;
  tenant.in_turn.insert(&request);
  tenant.by_length.insert(&request);
}

}  // namespace

bool TenantParty::InTurn::operator()(const RequestParty* a, const RequestParty* b) const {
  return std::tie(a->priority, a->held.slots, a->id) < std::tie(b->priority, b->held.slots, b->id);
}

bool TenantParty::Shorter::operator()(const RequestParty* a, const RequestParty* b) const {
  return std::tie(a->priority, a->waiting_tokens, a->id) <
         std::tie(b->priority, b->waiting_tokens, b->id);
}

void Parties::join(Sequence& sequence) {
  const SequenceSpec& spec = sequence.spec;
  TenantParty& tenant = tenants_[spec.tenant];
  tenant.weight = spec.weight;
  tenant.served = std::max(tenant.served, clock_);
  const RequestParty first{.id = spec.request, .priority = spec.priority, .tenant = &tenant};
  sequence.request = &tenant.requests.try_emplace(spec.request, first).first->second;
  ++sequence.request->sequences;
}

void Parties::leave(Sequence& sequence) {
  dequeue(sequence);
  if (--sequence.request->sequences == 0) tenant_of(sequence).requests.erase(sequence.spec.request);
}

void Parties::enqueue(Sequence& sequence) {
  RequestParty& request = *sequence.request;
  if (request.waiting.contains(&sequence)) return;
  ++waiting_;
  reorder(request, [&] {
    request.waiting.insert(&sequence);
    request.waiting_tokens += sequence.length();
  });
}

void Parties::dequeue(Sequence& sequence) {
  RequestParty& request = *sequence.request;
  if (!request.waiting.contains(&sequence)) return;
  --waiting_;
  reorder(request, [&] {
    request.waiting.erase(&sequence);
    request.waiting_tokens -= sequence.length();
  });
}

void Parties::on_started(const Sequence& sequence) {
  RequestParty& request = *sequence.request;
  reorder(request, [&] { request.held = request.held + holding_of(sequence); });
  request.tenant->held = request.tenant->held + holding_of(sequence);
}

void Parties::on_stopping(const Sequence& sequence) {
  const auto release = [&](Holding& held) {
    held = held.slots > 1 ? held - holding_of(sequence) : Holding();
  };
  reorder(*sequence.request, [&] { release(sequence.request->held); });
  release(tenant_of(sequence).held);
}

void Parties::count_blocks(std::span<Sequence* const> running) {
  for (const Sequence* sequence : running) {
    sequence->request->held.blocks = tenant_of(*sequence).held.blocks = 0;
  }
  for (const Sequence* sequence : running) {
    sequence->request->held.blocks += holding_of(*sequence).blocks;
    tenant_of(*sequence).held.blocks += holding_of(*sequence).blocks;
  }
}

void Parties::advance_clock(double served) {
  clock_ = std::max(clock_, served);
  for (auto& [id, tenant] : tenants_) tenant.served = std::max(tenant.served, clock_);
  // One that is ahead is remembered, or it could leave and come back to jump the line.
  std::erase_if(tenants_, [&](const auto& entry) {
    return entry.second.requests.empty() && entry.second.served <= clock_;
  });
}

}  // namespace relight::core
