#include "front/core/roster.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace relight::core {
namespace {

// One block in this many is kept from newcomers, or their first tokens would preempt somebody.
constexpr int32_t kBlocksPerSpare = 100;

bool served_first(const Sequence* a, const Sequence* b) {
  return std::pair(a->request->priority, a->id()) < std::pair(b->request->priority, b->id());
}

}  // namespace

Roster::Roster(const ReplicaConfig& config, KvCache& kv, ReplicaStats& totals)
    : config_(config), kv_(kv), totals_(totals), free_slots_(config.max_num_seqs) {
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
}

void Roster::add(SequenceSpec spec) {
  const auto [entry, is_new] = sequences_.try_emplace(spec.id);
  if (!is_new) return;
  if (!config_.priority_policy) spec.priority = 0;
  if (!config_.uses_kv) spec.indivisible = true;

  Sequence& sequence = entry->second;
  sequence.spec = std::move(spec);
  if (sequence.length() > sequence.spec.prompt_length) {
    sequence.scored = sequence.spec.prompt_length - 1;
  }
  parties_.join(sequence);
  parties_.enqueue(sequence);
}

Sequence* Roster::find(SequenceId id) {
  const auto found = sequences_.find(id);
  return found == sequences_.end() ? nullptr : &found->second;
}

SequenceSpec Roster::remove(Sequence& sequence) {
  if (sequence.slot) stop_running(sequence);
  kv_.forget_swap(sequence);
  parties_.leave(sequence);
  return std::move(sequences_.extract(sequence.id()).mapped().spec);
}

void Roster::set_paused(Sequence& sequence, bool paused) {
  sequence.paused = paused;
  if (paused) {
    parties_.dequeue(sequence);
  } else if (!sequence.slot) {
    parties_.enqueue(sequence);
  }
}

bool Roster::admit(Sequence& sequence, bool reuse_prefix) {
  const int32_t spare = running_.empty() ? 0 : kv_.blocks() / kBlocksPerSpare;
  if (!has_free_slot() || !kv_.place(sequence, reuse_prefix, spare)) return false;
  sequence.slot = free_slots_.back();
  free_slots_.pop_back();
  sequence.frontier = std::max(sequence.frontier, sequence.computed);
  parties_.dequeue(sequence);
  parties_.on_started(sequence);
  running_.insert(std::ranges::upper_bound(running_, &sequence, served_first), &sequence);
  return true;
}

bool Roster::would_admit(Sequence& sequence, bool reuse_prefix,
                         std::span<Sequence* const> without) const {
  return kv_.would_place(sequence, reuse_prefix, kv_.blocks() / kBlocksPerSpare, without);
}

void Roster::requeue(Sequence& sequence) {
  stop_running(sequence);
  if (!sequence.paused) parties_.enqueue(sequence);
}

void Roster::preempt(Sequence& sequence) {
  ++totals_.preemptions;
  kv_.swap_out(sequence);
  requeue(sequence);
}

bool Roster::preempt_paused() {
  const auto victim = std::find_if(running_.rbegin(), running_.rend(), [](const Sequence* s) {
    return s->paused && s->rows_in_flight == 0;
  });
  if (victim == running_.rend()) return false;
  preempt(**victim);
  return true;
}

void Roster::roll_back(Sequence& sequence, int32_t line) {
  give_up({.last_step = sequence.last_step, .entries = kv_.take_back(sequence, line)});
  sequence.planned = sequence.computed = std::min(sequence.computed, line * config_.block_size);
  sequence.told.reset();
  sequence.stale = sequence.rows_in_flight > 0;
}

void Roster::on_step_over(protocol::StepId step) {
  last_step_over_ = step;
  for (Surrender& surrender : std::exchange(given_up_, {})) give_up(std::move(surrender));
}

void Roster::stop_running(Sequence& sequence) {
  parties_.on_stopping(sequence);
  roll_back(sequence, 0);
  give_up({.last_step = sequence.last_step, .slot = std::exchange(sequence.slot, std::nullopt)});
  running_.erase(std::ranges::lower_bound(running_, &sequence, served_first));
}

void Roster::give_up(Surrender surrender) {
  if (surrender.last_step > last_step_over_) {
    given_up_.push_back(std::move(surrender));
    return;
  }
  kv_.release(surrender.entries);
  if (surrender.slot) free_slots_.push_back(*surrender.slot);
}

}  // namespace relight::core
