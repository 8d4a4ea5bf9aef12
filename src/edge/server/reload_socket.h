#pragma once

// How `relight reload` reaches a server: an abstract Unix socket that is named after its process,
// and so needs no file. Connecting asks for a reload, and the outcome comes back. No API key can do
// this.

#include <sys/types.h>

#include <string>

#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace relight::http {

// It does not block.
Result<UniqueFd> listen_for_reloads();
// Only this process's user may ask, and root.
Result<void> check_may_reload(int caller);
void report_reload(int caller, const Result<std::string>& outcome);

// The other end. It waits for the outcome.
Result<std::string> ask_for_reload(pid_t server);

}  // namespace relight::http
