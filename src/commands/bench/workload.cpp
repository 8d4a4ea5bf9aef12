#include "commands/bench/workload.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "commands/bench/random_text.h"
#include "common/base/files/file.h"
#include "common/base/logging/log.h"
#include "common/client/openai.h"
#include "common/options/bindings.h"

namespace relight::bench {
namespace {

constexpr int32_t kMostPrompts = 10'000'000;
constexpr int32_t kMostTokens = 1 << 24;

// What vLLM keeps of ShareGPT.
constexpr int64_t kShortestTurn = 4;
constexpr int64_t kLongestPrompt = 1024;
constexpr int64_t kLongestExchange = 2048;

class WorkloadMaker {
 public:
  WorkloadMaker(const WorkloadSettings& settings, const text::Tokenizer& tokenizer)
      : settings_(settings), tokenizer_(tokenizer), random_(settings.seed) {}

  Result<std::vector<Task>> make() {
    switch (settings_.chosen_dataset()) {
      case Dataset::kRandom:
        TRY(add_random(1, settings_.prefix_length.value_or(0), 1024));
        break;
      case Dataset::kPrefixRepetition:
        TRY(add_random(settings_.prefixes, settings_.prefix_length.value_or(256), 256));
        shuffle(tasks_);
        break;
      case Dataset::kShareGpt:
        TRY(add_conversations(TRY(read_dataset())));
        break;
      case Dataset::kCustom:
        TRY(add_lines(TRY(read_dataset())));
        break;
    }
    TRY(repeat_to_fill());
    return std::move(tasks_);
  }

 private:
  bool is_full() const { return std::ssize(tasks_) >= settings_.prompts; }

  void shuffle(auto& items) {
    if (settings_.shuffle) std::shuffle(items.begin(), items.end(), random_);
  }

  int32_t length_near(int32_t mean) {
    const auto low = static_cast<int32_t>(std::floor(mean * (1 - settings_.range_ratio)));
    const auto high = static_cast<int32_t>(std::ceil(mean * (1 + settings_.range_ratio)));
    return std::uniform_int_distribution(std::max(low, 1), high)(random_);
  }

  Result<Task> task_of(std::string_view prompt, int32_t output_length) const {
    auto tokens = TRY(tokenizer_.encode(prompt, true));
    return Task{std::string(prompt), std::move(tokens), output_length};
  }

  Result<void> add_random(int32_t prefix_count, int32_t prefix_length, int32_t default_length) {
    if (!settings_.path.empty()) {
      return configuration_error("--dataset-path needs --dataset-name sharegpt or custom.");
    }
    const RandomText texts(tokenizer_);
    std::vector<std::string> prefixes(prefix_count);
    for (std::string& prefix : prefixes) prefix = TRY(texts.extend("", prefix_length, random_));

    const auto added_by_model = static_cast<int32_t>(TRY(tokenizer_.encode("", true)).size());
    const int32_t own_length =
        std::max(settings_.input_length.value_or(default_length) - added_by_model, 1);
    while (!is_full()) {
      const std::string prompt =
          TRY(texts.extend(prefixes[tasks_.size() % prefixes.size()],
                           prefix_length + length_near(own_length), random_));
      tasks_.push_back(TRY(task_of(prompt, length_near(settings_.output_length.value_or(128)))));
    }
    return {};
  }

  Result<std::string> read_dataset() const {
    if (settings_.path.empty()) return configuration_error("That dataset needs --dataset-path.");
    if (settings_.input_length || settings_.prefix_length || settings_.range_ratio != 0) {
      return configuration_error(
          "A dataset from a file brings its own prompts. Remove the flags for their lengths.");
    }
    return read_text_file(settings_.path);
  }

  Result<void> add_conversations(std::string_view text) {
    Result<json::value> parsed = parse_json(text);
    if (!parsed || !parsed->is_array()) {
      return configuration_error(
          "{} is not in ShareGPT's format, a JSON list of conversations. For one prompt a line, "
          "use --dataset-name custom.",
          settings_.path);
    }
    shuffle(parsed->get_array());
    for (const json::value& entry : parsed->get_array()) {
      if (is_full()) break;
      const std::string_view answer = client::text_at(entry, "/conversations/1/value");
      const auto answer_length = static_cast<int32_t>(TRY(tokenizer_.encode(answer, true)).size());
      Task task = TRY(task_of(client::text_at(entry, "/conversations/0/value"),
                              settings_.output_length.value_or(answer_length)));
      const int64_t length = std::ssize(task.tokens);
      const bool too_short = answer.empty() || length < kShortestTurn ||
                             (!settings_.output_length && answer_length < kShortestTurn);
      const bool too_long =
          length > kLongestPrompt || length + task.output_length > kLongestExchange;
      if (!too_short && !too_long) tasks_.push_back(std::move(task));
    }
    return {};
  }

  Result<void> add_lines(std::string_view text) {
    std::vector<std::string> prompts;
    for (int number = 1; !text.empty(); ++number) {
      const std::string_view line = text.substr(0, text.find('\n'));
      text.remove_prefix(std::min(line.size() + 1, text.size()));
      if (line.find_first_not_of(" \t") == std::string_view::npos) continue;
      const Result<json::value> entry = parse_json(line);
      if (!entry || client::text_at(*entry, "/prompt").empty()) {
        return configuration_error(R"(Line {} of {} is not a JSON object with a "prompt".)", number,
                                   settings_.path);
      }
      prompts.emplace_back(client::text_at(*entry, "/prompt"));
    }
    shuffle(prompts);
    for (size_t i = 0; i < prompts.size() && !is_full(); ++i) {
      tasks_.push_back(TRY(task_of(prompts[i], settings_.output_length.value_or(256))));
    }
    return {};
  }

  Result<void> repeat_to_fill() {
    const size_t distinct = tasks_.size();
    if (distinct == 0) return configuration_error("{} has no usable prompt.", settings_.path);
    if (is_full()) return {};
    log::warning("{} has only {} usable prompts, so they repeat, and may hit the prefix cache.",
                 settings_.path, distinct);
    while (!is_full()) tasks_.push_back(tasks_[tasks_.size() - distinct]);
    return {};
  }

  const WorkloadSettings& settings_;
  const text::Tokenizer& tokenizer_;
  std::mt19937_64 random_;
  std::vector<Task> tasks_;
};

}  // namespace

options::FlagGroup workload_flags(WorkloadSettings& settings) {
  using namespace options;
  return {
      "Workload",
      {
          {"--dataset-name",
           choice(settings.dataset, {{"random", Dataset::kRandom},
                                     {"prefix_repetition", Dataset::kPrefixRepetition},
                                     {"sharegpt", Dataset::kShareGpt},
                                     {"custom", Dataset::kCustom}}),
           "By default `random`, or `sharegpt` if there is a path."},
          {"--dataset-path", options::text(settings.path, "FILE"),
           "ShareGPT's JSON, or for `custom` one JSON object a line, with a `prompt`."},
          {"--num-prompts", integer(settings.prompts, 1, kMostPrompts), "How many requests."},
          {"--input-len --random-input-len --prefix-repetition-suffix-len",
           integer(settings.input_length, 1, kMostTokens),
           "Tokens in a prompt, after its prefix: 1024, or 256 for `prefix_repetition`."},
          {"--output-len --random-output-len --prefix-repetition-output-len --sharegpt-output-len "
           "--custom-output-len",
           integer(settings.output_length, 1, kMostTokens),
           "Tokens to generate: 128, 256 for `custom`, or as many as ShareGPT's answer has."},
          {"--prefix-len --random-prefix-len --prefix-repetition-prefix-len",
           integer(settings.prefix_length, 0, kMostTokens),
           "Tokens that prompts share at their start: 0, or 256 for `prefix_repetition`."},
          {"--prefix-repetition-num-prefixes", integer(settings.prefixes, 1, kMostPrompts),
           "How many different prefixes."},
          {"--random-range-ratio", number(settings.range_ratio, 0, 0.999),
           "Random lengths vary evenly by this share, up and down."},
          {"--disable-shuffle", inverse_toggle(settings.shuffle), "Keeps the dataset's order."},
      }};
}

Result<std::vector<Task>> make_workload(const WorkloadSettings& settings,
                                        const text::Tokenizer& tokenizer) {
  return WorkloadMaker(settings, tokenizer).make();
}

}  // namespace relight::bench
