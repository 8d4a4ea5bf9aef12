#include "front/text/templates/traits.h"

#include <algorithm>
#include <initializer_list>
#include <string>
#include <utility>

#include "front/text/templates/typescript_tools.h"

namespace relight::text {
namespace {

constexpr std::string_view kTrialTools = R"([{"type": "function", "function": {
    "name": "lookup", "description": "Looks up.", "parameters": {"type": "object",
    "properties": {"key": {"type": "string", "description": "What."}}, "required": ["key"]}}}])";

// Mistral's templates insist on ids of nine characters.
json::value trial_call(std::string_view id, std::string_view name) {
  return {{"id", id},
          {"type", "function"},
          {"function", {{"name", name}, {"arguments", R"({"key": "x"})"}}}};
}

json::object says(std::string_view role, std::string_view text) {
  return {{"role", role}, {"content", text}};
}

json::object trial_result(std::string_view id) {
  return {{"role", "tool"}, {"content", "a-result"}, {"tool_call_id", id}};
}

bool shows_in_order(const Result<std::string>& prompt,
                    std::initializer_list<std::string_view> texts) {
  size_t at = 0;
  return prompt && std::ranges::all_of(texts, [&](std::string_view text) {
           at = prompt->find(text, at);
           return at != std::string::npos;
         });
}

class TemplateProber {
 public:
  TemplateProber(std::string_view source, bool content_parts, TrialRenderer render)
      : source_(source), render_(render) {
    traits_.content_parts = content_parts;
    traits_.developer_role = mentions("'developer'") || mentions("\"developer\"");
    traits_.tool_references = content_parts && mentions("tool_reference");
    traits_.typescript_tools = mentions(kTypeScriptTools);
    traits_.harmony = mentions("<|channel|>analysis") && mentions("reasoning_effort");
  }

  TemplateTraits run() {
    if (!render({question_})) return traits_;
    probe_roles();
    probe_bare_tools();
    if (find_form_of_calls()) {
      probe_calls();
      probe_past_reasoning();
    }
    probe_thinking_controls();
    return traits_;
  }

 private:
  bool mentions(std::string_view text) const { return source_.find(text) != source_.npos; }

  Result<std::string> render(std::initializer_list<json::object> messages,
                             json::object kwargs = {}) const {
    return render_({.messages = json::array(messages.begin(), messages.end()),
                    .tools = tools_,
                    .template_kwargs = std::move(kwargs)},
                   traits_);
  }

  Result<std::string> render_round(const json::object& caller) const {
    return render({question_, caller, trial_result("aaaaaaaaa")});
  }

  TemplateTraits::LateSystem fate_of_late(std::string_view role) const {
    using enum TemplateTraits::LateSystem;
    const auto prompt = render({says(role, "the-rules"), question_, says(role, "a-reminder"),
                                says("assistant", "an-answer"), says("user", "more")});
    if (!prompt) return kRefused;
    if (!shows_in_order(prompt, {"a-reminder"})) return kDropped;
    return shows_in_order(prompt, {"a-question", "a-reminder", "an-answer"}) ? kInPlace : kMoved;
  }

  void notice_printed_parts(const Result<std::string>& prompt) {
    if (shows_in_order(prompt, {"{'type': 'text'"})) traits_.parts_from_all = false;
  }

  void probe_roles() {
    auto late_system = fate_of_late("system");
    if (traits_.developer_role) late_system = std::max(late_system, fate_of_late("developer"));
    const Result<std::string> prompt = render({says("system", "the-rules"), question_});
    traits_.system_role = shows_in_order(prompt, {"the-rules"});
    notice_printed_parts(prompt);
    traits_.repeated_roles = static_cast<bool>(render({question_, question_}));
    traits_.late_system = late_system;
  }

  void probe_bare_tools() {
    json::array bare =
        parse_json(R"([{"type": "function", "function": {"name": "f"}}])")->as_array();
    std::swap(tools_, bare);
    traits_.bare_tools = static_cast<bool>(render({question_}));
    std::swap(tools_, bare);
  }

  // Whether it writes a past call in any form.
  bool find_form_of_calls() {
    const TemplateTraits usual = traits_;
    for (const bool text_beside_calls : {true, false}) {
      for (const bool text_arguments : {false, true}) {
        traits_.text_beside_calls = text_beside_calls;
        traits_.text_arguments = text_arguments;
        if (shows_in_order(render_round(caller_), {"first_call"})) return true;
      }
    }
    traits_ = usual;
    return false;
  }

  void probe_calls() {
    const json::object result = trial_result("aaaaaaaaa");
    traits_.user_after_result = static_cast<bool>(render({question_, caller_, result, question_}));
    json::object both = caller_;
    both["content"] = "a-remark";
    notice_printed_parts(render_round(both));
    both["tool_calls"].get_array().push_back(trial_call("bbbbbbbbb", "second_call"));
    traits_.parallel_calls =
        shows_in_order(render({question_, both, result, trial_result("bbbbbbbbb")}),
                       {"first_call", "second_call"});
  }

  void probe_past_reasoning() {
    json::object thinker = caller_;
    thinker["reasoning"] = "a-thought";
    if (shows_in_order(render_round(thinker), {"a-thought"})) return;
    traits_.reasoning_as_thinking = true;
    traits_.reasoning_as_thinking = shows_in_order(render_round(thinker), {"a-thought"});
    thinker["content"] = "a-remark";
    traits_.reasoning_beside_text = !traits_.reasoning_as_thinking || render_round(thinker);
  }

  std::string prompt_with(json::object kwargs) const {
    const Result<std::string> prompt = render({question_}, std::move(kwargs));
    return prompt ? *prompt : std::string();
  }

  void probe_thinking_controls() {
    traits_.thinking_switch =
        !mentions("enable_thinking") && mentions("thinking") &&
        prompt_with({{"thinking", true}}) != prompt_with({{"thinking", false}});
    if (traits_.harmony) {
      traits_.efforts = {"low", "medium", "high"};
    } else if (mentions("reasoning_effort")) {
      traits_.efforts = known_efforts();
    }
  }

  std::vector<std::string_view> known_efforts() const {
    const auto prompt_at = [&](std::string_view effort) {
      return prompt_with({{"reasoning_effort", effort}, {"enable_thinking", effort != "none"}});
    };
    std::vector<std::string_view> known;
    for (const std::string_view effort : kEfforts) {
      if (!prompt_at(effort).empty()) known.push_back(effort);
    }
    // Some take what they do not know for their greatest effort.
    if (prompt_at("none") == prompt_at("max")) std::erase(known, "none");
    return known;
  }

  std::string_view source_;
  TrialRenderer render_;
  TemplateTraits traits_;
  json::array tools_ = parse_json(kTrialTools)->as_array();
  json::object question_ = says("user", "a-question");
  json::object caller_ = {{"role", "assistant"},
                          {"tool_calls", json::array(1, trial_call("aaaaaaaaa", "first_call"))}};
};

}  // namespace

TemplateTraits probe_template(std::string_view source, bool content_parts, TrialRenderer render) {
  return TemplateProber(source, content_parts, render).run();
}

}  // namespace relight::text
