#include "front/text/chat_template.h"

#include <map>
#include <string_view>

#include "common/base/logging/log.h"
#include "front/text/json_fields.h"
#include "front/text/templates/conversation.h"
#include "front/text/templates/jinja.h"
#include "front/text/templates/template_files.h"
#include "front/text/templates/typescript_tools.h"

namespace relight::text {
namespace {

// Appended to a message that is to be continued, to find where it ends in the output. The space
// shows whether the template trims.
constexpr std::string_view kEndMark = "RELIGHT_END_OF_FINAL_MESSAGE ";

struct Compiled {
  Jinja jinja;
  TemplateTraits traits;
};

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// Whether the template, given a list of parts, writes their texts rather than the list.
bool takes_content_parts(const Jinja& jinja, json::object variables, const json::object& kwargs) {
  for (const auto& [key, value] : kwargs) variables[key] = value;
  variables["messages"] = *parse_json(R"([{"role": "user", "content": [
      {"type": "text", "text": "first-part"}, {"type": "text", "text": "second-part"}]}])");
  const Result<std::string> text = jinja.render(variables);
  return text && contains(*text, "first-part") && contains(*text, "second-part") &&
         !contains(*text, "'first-part'") && !contains(*text, "\"first-part\"");
}

// What every chat starts from: the special tokens by role.
json::object base_variables(const Tokenizer& tokenizer) {
  json::object variables = {{"tools", nullptr}, {"documents", nullptr}};
  for (const auto& [key, value] : tokenizer.config()) {
    if (key.ends_with("_token") && value.is_string()) variables[key] = value;
  }
  if (const json::object* extra = field(tokenizer.config(), "extra_special_tokens").if_object()) {
    for (const auto& [key, value] : *extra) variables[key] = value;
  }
  return variables;
}

Result<void> mark_end(json::value& message) {
  json::value& content = message.get_object()["content"];
  if (content.is_array() &&
      (content.get_array().empty() || field(content.get_array().back(), "type") != "text")) {
    return invalid_request("messages", "The last of the messages has no text to continue.");
  }
  json::value& text =
      content.is_array() ? content.get_array().back().get_object()["text"] : content;
  text.get_string().append(kEndMark);
  return {};
}

Result<std::string> cut_at_end_mark(std::string text) {
  const size_t mark = text.rfind(kEndMark.substr(0, kEndMark.size() - 1));
  if (mark == std::string::npos) {
    return invalid_request("messages",
                           "continue_final_message is set, but the chat template leaves out the "
                           "last of the messages.");
  }
  const bool trims = text.compare(mark, kEndMark.size(), kEndMark) != 0;
  text.resize(mark);
  if (trims) text.resize(text.find_last_not_of(" \t\r\n") + 1);
  return text;
}

}  // namespace

struct ChatTemplate::State {
  Result<Compiled> compile(const std::string& source) const {
    Result<Jinja> jinja = Jinja::compile(source);
    if (!jinja) {
      return invalid_request("chat_template", "The chat template does not compile: {}.",
                             jinja.error().message);
    }
    const bool content_parts = content_format == ContentFormat::kAuto
                                   ? takes_content_parts(*jinja, variables, default_kwargs)
                                   : content_format == ContentFormat::kOpenAi;
    TemplateTraits traits =
        probe_template(source, content_parts, [&](const Chat& chat, const TemplateTraits& so_far) {
          return render(*jinja, so_far, chat);
        });
    return Compiled{*std::move(jinja), std::move(traits)};
  }

  Result<std::string> render(const Jinja& jinja, const TemplateTraits& traits, const Chat& chat,
                             Illustration* illustration = nullptr) const {
    json::array conversation = TRY(to_conversation(chat, traits, illustration));
    if (chat.continue_final_message) TRY(mark_end(conversation.back()));
    json::object given = variables;
    TRY(set_template_kwargs(default_kwargs, traits, chat.translated, given));
    TRY(set_template_kwargs(chat.template_kwargs, traits, chat.translated, given));
    given["messages"] = std::move(conversation);
    given["add_generation_prompt"] = chat.add_generation_prompt && !chat.continue_final_message;
    if (json::array tools = to_listed_tools(chat, traits); !tools.empty()) {
      json::value& listed = given["tools"] = std::move(tools);
      if (traits.typescript_tools) {
        sort_keys(listed);
        const std::optional<std::string> declared = declare_in_typescript(listed.get_array());
        if (declared) given[kTypeScriptTools] = *declared;
      }
    }
    if (!chat.documents.empty()) given["documents"] = chat.documents;

    Result<std::string> text = jinja.render(std::move(given));
    if (!text) {
      return invalid_request("messages", "The chat template refuses these messages: {}.",
                             text.error().message);
    }
    return chat.continue_final_message ? cut_at_end_mark(*std::move(text)) : std::move(text);
  }

  ContentFormat content_format = ContentFormat::kAuto;
  json::object variables;
  json::object default_kwargs;
  std::string default_source;
  std::optional<MistralPrompts> mistral;
  std::map<std::string, Result<Compiled>, std::less<>> templates;
};

Result<ChatTemplate> ChatTemplate::load(const Folder& folder, const Tokenizer& tokenizer,
                                        const ChatTemplateOptions& options) {
  auto state = std::make_shared<State>();
  if (MistralPrompts::are_for(tokenizer)) {
    if (options.path_or_source) {
      return configuration_error(
          "Mistral's own tokenizer takes no --chat-template. Leave it out, or name a folder that "
          "has tokenizer.json with --tokenizer.");
    }
    state->mistral.emplace(tokenizer, options.default_kwargs);
    state->default_source = "{# Prompts are built as mistral-common builds them. #}";
    return ChatTemplate(std::move(state));
  }
  state->content_format = options.content_format;
  state->variables = base_variables(tokenizer);
  state->default_kwargs = options.default_kwargs;

  TemplateSources sources = TRY(read_template_files(folder));
  if (options.path_or_source) {
    sources["default"] = TRY(resolve_template(*options.path_or_source, sources));
    sources.erase("tool_use");
  }
  for (const auto& [name, source] : sources) {
    Result<Compiled> compiled = state->compile(source);
    if (name == "default") state->default_source = source;
    if (!compiled && name == "default" && options.path_or_source) {
      return configuration_error("--chat-template: {}", compiled.error().message);
    }
    // The model can still serve completions.
    if (!compiled) log::warning("{} Chats need --chat-template.", compiled.error().message);
    state->templates.emplace(name, std::move(compiled));
  }
  return ChatTemplate(std::move(state));
}

size_t count_of(std::string_view mark, std::string_view text) {
  size_t count = 0;
  for (size_t at = text.find(mark); at != std::string_view::npos; at = text.find(mark, at + 1))
    ++count;
  return count;
}

Result<std::string> ChatTemplate::render(const Chat& chat) const { return render(chat, nullptr); }

// A template that knows pictures may still not expect one in every role.
Result<IllustratedText> ChatTemplate::render(const Chat& chat, const PictureMarks& marks) const {
  using enum Illustration::Form;
  for (const Illustration::Form form : {kParts, kPartsOfUser, kText}) {
    Illustration illustration{.form = form, .in_text = marks.in_text};
    Result<std::string> text = render(chat, &illustration);
    if (!text && form == kText) return text.error();
    if (text && count_of(marks.mark, *text) == illustration.order.size()) {
      return IllustratedText{*std::move(text), std::move(illustration.order)};
    }
  }
  return invalid_request("messages",
                         "The chat template leaves out or repeats a picture of these messages.");
}

Result<std::string> ChatTemplate::render(const Chat& chat, Illustration* illustration) const {
  if (state_->mistral) return TRY(state_->mistral->build(chat)).text;
  const auto& templates = state_->templates;
  const bool for_tools = !chat.tools.empty() && templates.contains("tool_use");
  const auto found =
      templates.find(chat.template_source.value_or(for_tools ? "tool_use" : "default"));
  if (found != templates.end()) {
    if (!found->second) return found->second.error();
    return state_->render(found->second->jinja, found->second->traits, chat, illustration);
  }
  if (!chat.template_source) {
    return invalid_request("chat_template",
                           "This model has no chat template to render messages with. Start the "
                           "server with --chat-template, or use /v1/completions.");
  }
  const Compiled own = TRY(state_->compile(*chat.template_source));
  return state_->render(own.jinja, own.traits, chat, illustration);
}

const MistralPrompts* ChatTemplate::mistral_prompts() const {
  return state_->mistral ? &*state_->mistral : nullptr;
}

const std::string& ChatTemplate::source() const { return state_->default_source; }

}  // namespace relight::text
