#include <gmock/gmock.h>
#include <unistd.h>

#include <set>

#include "common/options/parse.h"
#include "common/options/table/table.h"
#include "common/options/words.h"
#include "tests/support/results.h"
#include "tests/support/temp_folder.h"

namespace relight::options {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using Words = std::vector<std::string>;

class Options : public testing::Test {
 protected:
  void SetUp() override { clear_variables(); }
  void TearDown() override { clear_variables(); }

  static void clear_variables() {
    Words names;
    for (char** entry = environ; *entry != nullptr; ++entry) {
      const std::string_view name = split(*entry, '=')[0];
      if (name.starts_with("VLLM_") || name.starts_with("OTEL_") || name.starts_with("RELIGHT_")) {
        names.emplace_back(name);
      }
    }
    for (const std::string& name : names) ::unsetenv(name.c_str());
  }

  // Splits `line` at spaces.
  static Result<std::optional<Settings>> try_parse(std::string_view line) {
    const std::vector<std::string_view> words = split(line, ' ');
    return parse_settings(serve_command(), Words(words.begin(), words.end()));
  }
  static Settings parse(std::string_view line) { return *must(try_parse(line)); }

  static Result<Settings> from_keywords(std::string_view keywords) {
    return settings_from_keywords(must(parse_json(keywords)).as_object());
  }

  std::string config(std::string_view yaml) const {
    return "--config " + folder_.write("serve.yaml", yaml).string();
  }

  TempFolder folder_;
};

TEST_F(Options, DefaultsAreVllms) {
  const Settings settings = parse("org/model");
  EXPECT_EQ(settings.model.model, "org/model");
  EXPECT_EQ(settings.http.port, 8000);
  EXPECT_EQ(settings.sampling.max_logprobs, 20);
  EXPECT_EQ(settings.model.max_model_len, std::nullopt);
  EXPECT_TRUE(settings.memory.enable_prefix_caching);
  EXPECT_FALSE(settings.logs.log_requests);
}

TEST_F(Options, EverySpellingOfAValueAgrees) {
  for (const char* line :
       {"m --max-model-len 2048", "m --max-model-len=2048", "m --max_model_len 2K",
        "--max-model 2.048k m", "--model m --max-model-len 1 --max-model-len 2048"}) {
    EXPECT_EQ(parse(line).model.max_model_len, 2048) << line;
  }
  EXPECT_EQ(parse("m --max-model-len 9 --max-model-len None").model.max_model_len, std::nullopt);
  EXPECT_EQ(parse("m --max-model-len -1").model.max_model_len, kUnlimited);
  EXPECT_EQ(parse("m --max-model-len auto").model.max_model_len, kUnlimited);
  EXPECT_EQ(parse("m -tp 2").parallel.tensor_parallel_size, 2);
  EXPECT_EQ(parse("m --dtype half").model.dtype, "float16");
  EXPECT_EQ(parse("m --hang-timeout 0.25").recovery.hang_timeout, 250ms);
  EXPECT_EQ(parse("m --kv-cache-memory-bytes 8G").memory.kv_cache_memory_bytes, int64_t{8} << 30);
}

TEST_F(Options, EverySpellingOfASwitchAgrees) {
  for (const char* off : {"--no-enable-prefix-caching", "--disable-prefix-caching",
                          "--enable-prefix-caching False", "--enable_prefix_caching=0"}) {
    EXPECT_FALSE(parse(fmt::format("m {}", off)).memory.enable_prefix_caching) << off;
  }
  EXPECT_TRUE(parse("m --no-disable-prefix-caching").memory.enable_prefix_caching);
  EXPECT_FALSE(parse("m --disable-log-requests").logs.log_requests);
  EXPECT_TRUE(parse("--enforce-eager m").model.enforce_eager);
}

TEST_F(Options, ListsAndObjects) {
  const Settings settings =
      parse(R"(m --served-model-name a b --allowed-origins ["x","y"] --enable-lora )"
            R"(--lora-modules one=/1 {"name":"two","path":"/2"} --inject-fault crash-on-token=1 )"
            R"(--inject-fault hang-on-token=2 --hf-overrides {"a":1} --hf-overrides.b.c true )"
            R"(--hf-overrides.d+ p,q --rope-theta 0.5e6)");
  EXPECT_EQ(settings.model.served_model_names, (Words{"a", "b"}));
  EXPECT_EQ(settings.http.allowed_origins, (Words{"x", "y"}));
  EXPECT_EQ(settings.lora.modules, (std::vector<LoraModule>{{"one", "/1"}, {"two", "/2"}}));
  EXPECT_EQ(settings.recovery.injected_faults, (Words{"crash-on-token=1", "hang-on-token=2"}));
  EXPECT_EQ(json::value(settings.model.hf_overrides),
            must(parse_json(R"({"a":1,"b":{"c":true},"d":["p","q"],"rope_theta":500000.0})")));
}

TEST_F(Options, OldAndNewSpeculationFlagsAgree) {
  for (const char* line :
       {R"(m -sc {"method":"ngram","num_speculative_tokens":3,"prompt_lookup_max":4})",
        "m --speculative-model [ngram] --num-speculative-tokens 3 --ngram-prompt-lookup-max 4"}) {
    const SpeculationSettings speculation = parse(line).speculation;
    EXPECT_EQ(speculation.num_speculative_tokens, 3);
    EXPECT_EQ(speculation.prompt_lookup_min, 4);
    EXPECT_EQ(speculation.prompt_lookup_max, 4);
  }
}

TEST_F(Options, DraftsAreNamedInOldAndNewWays) {
  for (const char* line :
       {R"(m -sc {"model":"d","num_speculative_tokens":3,"quantization":"int8"})",
        "m --speculative-model d --num-speculative-tokens 3 --speculative-model-quantization "
        "int8"}) {
    const SpeculationSettings speculation = parse(line).speculation;
    EXPECT_EQ(speculation.model, "d");
    EXPECT_EQ(speculation.num_speculative_tokens, 3);
    EXPECT_EQ(speculation.quantization, "int8");
  }
  const SpeculationSettings mtp =
      parse("m -sc.method qwen3_next_mtp -sc.num_speculative_tokens_per_batch_size [[1,4,2]]")
          .speculation;
  EXPECT_EQ(mtp.method, DraftMethod::kMtp);
  EXPECT_EQ(mtp.num_speculative_tokens, 1);
  EXPECT_EQ(mtp.per_batch_size, (std::vector<DraftsForBatch>{{1, 4, 2}}));
}

TEST_F(Options, SpeculationThatRelightLacksIsRefusedByName) {
  for (const auto& [config, complaint] :
       {std::pair(R"({"method": "dflash", "model": "d"})", "not 'dflash'"),
        {R"({"method": "eagle3"})", "needs a `model`"},
        {R"({"method": "mtp", "model": "d"})", "takes no `model`"},
        {R"({"method": "ngram"})", "a number of tokens"},
        {R"({"method": "mtp", "parallel_drafting": true})", "parallel_drafting"},
        {R"({"method": "mtp", "num_speculative_tokens_per_batch_size": [[4, 1]]})", "triples"}}) {
    const std::string keywords =
        fmt::format(R"({{"model": "m", "speculative_config": {}}})", config);
    EXPECT_TRUE(fails_with(from_keywords(keywords), complaint));
  }
}

TEST_F(Options, CommandLineBeatsFileBeatsEnvironment) {
  ::setenv("VLLM_API_KEY", "environment", 1);
  EXPECT_EQ(parse("m").http.api_keys, Words{"environment"});
  const std::string file = config("model: m\napi-key: file\n");
  EXPECT_EQ(parse(file).http.api_keys, Words{"file"});
  EXPECT_EQ(parse("--api-key line " + file).http.api_keys, Words{"line"});
  EXPECT_EQ(parse("other " + file).model.model, "other");
}

TEST_F(Options, ReadsVllmsVariables) {
  ::setenv("VLLM_CPU_KVCACHE_SPACE", "2", 1);
  ::setenv("VLLM_CPU_OMP_THREADS_BIND", "0-2|8,9", 1);
  const Settings settings = parse("m");
  EXPECT_EQ(settings.memory.cpu_kv_cache_bytes, int64_t{2} << 30);
  EXPECT_EQ(settings.parallel.cpus, (std::vector{0, 1, 2, 8, 9}));
  ::setenv("VLLM_CPU_OMP_THREADS_BIND", "3-1", 1);
  EXPECT_TRUE(fails_with(try_parse("m"), "VLLM_CPU_OMP_THREADS_BIND must be a list"));
}

TEST_F(Options, YamlKeepsTextAsWrittenAndTypesNestedValues) {
  const Settings settings = parse(config(R"(
model: m  # A comment.
api_key: 007
revision: 1.10
served-model-name: [no, "2"]
enable-prefix-caching: false
hf-overrides:
  layers: 2
  name: "2"
)"));
  EXPECT_EQ(settings.http.api_keys, Words{"007"});
  EXPECT_EQ(settings.model.revision, "1.10");
  EXPECT_EQ(settings.model.served_model_names, (Words{"no", "2"}));
  EXPECT_FALSE(settings.memory.enable_prefix_caching);
  EXPECT_EQ(to_json(settings.model.hf_overrides), R"({"layers":2,"name":"2"})");
}

// The expected values are those of PyYAML 6.
TEST_F(Options, NestedYamlReadsAsPyYamlReadsIt) {
  const Settings settings = parse("m " + config(R"(
hf-overrides:
  booleans: [no, Off, YES, True, oN, y, "no", !!str no]
  integers: [1_000, -0x1F, 010, 0b11, 1:30, +7, 0, 089, 1:60, _1, 0o7]
  reals: [1.5, 1., .5, -1_0.0e+2, 1:30.5, 1e6, 1.0e6, -.5, 1.2.3]
  nulls: [~, null, None]
  on: &base {a: 1, b: 2}
  merged: {b: 3, <<: [*base, {a: 4, c: 5}]}
)"));
  EXPECT_EQ(json::value(settings.model.hf_overrides), must(parse_json(R"({
    "booleans": [false, false, true, true, "oN", "y", "no", "no"],
    "integers": [1000, -31, 8, 3, 90, 7, 0, "089", "1:60", "_1", "0o7"],
    "reals": [1.5, 1.0, 0.5, -1000.0, 90.5, "1e6", "1.0e6", "-.5", "1.2.3"],
    "nulls": [null, null, "None"],
    "true": {"a": 1, "b": 2}, "merged": {"b": 3, "a": 1, "c": 5}})")));
}

TEST_F(Options, AFlagInYamlHasYamlsNumbersAndBooleans) {
  const Settings settings = parse("m " + config(R"(
<<: {seed: 0x10}
max-model-len: 8_192
hang-timeout: 1:30
default-chat-template-kwargs.enable_thinking: no
)"));
  EXPECT_EQ(settings.sampling.seed, 16);
  EXPECT_EQ(settings.model.max_model_len, 8192);
  EXPECT_EQ(settings.recovery.hang_timeout, 90s);
  EXPECT_EQ(to_json(settings.chat.default_chat_template_kwargs), R"({"enable_thinking":false})");
}

TEST_F(Options, FilesSavedOnWindowsReadLikeCleanOnes) {
  const std::string jinja = folder_.write("chat.jinja", "\xEF\xBB\xBF{{ a }}\r\n{{ b }}");
  const Settings settings =
      parse(config("\xEF\xBB\xBFmodel: m\r\n\r\nport: 81\r\nchat-template: " + jinja + "\r\n"));
  EXPECT_EQ(settings.model.model, "m");
  EXPECT_EQ(settings.http.port, 81);
  EXPECT_EQ(settings.chat.chat_template, "{{ a }}\n{{ b }}");
  EXPECT_EQ(parse("m " + config("# Old line ends.\rport: 82\r")).http.port, 82);
}

TEST_F(Options, BadFilesAreNamed) {
  for (const auto& [yaml, complaint] : std::vector<std::pair<std::string, std::string>>{
           {"port: [1\n", "serve.yaml as YAML"},
           {"- port\n", "must hold lines such as"},
           {"prot: 1\n", "serve.yaml. Did you mean --port?"},
           {"port: high\n", "serve.yaml must be a whole number"},
           {"config: other.yaml\n", "may not name another config file"},
           {"port: 1\n---\nseed: 2\n", "more than one document"},
           {"&loop {<<: *loop}\n", "too deeply nested"},
           {"hf-overrides: &loop {a: *loop}\n", "too large or too deeply nested"}}) {
    EXPECT_TRUE(fails_with(try_parse("m " + config(yaml)), complaint)) << yaml;
  }
  EXPECT_TRUE(fails_with(try_parse("m --config absent.yaml"), "absent.yaml"));
}

TEST_F(Options, MistakesAreNamed) {
  for (const auto& [line, complaint] : std::vector<std::pair<std::string, std::string>>{
           {"", "Name a model"},
           {"m extra", "'extra' belongs to no flag"},
           {"m --max-modle-len 1", "Did you mean --max-model-len?"},
           {"m --max-num 1", "spell it out"},
           {"m --port", "--port needs a value"},
           {"m --port 65536", "from 0 to 65535, not '65536'"},
           {"m --max-num-seqs 1.5", "--max-num-seqs must be a whole number"},
           {"m --max-num-seqs 3g", "--max-num-seqs must be a whole number from 1 to"},
           {"m --max-num-seqs nan", "--max-num-seqs must be a whole number"},
           {"m --hang-timeout nan", "--hang-timeout must be a number"},
           {"m --gpu-memory-utilization 90", "above 0 and at most 1"},
           {"m --dtype int8", "--dtype must be auto, bfloat16"},
           {"m --hf-overrides {", "must be a JSON object"},
           {"m --port.x 1", "takes no dotted keys"},
           {"m -sc.methd ngram", "Did you mean method?"},
           {"m -sc.method eagle", "ngram, draft_model, mtp or eagle3, not 'eagle'"},
           {"m --spec-tokens 2", "needs a method"},
           {"m --inject-fault melt=1", "crash-on-token"},
           {"m --chat-template absent.jinja", "absent.jinja"},
           {"m --lora-modules a=b", "needs --enable-lora"},
           {"m --enable-lora --lora-modules a=b a=c", "names 'a' twice"},
           {"m --ssl-keyfile k", "needs --ssl-certfile"},
           {"m --nnodes 2", "RELIGHT_CLUSTER_SECRET"}}) {
    EXPECT_TRUE(fails_with(try_parse(line), complaint)) << line;
  }
}

TEST_F(Options, AFlagWithNoEffectSaysSoOnce) {
  testing::internal::CaptureStderr();
  parse("m --cpu-offload-gb 4 --cpu-offload-gb 8 -O3");
  const std::string logged = testing::internal::GetCapturedStderr();
  EXPECT_THAT(logged, HasSubstr("--cpu-offload-gb has no effect here."));
  EXPECT_THAT(logged, HasSubstr("-O has no effect here."));
  EXPECT_EQ(split(logged, '\n').size(), 2);
}

TEST_F(Options, AFlagThatWouldChangeResultsStopsStartUpUnlessItAsksForNothing) {
  EXPECT_TRUE(fails_with(try_parse("m --enable-prompt-adapter"), "is not supported"));
  EXPECT_TRUE(fails_with(try_parse("m -pcp 2"), "-pcp is not supported"));
  EXPECT_TRUE(fails_with(try_parse("m --load-format gguf"), "--load-format must be"));
  EXPECT_TRUE(try_parse("m --no-enable-prompt-adapter -pcp 1 --load-format safetensors"));
}

TEST_F(Options, AFlagForAFeatureThatIsOffStopsNothing) {
  const std::string flags = "m --lora-target-modules o_proj --calculate-kv-scales";
  EXPECT_TRUE(try_parse(flags));
  EXPECT_TRUE(fails_with(try_parse(flags + " --enable-lora"), "--lora-target-modules is not"));
  EXPECT_TRUE(fails_with(try_parse(flags + " --kv-cache-dtype fp8"), "--calculate-kv-scales is"));
  EXPECT_TRUE(try_parse("m -dp 2 -dpl 2 -dpa 10.0.0.1 -sc.moe_backend triton"));
  EXPECT_TRUE(fails_with(try_parse("m -dp 4 -dpl 2"), "--data-parallel-size-local must be 4"));
}

TEST_F(Options, OneMessageNamesEveryRefusedFlag) {
  const auto refusal = try_parse("m --unheard-of 1 2 --grpc --port high -sc.a 1 -sc.b 2 " +
                                 config("prot: 1\nmiddleware: x\n"));
  for (const char* name :
       {"--unheard-of", "--grpc", "--port must", "'a'", "'b'", "--prot", "middleware in"}) {
    EXPECT_TRUE(fails_with(refusal, name));
  }
  EXPECT_FALSE(fails_with(refusal, "belongs to no flag"));
}

TEST_F(Options, KeywordsAreFlags) {
  ::setenv("VLLM_API_KEY", "environment", 1);
  const Settings settings = must(from_keywords(R"({
    "model": "m", "max_model_len": 512, "gpu_memory_utilization": 0.5, "api_key": null,
    "enable_prefix_caching": false, "speculative_config": {"method": "ngram",
    "num_speculative_tokens": 2}})"));
  EXPECT_EQ(settings.model.max_model_len, 512);
  EXPECT_EQ(settings.memory.gpu_memory_utilization, 0.5);
  EXPECT_EQ(settings.http.api_keys, Words{"environment"});
  EXPECT_FALSE(settings.memory.enable_prefix_caching);
  EXPECT_EQ(settings.speculation.num_speculative_tokens, 2);
  EXPECT_TRUE(fails_with(from_keywords(R"({"model": "m", "sed": 1})"), "Did you mean --seed?"));
}

TEST_F(Options, NoTwoRowsShareAName) {
  Draft draft;
  std::set<std::string_view> names;
  for (const auto& groups : {engine_flags(draft), server_flags(draft), vllm_only_flags(draft)}) {
    for (const FlagGroup& group : groups) {
      for (const Flag& flag : group.flags) {
        for (const std::string_view name : split(flag.names, ' ')) {
          EXPECT_TRUE(names.insert(name).second) << name;
        }
      }
    }
  }
}

}  // namespace
}  // namespace relight::options
