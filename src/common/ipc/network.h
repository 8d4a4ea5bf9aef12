#pragma once

// TCP between hosts.

#include <cstdint>
#include <string>

#include "common/base/clock.h"
#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace relight::ipc {

struct Endpoint {
  std::string address;
  uint16_t port = 0;
};

// On that address alone. Port 0 is any that is free.
Result<UniqueFd> listen_on(const Endpoint& endpoint);
// Does not block: the result is empty if no one is waiting.
UniqueFd accept_connection(int listener);
Result<UniqueFd> connect_to(const Endpoint& endpoint, Duration patience);

Result<Endpoint> local_endpoint(int socket);
Result<Endpoint> peer_endpoint(int socket);

// Makes the socket fail once the peer's kernel has been silent for about this long. A peer that is
// only paused keeps it alive.
void fail_when_cut_off(int socket, Duration timeout);

}  // namespace relight::ipc
