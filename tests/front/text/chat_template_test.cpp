#include "front/text/chat_template.h"

#include "common/base/files/file.h"
#include "front/text/json_fields.h"
#include "front/text/templates/jinja.h"
#include "tests/front/text/fixtures.h"
#include "tests/support/temp_folder.h"

namespace relight::text {
namespace {

namespace fs = std::filesystem;

Chat chat_from(const json::value& body) {
  Chat chat{.messages = array_or_empty(field(body, "messages")),
            .tools = array_or_empty(field(body, "tools")),
            .documents = array_or_empty(field(body, "documents")),
            .add_generation_prompt = bool_or(field(body, "add_generation_prompt"), true),
            .continue_final_message = bool_or(field(body, "continue_final_message"), false)};
  if (const auto* kwargs = field(body, "chat_template_kwargs").if_object()) {
    chat.template_kwargs = *kwargs;
  }
  return chat;
}

Chat chat_of(std::string_view messages = R"([{"role": "user", "content": "Hi"}])") {
  return {.messages = must(parse_json(messages)).as_array()};
}

class ChatTemplateTest : public testing::Test {
 protected:
  Result<ChatTemplate> load(const ChatTemplateOptions& options = {}) const {
    return ChatTemplate::load(folder_.path(), tokenizer_, options);
  }
  Result<std::string> render(const std::string& source, const Chat& chat = chat_of()) const {
    return must(load({.path_or_source = source})).render(chat);
  }
  const TempFolder& folder() const { return folder_; }

 private:
  Tokenizer tokenizer_ = fixture_tokenizer();
  TempFolder folder_;
};

TEST_F(ChatTemplateTest, ToolsAreListedAsKimisOwnCodeListsThem) {
  const ChatTemplate kimi = must(load({.path_or_source = "{{ tools_ts_str or tools | tojson }}"}));
  const json::value cases =
      must(parse_for_template(must(read_file(kFixtures / "typescript_tools.json"))));
  for (const json::value& each : cases.as_array()) {
    Chat chat = chat_of();
    chat.tools = each.at("tools").as_array();
    EXPECT_EQ(must(kimi.render(chat)), string_or_empty(each.at("listed")));
  }
}

TEST_F(ChatTemplateTest, PublishedTemplatesRenderAsInVllm) {
  const json::object chats = must(read_json_object(kFixtures / "chats.json"));
  int compared = 0;
  for (fs::path path : fs::directory_iterator(kFixtures / "templates")) {
    if (path.extension() != ".jinja") continue;
    const Result<ChatTemplate> loaded = load({.path_or_source = path.string()});
    EXPECT_TRUE(loaded) << path << loaded.error().message;
    if (!loaded) continue;
    for (const auto& [name, expected] : must(read_json_object(path.replace_extension(".json")))) {
      const Result<std::string> text = loaded->render(chat_from(chats.at(name)));
      SCOPED_TRACE(path.stem().string() + ": " + std::string(name));
      if (expected.is_null()) {
        EXPECT_TRUE(fails_with(text, "refuses these messages"));
      } else {
        EXPECT_EQ(text ? *text : text.error().message, std::string(expected.as_string()));
      }
      ++compared;
    }
  }
  EXPECT_GE(compared, 50);
}

TEST_F(ChatTemplateTest, ValuesPrintAsInPython) {
  EXPECT_EQ(must(render(R"({{ {'a': [none, true, 1.0, 1e-7], 'b': "it's\n"} }})")),
            R"({'a': [None, True, 1.0, 1e-07], 'b': "it's\n"})");
  EXPECT_EQ(must(render("{{ {'b': '<é>', 'a': [1, none]} | tojson }}")),
            R"({"b": "<é>", "a": [1, null]})");
  EXPECT_EQ(must(render("{{ {'b': '🚀', 'a': 1} | tojson(ensure_ascii=true, sort_keys=true, "
                        "separators=[',', ':']) }}")),
            R"({"a":1,"b":"\ud83d\ude80"})");
  EXPECT_EQ(must(render("{{ {'a': [], 'b': [1]} | tojson(indent=1) }}")),
            "{\n \"a\": [],\n \"b\": [\n  1\n ]\n}");
  EXPECT_EQ(must(render("{{ tools is iterable }} {{ absent | length }} {{ eos_token }}")),
            "False 0 </s>");
  EXPECT_EQ(must(render("{{ ['a', none] | upper }} {{ ['b'] | trim }} {{ 'xcx' | trim('x') }}")),
            "['A', NONE] ['b'] c");
  EXPECT_GE(std::stoi(must(render("{{ strftime_now('%Y') }}"))), 2024);
  EXPECT_EQ(must(render("a {%- generation %}\nb\n  {% endgeneration -%} c")), "ab\nc");
}

TEST_F(ChatTemplateTest, FindsTheModelsTemplatesInOrderOfPrecedence) {
  EXPECT_TRUE(fails_with(must(load()).render(chat_of()), "--chat-template"));
  Chat with_tools = chat_of();
  with_tools.tools.emplace_back("a tool");

  folder().write("tokenizer_config.json", R"({"chat_template": [
      {"name": "default", "template": "plain"}, {"name": "tool_use", "template": "tools"}]})");
  EXPECT_EQ(must(must(load()).render(chat_of())), "plain");
  EXPECT_EQ(must(must(load()).render(with_tools)), "tools");
  EXPECT_EQ(must(render("tool_use")), "tools");
  EXPECT_EQ(must(render("{{ 1 }}", with_tools)), "1");

  folder().write("chat_template.json", R"({"chat_template": "processor"})");
  EXPECT_EQ(must(load()).source(), "processor");

  folder().write("chat_template.jinja", "\xef\xbb\xbf{% if true %}\r\na\r\nb{% endif %}\r\n");
  folder().write("additional_chat_templates/tool_use.jinja", "more");
  EXPECT_EQ(must(must(load()).render(chat_of())), "a\nb");
  EXPECT_EQ(must(must(load()).render(with_tools)), "more");
}

TEST_F(ChatTemplateTest, ABadFlagStopsStartUpButABadModelTemplateOnlyRefusesChats) {
  EXPECT_TRUE(fails_with(load({.path_or_source = "absent.jinja"}), "absent.jinja"));
  EXPECT_TRUE(fails_with(load({.path_or_source = "\n{% if %}"}), "line 2"));
  folder().write("chat_template.jinja", "{% if %}");
  EXPECT_TRUE(fails_with(must(load()).render(chat_of()), "does not compile"));
}

TEST_F(ChatTemplateTest, AChatsOwnSettingsWin) {
  const ChatTemplate loaded =
      must(load({.path_or_source = "{{ a }}{{ b }}", .default_kwargs = {{"a", 1}, {"b", 2}}}));
  Chat chat = chat_of();
  chat.template_kwargs["b"] = 3;
  EXPECT_EQ(must(loaded.render(chat)), "13");
  chat.template_source = "{{ b }}{{ a }}";
  EXPECT_EQ(must(loaded.render(chat)), "31");
  chat.template_source = "{{";
  EXPECT_EQ(loaded.render(chat).error().param, "chat_template");
}

TEST_F(ChatTemplateTest, TheContentFormatCanBeForced) {
  const ChatTemplate loaded = must(load(
      {.path_or_source = "{{ messages[0].content }}", .content_format = ContentFormat::kOpenAi}));
  EXPECT_EQ(must(loaded.render(chat_of())), "[{'type': 'text', 'text': 'Hi'}]");
}

TEST_F(ChatTemplateTest, BadMessagesAreRefusedByPlace) {
  for (const char* bad : {
           R"(3)",
           R"({"content": "x"})",
           R"({"role": "user", "content": 3})",
           R"({"role": "user", "content": [{"type": "image_url"}]})",
           R"({"role": "user", "content": [{"type": "text"}]})",
           R"({"role": "assistant", "tool_calls": [3]})",
           R"({"role": "assistant", "tool_calls": {}})",
       }) {
    const Chat chat = chat_of(fmt::format(R"([{{"role": "user"}}, {}])", bad));
    EXPECT_TRUE(fails_with(render("{{ 1 }}", chat), "messages[1]")) << bad;
  }
  EXPECT_TRUE(fails_with(render("{{ 1 }}", chat_of("[]")), "must not be empty"));
  EXPECT_TRUE(
      fails_with(render("{{ raise_exception('Roles must alternate') }}"), "must alternate"));
}

constexpr std::string_view kEachTurn =
    "{% for m in messages %}{{ check(m, loop) }}<{{ m.role }}>{{ m.content }}"
    "{% for c in m.tool_calls %}{{ c.function.name }}(){% endfor %}{% endfor %}";

// A template that writes each turn, and refuses one for which `fault` holds.
std::string refusing(std::string_view fault) {
  return "{% macro check(m, at) %}{% if " + std::string(fault) +
         " %}{{ raise_exception('no') }}{% endif %}{% endmacro %}" + std::string(kEachTurn);
}

Chat translated(std::string_view messages) {
  Chat chat = chat_of(messages);
  chat.translated = true;
  return chat;
}

TEST_F(ChatTemplateTest, ALateSystemTurnJoinsTheTurnBeforeItIfItCannotStay) {
  const char* messages =
      R"([{"role": "developer", "content": "A"}, {"role": "system", "content": "B"},
      {"role": "user", "content": "C"}, {"role": "system", "content": "D"},
      {"role": "assistant", "content": "E"}, {"role": "system", "content": "F"}])";
  EXPECT_EQ(must(render(refusing("false"), translated(messages))),
            "<system>A\n\nB<user>C<system>D<assistant>E<system>F");
  const std::string system_first = refusing("m.role == 'system' and not at.first");
  EXPECT_EQ(must(render(system_first, translated(messages))),
            "<system>A\n\nB<user>C\n\n<system-reminder>\nD\n</system-reminder><assistant>E"
            "<user><system-reminder>\nF\n</system-reminder>");
  EXPECT_EQ(must(render(system_first, chat_of(messages))),
            "<system>A\n\nB\n\nD\n\nF<user>C<assistant>E");
  EXPECT_FALSE(render(system_first, chat_of(R"([{"role": "user"}, {"role": "system"}])")));
}

TEST_F(ChatTemplateTest, TranslatedTurnsAreMergedWhereRolesMustAlternate) {
  const std::string source = refusing(
      "m.role == 'system' or m.role == 'user' and not at.first and at.previtem.role != "
      "'assistant'");
  EXPECT_EQ(must(render(source, translated(R"([{"role": "system", "content": "A"},
      {"role": "user", "content": "B"}, {"role": "user", "content": "C"},
      {"role": "assistant", "content": "D"}, {"role": "assistant", "tool_calls": [{"function": {"name": "f"}}]},
      {"role": "tool", "content": "E"}, {"role": "user", "content": "F"}])"))),
            "<user>A\n\nB\n\nC<assistant>Df()<tool>E\n\nF");
}

TEST_F(ChatTemplateTest, CallsAreSplitWhereATurnHoldsOnlyOne) {
  EXPECT_EQ(must(render(refusing("m.tool_calls | length > 1"), chat_of(R"([{"role": "assistant",
      "content": "A", "tool_calls": [{"id": "1", "function": {"name": "f"}}, {"id": "2", "function": {"name": "g"}}]},
      {"role": "tool", "tool_call_id": "2", "content": "G"}, {"role": "tool", "tool_call_id": "1", "content": "F"}])"))),
            "<assistant>Af()<tool>F<assistant>g()<tool>G");
}

TEST_F(ChatTemplateTest, TextIsSplitFromCallsWhereItWouldHideThem) {
  const std::string source =
      "{% for m in messages %}[{{ m.content or '' }}"
      "{{ m.tool_calls[0].function.name if m.content is none }}]{% endfor %}";
  EXPECT_EQ(must(render(source, chat_of(R"([{"role": "assistant", "content": "A",
      "tool_calls": [{"function": {"name": "f"}}]}])"))),
            "[A][f]");
}

TEST_F(ChatTemplateTest, ArgumentsKeepTheTextOfTheirNumbers) {
  const std::string arguments =
      R"({"a": [250000000000000000000000000000000000000001, -0, 1.50, 1E400], "b": "1.0", "c": 0.9238795325112867})";
  Chat chat = chat_of(R"([{"role": "assistant", "tool_calls": [{"function": {"name": "f"}}]}])");
  chat.messages[0].at_pointer("/tool_calls/0/function").as_object()["arguments"] = arguments;
  const auto shown_by = [&](std::string_view expression) {
    return must(
        render("{% for m in messages %}{% for c in m.tool_calls %}{{ c.function.name }}"
               "{% set a = c.function.arguments %}{{ " +
                   std::string(expression) + " }}{% endfor %}{% endfor %}",
               chat));
  };
  EXPECT_EQ(shown_by("a | tojson"), "f" + arguments);
  EXPECT_EQ(shown_by("'' + a"), "f" + arguments);
  EXPECT_EQ(shown_by("[a.c is number, a.c is string, a.c is mapping, a.c]"),
            "f[True, False, False, 0.9238795325112867]");
}

TEST_F(ChatTemplateTest, ADeferredToolIsShownOnceWhereItIsFirstReferredTo) {
  Chat chat = chat_of(R"([{"role": "tool", "content": [{"type": "tool_reference", "name": "g"},
                                                      {"type": "tool_reference", "name": "g"}]}])");
  chat.tools = must(parse_json(R"([{"function": {"name": "f"}},
                                   {"function": {"name": "g", "defer_loading": true}}])"))
                   .as_array();
  EXPECT_EQ(
      must(render("{{ tools | map(attribute='function.name') | join }} {{ messages[0].content }}",
                  chat)),
      "f {\"name\":\"g\"}\ng");
}

TEST_F(ChatTemplateTest, ThinkingIsSteeredInTheTemplatesOwnTerms) {
  Chat chat = chat_of();
  chat.template_kwargs = {{"enable_thinking", true}};
  EXPECT_EQ(must(render("{{ thinking }}", chat)), "True");

  const std::string source =
      "{% if reasoning_effort | default('low') not in ['none', 'low', 'xhigh'] %}"
      "{{ raise_exception('no') }}{% endif %}{{ reasoning_effort }}";
  for (const auto& [asked, given] :
       {std::pair{"none", "none"}, {"minimal", "low"}, {"high", "xhigh"}}) {
    chat.template_kwargs = {{"reasoning_effort", asked}};
    chat.translated = true;
    EXPECT_EQ(must(render(source, chat)), given);
  }
  chat.translated = false;
  EXPECT_FALSE(render(source, chat));
}

TEST_F(ChatTemplateTest, ClaudeCodesBillingHeaderIsLeftOut) {
  EXPECT_EQ(must(render("{{ messages[0].content }}", chat_of(R"([{"role": "system", "content": [
      "x-anthropic-billing-header: 1", "x-anthropic-billing-header: 2\nRules"]}])"))),
            "Rules");
}

TEST_F(ChatTemplateTest, TimeAndOutputAreBounded) {
  const std::string loops = "{% for a in range(99999) %}{% for b in range(99999) %}";
  Chat chat = chat_of();
  chat.template_source = loops + "{% endfor %}{% endfor %}";
  EXPECT_TRUE(fails_with(must(load()).render(chat), "too many steps"));
  chat.template_source = loops + std::string(100, 'x') + "{% endfor %}{% endfor %}";
  EXPECT_TRUE(fails_with(must(load()).render(chat), "too long"));
  chat.template_source = "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}";
  EXPECT_TRUE(fails_with(must(load()).render(chat), "recursion"));
}

}  // namespace
}  // namespace relight::text
