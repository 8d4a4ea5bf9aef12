// What a group asks of its ranks, and what it makes of their answers. None of them is trusted.

#include <algorithm>

#include "common/ipc/lending/remember.h"
#include "front/hosts/process_group.h"

namespace relight::ipc {
namespace {

using protocol::FaultCause;

struct RankMemory {
  int64_t budget = 0;
  int64_t bytes_left = 0;
};

std::string memory_record(int32_t group) { return fmt::format("memory.{}", group); }

FaultCause cause_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kOutOfMemory:
      return FaultCause::kOutOfMemory;
    case ErrorKind::kDevice:
    case ErrorKind::kUnavailable:
      return FaultCause::kDeviceError;
    case ErrorKind::kDeviceMemory:
      return FaultCause::kDeviceMemory;
    default:
      return FaultCause::kCrash;
  }
}

}  // namespace

void ProcessGroup::attach_kv(int32_t blocks) {
  if (phase_ != Phase::kLoaded) return;
  if (lacks_arithmetic_) kv_is_whole_ = false;
  ask({Request::Kind::kAttachKv}, protocol::AttachKv{.blocks = blocks,
                                                     .lists_labels = !has_been_ready_,
                                                     .measures_arithmetic = lacks_arithmetic_});
}

void ProcessGroup::send(const protocol::StepPlan& plan) {
  if (phase_ != Phase::kReady) return;
  if (!plan.rows.empty()) ++steps_;
  ask({Request::Kind::kStep, plan.id}, plan);
}

void ProcessGroup::load_adapter(const protocol::Adapter& adapter) {
  if (phase_ != Phase::kReady) return deferred_adapters_.push_back(adapter);
  ask({Request::Kind::kAdapter, static_cast<uint64_t>(adapter.id)}, adapter);
}

void ProcessGroup::keep_adapters(const std::vector<protocol::AdapterId>& ids) {
  if (phase_ == Phase::kReady) broadcast(protocol::KeepAdapters{ids});
}

void ProcessGroup::ask(Request request, const protocol::ToWorker& message) {
  requests_.push_back(request);
  broadcast(message);
}

void ProcessGroup::broadcast(const protocol::ToWorker& message) {
  const std::string bytes = protocol::encode(message);
  for (Rank& rank : ranks_) rank.worker.link.send_encoded(bytes);
}

// A link that closes is not yet a fault: the keeper is about to say why, or else it is a hang.
void ProcessGroup::read_links() {
  for (int32_t i = 0; i < std::ssize(ranks_); ++i) {
    while (is_running()) {
      auto message = ranks_[i].worker.link.receive<protocol::FromWorker>();
      if (!message) {
        return fail({FaultCause::kBadMessage, i, "it sent " + message.error().message});
      }
      if (!*message) break;
      on_message(i, **std::move(message));
    }
  }
}

void ProcessGroup::on_message(int32_t rank, protocol::FromWorker message) {
  if (const auto* failure = std::get_if<protocol::Failure>(&message)) {
    if (failure->files_changed) return on_files_changed(failure->error);
    return on_error(rank, failure->error);
  }
  if (const auto* begun = std::get_if<protocol::DraftingBegun>(&message)) {
    return emit(event::Drafting{.step = begun->step, .rank = rank});
  }
  if (phase_ == Phase::kLoading) {
    if (const auto* note = std::get_if<protocol::PeerNote>(&message)) return broadcast(*note);
    if (const auto* budget = std::get_if<protocol::BudgetMeasured>(&message)) {
      ranks_[rank].memory_budget = budget->bytes;
      return;
    }
    // An adapter that a new host cannot get must not take the model with it.
    if (const auto* failed = std::get_if<protocol::AdapterFailed>(&message)) {
      if (!has_been_ready_) return on_error(rank, failed->error);
      return emit(event::AdapterLoaded{.id = failed->id, .error = failed->error});
    }
  }

  auto& given = ranks_[rank].worker.answers;
  if (given.size() == requests_.size() || !answers(message, requests_[given.size()])) {
    return fail({FaultCause::kBadMessage, rank, "it sent an answer that was not asked for"});
  }
  given.push_back(std::move(message));
  if (std::ranges::none_of(ranks_, [](const Rank& each) { return each.worker.answers.empty(); })) {
    conclude_oldest_request();
  }
}

bool ProcessGroup::answers(const protocol::FromWorker& message, const Request& request) const {
  switch (request.kind) {
    case Request::Kind::kLoad: {
      const auto* report = std::get_if<protocol::RankReport>(&message);
      return report != nullptr && report->kv_bytes_per_block >= 0 && report->cache.is_valid();
    }
    case Request::Kind::kAttachKv:
      return std::holds_alternative<protocol::KvAttached>(message);
    case Request::Kind::kStep: {
      const auto* result = std::get_if<protocol::StepResult>(&message);
      return result != nullptr && result->epoch == epoch_ && result->id == request.id;
    }
    case Request::Kind::kAdapter:
      return std::holds_alternative<protocol::AdapterAdded>(message) ||
             std::holds_alternative<protocol::AdapterFailed>(message);
  }
  return false;
}

// Each rank's oldest answer, if it is of this type.
template <typename Answer>
std::vector<Answer> ProcessGroup::take_answers() {
  std::vector<Answer> taken;
  for (Rank& rank : ranks_) {
    if (auto* answer = std::get_if<Answer>(&rank.worker.answers.front())) {
      taken.push_back(std::move(*answer));
    }
    rank.worker.answers.pop_front();
  }
  return taken;
}

void ProcessGroup::conclude_oldest_request() {
  const Request request = requests_.front();
  requests_.pop_front();
  switch (request.kind) {
    case Request::Kind::kLoad:
      return on_loaded();
    case Request::Kind::kAttachKv:
      return on_kv_attached();
    case Request::Kind::kStep: {
      const size_t sampler = ranks_.size() - config_.worker.tensor_parallel_size;
      return emit(event::Stepped{merge_results(take_answers<protocol::StepResult>(), sampler)});
    }
    case Request::Kind::kAdapter:
      return on_adapter_answered(static_cast<protocol::AdapterId>(request.id));
  }
}

// So that a new front plans the pool that the keeper has. Without the record it only plans another.
void ProcessGroup::recall_memory() {
  const auto known = recall<std::vector<RankMemory>>(estate_, memory_record(config_.index));
  for (size_t i = 0; known && *known && i < ranks_.size(); ++i) {
    ranks_[i].memory_budget = (*known)->at(i).budget;
    ranks_[i].bytes_left = (*known)->at(i).bytes_left;
  }
}

void ProcessGroup::on_loaded() {
  std::vector<protocol::RankReport> reports = take_answers<protocol::RankReport>();
  std::vector<RankMemory> measured;
  for (size_t i = 0; i < ranks_.size(); ++i) {
    Rank& rank = ranks_[i];
    if (!rank.bytes_left)
      measured.push_back({rank.memory_budget, rank.bytes_left.emplace(reports[i].bytes_left)});
    reports[i].bytes_left = *rank.bytes_left;
  }
  if (!measured.empty())
    std::ignore = estate_.write(memory_record(config_.index), protocol::encode_own(measured));
  phase_ = Phase::kLoaded;
  lacks_arithmetic_ = std::ranges::any_of(reports, &protocol::RankReport::lacks_arithmetic);
  emit(event::Loaded{std::move(reports)});
}

void ProcessGroup::on_kv_attached() {
  const std::vector<protocol::KvAttached> ranks = take_answers<protocol::KvAttached>();
  const bool all_found = std::ranges::all_of(ranks, &protocol::KvAttached::survived);
  // A pool may be found that a worker made, after the real one was lost, and never filled.
  emit(
      event::Ready{.kv_survived = all_found && kv_is_whole_, .inventory = common_inventory(ranks)});
  phase_ = Phase::kReady;
  has_been_ready_ = kv_is_whole_ = true;
  for (const protocol::Adapter& adapter : std::exchange(deferred_adapters_, {})) {
    load_adapter(adapter);
  }
  // A CPU worker starts in milliseconds, and needs none.
  if (facts_of(config_.device).is_gpu) {
    for (const Rank& rank : ranks_) rank.host->send(StartStandby{rank.seat});
  }
}

void ProcessGroup::on_adapter_answered(protocol::AdapterId id) {
  event::AdapterLoaded answer{.id = id};
  const std::vector<protocol::AdapterFailed> failures = take_answers<protocol::AdapterFailed>();
  if (!failures.empty()) answer.error = failures.front().error;
  emit(std::move(answer));
}

void ProcessGroup::on_files_changed(const Error& error) {
  weights_are_suspect_ = true;
  phase_ = Phase::kBroken;
  emit(event::Refused{error});
}

// Before the group has ever served, only the loss of a peer is worth another try. Afterwards the
// checkpoint and the flags are known to work, so anything is.
void ProcessGroup::on_error(int32_t rank, const Error& error) {
  if (has_been_ready_ || error.kind == ErrorKind::kUnavailable) {
    return fail({.cause = cause_of(error.kind), .rank = rank, .detail = error.message});
  }
  phase_ = Phase::kBroken;
  emit(event::Refused{error});
}

}  // namespace relight::ipc
