#include "commands/bench/load.h"

#include <cmath>
#include <random>

#include "common/client/openai.h"

namespace relight::bench {
namespace {

using namespace std::chrono_literals;

const json::value* find(const json::value& value, std::string_view pointer) {
  boost::system::error_code absent;
  const json::value* found = value.find_pointer(pointer, absent);
  return found != nullptr && !found->is_null() ? found : nullptr;
}

void read_count(const json::value& chunk, std::string_view pointer, std::optional<int64_t>& count) {
  if (const json::value* found = find(chunk, pointer); found != nullptr && found->is_int64()) {
    count = found->get_int64();
  }
}

std::string text_of(const json::value& choice) {
  std::string_view reasoning = client::text_at(choice, "/delta/reasoning");
  if (reasoning.empty()) reasoning = client::text_at(choice, "/delta/reasoning_content");
  return fmt::format("{}{}{}", client::text_at(choice, "/text"), reasoning,
                     client::text_at(choice, "/delta/content"));
}

}  // namespace

std::vector<Duration> arrival_times(size_t count, const Pace& pace, uint64_t seed) {
  std::vector<Duration> times(count);
  if (std::isinf(pace.requests_per_second)) return times;

  std::mt19937_64 random(seed);
  std::vector<double> sums(count);
  double total = 0;
  for (double& sum : sums) {
    total += std::isinf(pace.burstiness) ? 1 : std::gamma_distribution(pace.burstiness)(random);
    sum = total;
  }
  for (size_t i = 0; i < count && total > 0; ++i) {
    times[i] = from_seconds(sums[i] / total * count / pace.requests_per_second);
  }
  return times;
}

// Some servers announce the role before they have a token, and the end after the last. Any other
// chunk without text is a token that has none.
void Exchange::add_chunk(const json::value& chunk, Duration now) {
  read_count(chunk, "/usage/prompt_tokens", prompt_tokens);
  read_count(chunk, "/usage/completion_tokens", output_tokens);
  const json::value* choice = find(chunk, "/choices/0");
  if (choice == nullptr) return;

  const std::string added = text_of(*choice);
  const bool is_announcement = find(*choice, "/finish_reason") != nullptr
                                   ? !outputs.empty()
                                   : find(*choice, "/delta/role") != nullptr;
  if (!added.empty() || !is_announcement) outputs.push_back(now);
  text += added;
  ended = now;
}

std::vector<Exchange> run_load(client::Client& client, const std::vector<Duration>& due,
                               std::optional<int32_t> max_concurrency,
                               const std::function<client::Request(size_t)>& request_at,
                               const std::function<void()>& on_ended) {
  std::vector<Exchange> exchanges(due.size());
  const auto now = [began = Time::clock::now()] { return Time::clock::now() - began; };
  const auto send = [&](Exchange& exchange, client::Request request) {
    exchange.sent = now();
    start_stream(
        client, std::move(request),
        [&](const json::value& chunk) { exchange.add_chunk(chunk, now()); },
        [&](const Result<void>& outcome) {
          if (outcome && exchange.outputs.empty()) exchange.error = "The stream held no output.";
          if (!outcome) exchange.error = outcome.error().message;
          if (!exchange.error.empty()) exchange.ended = now();
          on_ended();
        });
  };

  for (size_t next = 0; next < due.size() || client.open_count() > 0;) {
    const bool has_room = !max_concurrency || std::cmp_less(client.open_count(), *max_concurrency);
    Duration wait = next < due.size() && has_room ? due[next] - now() : 1s;
    if (wait <= Duration::zero()) {
      send(exchanges[next], request_at(next));
      ++next;
    }
    client.poll(wait);
  }
  return exchanges;
}

}  // namespace relight::bench
