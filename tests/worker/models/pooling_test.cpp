// Embedders, classifiers and rerankers, against the libraries that wrote them.

#include <gtest/gtest.h>

#include "common/checkpoint/configs/model_config.h"
#include "tests/support/checkpoint_copy.h"
#include "tests/worker/models/ranks.h"
#include "worker/models/registry.h"

namespace relight::models {
namespace {

TEST(Pooling, MatchesSentenceTransformersInEveryLayout) {
  for (const char* name : kPoolingFixtures) {
    EXPECT_LT(pooling_error({fixture(name)}), 5e-5) << name;
    EXPECT_LT(pooling_error({fixture(name), 2, 2}), 5e-5) << name;
    EXPECT_LT(pooling_error({.folder = fixture(name), .dtype = DType::kF16}), 5e-3) << name;
  }
}

TEST(Pooling, AReplacementReadsNoHeadFromTheCheckpoint) {
  const CheckpointCopy copy("embeddinggemma");
  const std::vector<Token> tokens = {5, 6, 7};
  LocalVault vault;
  const auto serve = [&] {
    TestRank rank({copy.path()}, 0, vault);
    must(rank.load());
    return rank.pool(tokens, 0);
  };
  const std::vector<float> first = serve();
  const std::string file = "2_Dense/model.safetensors";
  auto [header, data] = split_safetensors(must(read_file(copy.path() / file)));
  copy.write(file, safetensors_file(header, std::string(data.size(), '\0')));
  EXPECT_EQ(serve(), first);
}

TEST(Pooling, AHeadThatDoesNotFitItsConfigIsRefused) {
  const auto load = [](const char* name, const char* overrides) {
    LocalVault vault;
    return TestRank({.folder = fixture(name), .overrides = overrides}, 0, vault).load();
  };
  EXPECT_TRUE(
      fails_with(load("distilbert-classifier", R"({"num_labels": 2})"), "has the shape [3]"));
  EXPECT_TRUE(fails_with(load("qwen3", R"({"architectures": ["Qwen3ForSequenceClassification"]})"),
                         "score.weight"));
  EXPECT_TRUE(fails_with(load("qwen3", R"({"classifier_from_token": ["a"]})"), "method"));
  EXPECT_TRUE(
      fails_with(load("qwen3", R"({"is_original_qwen3_reranker": true})"), "the token for no"));
  EXPECT_TRUE(fails_with(
      load("bert-tagger", R"({"sentence_transformers": {"activation_fn": "my.Own"}})"), "my.Own"));
}

TEST(Pooling, WhatAFolderSaysAndRelightCannotDoIsRefused) {
  const auto refuses = [](const char* file, const char* changes, const char* reason) {
    const CheckpointCopy copy("mpnet");
    copy.edit(file, changes);
    return fails_with(read_model_config(copy.path()), reason);
  };
  EXPECT_TRUE(
      refuses("1_Pooling/config.json", R"({"pooling_mode": "mean"})", "before it gives 32"));
  EXPECT_TRUE(
      refuses("2_Dense/config.json", R"({"activation_function": "torch.nn.Mish"})", "Mish"));
  EXPECT_TRUE(refuses("2_Dense/config.json", R"({"module_input_name": "token_embeddings"})",
                      "module_input_name"));
  EXPECT_TRUE(refuses("sentence_bert_config.json", R"({"query_length": 32})", "query_length"));
  EXPECT_TRUE(refuses("config_sentence_transformers.json", R"({"default_prompt_name": "none"})",
                      "no such prompt"));

  const CheckpointCopy copy("mpnet");
  std::filesystem::remove(copy.path() / "2_Dense/model.safetensors");
  EXPECT_TRUE(fails_with(read_model_config(copy.path()), "only as safetensors"));
  copy.write("modules.json", R"([{"type": "sentence_transformers.models.Router"}])");
  EXPECT_TRUE(fails_with(read_model_config(copy.path()), "Router"));
}

}  // namespace
}  // namespace relight::models
