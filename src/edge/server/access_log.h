#pragma once

#include <string>

#include "common/base/json.h"

namespace relight::http {

inline constexpr int kClientHungUp = 499;  // As nginx logs it.

// What HTTP knows of a request.
struct Access {
  std::string client;
  std::string method;
  std::string path;
  std::string tenant;  // Empty unless it got past the gate with a key.
  bool is_http_1_0 = false;
  int status = 0;
};

// Writes the one line of a request, which holds none of its text. `work` is that of calls::Closed.
void log_access(const Access& access, const json::object& work, bool as_json);

}  // namespace relight::http
