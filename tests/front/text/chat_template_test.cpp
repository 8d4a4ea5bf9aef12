#include "front/text/chat_template.h"

#include "front/text/json_fields.h"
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
