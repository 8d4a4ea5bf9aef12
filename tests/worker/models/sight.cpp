#include "tests/worker/models/sight.h"

#include <sched.h>

#include <algorithm>
#include <cmath>

#include "common/base/numeric.h"
#include "tests/support/checkpoint_copy.h"
#include "worker/backend/cpu/cpu_device.h"
#include "worker/models/registry.h"

namespace relight::models {
namespace {

json::object sight_of(const Deployment& deployment) {
  return must(read_json_object(deployment.folder / "expected.json"));
}

template <typename T>
std::vector<T> listed(const json::object& expected, std::string_view key) {
  std::vector<T> values;
  for (const json::value& item : expected.at(key).as_array()) values.push_back(item.to_number<T>());
  return values;
}

// Of the reply. The prompt is one step, and the reply but for its last token another.
std::vector<float> score_reply(TestRank& rank, const std::vector<Token>& prompt,
                               const std::vector<Token>& reply, const backend::ViewSpan& view) {
  std::vector<float> logprobs;
  const SamplingParams params;
  const auto run = [&](int32_t first, std::span<const Token> tokens, std::span<const Token> next) {
    const auto count = static_cast<int32_t>(tokens.size());
    backend::SequenceSpan span{.count = count, .first_position = first, .views = {&view, 1}};
    rank.blocks().assign(span);
    std::vector<backend::Draw> draws;
    for (auto row = static_cast<int32_t>(count - next.size()); row < count; ++row) {
      draws.push_back(
          {.row = row, .params = &params, .scored_token = next[draws.size()], .logprobs = 0});
    }
    backend::StepRunner& steps = rank.backend().steps();
    must(steps.prepare(
        {.tokens = tokens, .sequences = {&span, 1}, .draws = draws, .allow_graphs = first > 0}));
    steps.run([&] { rank.model().forward(); });
    for (const backend::Drawn& drawn : must(steps.collect()).drawn)
      logprobs.push_back(drawn.scored.logprob);
  };
  run(0, prompt, std::span(reply).first(1));
  run(static_cast<int32_t>(prompt.size()), std::span(reply).first(reply.size() - 1),
      std::span(reply).subspan(1));
  return logprobs;
}

}  // namespace

TestTower::TestTower(const Deployment& deployment, Vault& vault)
    : device_(must(deployment.open_device
                       ? deployment.open_device(0)
                       : backend::open_cpu_device({.cpus = {::sched_getcpu()}}))) {
  const json::object expected = sight_of(deployment);
  const auto of_view = [&](const char* key) {
    return expected.at("view").at(key).to_number<int32_t>();
  };
  place_ = {of_view("first"), of_view("columns"), of_view("rows")};
  const TowerOptions options{.folder = deployment.folder,
                             .decoder = {.dtype = deployment.dtype, .memory_budget = 4 * kGiB},
                             .most_tokens = place_.tokens(),
                             .scales = listed<float>(expected, "scales"),
                             .offsets = listed<float>(expected, "offsets")};
  tower_ = must(
      load_tower(must(read_model_config(deployment.folder)), options, *device_, vault, progress_));
}

std::shared_ptr<Sight> TestTower::look(int32_t stages, int shade) {
  const int32_t side = tower_->shape().pixels_per_token();
  std::vector<uint8_t> pixels;
  for (int32_t y = 0; y < place_.rows * side; ++y) {
    for (int32_t x = 0; x < place_.columns * side; ++x) {
      for (int32_t colour = 0; colour < 3; ++colour) {
        pixels.push_back(static_cast<uint8_t>(7 * x + 13 * y + 50 * colour + x * y + shade));
      }
    }
  }
  auto sight = std::make_shared<Sight>(Sight{.columns = place_.columns, .rows = place_.rows});
  must(tower_->advance(sight, stages, pixels));
  return sight;
}

double seeing_error(Deployment deployment) {
  LocalVault vault;
  TestTower tower(deployment, vault);
  const TowerShape& shape = tower->shape();
  const std::shared_ptr<Sight> sight = tower.look(shape.stages);
  const backend::ViewSpan view{tower.place(), tower.place().first, sight->embeddings.data()};

  const json::object expected = sight_of(deployment);
  std::vector<Token> prompt = listed<Token>(expected, "prompt");
  if (shape.filler != kNoToken)
    std::fill_n(&prompt[view.place.first], view.place.tokens(), shape.filler);
  deployment.max_model_len = 192;
  deployment.view_levels = shape.levels;
  const std::vector<float> actual = on_every_rank(deployment, [&](TestRank& rank) {
    return score_reply(rank, prompt, listed<Token>(expected, "reply"), view);
  });

  double largest = 0;
  const std::vector<double> wanted = listed<double>(expected, "logprobs");
  for (size_t i = 0; i < wanted.size(); ++i) {
    const double error = std::fabs(actual.at(i) - wanted[i]);
    largest = std::isnan(error) ? INFINITY : std::max(largest, error);
  }
  return largest;
}

}  // namespace relight::models
