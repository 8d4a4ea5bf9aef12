#pragma once

#include <memory>
#include <string>

#include "common/options/settings.h"
#include "edge/http/connection.h"
#include "edge/http/gate.h"
#include "edge/http/pacer.h"
#include "edge/http/uploads.h"
#include "front/api/service.h"
#include "front/threads/task_pool.h"

namespace relight::http {

inline constexpr int kHelperThreads = 4;

// What all sessions share. Only the I/O thread touches it.
struct Site {
  const options::Settings& settings;
  Gate gate;
  Pacer pacer;                            // The exception: the engine's threads post to it.
  const api::Service* service = nullptr;  // Until there is an engine.
  Uploads uploads;
  bool draining = false;  // Connections are no longer kept alive.
  bool stopped = false;   // Nor is a new request waited for.
  engine::TaskPool helpers{kHelperThreads,
                           kHelperThreads};  // For whatever would hold up the I/O thread.
};

struct Client {
  std::shared_ptr<Connection> connection;
  std::string address;
  bool surplus = false;  // Past --max-connections: it gets one answer, which is 503 unless a probe.
};

// Answers the client's requests, one after another, until its connection should close.
Task<> run_session(Site& site, Client client);

}  // namespace relight::http
