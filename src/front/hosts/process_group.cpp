// Starting and stopping a group. What its ranks answer is in process_group_answers.cpp.

#include "front/hosts/process_group.h"

#include <algorithm>

#include "common/base/overloaded.h"
#include "common/ipc/handshake.h"

namespace relight::ipc {
namespace {

using namespace std::chrono_literals;
using protocol::FaultCause;

// A worker that outlasts SIGKILL by this long is stuck in a driver and might still write, so the
// group moves to fresh memory.
constexpr Duration kReapPatience = 15s;

}  // namespace

ProcessGroup::ProcessGroup(Config config, std::vector<Rank> ranks, Estate& estate, Poller& poller)
    : config_(std::move(config)), ranks_(std::move(ranks)), estate_(estate), poller_(poller) {
  recall_memory();
}

void ProcessGroup::start(protocol::Epoch epoch, const std::vector<protocol::Adapter>& adapters) {
  epoch_ = epoch;
  first_adapters_ = adapters;
  startup_ = StartupWatch(!has_been_ready_);
  phase_ = Phase::kAwaitingHosts;
  advance_start();
}

void ProcessGroup::advance_start() {
  if (phase_ == Phase::kAwaitingHosts) {
    for (int32_t i = 0; i < std::ssize(ranks_); ++i) {
      const Result<void> summoned = ranks_[i].host->summon_keeper();
      if (!summoned) return on_error(i, summoned.error());
      if (!ranks_[i].host->has_keeper()) return;
    }
    phase_ = Phase::kAwaitingLinks;
    for (int32_t i = 0; i < std::ssize(ranks_); ++i) {
      const Result<void> ordered = order_worker(ranks_[i]);
      if (!ordered) return on_error(i, ordered.error());
    }
  }
  const auto is_linked = [](const Rank& rank) { return rank.worker.link.is_open(); };
  if (phase_ == Phase::kAwaitingLinks && std::ranges::all_of(ranks_, is_linked)) {
    phase_ = Phase::kLoading;
    requests_.push_back({.kind = Request::Kind::kLoad});
    for (int32_t i = 0; i < std::ssize(ranks_); ++i) {
      ranks_[i].worker.link.send(protocol::ToWorker{load_order(i)});
    }
  }
}

Result<void> ProcessGroup::order_worker(Rank& rank) {
  std::vector<UniqueFd> fds;
  if (rank.host->is_local()) {
    SocketPair sockets = TRY(make_socket_pair());
    rank.worker.link = Channel(std::move(sockets.near));
    rank.worker.link.watch(poller_);
    fds.push_back(std::move(sockets.far));
  } else {
    rank.worker.ticket = random_token();
  }
  rank.host->send(StartWorker{.seat = rank.seat,
                              .seats = config_.seats_per_host,
                              .device = config_.device,
                              .group = config_.index,
                              .epoch = epoch_,
                              .ticket = rank.worker.ticket},
                  std::move(fds));
  return {};
}

void ProcessGroup::offer_link(std::string_view ticket, Channel& link) {
  const auto invited = std::ranges::find_if(ranks_, [&](const Rank& rank) {
    return !rank.worker.ticket.empty() && secrets_match(rank.worker.ticket, ticket);
  });
  if (invited == ranks_.end()) return;
  invited->worker.ticket.clear();
  invited->worker.link = std::move(link);
}

protocol::Load ProcessGroup::load_order(int32_t rank) const {
  protocol::Load load{.config = config_.worker,
                      .model_files = config_.model_files,
                      .adapters = first_adapters_,
                      .epoch = epoch_,
                      .rank = rank,
                      .memory_budget = ranks_[rank].memory_budget,
                      .earlier_steps = steps_,
                      .log_level = log::level()};
  for (const Rank& each : ranks_) load.hosts.push_back(each.host->node_rank());
  // The front's own host comes first, so if the group has another, its last rank is there.
  const Host& host = *ranks_[rank].host;
  load.address = host.is_local() ? ranks_.back().host->front_address() : host.address();
  return load;
}

void ProcessGroup::on_news(const Host& host, const SeatNews& news) {
  const auto rank = std::ranges::find_if(
      ranks_, [&](const Rank& each) { return each.host == &host && each.seat == news.seat; });
  if (rank == ranks_.end()) return;
  RankWorker& worker = rank->worker;
  if (std::holds_alternative<WorkerReaped>(news.news)) --worker.unanswered_stops;
  if (!is_running()) return;

  const auto index = static_cast<int32_t>(rank - ranks_.begin());
  std::visit(Overloaded{
                 [&](const WorkerStarted& started) {
                   worker.pid = started.pid;
                   emit(event::Progressed{});
                 },
                 [&](const WorkerNotStarted& failure) { on_error(index, failure.error); },
                 [&](const WorkerDied& death) {
                   read_links();  // A step that it finished is not a suspect.
                   fail({.cause = death.cause, .rank = index, .detail = death.detail});
                 },
                 [&](const LifeSigns& signs) {
                   if (signs.work != worker.signs.work) emit(event::Progressed{});
                   worker.signs = signs;
                 },
                 [](const WorkerReaped&) {},
             },
             news.news);
}

void ProcessGroup::on_keeper_lost(const Host& host, const std::string& reason) {
  for (int32_t i = 0; i < std::ssize(ranks_); ++i) {
    if (ranks_[i].host != &host) continue;
    kv_is_whole_ = false;
    ranks_[i].worker.unanswered_stops = 0;
    if (phase_ != Phase::kAwaitingHosts) {
      fail({.cause = FaultCause::kKeeperLost, .rank = i, .detail = reason});
    }
  }
}

// In a recovery there is a deadline to end the wait.
void ProcessGroup::on_hosts_unobtainable(const Error& error) {
  if (phase_ == Phase::kAwaitingHosts && !has_been_ready_) on_error(0, error);
}

void ProcessGroup::fail(protocol::Fault fault) {
  if (!is_running()) return;
  phase_ = Phase::kBroken;
  emit(event::Faulted{std::move(fault)});
}

void ProcessGroup::stop(bool discard_memory) {
  std::erase_if(events_, [](const GroupEvent& event) {
    return !std::holds_alternative<event::AdapterLoaded>(event);
  });
  for (const Request& request : std::exchange(requests_, {})) {
    if (request.kind != Request::Kind::kAdapter) continue;
    emit(event::AdapterLoaded{
        .id = static_cast<protocol::AdapterId>(request.id),
        .error = make_error(ErrorKind::kUnavailable,
                            "The workers restarted while loading the adapter. Try again.")});
  }
  discard_memory |= std::exchange(weights_are_suspect_, false);
  if (discard_memory) kv_is_whole_ = false;
  for (Rank& rank : ranks_) {
    rank.host->send(StopWorker{.seat = rank.seat, .discard_memory = discard_memory});
    // Closing the link and voiding the ticket fences off a worker that cannot be reached.
    rank.worker = {.unanswered_stops =
                       rank.host->has_keeper() ? rank.worker.unanswered_stops + 1 : 0};
  }
  phase_ = Phase::kStopping;
  stopping_since_.reset();
  poller_.set_alarm({});
}

void ProcessGroup::check_reaping(Time now) {
  if (!stopping_since_) stopping_since_ = now;
  const auto survivor = std::ranges::find_if(
      ranks_, [](const Rank& rank) { return rank.worker.unanswered_stops > 0; });
  if (survivor == ranks_.end()) {
    // A start without the host would only be taken for another fault.
    if (lacks_host()) return;
    phase_ = Phase::kStopped;
    emit(event::Stopped{});
  } else if (now - *stopping_since_ > kReapPatience) {
    survivor->host->give_up("could not kill a worker");
  }
}

void ProcessGroup::service(Time now) {
  if (phase_ == Phase::kStopping) return check_reaping(now);
  advance_start();
  read_links();
  if (is_running() && phase_ <= Phase::kLoading && startup_.observe(now, ranks_)) {
    emit(event::Progressed{});
  }
}

int32_t ProcessGroup::slowest_rank() const { return find_slowest(ranks_); }

bool ProcessGroup::is_frozen() const {
  const Rank& slowest = ranks_[slowest_rank()];
  return slowest.worker.signs.frozen || slowest.host->is_quiet();
}

bool ProcessGroup::lacks_host() const {
  return std::ranges::any_of(
      ranks_, [](const Rank& rank) { return !rank.host->is_local() && !rank.host->has_keeper(); });
}

std::vector<RankProcess> ProcessGroup::processes() const {
  std::vector<RankProcess> all;
  all.reserve(ranks_.size());
  for (const Rank& rank : ranks_) all.push_back({rank.host->address(), rank.worker.pid});
  return all;
}

void ProcessGroup::emit(GroupEvent event) { events_.push_back(std::move(event)); }

std::vector<GroupEvent> ProcessGroup::take_events() { return std::exchange(events_, {}); }

}  // namespace relight::ipc
