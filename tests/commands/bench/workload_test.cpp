#include "commands/bench/workload.h"

#include <gmock/gmock.h>

#include <set>

#include "tests/support/results.h"
#include "tests/support/temp_folder.h"

namespace relight::bench {
namespace {

using testing::ElementsAre;
using testing::Field;

text::Tokenizer tokenizer(const std::string& name = "byte_level") {
  return must(text::Tokenizer::load(Folder("tests/front/text/fixtures/tokenizers/" + name)));
}

auto has_prompt(const std::string& prompt) { return Field(&Task::prompt, prompt); }

TEST(Workloads, RandomPromptsHaveExactlyTheirLengthAndShareOnlyTheirPrefix) {
  for (const char* name : {"byte_level", "llama2", "phi3", "qwen2_plain", "bert_plain"}) {
    SCOPED_TRACE(name);
    const std::vector<Task> tasks = must(
        make_workload({.prompts = 20, .input_length = 50, .output_length = 7, .prefix_length = 16},
                      tokenizer(name)));
    std::set<std::string> distinct;
    for (const Task& task : tasks) {
      ASSERT_EQ(task.tokens.size(), 66);
      EXPECT_EQ(task.output_length, 7);
      EXPECT_TRUE(
          std::equal(task.tokens.begin(), task.tokens.begin() + 15, tasks[0].tokens.begin()));
      distinct.insert(task.prompt);
    }
    EXPECT_EQ(distinct.size(), 20);
  }
}

TEST(Workloads, LengthsCoverTheirRangeAndTheSeedDecidesAll) {
  WorkloadSettings settings{
      .prompts = 100, .input_length = 8, .output_length = 4, .range_ratio = 0.5};
  const std::vector<Task> tasks = must(make_workload(settings, tokenizer()));
  std::set<int32_t> lengths;
  for (const Task& task : tasks) lengths.insert(task.output_length);
  EXPECT_THAT(lengths, ElementsAre(2, 3, 4, 5, 6));

  EXPECT_EQ(must(make_workload(settings, tokenizer())), tasks);
  settings.seed = 1;
  EXPECT_NE(must(make_workload(settings, tokenizer())), tasks);
}

TEST(Workloads, PrefixesAreRepeatedEvenly) {
  std::map<std::vector<Token>, int> uses;
  for (const Task& task : must(make_workload({.dataset = Dataset::kPrefixRepetition,
                                              .prompts = 12,
                                              .input_length = 4,
                                              .prefix_length = 16,
                                              .prefixes = 3},
                                             tokenizer()))) {
    ++uses[{task.tokens.begin(), task.tokens.begin() + 15}];
  }
  EXPECT_THAT(uses,
              testing::AllOf(testing::SizeIs(3), testing::Each(testing::Pair(testing::_, 4))));
}

TEST(Workloads, ShareGptKeepsExchangesOfAUsualSize) {
  const auto conversation = [](const std::string& question, const std::string& answer) {
    return fmt::format(R"({{"conversations": [{{"value": "{}"}}, {{"value": "{}"}}]}})", question,
                       answer);
  };
  const std::string usual = "one two three four five";
  std::string endless;
  for (int i = 0; i < 1100; ++i) endless += " 7";
  const TempFolder folder;
  const std::string path = folder.write(
      "sharegpt.json", fmt::format(R"([{}, {}, {}, {}, {{"conversations": []}}, 7])",
                                   conversation("a", usual), conversation(usual + "!", "a"),
                                   conversation(endless, usual), conversation(usual, usual)));

  const std::vector<Task> tasks = must(make_workload({.path = path, .prompts = 2}, tokenizer()));
  EXPECT_THAT(tasks, ElementsAre(has_prompt(usual), has_prompt(usual)));
  EXPECT_EQ(tasks[0].output_length, tasks[0].tokens.size());
}

TEST(Workloads, ACustomFileReadsAsEditorsSaveIt) {
  const TempFolder folder;
  const std::string path =
      folder.write("a.jsonl", "\xEF\xBB\xBF{\"prompt\": \"a\"}\r\n \r\n{\"prompt\": \"b\"}");
  EXPECT_THAT(must(make_workload(
                  {.dataset = Dataset::kCustom, .path = path, .prompts = 3, .shuffle = false},
                  tokenizer())),
              ElementsAre(has_prompt("a"), has_prompt("b"), has_prompt("a")));
}

TEST(Workloads, MistakesAreNamed) {
  const TempFolder folder;
  const std::string lines = folder.write("a.jsonl", "{\"prompt\": \"a\"}\n\n{\"text\": \"b\"}\n");
  const std::vector<std::pair<WorkloadSettings, std::string>> cases = {
      {{.dataset = Dataset::kCustom, .path = lines}, "Line 3 of"},
      {{.path = lines}, "--dataset-name custom"},
      {{.path = folder.write("empty.json", "[]")}, "no usable prompt"},
      {{.path = folder.path() / "absent.json"}, "absent.json"},
      {{.dataset = Dataset::kShareGpt}, "needs --dataset-path"},
      {{.dataset = Dataset::kRandom, .path = lines}, "--dataset-path needs"},
      {{.path = lines, .input_length = 5}, "brings its own prompts"}};
  for (const auto& [settings, message] : cases) {
    EXPECT_TRUE(fails_with(make_workload(settings, tokenizer()), message));
  }
}

}  // namespace
}  // namespace relight::bench
