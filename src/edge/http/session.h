#pragma once

#include <boost/asio/any_io_executor.hpp>
#include <cstdint>
#include <memory>
#include <string>

#include "common/options/settings.h"
#include "edge/http/connection.h"
#include "edge/http/gate.h"
#include "edge/http/pacer.h"
#include "front/api/service.h"

namespace relight::http {

// What all sessions share. Only the I/O thread touches it.
struct Site {
  const options::Settings& settings;
  Gate gate;
  asio::any_io_executor helpers;          // For whatever would hold up the I/O thread.
  Pacer pacer;                            // The exception: the engine's threads post to it.
  const api::Service* service = nullptr;  // Until there is an engine.
  int64_t body_bytes = 0;                 // Of large requests, arrived and not yet answered.
  bool draining = false;                  // Connections are no longer kept alive.
  bool stopped = false;                   // Nor is a new request waited for.
};

struct Client {
  std::shared_ptr<Connection> connection;
  std::string address;
  bool surplus = false;  // Past --max-connections: it gets one answer, which is 503 unless a probe.
};

// Answers the client's requests, one after another, until its connection should close.
Task<> run_session(Site& site, Client client);

}  // namespace relight::http
