#pragma once

#include <memory>
#include <string>

#include "common/base/result.h"
#include "edge/fronts/roster.h"

namespace relight::http {

// The edge: it holds the connections, and has fronts answer their requests.
class Server {
 public:
  // Binds the port or Unix socket and loads the TLS files, so that their faults show before a model
  // is fetched.
  static Result<std::unique_ptr<Server>> listen(edge::Launch launch);

  virtual ~Server() = default;

  // Such as "http://0.0.0.0:8000", with the real port if 0 was asked for.
  virtual std::string url() const = 0;

  // Starts the fronts, and serves on this thread until all have stopped and the open replies are
  // written. It returns a model's failure, also at start-up. Meanwhile SIGTERM and SIGINT drain,
  // and SIGHUP reloads. Call it once.
  virtual Result<void> run() = 0;

  // From any thread.
  virtual void drain() = 0;
};

}  // namespace relight::http
