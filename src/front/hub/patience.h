#pragma once

#include <atomic>
#include <optional>

#include "common/base/clock.h"
#include "common/base/result.h"
#include "common/client/http.h"

namespace relight::hub {

// Whether the same request may succeed later.
bool is_busy(const client::Response& response);

// How long a busy hub asks to be left alone, if it says.
std::optional<Duration> pause_asked_by(const client::Response& response);

// The waits between tries, which are those of Hugging Face's own client.
class Patience {
 public:
  // Logs `trouble` and waits, or returns it if it is final, too many tries have failed in a row,
  // or `abandoned` is set.
  Result<void> wait_out(const Error& trouble, std::optional<Duration> asked,
                        const std::atomic<bool>& abandoned = false);
  void note_progress() { failures_ = 0; }

 private:
  int failures_ = 0;
};

}  // namespace relight::hub
