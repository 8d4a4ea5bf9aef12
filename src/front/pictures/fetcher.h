#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "common/base/function_ref.h"
#include "common/base/result.h"
#include "common/client/http.h"
#include "common/options/settings.h"
#include "front/pictures/addresses.h"

namespace relight::pictures {

// The fetcher's only ways out, which tests replace.
struct Network {
  std::function<std::vector<std::string>(const std::string& host)> resolve = resolve_host;
  // Where a connection to this endpoint really goes.
  std::function<client::SocketAddress(const client::SocketAddress&)> route = std::identity();
};

// Told of bytes before they are kept. Its failure ends the reading, and is passed on as it is.
using Meter = FunctionRef<Result<void>(int64_t bytes)>;

// Gets the file that an http or https URL names, without letting a client reach what only the
// server can. Each URL, a redirect's too, is parsed once and resolved once, and the connection goes
// to an address that was checked. It blocks, and may be used from any thread.
class Fetcher {
 public:
  explicit Fetcher(const options::PictureSettings& settings, Network network = {})
      : settings_(settings), network_(std::move(network)) {}

  Result<std::string> fetch(const std::string& url, Meter meter) const;

 private:
  Result<std::vector<std::string>> allowed_addresses(const client::Url& url) const;
  Result<client::Response> get(const client::Url& url, Time deadline, Meter meter) const;

  const options::PictureSettings& settings_;
  Network network_;
};

Error too_many_bytes(const options::PictureSettings& settings);

}  // namespace relight::pictures
