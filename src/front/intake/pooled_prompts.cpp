#include "front/intake/pooled_prompts.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace relight::engine {
namespace {

using Tokens = std::vector<Token>;

enum class TextRole : uint8_t { kPlain, kQuery, kDocument };

// As the tokenizers library's "longest_first": the longer text is cut, down to half of the room.
std::pair<size_t, size_t> share_room(size_t first, size_t second, size_t room) {
  if (first + second <= room) return {first, second};
  const size_t shorter = std::min({first, second, room / 2});
  return first > second ? std::pair(room - shorter, shorter) : std::pair(shorter, room - shorter);
}

std::span<const Token> part_of(std::span<const Token> tokens, size_t count, Side side_to_drop) {
  return side_to_drop == Side::kLeft ? tokens.last(count) : tokens.first(count);
}

class PooledPrompts {
 public:
  PooledPrompts(const Request& request, const ServedModel& model, const PromptEncoder& encoder,
                const PromptRoom& room, PooledPromptSink take)
      : request_(request), model_(model), encoder_(encoder), room_(room), take_(take) {}

  Result<void> write_all() {
    keep_ = TRY(truncated_length(request_.tokenizing, room_));
    const std::span prompts(request_.prompts);
    if (request_.task != Task::kScore) return write_texts(prompts, TextRole::kPlain);
    const std::span queries = prompts.first(asked_.queries);
    const std::span documents = prompts.subspan(asked_.queries);
    if (pooler_.classifies()) return write_pairs(queries, documents);
    TRY(write_texts(queries, TextRole::kQuery));
    return write_texts(documents, TextRole::kDocument);
  }

 private:
  // A query and a document have prompts of their own, as in encode_query and encode_document.
  Result<std::string> prompt_for(TextRole role) const {
    const auto& prompts = pooler_.text.prompts;
    if (asked_.prompt) return *asked_.prompt;
    if (asked_.prompt_name) {
      if (const auto found = prompts.find(*asked_.prompt_name); found != prompts.end()) {
        return found->second;
      }
      std::vector<std::string_view> names;
      names.reserve(prompts.size());
      for (const auto& named : prompts) names.push_back(named.first);
      return invalid_request("prompt_name", "This model has no prompt named \"{:.80}\"{}{}.",
                             *asked_.prompt_name, names.empty() ? "" : ", but only ",
                             fmt::join(names, ", "));
    }
    if (role == TextRole::kPlain) return pooler_.text.default_prompt;
    const auto found = prompts.find(role == TextRole::kQuery ? "query" : "document");
    return found != prompts.end() ? found->second : std::string();
  }

  size_t limit_for(TextRole role) const {
    if (role == TextRole::kPlain) return 0;
    return role == TextRole::kQuery ? asked_.max_tokens_per_query : asked_.max_tokens_per_doc;
  }

  Result<Tokens> tokenize(std::string_view text, TextRole role) const {
    const size_t limit = limit_for(role);
    const Side side = limit > 0 ? Side::kRight : side_;
    Tokens tokens = TRY(encoder_.encode_part(text, room_, limit > 0 || keep_, side));
    if (limit > 0 && tokens.size() > limit) tokens.resize(limit);
    return tokens;
  }

  // For a text that is tokenized later, as part of a longer one. A limit of 0 is none.
  Result<std::string> shortened(const std::string& text, size_t limit, Side side) const {
    if (limit == 0) return text;
    const Tokens tokens = TRY(encoder_.encode_part(text, room_, /*may_cut=*/true, side));
    if (tokens.size() <= limit) return text;
    return model_.tokenizer.decode(part_of(tokens, limit, side), /*skip_special_tokens=*/false);
  }

  Result<std::string> within_limit(const Prompt& text, TextRole role) const {
    return shortened(std::get<std::string>(text), limit_for(role), Side::kRight);
  }

  Result<void> write_texts(std::span<const Prompt> prompts, TextRole role) {
    const std::string prompt = TRY(prompt_for(role));
    const int32_t skipped = pooler_.skips_prompt ? TRY(length_of_prompt(prompt)) : 0;
    for (const Prompt& given : prompts) {
      if (!std::holds_alternative<std::string>(given)) {
        TRY(write_as_given(given));
        continue;
      }
      const std::string text = TRY(within_limit(given, role));
      TRY(pooler_.text.as_messages ? write_messages(prompt, {{"user", text}})
                                   : write_text(prompt + text, skipped));
    }
    return {};
  }

  Result<void> write_as_given(const Prompt& given) {
    if (!asked_.prompt.value_or("").empty() || asked_.prompt_name) {
      const char* name = asked_.prompt ? "prompt_text" : "prompt_name";
      return invalid_request(name, "'{}' goes only before text, not token ids or messages.", name);
    }
    return take_(TRY(encoder_.encode_to_fit(given, request_.tokenizing, room_)), 0);
  }

  // With the special tokens before it, but not one that closes it.
  Result<int32_t> length_of_prompt(const std::string& prompt) const {
    if (prompt.empty()) return 0;
    const Tokens tokens = TRY(encoder_.encode(prompt, request_.tokenizing)).tokens;
    const bool is_closed = !tokens.empty() && model_.tokenizer.is_special(tokens.back());
    return static_cast<int32_t>(tokens.size()) - (is_closed ? 1 : 0);
  }

  Result<void> write_text(std::string text, int32_t prompt_length) {
    EncodedPrompt encoded =
        TRY(encoder_.encode_to_fit(std::move(text), request_.tokenizing, room_));
    const auto last = static_cast<int32_t>(encoded.tokens.size()) - 1;
    return take_(std::move(encoded), std::min(prompt_length, last));
  }

  Result<void> write_pairs(std::span<const Prompt> queries, std::span<const Prompt> documents) {
    const std::string prompt = TRY(prompt_for(TextRole::kPlain));
    const PairStyle style = asked_.template_source ? PairStyle::kRendered : model_.pair_style;
    if (style != PairStyle::kRendered && !asked_.template_kwargs.empty()) {
      const char* name =
          asked_.template_kwargs.contains("instruction") ? "instruction" : "chat_template_kwargs";
      return invalid_request(name, "'{}' needs a template for pairs, and this model has none.",
                             name);
    }
    if (style == PairStyle::kFramed) return write_framed_pairs(prompt, queries, documents);
    std::string query;
    for (size_t i = 0; i < documents.size(); ++i) {
      // It is tokenized again with each document, so what truncation would drop goes first.
      if (i < queries.size()) {
        query = TRY(within_limit(queries[i], TextRole::kQuery));
        query = TRY(shortened(query, keep_.value_or(0), side_));
      }
      const std::string document = TRY(within_limit(documents[i], TextRole::kDocument));
      TRY(style == PairStyle::kRendered
              ? write_messages(prompt, {{"query", query}, {"document", document}})
              : write_text(fmt::format("{}{}{}", prompt, query, document), 0));
    }
    return {};
  }

  Result<void> write_framed_pairs(const std::string& prompt, std::span<const Prompt> queries,
                                  std::span<const Prompt> documents) {
    const text::PairFrame frame = model_.tokenizer.pair_frame();
    Tokens query;
    for (size_t i = 0; i < documents.size(); ++i) {
      if (i < queries.size()) {
        query = TRY(tokenize(prompt + std::get<std::string>(queries[i]), TextRole::kQuery));
      }
      const Tokens document =
          TRY(tokenize(std::get<std::string>(documents[i]), TextRole::kDocument));
      TRY(write_framed(frame, query, document));
    }
    return {};
  }

  Result<void> write_framed(text::PairFrame frame, const Tokens& query, const Tokens& document) {
    if (request_.tokenizing.add_special_tokens == false) frame = {.has_types = frame.has_types};
    const size_t special = frame.before.size() + frame.between.size() + frame.after.size();
    const size_t room = keep_ ? *keep_ - std::min(special, *keep_) : query.size() + document.size();
    const auto [of_query, of_document] = share_room(query.size(), document.size(), room);
    Tokens tokens = std::move(frame.before);
    const auto append = [&](std::span<const Token> part, size_t count) {
      part = part_of(part, count, side_);
      tokens.insert(tokens.end(), part.begin(), part.end());
    };
    append(query, of_query);
    append(frame.between, frame.between.size());
    const size_t second = tokens.size();
    append(document, of_document);
    append(frame.after, frame.after.size());
    const bool has_second = frame.has_types && second < tokens.size();
    return write_tokens(std::move(tokens), has_second ? static_cast<int32_t>(second) : 0);
  }

  using Turn = std::pair<std::string_view, std::string_view>;  // A role and its text.

  Result<Tokens> render(const std::string& prompt, std::span<const Turn> turns) const {
    text::Chat chat{.template_kwargs = pooler_.text.as_messages.value_or(json::object()),
                    .template_source = asked_.template_source};
    const checkpoint::Fields saved(chat.template_kwargs, "");
    chat.add_generation_prompt = saved.flag("add_generation_prompt");
    chat.continue_final_message = saved.flag("continue_final_message");
    if (!chat.template_source && saved.has("chat_template")) {
      chat.template_source = saved.text("chat_template");
    }
    for (const char* key : {"add_generation_prompt", "continue_final_message", "chat_template"}) {
      chat.template_kwargs.erase(key);
    }
    checkpoint::merge_over(chat.template_kwargs, asked_.template_kwargs);
    if (!prompt.empty())
      chat.messages.push_back(json::object{{"role", "system"}, {"content", prompt}});
    for (const auto& [role, content] : turns) {
      chat.messages.push_back(json::object{{"role", role}, {"content", content}});
    }
    // sentence-transformers adds no special tokens to what a template writes, and vLLM does.
    const bool framed = request_.tokenizing.add_special_tokens.value_or(!pooler_.text.as_messages);
    return TRY(encoder_.encode(std::move(chat), {.add_special_tokens = framed})).tokens;
  }

  // What the template writes after the last text is what two unlike texts leave in common.
  Result<size_t> length_of_closing(const std::string& prompt, std::vector<Turn> turns) const {
    turns.back().second = "0";
    const Tokens one = TRY(render(prompt, turns));
    turns.back().second = "1 2";
    const Tokens other = TRY(render(prompt, turns));
    return static_cast<size_t>(
        std::mismatch(one.rbegin(), one.rend(), other.rbegin(), other.rend()).first - one.rbegin());
  }

  // The model reads its answer off the template's end, so truncation takes from before that.
  Result<void> write_messages(const std::string& prompt, std::vector<Turn> turns) {
    Tokens tokens = TRY(render(prompt, turns));
    if (keep_ && tokens.size() > *keep_) {
      const size_t closing = TRY(length_of_closing(prompt, std::move(turns)));
      const size_t first = side_ == Side::kLeft ? 0 : *keep_ - std::min(closing, *keep_);
      tokens.erase(tokens.begin() + first, tokens.end() - (*keep_ - first));
    }
    return write_tokens(std::move(tokens), 0);
  }

  Result<void> write_tokens(Tokens tokens, int32_t second_segment) {
    return take_(TRY(encoder_.encode_to_fit(std::move(tokens), {}, room_)), second_segment);
  }

  const Request& request_;
  const ServedModel& model_;
  const PromptEncoder& encoder_;
  const PromptRoom& room_;
  PooledPromptSink take_;
  const PoolingOptions& asked_ = request_.pooling;
  const checkpoint::PoolerConfig& pooler_ = model_.config.pooler;
  const Side side_ = request_.tokenizing.truncation_side.value_or(room_.side_to_drop);
  std::optional<size_t> keep_;  // If the request asks for truncation.
};

}  // namespace

Result<void> encode_pooled_prompts(const Request& request, const ServedModel& model,
                                   const PromptEncoder& encoder, const PromptRoom& room,
                                   PooledPromptSink take) {
  return PooledPrompts(request, model, encoder, room, take).write_all();
}

}  // namespace relight::engine
