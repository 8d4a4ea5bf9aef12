#pragma once

#include <string>

#include "front/budget/budget.h"

namespace relight::http {

inline constexpr int kClientHungUp = 499;  // As nginx logs it.

// What HTTP knows of a request.
struct Access {
  std::string client;
  std::string method;
  std::string path;
  bool is_http_1_0 = false;
  int status = 0;
};

// Writes the one line of a request, which holds none of its text. One that got past the gate has an
// account.
void log_access(const Access& access, const engine::Account* account, bool as_json);

}  // namespace relight::http
