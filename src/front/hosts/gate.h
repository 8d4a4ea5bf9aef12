#pragma once

#include <list>
#include <string>

#include "common/ipc/channel.h"
#include "common/ipc/handshake.h"
#include "common/ipc/network.h"

namespace relight::ipc {

// The front's port for other hosts. It bounds what a stranger can take, in time and memory.
class Gate {
 public:
  struct Config {
    Endpoint endpoint;
    std::string secret;
    std::string build;
    Duration host_timeout{};
  };

  // What the gate asks of the cluster about a caller.
  class Owner {
   public:
    virtual ~Owner() = default;
    // For a host that has proved itself. A configuration error sends it away for good.
    virtual Result<void> check_vacancy(int32_t node_rank) const = 0;
    virtual std::string tenure_of(int32_t node_rank) const = 0;
    virtual void on_host(int32_t node_rank, Channel keeper) = 0;
    virtual void on_worker(std::string_view ticket, Channel link) = 0;
  };

  static Result<Gate> open(Config config, const Poller& poller);

  uint16_t port() const { return config_.endpoint.port; }
  void service(Time now, Owner& owner);

 private:
  struct Caller {
    Channel channel;
    Challenge challenge;
    Time deadline;
  };

  Gate(Config config, UniqueFd listener, const Poller& poller);
  bool hear(Caller& caller, Owner& owner);
  Result<void> judge(const Caller& caller, const JoinRequest& request, const Owner& owner) const;

  Config config_;
  const Poller* poller_;
  UniqueFd listener_;
  Poller::Watch watch_;
  std::list<Caller> callers_;
};

}  // namespace relight::ipc
