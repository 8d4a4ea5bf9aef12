#include "front/intake/sampling_rules.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <span>
#include <string_view>

namespace relight::engine {
namespace {

constexpr float kLeastTemperature = 0.01F;
constexpr double kMaxBias = 100;
// Past these, dividing a logit by the penalty could overflow, and would change no choice.
constexpr double kLeastRepetitionPenalty = 1e-9;
constexpr double kMostRepetitionPenalty = 1e9;
constexpr size_t kMaxBadWords = 128;
constexpr size_t kMaxWordBytes = 1024;
constexpr size_t kMaxStopBytes = 16384;
constexpr size_t kMaxStopTokens = 1024;

Result<float> number_in(std::string_view field, std::optional<double> given, float fallback,
                        double least, double most) {
  const double value = given.value_or(fallback);
  if (value >= least && value <= most) return static_cast<float>(value);
  return invalid_request(field, "{} must be from {} to {}, but it is {}.", field, least, most,
                         value);
}

Result<void> resolve_filters(const Sampling& asked, int32_t vocabulary, SamplingParams& params) {
  const bool greedy = asked.temperature.value_or(params.temperature) == 0;
  params.temperature = TRY(number_in("temperature", asked.temperature, params.temperature, 0, 2));
  if (!greedy) params.temperature = std::max(params.temperature, kLeastTemperature);

  const double top_p = asked.top_p.value_or(params.top_p);
  if (!(top_p > 0 && top_p <= 1)) {
    return invalid_request("top_p", "top_p must be above 0 and at most 1, but it is {}.", top_p);
  }
  params.top_p = std::max(static_cast<float>(top_p), std::numeric_limits<float>::min());

  const int64_t top_k = asked.top_k.value_or(params.top_k);
  if (top_k < -1) {
    return invalid_request("top_k", "top_k must be 0 or -1 (off) or positive, but it is {}.",
                           top_k);
  }
  params.top_k = top_k > 0 && top_k < vocabulary ? static_cast<int32_t>(top_k) : 0;
  params.min_p = TRY(number_in("min_p", asked.min_p, params.min_p, 0, 1));
  return {};
}

Result<void> resolve_penalties(const Sampling& asked, SamplingParams& params) {
  params.presence_penalty =
      TRY(number_in("presence_penalty", asked.presence_penalty, params.presence_penalty, -2, 2));
  params.frequency_penalty =
      TRY(number_in("frequency_penalty", asked.frequency_penalty, params.frequency_penalty, -2, 2));
  const double repetition = asked.repetition_penalty.value_or(params.repetition_penalty);
  if (!std::isfinite(repetition) || repetition <= 0) {
    return invalid_request("repetition_penalty",
                           "repetition_penalty must be above 0, but it is {}.", repetition);
  }
  params.repetition_penalty =
      static_cast<float>(std::clamp(repetition, kLeastRepetitionPenalty, kMostRepetitionPenalty));
  return {};
}

Result<Token> token_in(std::string_view field, int64_t id, int32_t vocabulary) {
  if (id >= 0 && id < vocabulary) return static_cast<Token>(id);
  return invalid_request(field, "{} holds the token id {}, but the vocabulary runs from 0 to {}.",
                         field, id, vocabulary - 1);
}

// Sorted, and each once.
Result<std::vector<Token>> token_set(std::string_view field, std::span<const int64_t> ids,
                                     int32_t vocabulary, std::vector<Token> tokens = {}) {
  for (const int64_t id : ids) tokens.push_back(TRY(token_in(field, id, vocabulary)));
  std::ranges::sort(tokens);
  tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
  return tokens;
}

Result<std::vector<TokenBias>> resolve_bias(const Sampling& asked, int32_t vocabulary) {
  std::map<Token, float> bias_of;
  for (const auto& [id, bias] : asked.logit_bias) {
    if (std::isnan(bias)) return invalid_request("logit_bias", "logit_bias must hold numbers.");
    const Token token = TRY(token_in("logit_bias", id, vocabulary));
    bias_of[token] = static_cast<float>(std::clamp(bias, -kMaxBias, kMaxBias));
  }
  std::vector<TokenBias> biases;
  biases.reserve(bias_of.size());
  for (const auto& [token, bias] : bias_of) biases.push_back({.token = token, .bias = bias});
  return biases;
}

// A word is banned both as it opens a text and as it follows a space.
Result<std::vector<std::vector<Token>>> resolve_bad_words(const Sampling& asked, int32_t vocabulary,
                                                          const text::Tokenizer& tokenizer) {
  if (asked.bad_words.size() > kMaxBadWords) {
    return invalid_request("bad_words", "bad_words holds {} words, and the limit is {}.",
                           asked.bad_words.size(), kMaxBadWords);
  }
  std::vector<std::vector<Token>> banned;
  for (const std::string& given : asked.bad_words) {
    const std::string word = given.substr(std::min(given.find_first_not_of(" \t\n"), given.size()));
    if (word.empty() || word.size() > kMaxWordBytes) {
      return invalid_request("bad_words", "Each of bad_words must have from 1 to {} bytes of text.",
                             kMaxWordBytes);
    }
    for (const std::string& spelling : {word, " " + word}) {
      std::vector<Token> tokens = TRY(tokenizer.encode(spelling, false));
      const bool can_occur =
          !tokens.empty() && std::ranges::all_of(tokens, [&](Token t) { return t < vocabulary; });
      if (can_occur && std::ranges::count(banned, tokens) == 0) banned.push_back(std::move(tokens));
    }
  }
  return banned;
}

Result<int32_t> resolve_logprobs(const std::string& field, std::optional<int64_t> asked,
                                 const SamplingRules& rules) {
  if (!asked) return kNoLogprobs;
  const int64_t count = *asked == -1 ? rules.vocabulary : *asked;
  if (count >= 0 && count <= rules.max_logprobs) {
    return static_cast<int32_t>(std::min<int64_t>(count, rules.vocabulary));
  }
  return invalid_request(field, "{} must be from 0 to {} (--max-logprobs), but it is {}.", field,
                         rules.max_logprobs, *asked);
}

Result<void> check_stops(const Request& request, const SamplingRules& rules) {
  const std::string& field = request.names.stop;
  const std::vector<std::string>& stops = request.sampling.stop;
  if (std::ssize(stops) > rules.max_stop_strings) {
    return invalid_request(field, "{} holds {} strings, and the limit is {}.", field, stops.size(),
                           rules.max_stop_strings);
  }
  for (const std::string& stop : stops) {
    if (stop.empty() || stop.size() > kMaxStopBytes) {
      return invalid_request(field, "Each string in {} must have from 1 to {} bytes.", field,
                             kMaxStopBytes);
    }
  }
  if (!stops.empty() && !request.detokenizing.enabled) {
    return invalid_request(field, "{} needs text; turn detokenize on, or use stop_token_ids.",
                           field);
  }
  if (request.sampling.stop_token_ids.size() > kMaxStopTokens) {
    return invalid_request("stop_token_ids", "stop_token_ids holds {} ids, and the limit is {}.",
                           request.sampling.stop_token_ids.size(), kMaxStopTokens);
  }
  return {};
}

Result<void> check_choices(const Request& request, const SamplingParams& params) {
  const int64_t n = request.sampling.n;
  const int64_t most = request.sampling.use_beam_search ? kMaxBeamWidth : kMaxChoices;
  if (n < 1 || n > most) {
    return invalid_request("n", "n must be from 1 to {}, but it is {}.", most, n);
  }
  if (n * std::ssize(request.prompts) > kMaxChoices) {
    return invalid_request("n",
                           "n is {} for each of {} prompts, and the limit is {} choices in all.", n,
                           request.prompts.size(), kMaxChoices);
  }
  if (n > 1 && params.temperature == 0 && !request.sampling.use_beam_search) {
    return invalid_request("n", "n must be 1 when temperature is 0, but it is {}.", n);
  }
  return {};
}

// Beams are ranked by the model's own logprobs, so whatever would alter those is refused.
Result<void> check_beam_search(const Request& request, const SamplingRules& rules) {
  const Sampling& asked = request.sampling;
  const std::pair<std::string_view, bool> conflicts[] = {
      {request.names.stop, !asked.stop.empty()},
      {request.names.prompt_logprobs, asked.prompt_logprobs.has_value()},
      {request.constraint ? std::string_view(request.constraint->param) : "",
       request.constraint.has_value()},
      {"thinking_token_budget", request.reasoning && request.reasoning->token_budget},
      {"min_tokens", asked.min_tokens > 0},
      {"logit_bias", !asked.logit_bias.empty()},
      {"allowed_token_ids", asked.allowed_token_ids.has_value()},
      {"bad_words", !asked.bad_words.empty()},
      {"presence_penalty", asked.presence_penalty.value_or(0) != 0},
      {"frequency_penalty", asked.frequency_penalty.value_or(0) != 0},
      {"repetition_penalty", asked.repetition_penalty.value_or(1) != 1}};
  for (const auto& [field, given] : conflicts) {
    if (given) return invalid_request(field, "{} cannot be used with use_beam_search.", field);
  }
  if (rules.logprobs_mode != LogprobsMode::kRawLogprobs) {
    return invalid_request("use_beam_search",
                           "use_beam_search needs a server with --logprobs-mode raw_logprobs.");
  }
  TRY(number_in("length_penalty", asked.length_penalty, 1, -32, 32));
  return {};
}

}  // namespace

Result<SamplingParams> resolve_sampling(const Request& request, const SamplingRules& rules,
                                        const text::Tokenizer& tokenizer) {
  const Sampling& asked = request.sampling;
  const int32_t vocabulary = rules.vocabulary;
  SamplingParams params = rules.defaults;
  TRY(resolve_filters(asked, vocabulary, params));
  TRY(resolve_penalties(asked, params));
  TRY(check_choices(request, params));
  TRY(check_stops(request, rules));
  if (asked.use_beam_search) TRY(check_beam_search(request, rules));

  params.stop_tokens = TRY(token_set("stop_token_ids", asked.stop_token_ids, vocabulary,
                                     asked.ignore_eos ? std::vector<Token>() : rules.eos_tokens));
  if (asked.allowed_token_ids) {
    if (asked.allowed_token_ids->empty()) {
      return invalid_request("allowed_token_ids", "allowed_token_ids cannot be empty.");
    }
    params.allowed_tokens =
        TRY(token_set("allowed_token_ids", *asked.allowed_token_ids, vocabulary));
  }
  params.logit_bias = TRY(resolve_bias(asked, vocabulary));
  params.bad_words = TRY(resolve_bad_words(asked, vocabulary, tokenizer));
  params.logprobs = TRY(resolve_logprobs(request.names.logprobs, asked.logprobs, rules));
  params.prompt_logprobs =
      TRY(resolve_logprobs(request.names.prompt_logprobs, asked.prompt_logprobs, rules));
  return params;
}

}  // namespace relight::engine
