#pragma once

#include <memory>
#include <string>

#include "common/base/result.h"
#include "common/options/settings.h"
#include "front/engine/engine.h"

namespace relight::http {

class Server {
 public:
  // Binds the port or Unix socket and loads the TLS files, so that their faults show before a model
  // is fetched. Until `run`, every request is answered with 503.
  static Result<std::unique_ptr<Server>> listen(const options::Settings& settings);

  virtual ~Server() = default;

  // Such as "http://0.0.0.0:8000", with the real port if 0 was asked for.
  virtual std::string url() const = 0;

  // Serves until the engine has stopped and the open replies are written, and returns the engine's
  // failure, also at start-up. Meanwhile SIGTERM and SIGINT drain the engine. Call it once, without
  // waiting for the engine to be ready. Afterwards the engine is no longer used.
  virtual Result<void> run(engine::Engine& engine) = 0;
};

}  // namespace relight::http
