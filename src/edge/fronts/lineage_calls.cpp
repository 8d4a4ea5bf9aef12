// A lineage's calls: which a front is sent, what it answers, and what its death does to them.

#include <algorithm>
#include <chrono>
#include <utility>

#include "common/base/files/held_file.h"
#include "common/base/logging/log.h"
#include "edge/fronts/lineage.h"

namespace relight::edge {
namespace {

// What a front's counters gain in this long is lost with it, unless someone has read them.
constexpr Duration kMetricsPeriod = std::chrono::seconds(1);
constexpr Duration kCulpritMemory = std::chrono::minutes(10);
constexpr std::string_view kMetricsPath = "/metrics";

uint64_t digest_of_call(const calls::Call& call) {
  return digest_bytes(call.body, digest_bytes(call.path + call.parameter, call.tenant));
}

Error front_culprit_error() {
  return make_error(ErrorKind::kRequestCrashesWorker,
                    "This request crashes the server's front even when it runs alone, so it is "
                    "refused. That is a bug in Relight; please report it.");
}

void tell_waiter(const Ticket& ticket) {
  if (ticket.wake) ticket.wake();
}

}  // namespace

void Lineage::submit(const std::shared_ptr<Ticket>& ticket) {
  const calls::CallId id = ticket->call().id = ++grounds_.last_call;
  ticket->lineage = this;
  tickets_[id] = ticket;
  const auto refuse = [&](std::string_view why) {
    fail(*ticket, make_error(ErrorKind::kUnavailable, "{}", why));
  };
  if (is_over_) return refuse(failure_ ? failure_->message : "The server is shutting down.");
  if (!can_answer(*ticket) && !has_served_) return refuse("The server is starting.");
  if (!can_answer(*ticket) && ticket->is_probe)
    return refuse("The model has no front at the moment.");
  // Once the front knows of the drain, it tells which calls it can still answer.
  if (drain_deadline_ && !was_told_to_drain_ && !ticket->serves_while_starting)
    return refuse("The server is shutting down.");

  std::erase_if(heritage_.culprits,
                [&](const auto& culprit) { return culprit.second < grounds_.now; });
  if (!heritage_.culprits.empty() && heritage_.culprits.contains(digest_of_call(ticket->call()))) {
    ++heritage_.culprits_refused;
    return fail(*ticket, front_culprit_error());
  }
  if (!ticket->is_probe) {
    waiting_.insert(id);
    return send_waiting_calls();
  }
  ticket->is_with_front = true;
  front_->send(ticket->message);
}

bool Lineage::can_answer(const Ticket& ticket) const {
  return stage_ == Stage::kReady || (stage_ == Stage::kAnswering && ticket.serves_while_starting);
}

void Lineage::send_waiting_calls() {
  if (stage_ != Stage::kAnswering && stage_ != Stage::kReady) return;
  if (stage_ == Stage::kReady) suspects_.advance(grounds_.now);
  std::erase_if(waiting_, [&](calls::CallId id) {
    Ticket& ticket = *tickets_.at(id);
    // A stored response that runs in the background is there again only once its call is.
    const bool is_early = !background_.empty() && !ticket.call().parameter.empty();
    if (!can_answer(ticket) || !suspects_.may_send(id) || is_early) return false;
    ticket.is_with_front = true;
    front_->send(ticket.message);
    if (ticket.is_abandoned) front_->send(calls::Cancel{id});
    return true;
  });
}

void Lineage::ask_for_metrics() {
  metrics_due_.reset();
  const auto probe =
      std::make_shared<Ticket>(calls::Call{.method = "GET", .path = std::string(kMetricsPath)});
  probe->is_probe = probe->serves_while_starting = true;
  submit(probe);
}

Ticket* Lineage::find(calls::CallId id) {
  const auto found = tickets_.find(id);
  return found == tickets_.end() ? nullptr : found->second.get();
}

void Lineage::hear(calls::Piece& piece) {
  Ticket* ticket = find(piece.id);
  if (ticket == nullptr) return;
  std::string& journal = ticket->call().journal;
  // A call is never failed for the size of its journal. It only comes to depend on this front.
  if (!ticket->has_lost_journal && !ticket->charge.grow(std::ssize(piece.entries), "its journal")) {
    ticket->has_lost_journal = true;
    ticket->charge.release(std::ssize(journal));
    std::string().swap(journal);
  }
  if (!ticket->has_lost_journal) journal += piece.entries;
  if (piece.has_tokens || piece.is_last) suspects_.clear(piece.id);
  if (!metrics_due_) metrics_due_ = grounds_.now + kMetricsPeriod;
  if (ticket->is_abandoned || ticket->has_ended()) return;

  if (ticket->stream_type.empty()) ticket->stream_type = std::move(piece.opens_as);
  if (ticket->stream_type.empty()) return;
  ticket->unwritten += piece.bytes;
  ticket->stream_has_ended = piece.is_last;
  tell_waiter(*ticket);
}

void Lineage::hear(calls::Whole& whole) {
  Ticket* ticket = find(whole.id);
  if (ticket == nullptr) return;
  suspects_.clear(whole.id);
  if (ticket->call().path == kMetricsPath && whole.status == 200) metrics_ = whole.body;
  if (!ticket->is_probe && !metrics_due_) metrics_due_ = grounds_.now + kMetricsPeriod;
  if (ticket->is_abandoned || ticket->has_ended()) return;
  ticket->charge.force(std::ssize(whole.body));
  ticket->whole = std::move(whole);
  tell_waiter(*ticket);
}

void Lineage::hear(calls::Detached& detached) {
  if (Ticket* ticket = find(detached.id)) ticket->is_detached = true;
  background_.erase(detached.id);
}

void Lineage::hear(calls::Closed& closed) {
  Ticket* ticket = find(closed.id);
  if (ticket == nullptr) return;
  ticket->work = std::move(closed.work);
  close(*ticket);
}

void Lineage::on_written(Ticket& ticket, int64_t bytes) {
  ticket.unreported_bytes += bytes;
  if (!ticket.is_with_front || ticket.unreported_bytes < calls::kWindowBytes / 2) return;
  front_->send(calls::Taken{ticket.call().id, std::exchange(ticket.unreported_bytes, 0)});
}

void Lineage::abandon(Ticket& ticket) {
  ticket.is_abandoned = true;
  if (ticket.is_with_front) {
    if (!ticket.has_ended()) front_->send(calls::Cancel{ticket.call().id});
  } else if (!ticket.is_detached) {
    close(ticket);
  }
}

void Lineage::blame_calls() {
  std::vector<calls::CallId> held;
  for (const auto& [id, ticket] : tickets_) {
    const bool is_running = ticket->is_detached || !ticket->has_ended();
    if (ticket->is_with_front && !ticket->is_probe && is_running) held.push_back(id);
  }
  const std::optional<calls::CallId> culprit = suspects_.on_crash(held);
  if (!culprit) return;
  Ticket& ticket = *tickets_.at(*culprit);
  log::error("A call to {} crashes the front even when it runs alone, and was refused.",
             ticket.call().path);
  heritage_.culprits[digest_of_call(ticket.call())] = grounds_.now + kCulpritMemory;
  ++heritage_.culprits_found;
  ++heritage_.culprits_refused;
  fail(ticket, front_culprit_error());
}

// Returns how many wait for the next front.
int32_t Lineage::take_calls_back(bool was_lost) {
  for (const auto& [id, ticket] : decltype(tickets_)(tickets_)) {
    if (!std::exchange(ticket->is_with_front, false)) continue;
    if (!ticket->is_detached && (ticket->has_ended() || ticket->is_abandoned)) {
      close(*ticket);
    } else if (ticket->is_probe) {
      fail(*ticket, make_error(ErrorKind::kUnavailable, "The model has no front at the moment."));
    } else if (ticket->has_lost_journal) {
      fail(*ticket, make_error(ErrorKind::kUnavailable,
                               "The front was replaced, and this request's journal had outgrown "
                               "its part of --request-memory-bytes."));
    } else {
      ++ticket->call().earlier_fronts;
      ticket->call().fronts_lost += was_lost ? 1 : 0;
      ticket->unreported_bytes = 0;
      waiting_.insert(id);
      if (ticket->is_detached) background_.insert(id);
    }
  }
  suspects_.on_front_lost();
  return static_cast<int32_t>(waiting_.size());
}

void Lineage::fail(Ticket& ticket, const Error& error) {
  if (ticket.is_with_front) front_->send(calls::Cancel{ticket.call().id});
  if (!ticket.has_ended()) {
    api::Response response = api::error_response(error, ticket.errors);
    ticket.whole = {ticket.call().id, response.status, std::string(response.content_type),
                    std::move(response.headers), std::move(response.body)};
    tell_waiter(ticket);
  }
  close(ticket);
}

void Lineage::fail_all(const Error& error) {
  while (!tickets_.empty()) fail(*tickets_.begin()->second, error);
}

// It may destroy the ticket.
void Lineage::close(Ticket& ticket) {
  const calls::CallId id = ticket.call().id;
  ticket.lineage = nullptr;
  waiting_.erase(id);
  background_.erase(id);
  suspects_.clear(id);
  tickets_.erase(id);
}

}  // namespace relight::edge
