#pragma once

// Sends streamed requests to an OpenAI-compatible server on a schedule, and times the replies.

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/client/http.h"

namespace relight::bench {

struct Pace {
  double requests_per_second = std::numeric_limits<double>::infinity();
  double burstiness = 1;  // The shape of the gaps' gamma distribution: 1 is a Poisson process.
  std::optional<int32_t> max_concurrency;
};

// When each request is due. The last is due at exactly count / rate, whatever the seed.
std::vector<Duration> arrival_times(size_t count, const Pace& pace, uint64_t seed);

// One request. Its times count from the start of the load.
struct Exchange {
  Duration sent{};
  std::vector<Duration> outputs;  // When each chunk of output came.
  Duration ended{};

  std::string text;
  std::optional<int64_t> prompt_tokens;  // If the server reported its usage.
  std::optional<int64_t> output_tokens;
  std::string error;  // Empty if it succeeded.

  void add_chunk(const json::value& chunk, Duration now);
};

std::vector<Exchange> run_load(client::Client& client, const std::vector<Duration>& due,
                               std::optional<int32_t> max_concurrency,
                               const std::function<client::Request(size_t)>& request_at,
                               const std::function<void()>& on_ended);

}  // namespace relight::bench
