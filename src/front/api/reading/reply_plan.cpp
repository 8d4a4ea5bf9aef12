#include "front/api/reading/reply_plan.h"

#include <algorithm>
#include <utility>

#include "front/api/errors.h"
#include "front/text/grammars/replies.h"
#include "front/text/json_fields.h"
#include "front/text/parsers/markup.h"

namespace relight::api {
namespace {

using text::Guidance;

class ReplyPlanner {
 public:
  ReplyPlanner(const Context& context, Conversation& conversation, engine::Request& request)
      : settings_(context.settings),
        tokenizer_(context.engine.tokenizer()),
        format_(context.engine.model().reply_format),
        conversation_(conversation),
        use_(conversation.tools),
        request_(request) {}

  Result<ParsingPlan> plan() && {
    plan_reasoning();
    TRY(plan_calls());
    TRY(plan_grammar());
    if (reply_.reasoning && !is_scripted_) {
      request_.reasoning = {*reply_.reasoning, conversation_.reasoning_budget};
    }
    const text::ReplyFormat used{.calls = reply_.calls, .reasoning = reply_.reasoning};
    request_.detokenizing.kept_tokens = used.special_tokens(tokenizer_);
    return ParsingPlan{.tokenizer = &tokenizer_,
                       .reply = std::move(reply_),
                       .is_named = use_.choice == ToolUse::Choice::kNamed,
                       .parallel = use_.parallel,
                       .has_reasoning_parser = format_.reasoning.has_value(),
                       .include_reasoning = conversation_.include_reasoning,
                       .needs_content = template_variable("force_nonempty_content") == true,
                       .earlier_calls = count_calls()};
  }

 private:
  const json::value& template_variable(std::string_view name) const {
    const json::object& own = conversation_.chat.template_kwargs;
    return text::field(own.contains(name) ? own : settings_.chat.default_chat_template_kwargs,
                       name);
  }

  bool is_thinking_on(text::Switch thinking) const {
    const json::value& one = template_variable("enable_thinking");
    const json::value& other = template_variable("thinking");
    if (thinking == text::Switch::kNone || one == true || other == true) return true;
    return thinking == text::Switch::kOnByDefault && one != false && other != false;
  }

  void plan_reasoning() {
    reply_.reasoning = format_.reasoning;
    if (!reply_.reasoning) return;
    text::ReasoningFormat& reasoning = *reply_.reasoning;
    if (conversation_.chat.continue_final_message) {
      const std::string last = to_json(conversation_.chat.messages.back());
      const bool is_open =
          last.find(reasoning.start) != last.npos && last.find(reasoning.end) == last.npos;
      reasoning.opening = is_open ? text::Opening::kAlready : text::Opening::kNever;
    } else if (!is_thinking_on(reasoning.thinking)) {
      // Some templates have no such switch, and open the reasoning all the same.
      reasoning.opening = text::Opening::kNever;
    }
  }

  Result<void> plan_calls() {
    using enum ToolUse::Choice;
    if (use_.tools.empty() && use_.choice == kAuto) use_.choice = kNone;
    if (use_.choice == kNone) return {};
    if (use_.tools.empty()) return invalid_request("tool_choice", "'tool_choice' needs 'tools'.");
    reply_.calls = format_.calls;
    reply_.tools = std::move(use_.tools);
    if (use_.choice != kAuto) return plan_forced_calls();
    if (reply_.calls == nullptr || settings_.chat.enable_auto_tool_choice == false) {
      return invalid_request(
          "tool_choice",
          "\"auto\" tool choice requires --enable-auto-tool-choice and "
          "--tool-call-parser to be set. Or set 'tool_choice' to another value.");
    }
    const options::ToolStrictLevel level = settings_.chat.tool_strict_level;
    for (text::Tool& tool : reply_.tools) {
      tool.strict |= level == options::ToolStrictLevel::kParameter;
    }
    if (request_.constraint) {
      if (has_schema()) reply_.guidance = Guidance::kCallsOrAnswer;
    } else if (level != options::ToolStrictLevel::kAuto ||
               std::ranges::any_of(reply_.tools, &text::Tool::strict)) {
      reply_.guidance = Guidance::kTextThenCalls;
    }
    return {};
  }

  Result<void> plan_forced_calls() {
    if (request_.constraint && !has_schema()) {
      return invalid_request("tool_choice", "'tool_choice' cannot force a call while '{}' is set.",
                             request_.constraint->param);
    }
    request_.constraint.reset();  // A reply of calls alone has no content for it to bind.
    const bool is_named = use_.choice == ToolUse::Choice::kNamed;
    if (is_named) {
      std::erase_if(reply_.tools, [&](const text::Tool& tool) { return tool.name != use_.name; });
      use_.parallel = false;
    }
    if (reply_.tools.empty()) {
      return invalid_request("tool_choice", "'tool_choice' names {}, which is not among 'tools'.",
                             quote(use_.name));
    }
    for (text::Tool& tool : reply_.tools) tool.strict = true;
    if (reply_.calls == nullptr) {
      reply_.calls = is_named ? &text::bare_arguments_format() : &text::call_list_format();
    }
    reply_.guidance = Guidance::kCallsOrAnswer;
    return {};
  }

  Result<void> plan_grammar() {
    if (request_.constraint && reply_.guidance == Guidance::kNone && reply_.messages() != nullptr) {
      // The constraint is of the answer, which needs its header; unless it is to be read for
      // calls, or the header is behind us, or is nothing that the model knows.
      is_scripted_ = reply_.calls != nullptr || conversation_.chat.continue_final_message ||
                     !tokenizer_.find(reply_.messages()->body);
      if (!is_scripted_) reply_.guidance = Guidance::kCallsOrAnswer;
    }
    if (reply_.guidance != Guidance::kNone) {
      const text::ReplyRules rules{
          .answer = request_.constraint ? &*request_.constraint : nullptr,
          .parallel = use_.parallel,
          .disable_any_whitespace = settings_.sampling.disable_any_whitespace};
      request_.constraint = TRY(text::reply_constraint(reply_, rules, tokenizer_));
      // A model that has no tokens for messages could open its reasoning, but never end it.
      if (reply_.messages() != nullptr && !tokenizer_.find(reply_.messages()->body)) {
        reply_.reasoning->opening = text::Opening::kNever;
      }
    }
    if (request_.constraint && reply_.reasoning && !grammar_begins_with_implicit_end()) {
      reply_.reasoning->implicit_end = {};
    }
    return {};
  }

  bool grammar_begins_with_implicit_end() const {
    return reply_.guidance != Guidance::kNone && reply_.calls != nullptr &&
           trigger_of(reply_.calls->spellings[0]) == reply_.reasoning->implicit_end;
  }

  bool has_schema() const {
    return request_.constraint->kind == text::Constraint::Kind::kJsonSchema;
  }

  int64_t count_calls() const {
    int64_t calls = 0;
    for (const json::value& message : conversation_.chat.messages) {
      calls += std::ssize(text::array_or_empty(text::field(message, "tool_calls")));
    }
    return calls;
  }

  const options::Settings& settings_;
  const text::Tokenizer& tokenizer_;
  const text::ReplyFormat format_;
  Conversation& conversation_;
  ToolUse& use_;
  engine::Request& request_;
  text::ReplyPlan reply_;
  bool is_scripted_ = false;  // The client's constraint binds every message, headers and all.
};

}  // namespace

Result<ParsingPlan> plan_replies(const Context& context, Conversation& conversation,
                                 engine::Request& request) {
  return ReplyPlanner(context, conversation, request).plan();
}

}  // namespace relight::api
