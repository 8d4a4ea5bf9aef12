#include "front/text/templates/conversation.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "front/text/json_fields.h"
#include "front/text/templates/jinja.h"
#include "front/text/templates/regrouping.h"

namespace relight::text {
namespace {

using Texts = std::vector<std::string>;

std::string join_texts(const Texts& texts, std::string_view separator) {
  std::string joined;
  for (const std::string& text : texts) {
    if (!joined.empty() && !text.empty()) joined += separator;
    joined += text;
  }
  return joined;
}

json::array as_parts(const Texts& texts, std::string_view type, std::string_view key) {
  json::array parts;
  for (const std::string& text : texts) parts.push_back(json::object{{"type", type}, {key, text}});
  return parts;
}

class ConversationWriter {
 public:
  ConversationWriter(const json::array& tools, const TemplateTraits& traits,
                     Illustration* illustration)
      : traits_(traits), illustration_(illustration) {
    for (const json::value& tool : tools) {
      const json::value& function = field(tool, "function");
      if (!function.is_object()) continue;
      functions_[string_or_empty(field(function, "name"))] = {.definition = &function.get_object()};
    }
  }

  json::object write(Turn turn) {
    json::object message{{"role", turn.role}};
    message["content"] = write_content(turn);
    for (json::value& call : turn.calls) {
      json::object& function = call.get_object()["function"].get_object();
      json::value arguments = write_arguments(field(function, "arguments"));
      function["arguments"] = std::move(arguments);
    }
    if (!turn.calls.empty()) message["tool_calls"] = std::move(turn.calls);
    if (turn.reasoning) add_reasoning(*turn.reasoning, message);
    if (turn.call_id) message["tool_call_id"] = *turn.call_id;
    if (turn.name) message["name"] = *turn.name;
    return message;
  }

 private:
  struct Function {
    const json::object* definition = nullptr;
    bool shown = false;
  };

  json::value write_content(Turn& turn) {
    if (turn.has_pictures()) return write_with_pictures(turn);
    const bool expands_itself =
        traits_.tool_references && turn.role == "tool" && !turn.parts.empty() &&
        std::ranges::all_of(turn.parts, [&](const ContentPart& part) {
          return part.kind == ContentPart::Kind::kToolReference && functions_.contains(part.text);
        });
    Texts texts;
    for (ContentPart& part : turn.parts) {
      const bool expands = part.kind == ContentPart::Kind::kToolReference && !expands_itself;
      texts.push_back(expands ? expand_reference(part.text) : std::move(part.text));
    }
    if (expands_itself) return as_parts(texts, "tool_reference", "name");
    if (!turn.calls.empty() && !traits_.text_beside_calls) return nullptr;
    if (!takes_parts(turn)) return json::string(join_texts(texts, "\n"));
    return as_parts(turn.is_one_text ? Texts{join_texts(texts, "\n")} : texts, "text", "text");
  }

  json::value write_with_pictures(Turn& turn) {
    json::array parts;
    Texts texts;
    for (ContentPart& part : turn.parts) {
      if (part.kind == ContentPart::Kind::kPicture) {
        illustration_->order.push_back(part.picture);
        parts.push_back(json::object{{"type", "image"}});
        texts.emplace_back(illustration_->in_text);
      } else {
        const bool refers = part.kind == ContentPart::Kind::kToolReference;
        texts.push_back(refers ? expand_reference(part.text) : std::move(part.text));
        parts.push_back(json::object{{"type", "text"}, {"text", texts.back()}});
      }
    }
    using enum Illustration::Form;
    const Illustration::Form form = illustration_->form;
    if (traits_.content_parts && (form == kParts || (form == kPartsOfUser && turn.role == "user")))
      return parts;
    if (!takes_parts(turn)) return json::string(join_texts(texts, "\n"));
    return as_parts({join_texts(texts, "\n")}, "text", "text");
  }

  bool takes_parts(const Turn& turn) const {
    return traits_.content_parts && turn.role != "tool" &&
           (traits_.parts_from_all || turn.role == "user");
  }

  // Only the first reference is written out, so that the prompt grows no faster than the request.
  std::string expand_reference(const std::string& name) {
    const auto found = functions_.find(name);
    if (found == functions_.end() || std::exchange(found->second.shown, true)) return name;
    json::object definition = *found->second.definition;
    definition.stable_erase("defer_loading");
    return to_json(definition);
  }

  // Arguments that a model once got wrong stay in the history, and refusing them would refuse every
  // later turn. So they become an empty object.
  json::value write_arguments(const json::value& given) const {
    const std::string text =
        given.is_object() ? to_json(given) : std::string(string_or_empty(given));
    Result<json::value> parsed = parse_for_template(text);
    const bool is_object = parsed && text[text.find_first_not_of(" \t\r\n")] == '{';
    if (traits_.text_arguments) return json::string(is_object ? text : "{}");
    if (!is_object) return json::object();
    return *std::move(parsed);
  }

  void add_reasoning(const std::string& reasoning, json::object& message) const {
    message["reasoning"] = reasoning;
    message["reasoning_content"] = reasoning;
    if (!traits_.reasoning_as_thinking) return;
    message["thinking"] = reasoning;
    if (traits_.reasoning_beside_text || !message.contains("tool_calls")) return;
    const std::string remark(string_or_empty(message["content"]));
    message["thinking"] = join_texts({reasoning, remark}, "\n\n");
    if (!remark.empty()) message["content"] = "";
  }

  const TemplateTraits& traits_;
  Illustration* illustration_;
  std::map<std::string_view, Function> functions_;
};

// The nearest that the template knows; of two, the greater. To think a little is still to think.
std::string_view nearest_effort(std::string_view effort, std::vector<std::string_view> known) {
  const auto rank = [](std::string_view name) {
    return std::ranges::find(kEfforts, name) - kEfforts.begin();
  };
  if (known.size() > 1) std::erase(known, "none");
  return *std::min_element(known.rbegin(), known.rend(), [&](auto one, auto other) {
    return std::abs(rank(one) - rank(effort)) < std::abs(rank(other) - rank(effort));
  });
}

}  // namespace

Result<json::array> to_conversation(const Chat& chat, const TemplateTraits& traits,
                                    Illustration* illustration) {
  Turns turns =
      regroup(TRY(read_turns(chat.messages, illustration != nullptr)), traits, chat.translated);
  ConversationWriter writer(chat.tools, traits, illustration);
  json::array conversation;
  conversation.reserve(turns.size());
  for (Turn& turn : turns) conversation.push_back(writer.write(std::move(turn)));
  return conversation;
}

json::array to_listed_tools(const Chat& chat, const TemplateTraits& traits) {
  json::array listed;
  for (const json::value& tool : chat.tools) {
    const json::value& function = field(tool, "function");
    if (bool_or(field(function, "defer_loading"), false) && !traits.tool_references) continue;
    listed.push_back(tool);
    if (traits.bare_tools || !function.is_object()) continue;
    json::object& filled = listed.back().get_object()["function"].get_object();
    filled.emplace("description", "");
    filled.emplace("parameters", json::object{{"type", "object"}, {"properties", json::object()}});
  }
  return listed;
}

Result<void> set_template_kwargs(const json::object& kwargs, const TemplateTraits& traits,
                                 bool translated, json::object& variables) {
  if (traits.thinking_switch && kwargs.contains("enable_thinking")) {
    variables["thinking"] = kwargs.at("enable_thinking");
  }
  for (const auto& [key, value] : kwargs) variables[key] = value;

  const std::string_view effort = string_or_empty(field(kwargs, "reasoning_effort"));
  if (traits.efforts.empty() || std::ranges::count(traits.efforts, effort) > 0 ||
      std::ranges::count(kEfforts, effort) == 0) {
    return {};
  }
  if (translated) {
    variables["reasoning_effort"] = nearest_effort(effort, traits.efforts);
  } else if (traits.harmony) {
    return invalid_request("reasoning_effort",
                           "'reasoning_effort' must be one of '{}' for this model, not '{}'.",
                           fmt::join(traits.efforts, "', '"), effort);
  }
  return {};
}

}  // namespace relight::text
