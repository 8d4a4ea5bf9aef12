#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/ipc/channel.h"
#include "common/ipc/keeper/keeper_messages.h"
#include "common/ipc/lending/estate.h"
#include "keeper/keeper.h"

namespace relight::ipc {

// One host's keeper, as the front sees it. Keepers come and go, and the host stays.
class Host {
 public:
  struct News {
    std::vector<SeatNews> seats;
    std::optional<std::string> loss;  // Why the keeper, with its workers and memory, is gone.
  };

  // The front starts the keeper of its own host. Other hosts have no `local` and bring theirs.
  Host(int32_t node_rank, std::optional<KeeperConfig> local, Duration timeout, Estate& estate,
       Poller& poller);
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  ~Host();

  int32_t node_rank() const { return node_rank_; }
  bool is_local() const { return local_.has_value(); }
  bool has_keeper() const { return keeper_.fd() >= 0; }
  // It has missed some probes, though not yet its deadline.
  bool is_quiet() const;

  // Of the link to a remote keeper: the host's end, and the front's.
  const std::string& address() const { return address_; }
  const std::string& front_address() const { return front_address_; }

  // Takes over the last front's keeper, or starts one if there is none, once the last one's tree
  // has been reaped.
  Result<void> summon_keeper();
  // Names what a remote keeper holds. It outlasts fronts, and changes when the host is lost.
  std::string tenure() const;
  void adopt_keeper(Channel keeper);
  // The loss is reported by the next `service`.
  void give_up(std::string reason);

  void send(const ToKeeper& order, std::vector<UniqueFd> fds = {});
  News service(Time now);

 private:
  Result<void> start_keeper();
  Result<void> take_over_keeper();
  Result<void> introduce(UniqueFd link, UniqueFd next_fronts);
  void hear(News& news);
  void probe();
  void reap();

  int32_t node_rank_;
  std::optional<KeeperConfig> local_;
  Duration timeout_;
  Estate& estate_;
  Poller& poller_;

  Channel keeper_;
  std::string address_ = "localhost";
  std::string front_address_;
  std::optional<std::string> loss_;

  bool has_summoned_ = false;
  std::unique_ptr<Estate::Keeper> tree_;
  std::vector<std::unique_ptr<Estate::Keeper>> unkillable_;
  Time now_;
  Time lost_at_;
  Time probed_at_;
  bool probe_is_out_ = false;
};

}  // namespace relight::ipc
