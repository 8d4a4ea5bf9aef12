// POST /v1/chat/completions

#include "front/api/handlers.h"
#include "front/api/openai/choices_writer.h"
#include "front/api/reading/conversation.h"

namespace relight::api {
namespace {

using PieceKind = text::ReplyPiece::Kind;

struct ChatOptions {
  std::string role;
  std::string echoed;  // Starts each choice's content.
  bool prompt_text = false;
};

// The pieces of a whole message, or of one delta, sorted into OpenAI's members.
struct Message {
  struct Call {
    int32_t index = 0;
    std::string name;  // Empty if an earlier delta opened the call.
    std::string arguments;
  };

  Message(const text::ReplyPieces& pieces, int32_t earlier_calls) {
    for (const text::ReplyPiece& piece : pieces) {
      if (piece.kind == PieceKind::kReasoning) reasoning += piece.text;
      if (piece.kind == PieceKind::kContent) content += piece.text;
      if (piece.kind == PieceKind::kCallName) calls.push_back({earlier_calls++, piece.text});
      if (piece.kind != PieceKind::kCallArguments) continue;
      if (calls.empty()) calls.push_back({earlier_calls - 1});
      calls.back().arguments += piece.text;
    }
  }

  bool is_only_content() const { return reasoning.empty() && calls.empty(); }

  std::string reasoning;
  std::string content;
  std::vector<Call> calls;
};

class ChatWriter final : public ChoicesWriter {
 public:
  ChatWriter(const Context& context, std::string id, std::string model,
             const ChoiceOptions& options, ChatOptions chat, ParsingPlan plan)
      : ChoicesWriter(context, {.whole = "chat.completion", .chunk = "chat.completion.chunk"},
                      std::move(id), std::move(model), options),
        chat_(std::move(chat)),
        plan_(std::move(plan)) {
    if (plan_.has_reasoning_parser) reasoning_tokens_ = 0;
  }

  void begin(engine::Accepted accepted) override {
    plan_.adapt_to(accepted.prompts.at(0));
    choices_.resize(accepted.choices);
    ChoicesWriter::begin(std::move(accepted));
  }

  Response whole(std::span<const engine::Delta> choices) override {
    Array list;
    for (const engine::Delta& choice : choices) {
      const Message parsed = parse(choice);
      const std::string content = chat_.echoed + parsed.content;
      Object message;
      message.add("role", chat_.role)
          .add("content",
               parsed.is_only_content() ? std::string_view(content) : unless_empty(content))
          .add("refusal", nullptr)
          .add("tool_calls", write_calls(parsed, /*indexed=*/false))
          .add("reasoning", unless_empty(parsed.reasoning))
          .add("reasoning_content", unless_empty(parsed.reasoning));
      list.add(write_choice(choice, "message", message));
    }
    Object reply = whole_with(list);
    std::optional<Array> scores;
    if (options().prompt_logprobs) {
      scores = prompt_logprobs(choices.front().prompt_scores, names().tokenizer);
    }
    add_prompt(reply.add("prompt_logprobs", scores));
    return {.body = reply.take()};
  }

  void open(std::string& out) override {
    for (int32_t index = 0; index < std::ssize(choices_); ++index) {
      Object choice;
      choice.add("index", index)
          .add("delta", Object().add("role", chat_.role).add("content", chat_.echoed))
          .add("logprobs", nullptr)
          .add("finish_reason", nullptr);
      Object chunk = chunk_with(choice);
      if (index == 0) add_prompt(chunk);
      append_event(out, chunk.text());
    }
  }

  void add(std::string& out, std::span<const engine::Delta> deltas) override {
    for (const engine::Delta& delta : deltas) {
      const Message parsed = parse(delta);
      const bool has_news = !parsed.content.empty() || !parsed.is_only_content() || delta.finish;
      if (!has_news && !options().logprobs && !options().token_ids) continue;
      Object change;
      if (!parsed.reasoning.empty()) {
        change.add("reasoning", parsed.reasoning).add("reasoning_content", parsed.reasoning);
      }
      if (!parsed.content.empty() || parsed.is_only_content())
        change.add("content", parsed.content);
      if (!parsed.calls.empty()) change.add("tool_calls", write_calls(parsed, /*indexed=*/true));
      append_event(out, chunk_with(write_choice(delta, "delta", change)).text());
    }
  }

 private:
  // A parser is made at its choice's first delta, so waiting choices cost nothing.
  struct Choice {
    std::optional<ChoiceParser> parser;
    bool called_tools = false;
  };

  Message parse(const engine::Delta& delta) {
    count(delta);
    Choice& choice = choices_.at(delta.index);
    ChoiceParser& parser = choice.parser ? *choice.parser : choice.parser.emplace(plan_);
    const int32_t earlier_calls = parser.calls();
    const int64_t earlier_reasoning = parser.reasoning_tokens();
    Message message(parser.parse(delta), earlier_calls);
    if (reasoning_tokens_) *reasoning_tokens_ += parser.reasoning_tokens() - earlier_reasoning;
    // OpenAI finishes a named call with "stop".
    choice.called_tools = parser.calls() > 0 && !plan_.is_named;
    if (delta.finish) choice.parser.reset();
    return message;
  }

  Array write_calls(const Message& message, bool indexed) const {
    Array list;
    for (const Message::Call& call : message.calls) {
      Object entry;
      Object function;
      if (indexed) entry.add("index", call.index);
      if (!call.name.empty()) {
        entry.add("id", plan_.new_call_id("chatcmpl-tool-", call.name, call.index))
            .add("type", "function");
        function.add("name", call.name);
      }
      list.add(entry.add("function", function.add("arguments", call.arguments)));
    }
    return list;
  }

  Object write_choice(const engine::Delta& delta, std::string_view key, const Object& message) {
    std::optional<Object> logprobs;
    if (options().logprobs) logprobs.emplace().add("content", chat_logprobs(delta.tokens, names()));
    Object choice;
    choice.add("index", delta.index).add(key, message).add("logprobs", logprobs);
    add_ending(choice, delta, choices_.at(delta.index).called_tools);
    return choice;
  }

  void add_prompt(Object& reply) const {
    const engine::EncodedPrompt& prompt = prompt_of(0);
    reply.add("prompt_token_ids",
              options().token_ids ? std::optional(prompt.tokens) : std::nullopt);
    if (chat_.prompt_text) reply.add("prompt_text", prompt.text);
  }

  std::optional<int64_t> reasoning_tokens() const override { return reasoning_tokens_; }

  ChatOptions chat_;
  ParsingPlan plan_;
  std::vector<Choice> choices_;
  std::optional<int64_t> reasoning_tokens_;
};

void read_logprobs(Fields& body, engine::Request& request) {
  const bool wanted = body.get("logprobs", false);
  const auto top = body.get<int64_t>("top_logprobs", 0);
  if (top != 0 && !wanted) body.fail("top_logprobs", "needs 'logprobs' to be true");
  if (wanted) request.sampling.logprobs = top;
  request.names.logprobs = "top_logprobs";
}

void read_reasoning(const Context& context, Conversation& conversation) {
  Fields& body = context.body;
  conversation.include_reasoning = body.get("include_reasoning", true);
  conversation.read_effort(body, "reasoning_effort", context.settings.chat);
  conversation.read_reasoning_budget(context);
}

std::string read_function_name(Fields& tool_choice) {
  tool_choice.one_of("type", {"function"});
  std::string name;
  tool_choice.require("function");
  tool_choice.with("function",
                   [&](Fields& function) { name = function.require<std::string>("name"); });
  return name;
}

std::string text_of(const json::value* content) {
  if (content == nullptr) return {};
  if (content->is_string()) return std::string(content->get_string());
  if (content->is_object()) return text_of(content->get_object().if_contains("text"));
  std::string text;
  if (const json::array* parts = content->if_array()) {
    for (const json::value& part : *parts) text += (text.empty() ? "" : "\n") + text_of(&part);
  }
  return text;
}

// A reply that continues the last message has that message's role, and may echo it.
void choose_speaker(const Context& context, const text::Chat& chat, bool echo,
                    ChatOptions& options) {
  const json::object& last = chat.messages.back().as_object();
  const std::string_view last_role = last.at("role").as_string();
  options.role = chat.add_generation_prompt ? context.settings.reply.response_role : last_role;
  if (echo && options.role == last_role) options.echoed = text_of(last.if_contains("content"));
}

}  // namespace

Result<Answer> create_chat_completion(const Context& context) {
  Fields& body = context.body;
  engine::Request request = read_request(context, "chatcmpl-");
  request.names.prompt = "messages";
  Conversation conversation = read_openai_conversation(context);
  read_tool_choice(body, conversation.tools,
                   [](Fields& named) { return read_function_name(named); });
  read_reasoning(context, conversation);
  read_sampling(body, request);
  read_max_tokens(body, "max_tokens", request);
  read_max_tokens(body, "max_completion_tokens", request);
  read_logprobs(body, request);
  const ChoiceOptions options = read_choice_options(context, request);
  ChatOptions chat{.prompt_text = body.get("return_prompt_text", false)};
  TRY(body.check());

  std::string model = TRY(resolve_model(context.engine, request.model));
  choose_speaker(context, conversation.chat, options.echo, chat);
  ParsingPlan plan = TRY(prepare(context, std::move(conversation), request));
  auto writer = std::make_unique<ChatWriter>(context, request.id, std::move(model), options,
                                             std::move(chat), std::move(plan));
  return submit(context, std::move(request), std::move(writer), {.repeats_prompt = options.echo});
}

}  // namespace relight::api
