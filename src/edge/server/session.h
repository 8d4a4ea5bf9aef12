#pragma once

#include <memory>
#include <string>

#include "edge/http/connection.h"
#include "edge/server/site.h"

namespace relight::http {

struct Client {
  std::shared_ptr<Connection> connection;
  std::string address;
  bool surplus = false;  // Past --max-connections: it gets one answer, which is 503 unless a probe.
};

// Answers the client's requests, one after another, until its connection should close.
Task<> run_session(Site& site, Client client);

}  // namespace relight::http
