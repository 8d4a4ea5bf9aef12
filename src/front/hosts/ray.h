#pragma once

// Hosts on a Ray cluster. The front runs python/relight/ray_hosts.py as a Ray driver, which runs
// `relight-keeper --join` on each host that it places. They talk in lines of JSON.

#include <cstdint>
#include <filesystem>
#include <string>

#include "common/base/result.h"
#include "common/base/unique_fd.h"
#include "common/ipc/process.h"
#include "front/hosts/worker_group.h"

namespace relight::ipc {

class RayDriver {
 public:
  // Blocks until Ray has reserved the hosts, and logs how that is going.
  static Result<RayDriver> start(const ClusterConfig& config, int32_t ranks);

  static Error ended_early();

  RayDriver(RayDriver&&) = default;
  ~RayDriver();

  bool has_ended() const { return process_.exit_status().has_value(); }
  int32_t hosts() const { return hosts_; }
  // This machine, as the cluster knows it.
  const std::string& address() const { return address_; }

  Result<void> invite_hosts(uint16_t port, const std::string& secret);

 private:
  RayDriver(ProcessTree process, UniqueFd socket)
      : process_(std::move(process)), socket_(std::move(socket)) {}

  ProcessTree process_;
  UniqueFd socket_;
  int32_t hosts_ = 0;
  std::string address_;
};

}  // namespace relight::ipc
