#include "front/telemetry/request_log.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <span>
#include <string>
#include <string_view>

#include "common/base/json.h"
#include "common/base/logging/log.h"

namespace relight::engine {
namespace {

// The text's first characters in quotes, and its first tokens.
std::string excerpt(std::string_view text, std::span<const Token> tokens,
                    std::optional<int32_t> limit) {
  const size_t most = limit.value_or(std::numeric_limits<int32_t>::max());
  size_t characters = 0;
  const auto* end = std::ranges::find_if(
      text, [&](char byte) { return (byte & 0xc0) != 0x80 && characters++ == most; });
  std::string quoted;
  append_json_string(quoted, {text.begin(), end});
  return fmt::format("{}, token ids: [{}]", quoted,
                     fmt::join(tokens.first(std::min(tokens.size(), most)), ", "));
}

}  // namespace

void RequestLog::on_received(const Job& job) const {
  if (!settings_.log_requests) return;
  const SamplingParams& sampling = job.pattern.sampling;
  for (size_t i = 0; i < job.prompts.size(); ++i) {
    const EncodedPrompt& prompt = job.accepted.prompts[i];
    log::info(
        "Received request {}: prompt: {}, params: n={}, temperature={}, top_p={}, top_k={}, "
        "seed={}, max_tokens={}, lora_request: {}.",
        job.id, excerpt(prompt.text, prompt.tokens, settings_.max_log_len), job.n,
        sampling.temperature, sampling.top_p, sampling.top_k, job.prompts[i].seed,
        job.prompts[i].max_tokens, job.adapter ? job.adapter->info.name : "None");
  }
}

void RequestLog::on_delta(const Job& job, const Delta& delta) const {
  if (!settings_.log_outputs) return;
  std::vector<Token> tokens(delta.tokens.size());
  std::ranges::transform(delta.tokens, tokens.begin(), &ScoredToken::token);
  const char* finish = "None";
  if (delta.finish) finish = delta.finish == FinishReason::kStop ? "stop" : "length";
  log::info("Generated response {}{}: choice: {}, output: {}, finish_reason: {}", job.id,
            job.streamed ? " (streaming delta)" : "", delta.index,
            excerpt(delta.text, tokens, settings_.max_log_len), finish);
}

void RequestLog::on_ended(const Job& job, const std::optional<Error>& error) const {
  if (error && error->kind == ErrorKind::kRequestCrashesWorker) {
    log::error("Request {} kills workers even when it runs alone, and was refused.", job.id);
  } else if (error && settings_.log_requests) {
    log::info("Aborted request {}. {}", job.id, error->message);
  }
}

}  // namespace relight::engine
