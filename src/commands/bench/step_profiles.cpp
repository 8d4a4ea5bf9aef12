#include "commands/bench/step_profiles.h"

#include <algorithm>
#include <random>

#include "common/base/clock.h"
#include "common/base/numeric.h"
#include "worker/backend/fixed_blocks.h"
#include "worker/loop/rank_setup.h"

namespace relight::bench {
namespace {

constexpr double kMemoryUtilization = 0.9;

class Stepper {
 public:
  Stepper(backend::Backend& backend, models::Model& model, const StepProfile& profile,
          const backend::BackendConfig& config)
      : backend_(backend),
        model_(model),
        profile_(profile),
        any_token_(0, config.vocabulary - 1),
        lengths_(config.max_sequences),
        blocks_(backend.caches().shape(), config.max_sequences,
                ceil_div(config.max_model_len, config.block_size)) {}

  int32_t blocks() const { return blocks_.count(); }

  // Adds `count` tokens to each of these sequences, and samples one for each.
  Result<ProfiledStep> step(int32_t first_slot, int32_t slots, int32_t count) {
    std::vector<Token> tokens(static_cast<size_t>(slots) * count);
    std::ranges::generate(tokens, [&] { return any_token_(random_); });
    std::vector<backend::SequenceSpan> sequences;
    std::vector<backend::Draw> draws;
    for (int32_t i = 0; i < slots; ++i) {
      const int32_t slot = first_slot + i;
      sequences.push_back(
          {.slot = slot, .first_row = i * count, .count = count, .first_position = lengths_[slot]});
      blocks_.assign(sequences.back());
      draws.push_back({.row = (i + 1) * count - 1, .slot = slot, .params = &greedy_});
      lengths_[slot] += count;
    }

    // As a server does before a request arrives.
    while (count > 1 && backend_.steps().work_ahead()) {
    }
    const Time began = Time::clock::now();
    TRY(backend_.steps().prepare({.tokens = tokens, .sequences = sequences, .draws = draws}));
    backend_.steps().run([&] { model_.forward(); });
    TRY(backend_.steps().collect());
    ProfiledStep step{.tokens = std::ssize(tokens),
                      .seconds = to_seconds(Time::clock::now() - began),
                      .operations = profile_};
    double other = step.seconds;
    for (const OperationProfile& operation : profile_) other -= operation.seconds;
    step.operations.push_back({.name = "other", .seconds = other});
    return step;
  }

 private:
  backend::Backend& backend_;
  models::Model& model_;
  const StepProfile& profile_;
  const SamplingParams greedy_{.temperature = 0};
  std::mt19937 random_;
  std::uniform_int_distribution<Token> any_token_;
  std::vector<int32_t> lengths_;
  backend::FixedBlocks blocks_;
};

Result<ProfiledStep> median_step(std::string_view name, int32_t count,
                                 FunctionRef<Result<ProfiledStep>(int32_t)> step_at) {
  std::vector<ProfiledStep> steps(count);
  for (int32_t i = 0; i < count; ++i) steps[i] = TRY(step_at(i));
  std::ranges::sort(steps, {}, &ProfiledStep::seconds);
  ProfiledStep median = steps[(count - 1) / 2];
  median.name = name;
  return median;
}

Result<void> check(const checkpoint::ModelConfig& model, int32_t length) {
  if (!model.can_generate)
    return configuration_error("This benchmark needs a model that generates.");
  if (length <= model.max_length) return {};
  return configuration_error(
      "--input-len plus twice --num-iters is {}, but the model's context is {} tokens.", length,
      model.max_length);
}

}  // namespace

Result<ProfiledModel> profile_steps(protocol::WorkerConfig config, const StepShapes& shapes,
                                    backend::Device& device) {
  config.max_model_len = shapes.input_length + 2 * shapes.iterations;
  config.max_num_seqs = shapes.batch_size;
  config.max_num_batched_tokens = std::max(shapes.input_length, shapes.batch_size);
  const worker::RankSetup setup =
      TRY(worker::set_up_rank(config, Folder(config.model_folder), {}, device,
                              TRY(device.memory_budget(kMemoryUtilization))));
  TRY(check(setup.model, config.max_model_len));

  LocalVault vault;
  Progress progress;
  StepProfile profile;
  const auto cpu = TRY(device.make_backend(
      setup.backend, {.vault = vault, .progress = progress, .profile = &profile}));
  const auto model = TRY(models::load_model(setup.model, setup.loading, *cpu, vault));
  Stepper stepper(*cpu, *model, profile, setup.backend);
  if (stepper.blocks() * cpu->caches().bytes_per_block() > cpu->usage().bytes_left) {
    return configuration_error("The KV cache would not fit. Lower --batch-size or --input-len.");
  }
  TRY(cpu->caches().attach(stepper.blocks()));

  ProfiledModel profiled{.dtype = setup.backend.dtype};
  profiled.steps.push_back(TRY(median_step("prefill", shapes.batch_size, [&](int32_t slot) {
    return stepper.step(slot, 1, shapes.input_length);
  })));
  profiled.steps.push_back(TRY(
      median_step("decode", shapes.iterations, [&](int32_t) { return stepper.step(0, 1, 1); })));
  profiled.steps.push_back(TRY(median_step(
      "batch", shapes.iterations, [&](int32_t) { return stepper.step(0, shapes.batch_size, 1); })));
  return profiled;
}

}  // namespace relight::bench
