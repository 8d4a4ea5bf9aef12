#pragma once

#include <optional>
#include <string>

#include "common/base/result.h"
#include "common/base/unique_fd.h"
#include "common/options/settings.h"

namespace relight::http {

struct Peer {
  UniqueFd socket;
  std::string address;  // For the access log.
};

// A listening TCP or Unix socket. Neither it nor its connections block or pass to a child process.
class Listener {
 public:
  static Result<Listener> open(const options::HttpSettings& settings);

  Listener(Listener&&) noexcept = default;
  ~Listener();

  int fd() const { return socket_.get(); }
  int family() const { return family_; }
  const std::string& url() const { return url_; }

  // Nothing if no connection waits.
  Result<std::optional<Peer>> accept() const;

 private:
  Listener() = default;
  Result<void> open_tcp(const options::HttpSettings& settings);
  Result<void> open_unix(const std::string& path);

  UniqueFd socket_;
  int family_ = 0;
  std::string url_;
  std::string file_;  // Of a Unix socket.
};

// Connections may have only the lower numbers of descriptor, and the system hands out the lowest
// that is free. So the rest are always there for the edge: starting a front or a keeper takes some.
struct ConnectionDescriptors {
  int surplus_from = 0;  // From here on, a connection is past the limit, and gets one answer.
  int end = 0;
};

// Raises the limit on open files as far as allowed.
ConnectionDescriptors divide_descriptors(int surplus_connections);

}  // namespace relight::http
