#include "commands/cli/talk.h"

#include <unistd.h>

#include <cstdio>
#include <iostream>
#include <optional>

#include "common/base/logging/log.h"
#include "common/client/openai.h"
#include "common/options/bindings.h"

namespace relight::cli {
namespace {

// Output from a model must not be able to drive the terminal.
void print_as_text(std::string_view text) {
  std::string shown(text);
  if (::isatty(STDOUT_FILENO) != 0) {
    std::erase_if(shown, [](unsigned char byte) {
      return (byte < 0x20 && byte != '\n' && byte != '\t') || byte == 0x7f;
    });
  }
  std::fwrite(shown.data(), 1, shown.size(), stdout);
  std::fflush(stdout);
}

// What the two commands share.
class Session {
 public:
  using Turn = std::function<Result<void>(const std::string&)>;

  options::FlagGroup flags() {
    using options::integer;
    using options::text;
    return {
        "Flags",
        {
            {"--url", text(endpoint_.url, "URL"), "The server's OpenAI-compatible API."},
            {"--model-name", text(model_, "NAME"), "By default, the first that the server lists."},
            {"--api-key $OPENAI_API_KEY", text(endpoint_.api_key, "KEY"),
             "The server's key, if it has one."},
            {"--max-tokens", integer(max_tokens_, 1), "The most tokens in a reply."},
            {"--quick -q", text(quick_), "Sends only this, and exits."},
        }};
  }

  Result<int> run(const Turn& turn) {
    if (model_.empty()) model_ = TRY(first_model(client_, endpoint_));
    if (!quick_.empty()) {
      TRY(turn(quick_));
      return 0;
    }
    const bool interactive = ::isatty(STDIN_FILENO) != 0;
    if (interactive) print_as_text(fmt::format("Using {}. Ctrl-D ends.\n", model_));
    while (const std::optional<std::string> line = read_line(interactive)) {
      if (line->empty()) continue;
      const Result<void> outcome = turn(*line);
      if (!outcome && !interactive) return outcome.error();
      if (!outcome) log::error("{}", outcome.error().message);
    }
    return 0;
  }

  // Prints the text at each of `pointers` in every chunk, and returns that of the last.
  Result<std::string> ask(std::string_view path, json::object body,
                          const std::vector<std::string_view>& pointers) {
    body["model"] = model_;
    body["stream"] = true;
    if (max_tokens_) body["max_tokens"] = *max_tokens_;
    std::string reply;
    Result<void> outcome;
    const auto on_chunk = [&](const json::value& chunk) {
      for (const std::string_view pointer : pointers)
        print_as_text(client::text_at(chunk, pointer));
      reply += client::text_at(chunk, pointers.back());
    };
    start_stream(client_, endpoint_.post(path, body), on_chunk,
                 [&](const Result<void>& end) { outcome = end; });
    while (client_.open_count() > 0) client_.poll(std::chrono::seconds(1));
    if (outcome || !reply.empty()) print_as_text("\n");
    TRY(outcome);
    return reply;
  }

 private:
  static std::optional<std::string> read_line(bool interactive) {
    if (interactive) print_as_text("> ");
    std::string line;
    if (!std::getline(std::cin, line)) {
      if (interactive) print_as_text("\n");
      return std::nullopt;
    }
    if (line.ends_with('\r')) line.pop_back();
    return line;
  }

  client::Client client_;
  client::Endpoint endpoint_{.url = "http://localhost:8000/v1"};
  std::string model_;
  std::optional<int32_t> max_tokens_;
  std::string quick_;
};

json::object message(std::string_view role, std::string_view content) {
  return {{"role", role}, {"content", content}};
}

}  // namespace

Result<int> run_chat(options::Arguments arguments) {
  Session session;
  std::string system_prompt;
  options::Syntax syntax{.usage = "relight chat [FLAGS]",
                         .summary = "Chats with a running server, one message a line.",
                         .groups = {session.flags()}};
  syntax.groups[0].flags.push_back(
      {"--system-prompt", options::text(system_prompt), "The conversation's first message."});
  if (!TRY(options::parse_command_line(syntax, arguments))) return 0;

  json::array history;
  if (!system_prompt.empty()) history.push_back(message("system", system_prompt));
  return session.run([&](const std::string& line) -> Result<void> {
    json::array messages = history;
    messages.push_back(message("user", line));
    json::object body;
    body["messages"] = messages;
    const std::string reply =
        TRY(session.ask("/chat/completions", std::move(body),
                        {"/choices/0/delta/reasoning", "/choices/0/delta/content"}));
    messages.push_back(message("assistant", reply));
    history = std::move(messages);
    return {};
  });
}

Result<int> run_complete(options::Arguments arguments) {
  Session session;
  const options::Syntax syntax{.usage = "relight complete [FLAGS]",
                               .summary = "Has a running server continue each line of text.",
                               .groups = {session.flags()}};
  if (!TRY(options::parse_command_line(syntax, arguments))) return 0;
  return session.run([&](const std::string& line) -> Result<void> {
    json::object body;
    body["prompt"] = line;
    TRY(session.ask("/completions", std::move(body), {"/choices/0/text"}));
    return {};
  });
}

}  // namespace relight::cli
