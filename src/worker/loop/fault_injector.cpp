#include "worker/loop/fault_injector.h"

#include <algorithm>

namespace relight::worker {
namespace {

using backend::DeviceFault;
using Kind = protocol::InjectedFault::Kind;

DeviceFault device_fault_of(Kind kind) {
  if (kind == Kind::kHangOnToken) return DeviceFault::kSpin;
  if (kind == Kind::kOomAboveBatchTokens) return DeviceFault::kOutOfMemory;
  return DeviceFault::kIllegalAccess;
}

// KV that earlier steps stored, and that the next worker would otherwise trust.
Result<void> damage_stored_kv(const backend::Batch& batch, backend::CacheStorage& caches,
                              int32_t block_size) {
  for (const backend::SequenceSpan& sequence : batch.sequences) {
    if (sequence.first_position == 0 || sequence.blocks.empty()) continue;
    const CacheShape& shape = caches.shape();
    int32_t column = 0;
    for (const CacheGroup& group : shape.groups) {
      const size_t line = group.first_line(sequence.first_position, block_size);
      if (!group.is_draft) return caches.damage(sequence.blocks[line * shape.columns() + column]);
      column += group.columns;
    }
  }
  return {};
}

Result<void> damage_stored_state(const backend::Batch& batch, backend::CacheStorage& caches) {
  for (const backend::SequenceSpan& sequence : batch.sequences) {
    if (!sequence.state.empty()) return caches.damage(sequence.state.front());
  }
  return {};
}

}  // namespace

Result<FaultInjector> FaultInjector::create(const std::vector<std::string>& spellings,
                                            uint64_t earlier_steps, StepGate gate) {
  FaultInjector injector;
  injector.gate_ = std::move(gate);
  injector.step_ = static_cast<int64_t>(earlier_steps);
  for (const std::string& spelling : spellings) {
    injector.faults_.push_back(TRY(protocol::parse_injected_fault(spelling)));
  }
  return injector;
}

Result<void> FaultInjector::before(const backend::Batch& batch, backend::StepRunner& steps,
                                   backend::CacheStorage& caches, int32_t block_size, bool looks) {
  if (!batch.tokens.empty() || looks) {
    gate_.pass();
    ++step_;
  }
  for (const protocol::InjectedFault& fault : faults_) {
    if (!is_due(fault, batch)) continue;
    if (fault.kind == Kind::kCorruptKvThenCrash) TRY(damage_stored_kv(batch, caches, block_size));
    if (fault.kind == Kind::kCorruptStateThenCrash) TRY(damage_stored_state(batch, caches));
    return steps.provoke(device_fault_of(fault.kind));
  }
  return {};
}

Result<void> FaultInjector::before_drafting(backend::StepRunner& steps) const {
  for (const protocol::InjectedFault& fault : faults_) {
    if (fault.kind != Kind::kCrashInDraftAfterStep || step_ <= fault.number) continue;
    return steps.provoke(device_fault_of(fault.kind));
  }
  return {};
}

bool FaultInjector::is_due(const protocol::InjectedFault& fault,
                           const backend::Batch& batch) const {
  switch (fault.kind) {
    case Kind::kCrashOnToken:
    case Kind::kHangOnToken:
      return std::ranges::count(batch.tokens, fault.number) > 0;
    case Kind::kCrashAtPosition:
      return std::ranges::any_of(batch.sequences, [&](const backend::SequenceSpan& sequence) {
        const int64_t offset = fault.number - sequence.first_position;
        return offset >= 0 && offset < sequence.count;
      });
    case Kind::kCrashAboveBatchTokens:
    case Kind::kOomAboveBatchTokens:
      return std::ssize(batch.tokens) > fault.number;
    case Kind::kCrashAlwaysAfterStep:
      return step_ > fault.number;
    case Kind::kCorruptKvThenCrash:
    case Kind::kCorruptStateThenCrash:
      return step_ == fault.number && !batch.tokens.empty();
    case Kind::kCrashInDraftAfterStep:
    case Kind::kSlowDisk:
    case Kind::kFrontCrashOnToken:
    case Kind::kFrontHangOnToken:
      break;
  }
  return false;
}

Duration disk_delay(const std::vector<std::string>& spellings) {
  for (const std::string& spelling : spellings) {
    const Result<protocol::InjectedFault> fault = protocol::parse_injected_fault(spelling);
    if (fault && fault->kind == Kind::kSlowDisk) return std::chrono::milliseconds(fault->number);
  }
  return {};
}

}  // namespace relight::worker
