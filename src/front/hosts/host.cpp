#include "front/hosts/host.h"

#include "common/base/logging/log.h"
#include "common/ipc/handshake.h"
#include "common/ipc/lending/remember.h"
#include "common/ipc/network.h"

namespace relight::ipc {
namespace {

using namespace std::chrono_literals;

// Just under the longest gap between calls to `service`, so that each such call probes.
constexpr Duration kProbePeriod = 90ms;
constexpr Duration kQuietAfter = 400ms;
constexpr Duration kReapPeriod = 2ms;
// A new keeper waits for the old tree's memory to be freed, but not for ever.
constexpr Duration kLostTreePatience = 10s;

constexpr const char* kKeeperDoor = "keeper";

std::string tenure_record(int32_t node_rank) { return fmt::format("node-{}-tenure", node_rank); }

}  // namespace

Host::Host(int32_t node_rank, std::optional<KeeperConfig> local, Duration timeout, Estate& estate,
           Poller& poller)
    : node_rank_(node_rank),
      local_(std::move(local)),
      timeout_(timeout),
      estate_(estate),
      poller_(poller) {}

Host::~Host() { send(Dismiss{}); }

bool Host::is_quiet() const {
  return !has_keeper() || (probe_is_out_ && now_ - probed_at_ > kQuietAfter);
}

Result<void> Host::summon_keeper() {
  if (!is_local() || tree_) return {};
  if (!std::exchange(has_summoned_, true)) tree_ = estate_.inherited_keeper();
  if (!tree_) return start_keeper();
  // One that has died is reaped like any other, and is no fault of this front's.
  if (!take_over_keeper()) poller_.set_alarm({});
  lost_at_ = now_;
  return {};
}

Result<void> Host::start_keeper() {
  SocketPair link = TRY(make_socket_pair());
  SocketPair door = TRY(make_socket_pair());
  TRY(estate_.keep(kKeeperDoor, door.near.get()));
  tree_ = TRY(estate_.start_keeper(TRY(keeper_command(*local_, link.far.get()))));
  return introduce(std::move(link.near), std::move(door.far));
}

Result<void> Host::take_over_keeper() {
  SocketPair link = TRY(make_socket_pair());
  const UniqueFd door = TRY(estate_.find(kKeeperDoor));
  TRY(Channel::send_empty(door.get(), std::move(link.far)));
  return introduce(std::move(link.near), {});
}

Result<void> Host::introduce(UniqueFd link, UniqueFd next_fronts) {
  std::vector<UniqueFd> fds = descriptors(TRY(duplicate(local_->shelf_door)));
  if (next_fronts) fds.push_back(std::move(next_fronts));
  keeper_ = Channel(std::move(link));
  keeper_.watch(poller_);
  send(Introduction{}, std::move(fds));
  return {};
}

std::string Host::tenure() const {
  const auto fresh = [] { return Result<std::string>(random_token()); };
  const Result<std::string> known =
      remember<std::string>(estate_, tenure_record(node_rank_), fresh);
  return known ? *known : random_token();
}

void Host::adopt_keeper(Channel keeper) {
  const Result<Endpoint> theirs = peer_endpoint(keeper.fd());
  const Result<Endpoint> ours = local_endpoint(keeper.fd());
  if (!theirs || !ours) return;
  address_ = theirs->address;
  front_address_ = ours->address;
  keeper_ = std::move(keeper);
  log::info("Node {} joined from {}.", node_rank_, address_);
}

void Host::give_up(std::string reason) {
  if (!loss_) loss_ = std::move(reason);
  poller_.set_alarm({});
}

void Host::send(const ToKeeper& order, std::vector<UniqueFd> fds) {
  keeper_.send(order, std::move(fds));
}

Host::News Host::service(Time now) {
  now_ = now;
  News news;
  if (has_keeper()) {
    hear(news);
    probe();
  }
  if (const std::optional<std::string> reason = std::exchange(loss_, std::nullopt)) {
    news.loss = is_local()
                    ? "the keeper " + *reason
                    : fmt::format("the keeper of node {} ({}) {}", node_rank_, address_, *reason);
    if (!is_local()) log::info("Node {} is lost, and may join again.", node_rank_);
    estate_.discard(tenure_record(node_rank_));
    keeper_ = {};
    probe_is_out_ = false;
    lost_at_ = now;
  }
  if (!has_keeper() && tree_) reap();
  return news;
}

void Host::hear(News& news) {
  while (true) {
    Result<std::optional<FromKeeper>> message = keeper_.receive<FromKeeper>();
    if (!message) return give_up("sent " + message.error().message);
    if (!*message) break;
    if (auto* seat_news = std::get_if<SeatNews>(&**message)) {
      news.seats.push_back(std::move(*seat_news));
    } else {
      probe_is_out_ = false;
    }
  }
  if (!keeper_.is_open()) give_up(is_local() ? "died" : "closed its connection");
}

void Host::probe() {
  if (probe_is_out_) {
    if (now_ - probed_at_ > timeout_) {
      give_up(fmt::format("did not answer for {:g} s", to_seconds(timeout_)));
    }
  } else if (now_ - probed_at_ >= kProbePeriod) {
    probed_at_ = now_;
    probe_is_out_ = true;
    send(Probe{});
  }
}

void Host::reap() {
  if (!tree_->kill_and_reap()) {
    if (now_ - lost_at_ < kLostTreePatience) return poller_.set_alarm(kReapPeriod);
    unkillable_.push_back(std::move(tree_));
  }
  tree_.reset();
}

}  // namespace relight::ipc
