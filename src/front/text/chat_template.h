#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/files/folder.h"
#include "common/base/result.h"
#include "front/text/chat.h"
#include "front/text/mistral/prompts.h"
#include "front/text/tokenizer.h"

namespace relight::text {

struct Illustration;

// What a template gets as a message's content: one string, or OpenAI's list of parts. kAuto gives
// the list to a template that loops over content.
enum class ContentFormat : uint8_t { kAuto, kString, kOpenAi };

struct ChatTemplateOptions {
  std::optional<std::string> path_or_source;  // --chat-template, instead of the model's.
  ContentFormat content_format = ContentFormat::kAuto;
  json::object default_kwargs;  // A chat's own win.
};

struct IllustratedText {
  std::string text;
  std::vector<size_t> pictures;  // For each mark, which of the chat's pictures it stands for.
};

size_t count_of(std::string_view mark, std::string_view text);

// Renders a conversation as vLLM and transformers do. It may be used from any thread.
class ChatTemplate {
 public:
  // A model without a template loads too, and refuses each chat that does not bring its own.
  static Result<ChatTemplate> load(const Folder& folder, const Tokenizer& tokenizer,
                                   const ChatTemplateOptions& options);

  // Time and output are bounded, in proportion to the chat's size. Every failure, the template's
  // own `raise_exception` included, is an invalid request that names "messages" or "chat_template".
  Result<std::string> render(const Chat& chat) const;
  // The same for a chat with pictures, whose own text must not spell the mark.
  Result<IllustratedText> render(const Chat& chat, const PictureMarks& marks) const;

  // Null unless the tokenizer is Mistral's own. A prompt must then be built by this, since the text
  // that `render` gives does not tokenize to it.
  const MistralPrompts* mistral_prompts() const;

  // The default template. Empty if there is none.
  const std::string& source() const;

 private:
  struct State;
  explicit ChatTemplate(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  Result<std::string> render(const Chat& chat, Illustration* illustration) const;

  std::shared_ptr<const State> state_;
};

}  // namespace relight::text
