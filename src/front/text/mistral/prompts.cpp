#include "front/text/mistral/prompts.h"

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "front/text/json_fields.h"
#include "front/text/mistral/files.h"
#include "front/text/templates/jinja.h"
#include "front/text/templates/turns.h"

namespace relight::text {
namespace {

constexpr std::string_view kParagraphBreak = "\n\n";

void append_apart(std::string& text, std::string_view separator, std::string_view more) {
  if (!text.empty() && !more.empty()) text += separator;
  text += more;
}

// The models were trained on ids of nine characters. vLLM keeps the last nine too.
std::string_view short_call_id(std::string_view id) {
  size_t first = id.size() - std::min<size_t>(id.size(), 9);
  while (first > 0 && (id[first] & 0xc0) == 0x80) --first;
  return id.substr(first);
}

json::value json_or_text(std::string_view text) {
  if (text.empty()) return json::object();
  Result<json::value> parsed = parse_for_template(text);
  return parsed ? *std::move(parsed) : json::value(text);
}

json::value arguments_of_call(const json::value& call) {
  const json::value& given = field(field(call, "function"), "arguments");
  return given.is_object() ? given : json_or_text(string_or_empty(given));
}

// Neighbouring turns of one role.
std::vector<std::span<const Turn>> runs_of_roles(const Turns& turns) {
  std::vector<std::span<const Turn>> runs;
  for (auto begin = turns.begin(), end = begin; begin != turns.end(); begin = end) {
    while (end != turns.end() && end->role == begin->role) ++end;
    runs.emplace_back(begin, end);
  }
  return runs;
}

}  // namespace

class MistralPrompts::Writer {
 public:
  Writer(const MistralPrompts& owner, const Chat& chat)
      : owner_(owner),
        chat_(chat),
        version_(owner.tokenizer_.config().at(kMistralVersionKey).as_int64()) {}

  Result<SeparatedPrompt> write() {
    Turns turns = TRY(read_turns(chat_.messages));
    if (chat_.continue_final_message && turns.back().role != "assistant") {
      return invalid_request("messages", "Only a last message of the assistant can be continued.");
    }
    if (version_ < 7) take_system_prompt(turns);
    const std::vector<std::span<const Turn>> runs = runs_of_roles(turns);
    const Turn* first_user = nullptr;
    const Turn* last_user = nullptr;
    for (const std::span<const Turn> run : runs) {
      if (run[0].role != "user") continue;
      if (first_user == nullptr) first_user = run.data();
      last_user = run.data();
    }

    TRY(special("<s>"));
    for (const std::span<const Turn> run : runs) {
      const std::string& role = run[0].role;
      const bool uses_tools =
          role == "tool" || !std::ranges::all_of(run, &json::array::empty, &Turn::calls);
      if (version_ == 1 && (uses_tools || !chat_.tools.empty())) {
        return invalid_request("tools", "This model's prompts have no place for tools.");
      }
      // Version 2 forgets the calls of earlier rounds.
      if (version_ == 2 && uses_tools && run.data() < last_user) continue;
      if (run.data() == (version_ < 13 ? last_user : first_user)) TRY(write_tools_and_settings());
      if (role == "user") {
        TRY(write_user(run, run.data() == (version_ == 1 ? first_user : last_user)));
      } else if (role == "assistant") {
        TRY(write_assistant(run, chat_.continue_final_message && &run.back() == &turns.back()));
      } else if (role == "tool") {
        TRY(write_results(run));
      } else if (run[0].instructs()) {
        TRY(write_system(run));
      } else {
        return invalid_request("messages", "This model's messages have no role '{:.40}'.", role);
      }
    }
    return std::move(prompt_);
  }

 private:
  Result<void> special(std::string_view name) {
    const std::optional<Token> token = owner_.tokenizer_.find(name);
    if (!token) {
      return invalid_request("messages",
                             "These messages need {}, which this model's tokenizer lacks.", name);
    }
    prompt_.text += name;
    prompt_.pieces.push_back({prompt_.text.size(), *token});
    return {};
  }

  void text(std::string_view more) {
    prompt_.text += more;
    prompt_.pieces.push_back({prompt_.text.size()});
  }

  Result<void> between(std::string_view opening, std::string_view inside,
                       std::string_view closing) {
    TRY(special(opening));
    text(inside);
    return special(closing);
  }

  static Result<std::string> printed(json::value value) {
    Result<std::string> dumped = dump_as_python(std::move(value));
    if (dumped) return dumped;
    return invalid_request("messages", "These messages cannot be written: {}.",
                           dumped.error().message);
  }

  std::string text_of(const Turn& turn) const {
    std::string joined;
    for (const ContentPart& part : turn.parts) {
      append_apart(joined, version_ < 15 ? kParagraphBreak : "", part.text);
    }
    return joined;
  }

  // Before version 7 it is part of a turn of the user, and such a turn comes first.
  void take_system_prompt(Turns& turns) {
    for (const Turn& turn : turns) {
      if (turn.instructs()) append_apart(system_prompt_, kParagraphBreak, text_of(turn));
    }
    const auto first = std::ranges::find_if_not(turns, &Turn::instructs);
    if (first == turns.end() || first->role != "user") turns.insert(first, Turn{.role = "user"});
  }

  Result<void> write_system(std::span<const Turn> run) {
    if (version_ < 7) return {};
    for (const Turn& turn : run) TRY(between("[SYSTEM_PROMPT]", text_of(turn), "[/SYSTEM_PROMPT]"));
    return {};
  }

  Result<void> write_user(std::span<const Turn> run, bool has_system_prompt) {
    std::string content;
    for (const Turn& turn : run) append_apart(content, kParagraphBreak, text_of(turn));
    if (has_system_prompt && !system_prompt_.empty()) {
      content = fmt::format("{}{}{}", system_prompt_, kParagraphBreak, content);
    }
    if (version_ > 1) return between("[INST]", content, "[/INST]");
    text(fmt::format("[INST] {} [/INST]", content));
    return {};
  }

  Result<void> write_tools_and_settings() {
    json::array tools;
    for (const json::value& tool : chat_.tools) {
      const json::value& given = field(tool, "function");
      const json::value& parameters = field(given, "parameters");
      json::object function{{"name", string_or_empty(field(given, "name"))},
                            {"description", string_or_empty(field(given, "description"))}};
      function["parameters"] = parameters.is_null() ? json::value(json::object()) : parameters;
      tools.push_back(json::object{{"type", "function"}, {"function", std::move(function)}});
    }
    if (!tools.empty()) {
      const std::string listed = TRY(printed(std::move(tools)));
      TRY(between("[AVAILABLE_TOOLS]", listed, "[/AVAILABLE_TOOLS]"));
    }
    const json::value& efforts =
        field(field(owner_.tokenizer_.config(), kMistralSettingsKey), "reasoning_effort");
    if (efforts.is_null()) return {};
    const json::value effort = TRY(choose_effort(efforts));
    if (effort.is_null()) return {};
    const std::string settings = TRY(printed(json::object{{"reasoning_effort", effort}}));
    return between("[MODEL_SETTINGS]", settings, "[/MODEL_SETTINGS]");
  }

  Result<json::value> choose_effort(const json::value& efforts) const {
    constexpr std::string_view kKey = "reasoning_effort";
    const json::value& asked =
        field(chat_.template_kwargs.contains(kKey) ? chat_.template_kwargs : owner_.default_kwargs_,
              kKey);
    const json::array& known = array_or_empty(field(efforts, "values"));
    if (asked.is_null()) return field(efforts, "default");
    if (std::ranges::count(known, asked) > 0) return asked;
    if (!chat_.translated) {
      return invalid_request(kKey, "'{}' must be one of {} for this model.", kKey, to_json(known));
    }
    // To think a little is still to think.
    const auto thinks =
        std::ranges::find_if(known, [](const json::value& it) { return it != "none"; });
    return asked == "none" || thinks == known.end() ? field(efforts, "default") : *thinks;
  }

  Result<void> write_assistant(std::span<const Turn> run, bool stays_open) {
    const bool can_think = version_ >= 13 && owner_.tokenizer_.find("[THINK]");
    std::string content;
    bool has_thought = false;
    std::vector<const json::value*> calls;
    for (const Turn& turn : run) {
      if (turn.reasoning && can_think) {
        text(std::exchange(content, {}));
        TRY(between("[THINK]", *turn.reasoning, "[/THINK]"));
        has_thought = true;
      }
      append_apart(content, kParagraphBreak, text_of(turn));
      for (const json::value& call : turn.calls) calls.push_back(&call);
    }
    if (version_ < 7 && !calls.empty() && !content.empty()) {
      if (!chat_.translated) {
        return invalid_request(
            "messages", "For this model, a message has content or tool_calls, and not both.");
      }
      content.clear();
    }
    if (!has_thought && version_ > 1) content.erase(content.find_last_not_of(' ') + 1);
    text(content);
    call_places_.clear();
    for (const json::value* call : calls) {
      call_places_.emplace(string_or_empty(field(*call, "id")), call_places_.size());
    }
    if (!calls.empty()) TRY(version_ < 11 ? write_calls_as_list(calls) : write_calls(calls));
    return stays_open ? Result<void>() : special("</s>");
  }

  Result<void> write_calls_as_list(std::span<const json::value* const> calls) {
    json::array listed;
    for (const json::value* call : calls) {
      json::object entry{{"name", field(field(*call, "function"), "name")}};
      entry["arguments"] = arguments_of_call(*call);
      const std::string_view id = short_call_id(string_or_empty(field(*call, "id")));
      if (version_ > 2 && !id.empty()) entry["id"] = id;
      listed.push_back(std::move(entry));
    }
    TRY(special("[TOOL_CALLS]"));
    text(TRY(printed(std::move(listed))));
    return {};
  }

  Result<void> write_calls(std::span<const json::value* const> calls) {
    for (const json::value* call : calls) {
      TRY(special("[TOOL_CALLS]"));
      text(string_or_empty(field(field(*call, "function"), "name")));
      const std::string_view id = short_call_id(string_or_empty(field(*call, "id")));
      if (version_ < 13 && !id.empty()) {
        TRY(special("[CALL_ID]"));
        text(id);
      }
      TRY(special("[ARGS]"));
      text(TRY(printed(arguments_of_call(*call))));
    }
    return {};
  }

  Result<void> write_results(std::span<const Turn> run) {
    // From version 11 they follow the order of the calls.
    std::multimap<size_t, const Turn*> results;
    for (const Turn& turn : run) {
      if (!turn.call_id)
        return invalid_request("messages", "A tool's message needs a tool_call_id.");
      const auto call = call_places_.find(*turn.call_id);
      results.emplace(
          version_ >= 11 && call != call_places_.end() ? call->second : call_places_.size(), &turn);
    }
    for (const auto& [place, turn] : results) {
      const std::string_view id = short_call_id(*turn->call_id);
      std::string content = text_of(*turn);
      TRY(special("[TOOL_RESULTS]"));
      if (version_ == 2) {
        json::object result{{"name", turn->name ? json::value(*turn->name) : json::value()}};
        result["content"] = json_or_text(content);
        content = fmt::format("[{}]", TRY(printed(std::move(result))));
      } else if (version_ < 7) {
        json::object result;
        result["content"] = json_or_text(content);
        result["call_id"] = id;
        content = TRY(printed(std::move(result)));
      } else if (version_ < 13) {
        text(id);
        TRY(special("[TOOL_CONTENT]"));
      }
      text(content);
      TRY(special("[/TOOL_RESULTS]"));
    }
    return {};
  }

  const MistralPrompts& owner_;
  const Chat& chat_;
  int64_t version_;
  SeparatedPrompt prompt_;
  std::string system_prompt_;
  std::map<std::string_view, size_t> call_places_;  // In the assistant's last turn.
};

Result<std::vector<Token>> SeparatedPrompt::encode(const Tokenizer& tokenizer,
                                                   std::string_view kept) const {
  std::vector<Token> tokens;
  auto begin = static_cast<size_t>(kept.data() - text.data());
  const size_t limit = begin + kept.size();
  for (const Piece& piece : pieces) {
    const size_t end = std::min(piece.end, limit);
    if (end <= begin) continue;
    if (piece.special != kNoToken) {
      tokens.push_back(piece.special);
    } else {
      const std::string_view part = std::string_view(text).substr(begin, end - begin);
      const std::vector<Token> more = TRY(tokenizer.encode(part, false));
      tokens.insert(tokens.end(), more.begin(), more.end());
    }
    begin = end;
  }
  return tokens;
}

bool MistralPrompts::are_for(const Tokenizer& tokenizer) {
  return field(tokenizer.config(), kMistralVersionKey).is_int64();
}

MistralPrompts::MistralPrompts(Tokenizer tokenizer, json::object default_kwargs)
    : tokenizer_(std::move(tokenizer)), default_kwargs_(std::move(default_kwargs)) {}

Result<SeparatedPrompt> MistralPrompts::build(const Chat& chat) const {
  if (chat.template_source) {
    return invalid_request("chat_template", "Mistral's own tokenizer takes no chat_template.");
  }
  return Writer(*this, chat).write();
}

}  // namespace relight::text
