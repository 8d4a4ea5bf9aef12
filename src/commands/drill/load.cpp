#include "commands/drill/load.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "common/client/openai.h"

namespace relight::drill {
namespace {

json::object request_body(const Load& load, int32_t index) {
  return {{"prompt", fmt::format("Flight log, day {}: soon after take-off", index + 1)},
          {"max_tokens", load.tokens_each},
          {"ignore_eos", true},
          {"temperature", index % 2},
          {"seed", index},
          {"logprobs", 0},
          {"return_token_ids", true},
          {"stream", true}};
}

template <typename T>
void append_numbers(std::vector<T>& numbers, const json::value& chunk, std::string_view pointer) {
  boost::system::error_code absent;
  const json::value* list = chunk.find_pointer(pointer, absent);
  if (list == nullptr || !list->is_array()) return;
  for (const json::value& item : list->get_array()) numbers.push_back(item.to_number<T>(absent));
}

struct Listener {
  Transcript heard;
  std::optional<Time> last_chunk;

  // Returns the number of new tokens.
  size_t on_chunk(const json::value& chunk) {
    const Time now = std::chrono::steady_clock::now();
    heard.longest_gap = std::max(heard.longest_gap, now - last_chunk.value_or(now));
    last_chunk = now;
    const size_t before = heard.tokens.size();
    append_numbers(heard.tokens, chunk, "/choices/0/token_ids");
    append_numbers(heard.logprobs, chunk, "/choices/0/logprobs/token_logprobs");
    return heard.tokens.size() - before;
  }
};

}  // namespace

std::vector<Transcript> run_load(const Load& load, FunctionRef<void(int32_t)> midway) {
  const client::Endpoint endpoint{.url = load.url};
  std::vector<Listener> listeners(load.streams);
  auto tokens_until_midway = std::max<int64_t>(1, int64_t{load.streams} * load.tokens_each / 8);
  int32_t open = load.streams;
  client::Client http;
  for (int32_t i = 0; i < load.streams; ++i) {
    client::start_stream(
        http, endpoint.post("/v1/completions", request_body(load, i)),
        [&, i](const json::value& chunk) {
          const bool was_early = tokens_until_midway > 0;
          tokens_until_midway -= static_cast<int64_t>(listeners[i].on_chunk(chunk));
          if (was_early && tokens_until_midway <= 0) midway(open);
        },
        [&, i](const Result<void>& end) {
          listeners[i].heard.end = end;
          --open;
        });
  }
  while (open > 0) http.poll(std::chrono::seconds(1));

  std::vector<Transcript> transcripts;
  transcripts.reserve(listeners.size());
  for (Listener& listener : listeners) {
    Transcript& heard = transcripts.emplace_back(std::move(listener.heard));
    if (heard.end && std::ssize(heard.tokens) != load.tokens_each) {
      heard.end = make_error(ErrorKind::kInternal, "A stream had {} tokens, not {}.",
                             heard.tokens.size(), load.tokens_each);
    }
  }
  return transcripts;
}

int32_t count_changes(const Transcript& expected, const Transcript& received) {
  const auto agree_at = [](size_t i, const auto& a, const auto& b) {
    return i < a.size() && i < b.size() && a[i] == b[i];
  };
  int32_t changes = 0;
  for (size_t i = 0; i < std::max(expected.tokens.size(), received.tokens.size()); ++i) {
    changes += !agree_at(i, expected.tokens, received.tokens) ||
               !agree_at(i, expected.logprobs, received.logprobs);
  }
  return changes;
}

}  // namespace relight::drill
