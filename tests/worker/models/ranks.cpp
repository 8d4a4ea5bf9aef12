#include "tests/worker/models/ranks.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <deque>
#include <fstream>
#include <future>
#include <map>
#include <mutex>
#include <sstream>

#include "common/base/check.h"
#include "common/base/numeric.h"
#include "common/checkpoint/configs/model_config.h"
#include "tests/support/checkpoint_copy.h"
#include "tests/support/results.h"
#include "worker/backend/cpu/cpu_device.h"
#include "worker/models/registry.h"

namespace relight::models {
namespace {

constexpr int32_t kBlockSize = 16;
constexpr int32_t kSequences = 4;

class Mailboxes {
 public:
  void send(int32_t from, int32_t to, std::span<const std::byte> bytes) {
    const std::lock_guard lock(mutex_);
    queues_[{from, to}].emplace_back(bytes.begin(), bytes.end());
    arrived_.notify_all();
  }

  void receive(int32_t from, int32_t to, std::span<std::byte> bytes) {
    std::unique_lock lock(mutex_);
    auto& queue = queues_[{from, to}];
    RELIGHT_CHECK(arrived_.wait_for(lock, std::chrono::minutes(1), [&] { return !queue.empty(); }));
    RELIGHT_CHECK(queue.front().size() == bytes.size());
    std::ranges::copy(queue.front(), bytes.begin());
    queue.pop_front();
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::map<std::pair<int32_t, int32_t>, std::deque<std::vector<std::byte>>> queues_;
};

class ThreadCommunicator final : public backend::Communicator {
 public:
  ThreadCommunicator(Mailboxes& mail, int32_t rank, int32_t width)
      : mail_(mail), rank_(rank), width_(width) {}

  void all_gather(std::span<const std::byte> mine, std::span<std::byte> all) override {
    const int32_t first = rank_ - rank_ % width_;
    for (int32_t i = 0; i < width_; ++i) mail_.send(rank_, first + i, mine);
    for (int32_t i = 0; i < width_; ++i) {
      mail_.receive(first + i, rank_, all.subspan(i * mine.size(), mine.size()));
    }
  }
  void send_to_next_stage(std::span<const std::byte> bytes) override {
    mail_.send(rank_, rank_ + width_, bytes);
  }
  void receive_from_previous_stage(std::span<std::byte> bytes) override {
    mail_.receive(rank_ - width_, rank_, bytes);
  }
  Result<void> status() override { return {}; }

 private:
  Mailboxes& mail_;
  int32_t rank_;
  int32_t width_;
};

}  // namespace

TestRank::TestRank(const Deployment& deployment, int32_t rank, Vault& vault,
                   backend::Communicator* communicator)
    : deployment_(deployment), rank_(rank), services_{vault, progress_, communicator} {}

Result<void> TestRank::load(const Folder& folder) {
  const checkpoint::ModelConfig config = TRY(read_model_config(folder, deployment_.overrides));
  const LoadOptions options{.folder = folder,
                            .dtype = deployment_.dtype,
                            .quantize_to = deployment_.quantize_to,
                            .max_model_len = deployment_.max_model_len,
                            .tensor_rank = rank_ % deployment_.tensor_ranks,
                            .tensor_ranks = deployment_.tensor_ranks,
                            .stage = rank_ / deployment_.tensor_ranks,
                            .stages = deployment_.stages,
                            .view_levels = deployment_.view_levels,
                            .adapter_vault = &services_.vault,
                            .draft = {deployment_.draft, deployment_.draft_folder}};
  device_ = TRY(deployment_.open_device ? deployment_.open_device(rank_)
                                        : backend::open_cpu_device({.cpus = {::sched_getcpu()}}));
  backend_ = TRY(device_->make_backend({.dtype = options.dtype,
                                        .fp8_kv_cache = deployment_.fp8_kv_cache,
                                        .vocabulary = config.vocabulary,
                                        .block_size = kBlockSize,
                                        .max_model_len = options.max_model_len,
                                        .max_sequences = kSequences,
                                        .max_rows = kSequences * options.max_model_len,
                                        .max_loras = kSequences,
                                        .max_lora_rank = kMaxLoraRank,
                                        .takes_views = deployment_.view_levels > 0,
                                        .tensor_rank = options.tensor_rank,
                                        .tensor_ranks = options.tensor_ranks,
                                        .stage = options.stage,
                                        .stages = options.stages,
                                        .memory_budget = 4 * kGiB},
                                       services_));
  model_ = TRY(load_model(config, options, *backend_, services_.vault));
  blocks_.emplace(backend_->caches().shape(), kSequences, options.max_model_len / kBlockSize);
  TRY(backend_->caches().attach(blocks_->count()));
  return {};
}

std::vector<std::vector<float>> TestRank::score(std::span<const Token> tokens,
                                                const std::vector<int32_t>& adapters) {
  const auto count = static_cast<int32_t>(tokens.size());
  const SamplingParams params;
  std::vector<Token> rows;
  std::vector<backend::SequenceSpan> sequences;
  std::vector<backend::Draw> draws;
  for (int32_t slot = 0; slot < adapters.size(); ++slot) {
    rows.insert(rows.end(), tokens.begin(), tokens.end());
    sequences.push_back(
        {.slot = slot, .first_row = slot * count, .count = count, .adapter = adapters[slot]});
    blocks_->assign(sequences.back());
    for (int32_t i = 1; i < count; ++i) {
      draws.push_back({.row = slot * count + i - 1,
                       .slot = slot,
                       .params = &params,
                       .scored_token = tokens[i],
                       .logprobs = 0});
    }
  }
  must(backend_->steps().prepare({.tokens = rows, .sequences = sequences, .draws = draws}));
  backend_->steps().run([&] { model_->forward(); });
  const backend::BatchOutput output = must(backend_->steps().collect());
  std::vector<std::vector<float>> logprobs(adapters.size());
  for (size_t i = 0; i < output.drawn.size(); ++i) {
    logprobs[draws[i].slot].push_back(output.drawn[i].scored.logprob);
  }
  return logprobs;
}

std::vector<float> TestRank::pool(std::span<const Token> tokens, int32_t second_segment) {
  const auto count = static_cast<int32_t>(tokens.size());
  std::vector<Token> rows;
  std::vector<backend::SequenceSpan> sequences;
  for (int32_t slot = 0; slot < 2; ++slot) {
    rows.insert(rows.end(), tokens.begin(), tokens.end());
    sequences.push_back({.slot = slot,
                         .first_row = slot * count,
                         .count = count,
                         .pooled = true,
                         .second_segment = second_segment});
    blocks_->assign(sequences.back());
  }
  must(backend_->steps().prepare({.tokens = rows, .sequences = sequences}));
  backend_->steps().run([&] { model_->forward(); });
  backend::BatchOutput output = must(backend_->steps().collect());
  model_->finish_pooling(sequences, output.embeddings);
  std::vector<float> both;
  for (const std::vector<float>& one : output.embeddings)
    both.insert(both.end(), one.begin(), one.end());
  return both;
}

double pooling_error(const Deployment& deployment) {
  const json::object expected = must(read_json_object(deployment.folder / "expected.json"));
  std::vector<Token> tokens;
  for (const json::value& token : expected.at("prompt").as_array())
    tokens.push_back(token.to_number<Token>());
  const json::value* second = expected.if_contains("second_segment");
  std::vector<float> actual = on_every_rank(deployment, [&](TestRank& rank) {
    return rank.pool(tokens, second != nullptr ? second->to_number<int32_t>() : 0);
  });
  const json::array& wanted = expected.at("output").as_array();
  RELIGHT_CHECK(actual.size() == 2 * wanted.size());
  const checkpoint::ModelConfig config = must(read_model_config(deployment.folder));
  const size_t width = config.pooler.width(config.hidden_size);
  double largest = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (i % width == 0 && config.pooler.activates) {
      apply_function(config.pooler.activation, std::span(actual).subspan(i, width));
    }
    const double error = std::fabs(actual[i] - wanted[i % wanted.size()].to_number<double>());
    largest = std::isnan(error) ? INFINITY : std::max(largest, error);
  }
  return largest;
}

std::vector<std::string> family_fixtures() {
  std::ifstream file(fixture("families.txt"));
  std::vector<std::string> names;
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line.substr(0, line.find('#')));
    for (std::string name; words >> name;) names.push_back(name);
  }
  return names;
}

std::vector<float> on_every_rank(const Deployment& deployment,
                                 const std::function<std::vector<float>(TestRank&)>& work) {
  const int32_t ranks = deployment.tensor_ranks * deployment.stages;
  Mailboxes mail;
  std::vector<std::future<std::vector<float>>> running;
  running.reserve(ranks);
  for (int32_t index = 0; index < ranks; ++index) {
    running.push_back(std::async(std::launch::async, [&, index] {
      LocalVault vault;
      ThreadCommunicator communicator(mail, index, deployment.tensor_ranks);
      TestRank rank(deployment, index, vault, ranks > 1 ? &communicator : nullptr);
      must(rank.load());
      return work(rank);
    }));
  }
  std::vector<std::vector<float>> results;
  results.reserve(ranks);
  for (auto& rank : running) results.push_back(rank.get());
  return results[ranks - deployment.tensor_ranks];
}

}  // namespace relight::models
