#pragma once

// The one request onto which every dialect, batch mode and Python translate.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/base/sampling.h"
#include "front/text/chat.h"
#include "front/text/constraint.h"
#include "front/text/parsers/formats.h"

namespace relight::engine {

class Account;
struct Resumption;

using Prompt = std::variant<std::string, std::vector<Token>, text::Chat>;

// kPool is whichever of kEmbed and kClassify the model does, for a text or for each of its tokens.
enum class Task : uint8_t { kGenerate, kEmbed, kClassify, kPool, kScore };
enum class Side : uint8_t { kLeft, kRight };

inline constexpr int32_t kMaxBeamWidth = 32;

// How many of a beam's likeliest tokens to weigh, so that `width` go on even if some end it.
constexpr int32_t beam_candidates(int32_t width) { return 2 * width; }

// How a prompt becomes tokens.
struct Tokenizing {
  std::optional<bool> add_special_tokens;  // Unless given: false for a chat, else true.
  std::optional<int64_t> truncate_to;      // -1 is what fits.
  std::optional<Side> truncation_side;     // Unless given: generation drops the left.
};

// As the client gave them. The engine checks every range, and fills what is absent from the
// model's generation config and then vLLM's defaults.
struct Sampling {
  std::optional<double> temperature;
  std::optional<double> top_p;
  std::optional<int64_t> top_k;
  std::optional<double> min_p;
  std::optional<double> presence_penalty;
  std::optional<double> frequency_penalty;
  std::optional<double> repetition_penalty;
  std::optional<int64_t> seed;

  std::optional<int64_t> max_tokens;  // 0 only scores the prompt.
  int64_t min_tokens = 0;
  std::vector<std::string> stop;
  std::vector<int64_t> stop_token_ids;
  bool ignore_eos = false;

  std::vector<std::pair<int64_t, double>> logit_bias;
  std::optional<std::vector<int64_t>> allowed_token_ids;
  std::vector<std::string> bad_words;

  std::optional<int64_t> logprobs;  // How many of the likeliest tokens; -1 is all.
  std::optional<int64_t> prompt_logprobs;

  int64_t n = 1;
  bool use_beam_search = false;  // Of width n.
  double length_penalty = 1;
};

struct Detokenizing {
  bool enabled = true;
  std::optional<bool> skip_special_tokens;
  std::vector<Token> kept_tokens;  // Special tokens that a parser reads, and that are not skipped.
  bool spaces_between_special_tokens = true;
  bool include_stop_in_output = false;
};

// The reply may open with reasoning. A constraint binds only what follows it.
struct Reasoning {
  text::ReasoningFormat format;
  std::optional<int64_t> token_budget;  // After that many tokens, its end is forced.
};

// For every task but kGenerate.
struct PoolingOptions {
  std::optional<int64_t> dimensions;
  std::optional<bool> use_activation;
  // What goes before each text: one of the model's prompts, or this one. Else its default.
  std::optional<std::string> prompt_name;
  std::optional<std::string> prompt;

  // For kScore, whose first so many prompts are queries, and the others documents. There is one
  // query, or one for each document.
  int32_t queries = 0;
  int64_t max_tokens_per_query = 0;  // 0 is no limit.
  int64_t max_tokens_per_doc = 0;
  json::object template_kwargs;
  std::optional<std::string> template_source;
};

// What the client called the fields whose names differ between dialects, for errors.
struct FieldNames {
  std::string prompt = "prompt";
  std::string max_tokens = "max_tokens";
  std::string logprobs = "logprobs";
  std::string prompt_logprobs = "prompt_logprobs";
  std::string stop = "stop";
};

// What the reader will make of the reply, which is charged for too.
struct Rendering {
  bool as_json = false;
  bool repeats_prompt = false;  // In every choice.
};

struct PictureSource {
  std::string url;
  std::string file;  // Once the engine has fetched it.
};

struct Request {
  std::string id;     // For logs and traces.
  std::string model;  // A served name or an adapter's; empty is the model itself.
  Task task = Task::kGenerate;
  bool streamed = true;  // If not, and unless it is journalled, each choice comes in one delta.
  int64_t stream_interval = 1;  // Tokens to gather in a delta, if the server's own is lower.

  std::vector<Prompt> prompts;  // Choice index = prompt × n + i.
  // Those of its one prompt, which has a mark for each. The engine moves a chat's here.
  std::vector<PictureSource> pictures;
  Tokenizing tokenizing;
  Sampling sampling;
  Detokenizing detokenizing;
  std::optional<text::Constraint> constraint;
  std::optional<Reasoning> reasoning;
  PoolingOptions pooling;

  int64_t priority = 0;
  std::string cache_salt;
  std::string traceparent;  // The W3C header, if there was one.
  FieldNames names;

  std::shared_ptr<Account> account;  // Whose it is. Without one, the embedding program's.
  Rendering rendering;
  std::shared_ptr<const Resumption> resumption;  // If an earlier front had accepted it.
};

}  // namespace relight::engine
