#pragma once

// Runs a checkpoint on the CPU back end, with a thread for each rank.

#include <array>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "worker/backend/device.h"
#include "worker/backend/fixed_blocks.h"
#include "worker/models/model.h"

namespace relight::models {

struct Deployment {
  std::filesystem::path folder;
  int32_t tensor_ranks = 1;
  int32_t stages = 1;
  DType dtype = DType::kF32;
  Encoding quantize_to = Encoding::kFloat;
  bool fp8_kv_cache = false;
  int32_t max_model_len = 64;
  std::string overrides;
  DraftMethod draft = DraftMethod::kNone;
  std::filesystem::path draft_folder;
  // The CPU, if empty.
  std::function<Result<std::unique_ptr<backend::Device>>(int32_t rank)> open_device;
  int32_t view_levels = 0;  // 0 for a model that is given no views.
};

// One rank's back end and model. All the ranks of a group must make the same calls.
class TestRank {
 public:
  static constexpr int32_t kMaxLoraRank = 8;

  TestRank(const Deployment& deployment, int32_t rank, Vault& vault,
           backend::Communicator* communicator = nullptr);

  Result<void> load() { return load(deployment_.folder); }
  Result<void> load(const Folder& folder);
  backend::FixedBlocks& blocks() { return *blocks_; }
  Model& model() { return *model_; }
  backend::Backend& backend() { return *backend_; }
  int32_t rank() const { return rank_; }
  backend::Communicator* communicator() { return services_.host_communicator; }

  // The logprobs of each token but the first, for a copy of `tokens` under each adapter, all in one
  // batch. Empty on the ranks that do not sample.
  std::vector<std::vector<float>> score(std::span<const Token> tokens,
                                        const std::vector<int32_t>& adapters = {0});
  // What the model's head gives for two copies of `tokens`, or nothing on the ranks that do not
  // pool.
  std::vector<float> pool(std::span<const Token> tokens, int32_t second_segment);

 private:
  Deployment deployment_;
  int32_t rank_;
  alignas(4096) Progress progress_;
  backend::BackendServices services_;
  std::unique_ptr<backend::Device> device_;
  std::unique_ptr<backend::Backend> backend_;
  std::unique_ptr<Model> model_;
  std::optional<backend::FixedBlocks> blocks_;
};

// Every checkpoint that tests/fixtures/families.txt names.
std::vector<std::string> family_fixtures();

// The checkpoints of tests/fixtures/make/retrieval.py.
inline constexpr std::array kPoolingFixtures = {
    "bert-reranker", "xlm-roberta-reranker",  "modernbert-reranker",      "qwen3-reranker",
    "bert-tagger",   "distilbert-classifier", "modernbert-classifier",    "qwen3-classifier",
    "mpnet",         "embeddinggemma",        "qwen3-embedding-templated"};

// The largest error in the output of one of those, for the prompt of its expected.json.
double pooling_error(const Deployment& deployment);

// Loads every rank, calls `work` on each, and returns what the sampling rank's call does.
std::vector<float> on_every_rank(const Deployment& deployment,
                                 const std::function<std::vector<float>(TestRank&)>& work);

}  // namespace relight::models
