#include "front/intake/cost.h"

#include <algorithm>
#include <string>
#include <variant>
#include <vector>

#include "common/base/overloaded.h"
#include "front/core/footprint.h"

namespace relight::engine {
namespace {

constexpr int32_t kTokensChargedInAdvance = 256;
constexpr int64_t kRequestBytes = 4096;  // A job, its run, its mailbox and its writer.
constexpr int64_t kLaneBytes = 1024;
constexpr int64_t kDeltaBytes = 512;
constexpr int64_t kTokenBytes = 64;  // A ScoredToken and its text, with room to grow.
// A stop string's automaton has a word for each of its bytes.
constexpr int64_t kBytesPerStopByte = 1 + sizeof(uint32_t);

// JSON is put together from parts, so each of these counts its text twice.
constexpr int64_t kJsonPerToken = 24;
constexpr int64_t kJsonPerLogprob = 160;
constexpr int64_t kJsonPerFloat = 24;
constexpr int64_t kJsonPerPromptToken = 16;

int64_t json_bytes(const json::value& value);

int64_t json_bytes(const json::array& items) {
  int64_t bytes = 0;
  for (const json::value& item : items) bytes += sizeof item + json_bytes(item);
  return bytes;
}

int64_t json_bytes(const json::object& members) {
  int64_t bytes = 0;
  for (const auto& member : members) {
    bytes += sizeof member + member.key().size() + json_bytes(member.value());
  }
  return bytes;
}

int64_t json_bytes(const json::value& value) {
  if (value.is_array()) return json_bytes(value.get_array());
  if (value.is_object()) return json_bytes(value.get_object());
  return value.is_string() ? std::ssize(value.get_string()) : 0;
}

int64_t text_bytes(const std::vector<std::string>& texts) {
  int64_t bytes = 0;
  for (const std::string& text : texts) bytes += sizeof(std::string) + text.size();
  return bytes;
}

template <typename T>
int64_t array_bytes(const std::vector<T>& values) {
  return static_cast<int64_t>(std::span(values).size_bytes());
}

int64_t bytes_for_token(const Job& job, int32_t logprobs) {
  const int64_t entries = 1 + logprobs;  // None for kNoLogprobs.
  return kTokenBytes + (entries * int64_t{sizeof(TokenLogprob)}) +
         (job.rendering.as_json ? kJsonPerToken + (entries * kJsonPerLogprob) : 0);
}

int64_t bytes_for_floats(const Job& job, int64_t floats) {
  return floats * (int64_t{sizeof(float)} + (job.rendering.as_json ? kJsonPerFloat : 0));
}

// All its choices, if each generates this many tokens.
int64_t whole_reply_bytes(const Job& job, int64_t generated) {
  const SamplingParams& sampling = job.pattern.sampling;
  int64_t bytes = 0;
  for (const JobPrompt& prompt : job.prompts) {
    bytes +=
        kDeltaBytes + bytes_for_floats(job, job.output.floats(std::ssize(prompt.tokens))) +
        (std::min<int64_t>(generated, prompt.max_tokens) * bytes_for_token(job, sampling.logprobs));
    if (sampling.prompt_logprobs != kNoLogprobs) {
      bytes += std::ssize(prompt.tokens) * bytes_for_token(job, sampling.prompt_logprobs);
    }
  }
  return bytes * job.n;
}

int64_t echo_bytes(const Job& job) {
  if (!job.rendering.repeats_prompt) return 0;
  int64_t bytes = 0;
  for (const EncodedPrompt& prompt : job.accepted.prompts) {
    bytes += (2 * std::ssize(prompt.text)) + (kJsonPerPromptToken * std::ssize(prompt.tokens));
  }
  return bytes * job.n;
}

int64_t lane_bytes(const Job& job, const core::ReplicaConfig& replica, int64_t matcher_bytes) {
  int32_t longest = 0;
  int64_t scores = 0;
  for (const JobPrompt& prompt : job.prompts) {
    const auto length = static_cast<int32_t>(prompt.tokens.size());
    longest = std::max(longest, length + std::min(prompt.max_tokens, kTokensChargedInAdvance));
    // A stream holds them until its first token.
    if (job.streamed && job.pattern.sampling.prompt_logprobs != kNoLogprobs) {
      scores =
          std::max(scores, length * bytes_for_token(job, job.pattern.sampling.prompt_logprobs));
    }
  }
  const int64_t sequence = kLaneBytes + core::most_bytes(replica, job.pattern, longest);
  // A matcher's lexer grows as it is used.
  return (sequence * (job.use_beam_search ? job.n : 1)) + (2 * matcher_bytes) + scores;
}

}  // namespace

int64_t bytes_of(const Request& request) {
  const Sampling& sampling = request.sampling;
  int64_t bytes = kRequestBytes + std::ssize(request.cache_salt) + text_bytes(sampling.stop) +
                  text_bytes(sampling.bad_words) + array_bytes(sampling.stop_token_ids) +
                  array_bytes(sampling.logit_bias);
  if (sampling.allowed_token_ids) bytes += array_bytes(*sampling.allowed_token_ids);
  if (request.constraint) bytes += bytes_of(*request.constraint);
  // These are written again for each text.
  const PoolingOptions& pooling = request.pooling;
  const int64_t repeated =
      json_bytes(pooling.template_kwargs) + (pooling.prompt ? std::ssize(*pooling.prompt) : 0);
  bytes += repeated * std::ssize(request.prompts);
  for (const PictureSource& picture : request.pictures)
    bytes += sizeof picture + picture.url.size();
  for (const Prompt& prompt : request.prompts) {
    bytes += std::visit(
        Overloaded{[](const std::string& text) -> int64_t { return std::ssize(text); },
                   [](const std::vector<Token>& tokens) { return array_bytes(tokens); },
                   [](const text::Chat& chat) {
                     return json_bytes(chat.messages) + json_bytes(chat.tools) +
                            json_bytes(chat.documents) + json_bytes(chat.template_kwargs);
                   }},
        prompt);
  }
  return bytes;
}

int64_t bytes_of(const text::Constraint& constraint) {
  return std::ssize(constraint.source) + text_bytes(constraint.choices);
}

int64_t bytes_of(const EncodedPrompt& prompt) {
  return std::ssize(prompt.text) + (2 * array_bytes(prompt.tokens));
}

int64_t reply_bytes_per_token(const Job& job) {
  return bytes_for_token(job, job.pattern.sampling.logprobs);
}

int64_t reply_bytes(const Job& job, std::span<const ScoredToken> tokens) {
  int64_t bytes = 0;
  for (const ScoredToken& token : tokens) {
    const bool is_scored = token.rank > 0;
    bytes += bytes_for_token(job, is_scored ? static_cast<int32_t>(token.top.size()) : kNoLogprobs);
  }
  return bytes;
}

int64_t reply_bytes(const Job& job, const Delta& delta) {
  return kDeltaBytes + reply_bytes(job, delta.tokens) + reply_bytes(job, delta.prompt_scores) +
         bytes_for_floats(job, std::ssize(delta.embedding));
}

Result<void> charge_for_running(const Request& request, const Deployment& deployment,
                                int64_t matcher_bytes, Job& job) {
  TRY(job.charge.add(
      kRequestBytes + (kBytesPerStopByte * text_bytes(request.sampling.stop)) + matcher_bytes,
      "its stop strings and grammar"));

  // More lanes than can run would only take memory. Costly ones take turns, and leave most of what
  // the request may hold to its reply.
  const int64_t each = lane_bytes(job, deployment.replica, matcher_bytes);
  const int32_t sequences_each = job.use_beam_search ? job.n : 1;
  const int64_t lanes = std::ssize(job.prompts) * job.n / sequences_each;
  const int64_t can_run =
      int64_t{deployment.replica.max_num_seqs} * deployment.cluster.groups / sequences_each;
  job.most_lanes =
      std::max<int64_t>(std::min({lanes, can_run, job.account->limit() / 3 / each}), 1);
  TRY(job.charge.add(each * job.most_lanes, "its choices"));

  TRY(job.prompt_charge.add(echo_bytes(job), "its prompt repeated in every choice"));
  if (job.streamed) return {};
  // Refuse now a reply that is certain to be too large.
  const bool runs_to_the_end = request.sampling.ignore_eos && request.sampling.stop.empty() &&
                               request.sampling.stop_token_ids.empty();
  const int64_t certain =
      whole_reply_bytes(job, runs_to_the_end ? INT32_MAX : job.pattern.sampling.min_tokens);
  const int64_t likely =
      std::max(whole_reply_bytes(job, 0),
               std::min(whole_reply_bytes(job, kTokensChargedInAdvance), job.account->limit() / 3));
  return job.reply_charge.add(certain > job.account->limit() ? certain : likely,
                              "a reply that is not streamed");
}

}  // namespace relight::engine
