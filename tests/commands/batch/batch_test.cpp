#include "commands/batch/batch.h"

#include <gmock/gmock.h>

#include <functional>
#include <future>
#include <sstream>
#include <thread>

#include "common/base/files/file.h"
#include "common/base/logging/log.h"
#include "tests/front/api/fake_engine.h"
#include "tests/support/results.h"
#include "tests/support/temp_folder.h"

namespace relight::batch {
namespace {

using testing::HasSubstr;

std::string request(int id, std::string_view fields = R"("prompt":"Hi")") {
  return fmt::format(
      R"({{"custom_id":"r{}","method":"POST","url":"/v1/completions","body":{{{}}}}})"
      "\n",
      id, fields);
}

std::string requests(int count) {
  std::string lines;
  for (int id = 0; id < count; ++id) lines += request(id);
  return lines;
}

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = 0; (at = text.find(from, at)) != text.npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

class BatchTest : public testing::Test {
 protected:
  BatchTest() {
    log::set_level(log::Level::kWarning);
    settings.model.model = "org/model";
  }

  Result<Tally> run(std::string_view input) {
    folder.write("in.jsonl", input);
    Batch batch = TRY(Batch::open(files, settings));
    TRY(batch.run(engine));
    return batch.tally();
  }

  std::string output() const { return must(read_file(files.output)); }

  std::vector<json::value> results() const {
    std::vector<json::value> values;
    std::istringstream lines(output());
    for (std::string line; std::getline(lines, line);) {
      json::value& value = values.emplace_back(must(parse_json(line)));
      if (value.at("error").is_null()) value.at_pointer("/response/body/created") = 0;
    }
    return values;
  }

  void expect_in_order(int count) const {
    const std::vector<json::value> values = results();
    ASSERT_EQ(values.size(), count);
    for (int id = 0; id < count; ++id) {
      ASSERT_EQ(values[id].at("custom_id").as_string(), fmt::format("r{}", id));
      ASSERT_EQ(values[id].at_pointer("/response/body/choices/0/text"), "Hello");
    }
  }

  TempFolder folder;
  Files files{folder.path() / "in.jsonl", folder.path() / "out.jsonl"};
  options::Settings settings;
  api::FakeEngine engine;
};

TEST_F(BatchTest, ABadLineGetsItsOwnErrorAndTheRestGoOn) {
  settings.http.max_request_bytes = 200;
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{oops\n", "Invalid JSON at byte 1"},
      {"[1]\n", "one JSON object"},
      {"{\"url\":\"/v1/completions\",\"body\":{}}\n", "'custom_id'"},
      {"{\"custom_id\":1,\"url\":\"/v1/load_lora_adapter\",\"body\":{}}\n", "'url'"},
      {"{\"custom_id\":1,\"method\":\"GET\",\"url\":\"/v1/completions\"}\n", "'method'"},
      {"{\"custom_id\":1,\"url\":\"/v1/completions\",\"body\":\"Hi\"}\n", "'body'"},
      {request(1, R"("prompt":"Hi","stream":true)"), "'stream'"},
      {request(1, R"("prompt":"Hi","model":"other")"), "'other' does not exist"},
      {request(1, R"("prompt":"Hi","n":99)"), "n is out of range"},
      {std::string(200'000, 'x') + "\n", "--max-request-bytes"}};
  std::string input = "\n";
  for (const auto& [line, complaint] : cases) input += line;
  const Tally tally = must(run(input + request(7)));

  EXPECT_EQ(tally.failed, cases.size());
  const std::vector<json::value> values = results();
  ASSERT_EQ(values.size(), cases.size() + 1);
  for (size_t i = 0; i < cases.size(); ++i) {
    const std::string message(values[i].at_pointer("/error/message").as_string());
    EXPECT_THAT(message, testing::StartsWith(fmt::format("Line {}: ", i + 2)));
    EXPECT_THAT(message, HasSubstr(cases[i].second));
  }
  EXPECT_EQ(values[7].at_pointer("/response/status_code"), 404);
  EXPECT_EQ(values.back().at_pointer("/response/status_code"), 200);
}

TEST_F(BatchTest, AFileAsPeopleSaveItReadsLikeACleanOne) {
  must(run(requests(3)));
  const std::vector<json::value> clean = results();
  std::filesystem::remove(files.output);
  std::string messy = "\xef\xbb\xbf" + request(0) + "\n \t\n\xef\xbb\xbf" + request(1) + request(2);
  messy.pop_back();
  must(run(replaced(messy, "\n", " \r\n")));
  EXPECT_EQ(results(), clean);
}

TEST_F(BatchTest, CutAnywhereItResumesAndAsksOnlyForWhatIsMissing) {
  const std::string input = request(0) + "bad\n" + request(1);
  must(run(input));
  const std::string whole = output();
  const std::vector<json::value> calm = results();
  const std::optional<int64_t> last_seed = engine.last_request().sampling.seed;
  ASSERT_TRUE(last_seed);

  for (size_t size = 0; size <= whole.size(); ++size) {
    const bool at_edge = size == 0 || whole.substr(size - 1, 2).find('\n') != std::string::npos;
    if (!at_edge && size % 17 != 1) continue;
    SCOPED_TRACE(size);
    folder.write("out.jsonl", whole.substr(0, size));
    const int before = engine.submitted();
    const Tally tally = must(run(input));
    ASSERT_EQ(results(), calm);
    ASSERT_EQ(tally.failed, 1);
    ASSERT_EQ(engine.submitted() - before, (size <= whole.find('\n')) + (size < whole.size()));
    ASSERT_EQ(engine.last_request().sampling.seed, last_seed);
  }
}

// Outputs that are half written exist on users' disks, so these bytes change only with the version.
TEST_F(BatchTest, ResumesTheFormatOfVersion1) {
  folder.write("out.jsonl", R"({"id":"batch_req_v1_b18aa5f0_0_75bb391132030432","error":null})"
                            "\n");
  EXPECT_EQ(must(run(requests(2))).answered, 2);
  EXPECT_EQ(engine.submitted(), 1);
  EXPECT_EQ(must(run(requests(3))).answered, 3) << "It now holds both versions.";

  settings.model.model = "org/other";
  EXPECT_TRUE(fails_with(run(requests(3)), "another model"));
}

TEST_F(BatchTest, ResumesTheFormatOfVersion2) {
  settings.sampling.seed = 7;
  folder.write("out.jsonl",
               R"({"id":"batch_req_v2_5feceb66_bda32525_0_75bb391132030432","error":null})"
               "\n");
  EXPECT_EQ(must(run(requests(2))).answered, 2);
  EXPECT_EQ(engine.submitted(), 1);
}

TEST_F(BatchTest, OnlyFlagsThatChangeAnswersForbidResuming) {
  must(run(requests(2)));
  const std::string cut_short = output().substr(0, output().size() - 9);
  folder.write("out.jsonl", cut_short);
  const options::Settings first = settings;
  const std::vector<std::function<void()>> changes = {
      [&] { settings.model.quantization = "int4"; },
      [&] { settings.model.hf_overrides["rope_theta"] = 5; },
      [&] { settings.model.max_model_len = 100; },
      [&] { settings.memory.fp8_kv_cache = true; },
      [&] { settings.parallel.tensor_parallel_size = 2; },
      [&] { settings.sampling.seed = 1; },
      [&] { settings.sampling.override_generation_config["top_k"] = 1; },
      [&] { settings.chat.chat_template = "Hi"; }};
  for (const auto& change : changes) {
    change();
    EXPECT_TRUE(fails_with(run(requests(2)), "flags that change answers"));
    EXPECT_EQ(output(), cut_short);
    settings = first;
  }
  settings.model.model = "moved/model";
  settings.scheduler.max_num_seqs = 3;
  settings.parallel.data_parallel_size = 2;
  must(run(requests(2)));
  expect_in_order(2);
}

TEST_F(BatchTest, NeverTouchesAnOutputThatIsNotItsOwn) {
  must(run(requests(2)));
  const std::string ours = output();
  const auto refuses = [&](const std::string& held, const std::string& input, const char* reason) {
    folder.write("out.jsonl", held);
    EXPECT_TRUE(fails_with(run(input), reason));
    EXPECT_EQ(output(), held);
  };
  refuses(ours, request(0) + request(1, R"("prompt":"Ho")"), "does not answer the input's line 2");
  refuses(ours, request(1) + request(0), "a different input");
  refuses(ours, request(0), "with more lines");
  refuses(ours.substr(0, ours.size() - 9), request(5) + request(1), "a different input");
  refuses("My notes", requests(2), "is not an output of run-batch");
  refuses(replaced(ours, "_v2_", "_v3_"), requests(2), "another version");
  refuses(ours.substr(0, 70) + "\n", requests(2), "is damaged at line 1");
  refuses(replaced(ours, "_v2_5", "_v2_6"), requests(2), "another model");
  files.output = files.input;
  EXPECT_TRUE(fails_with(run(requests(2)), "the same file"));
}

TEST_F(BatchTest, LinesAddedToTheInputAreAnswered) {
  must(run(requests(2)));
  must(run(requests(5)));
  expect_in_order(5);
  EXPECT_EQ(engine.submitted(), 5);
}

TEST_F(BatchTest, TwoRunsCannotShareAnOutput) {
  folder.write("in.jsonl", requests(1));
  const Batch first = must(Batch::open(files, settings));
  EXPECT_TRUE(fails_with(run(requests(1)), "Another run"));
}

TEST_F(BatchTest, AGivenSeedIsKeptAndOthersDifferByLineAndBySeedFlag) {
  const auto seed_of_last = [&](const std::string& input) {
    std::filesystem::remove(files.output);
    must(run(input));
    return engine.last_request().sampling.seed;
  };
  EXPECT_EQ(seed_of_last(request(0, R"("prompt":"Hi","seed":5)")), 5);
  const std::optional<int64_t> first = seed_of_last(requests(1));
  EXPECT_EQ(seed_of_last(request(0, R"("prompt":"Hi","seed":-1)")), first);
  EXPECT_NE(seed_of_last(request(0) + request(0)), first);
  settings.sampling.seed = 1;
  EXPECT_NE(seed_of_last(requests(1)), first);
}

TEST_F(BatchTest, AFullQueueDelaysARequestAndDoesNotFailIt) {
  engine.set_script({.refusal = make_error(ErrorKind::kOverloaded, "Full."),
                     .refuses = [](int count) { return count > 3 && count <= 20; }});
  EXPECT_EQ(must(run(requests(20))).failed, 0);
  expect_in_order(20);
  EXPECT_EQ(engine.submitted(), 37);
}

TEST_F(BatchTest, ARequestThatNeverFitsTheQueueFails) {
  engine.set_script({.refusal = make_error(ErrorKind::kOverloaded, "Full.")});
  EXPECT_EQ(must(run(requests(5))).failed, 5);
}

TEST_F(BatchTest, AFailedEngineLeavesItsRequestsForTheNextRun) {
  engine.set_script({.refusal = make_error(ErrorKind::kUnavailable, "Gone."),
                     .refuses = [](int count) { return count > 2; }});
  engine.set_health({.state = engine::State::kFailed});
  EXPECT_TRUE(fails_with(run(requests(5)), "to resume"));
  expect_in_order(2);

  engine.set_script({});
  must(run(requests(5)));
  expect_in_order(5);
}

TEST_F(BatchTest, ReadsNoFurtherAheadThanItsWindow) {
  settings.scheduler.max_num_seqs = 2;
  engine.set_script({.stalls = true});
  std::future<Result<Tally>> tally =
      std::async(std::launch::async, [&] { return run(requests(50)); });
  while (engine.submitted() < 4) std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_EQ(engine.submitted(), 4);

  engine.set_health({.state = engine::State::kFailed});
  engine.last_mailbox()->put(make_error(ErrorKind::kUnavailable, "Gone."));
  EXPECT_FALSE(tally.get());
}

}  // namespace
}  // namespace relight::batch
