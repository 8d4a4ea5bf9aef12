#include "worker/backend/gpu/gpu_backend.h"

#include <array>
#include <optional>

#include "common/base/check.h"
#include "worker/backend/gpu/operations/experts.h"
#include "worker/backend/gpu/operations/paged_attention.h"
#include "worker/backend/gpu/operations/pictures.h"
#include "worker/backend/gpu/operations/recurrent.h"
#include "worker/backend/gpu/operations/row_passes.h"
#include "worker/backend/gpu/operations/sampler.h"
#include "worker/backend/gpu/storage/kv_cache.h"

namespace relight::backend::gpu {
namespace {

// What one of the two steps in flight will be read from.
struct Flight {
  DrawPlan draws;
  DrawOutput output;
  bool sampled = false;
  PinnedBuffer embeddings;
  std::vector<PooledSpan> embedding_rows;  // Those of each sequence, in `embeddings`.
  int32_t embedding_width = 0;
  std::unique_ptr<Mark> finished;
};

using HeadCall = std::optional<std::pair<Activations, Head>>;

class GpuBackend final : public Backend, StepRunner, OutputOperations {
 public:
  GpuBackend(std::unique_ptr<Context> context, Weights weights)
      : context_(std::move(context)), weights_(std::move(weights)) {
    for (Flight& flight : flights_) flight.finished = queue_.new_mark();
  }
  GpuBackend(const GpuBackend&) = delete;
  GpuBackend& operator=(const GpuBackend&) = delete;
  ~GpuBackend() override { queue_.drain(); }

  WeightStorage& weights() override { return weights_; }
  AdapterStorage& adapters() override { return adapters_; }
  CacheStorage& caches() override { return kv_; }
  StepRunner& steps() override { return *this; }
  Operations operations() override {
    return {row_passes_, linear_, mixer_, attention_, scanner_, *this, pictures_};
  }

  Result<Activations> allocate_activations(int32_t width) override {
    DeviceBuffer buffer;
    TRY(buffer.reserve(context_->memory,
                       rows_bytes(context_->traits.row_type, config_.max_rows, width)));
    widest_ = std::max(widest_, width);
    return Activations{activations_.emplace_back(std::move(buffer)).data(), width};
  }

  Result<void> finish_loading(std::span<const CacheNeeds> stages) override {
    queue_.forget_graphs();
    TRY(linear_.reserve(weights_));
    TRY(mixer_.reserve(weights_));
    TRY(kv_.reserve(lay_out_cache(stages, config_)));
    TRY(attention_.reserve(weights_));
    TRY(scanner_.reserve());
    TRY(pictures_.reserve());
    TRY(sampler_.reserve(widest_));
    TRY(uploader_.reserve(max_step_packet_bytes(step_limits()) +
                          context_->attender.packet_bytes()));
    for (Flight& flight : flights_) TRY(sampler_.reserve_output(flight.output));
    TRY(adapters_.publish());
    TRY(weights_.seal());
    return context_->vendor->finish_loading(weights_.all(), kv_.layout());
  }

  DeviceUsage usage() const override {
    const Budget& budget = context_->memory.budget;
    const int64_t whole_chunks = round_up(weights_.bytes(), budget.chunk_bytes());
    const int64_t left = budget.left_for_kv(whole_chunks + adapters_.room_for_more(weights_));
    return {.description = context_->vendor->traits().description,
            .weight_bytes = weights_.bytes() + adapters_.bytes(),
            .buffer_bytes = budget.buffer_bytes() - adapters_.bytes(),
            .bytes_left = std::max<int64_t>(left - kv_.extra_bytes(), 0),
            .overlaps_steps = context_->traits.overlaps_steps};
  }

 private:
  Result<void> prepare(const Batch& batch) override {
    RELIGHT_CHECK(launched_ - collected_ < flights_.size());
    step_.plan = plan_step(batch, step_limits(), adapters_.indices(),
                           [&](StepPlan& plan) { context_->attender.plan(plan, batch); });
    context_->laps.begin_step(batch.sequences);
    step_.packet = TRY(uploader_.upload(step_.plan.packet));
    pictures_.prepare(batch);
    Flight& flight = newest();
    flight.draws = plan_draws(batch.draws, sampler_.limits(), step_.plan.adapter_of_row);
    flight.sampled = false;
    flight.embedding_rows.clear();
    is_draft_ = batch.is_draft;
    // Most models never pool, and pinning memory slows a recovery.
    if (step_.plan.pooled_spans.empty()) return {};
    return flight.embeddings.reserve(context_->memory,
                                     sizeof(float) * config_.max_sequences * widest_);
  }

  void run(FunctionRef<void()> forward) override {
    if (step_.plan.graph) {
      queue_.note(queue_.run_graph(*step_.plan.graph, forward));
      if (sampling()) draw();
    } else {
      forward();
    }
    queue_.note(newest().finished->record());
    ++launched_;
  }

  bool can_collect() override {
    const Result<bool> passed = context_->poll(*oldest().finished);
    if (!passed) queue_.note(passed.error());
    return !passed || *passed || !queue_.status();
  }

  Result<BatchOutput> collect() override {
    const Flight& flight = oldest();
    // A library that meets a broken context reports something vaguer, so the driver is asked first.
    TRY(flight.finished->has_passed());
    TRY(queue_.status());
    TRY(context_->await(*flight.finished));
    TRY(context_->laps.end_step());
    ++collected_;
    return config_.tensor_rank == 0 ? read(flight) : BatchOutput();
  }

  // Draws differ in size from step to step, so they follow a graph and are no part of it.
  void sample(Activations hidden, const Head& head) override {
    sampling() = {hidden, head};
    if (!step_.plan.graph) draw();
  }

  void pool(Activations hidden, Pooling pooling) override {
    Flight& flight = newest();
    const StepPlan& plan = step_.plan;
    const auto out = [&] {
      return Rows{flight.embeddings.on_device(), DType::kF32, hidden.width, hidden.width};
    };
    flight.embedding_width = hidden.width;
    if (pooling != Pooling::kAll) {
      const auto count = static_cast<int32_t>(plan.pooled_spans.size());
      for (int32_t row = 0; row < count; ++row) flight.embedding_rows.push_back({row, 1});
      return context_->kernels.pool_rows(out(), context_->rows(hidden),
                                         plan.pooled.in(step_.packet), count, pooling);
    }
    if (plan.pooled_spans.empty()) return;
    // Few models need this much, and `prepare` does not know which.
    const Result<void> reserved = flight.embeddings.reserve(
        context_->memory, sizeof(float) * config_.max_rows * hidden.width);
    if (!reserved) return queue_.note(reserved);
    flight.embedding_rows = plan.pooled_spans;
    context_->kernels.pick_rows(out(), context_->rows(hidden), plan.row_numbers.in(step_.packet),
                                plan.live_rows);
  }

  void send_to_next_stage(Activations activations) override {
    context_->group->send_to_next_stage(bytes_of(activations));
  }

  void receive_from_previous_stage(Activations activations) override {
    context_->group->receive_from_previous_stage(bytes_of(activations));
  }

  Result<void> provoke(DeviceFault fault) override { return context_->vendor->provoke(fault); }

  StepLimits step_limits() const {
    return {.max_rows = config_.max_rows,
            .max_sequences = config_.max_sequences,
            .max_pages = ceil_div(config_.max_model_len, config_.block_size),
            .block_size = config_.block_size,
            .graphs = !config_.enforce_eager && !context_->laps.is_on(),
            .cache = kv_.shape(),
            .zero_block = kv_.zero_block()};
  }

  HeadCall& sampling() { return samplings_[is_draft_]; }
  Flight& newest() { return flights_[launched_ % flights_.size()]; }
  Flight& oldest() { return flights_[collected_ % flights_.size()]; }

  std::span<std::byte> bytes_of(Activations activations) const {
    return {static_cast<std::byte*>(activations.data),
            rows_bytes(context_->traits.row_type, step_.plan.rows, activations.width)};
  }

  void draw() {
    Flight& flight = newest();
    flight.sampled = true;
    const auto& [hidden, head] = *sampling();
    queue_.note(sampler_.draw(context_->rows(hidden), head, flight.draws, flight.output));
  }

  static BatchOutput read(const Flight& flight) {
    BatchOutput output;
    if (flight.sampled) {
      output.drawn = read_draws(flight.draws, flight.output.results.data<DrawResult>(),
                                flight.output.tops.data<TokenLogprob>());
    }
    const int64_t width = flight.embedding_width;
    for (const auto [first_row, count] : flight.embedding_rows) {
      const float* values = flight.embeddings.data<float>() + first_row * width;
      output.embeddings.emplace_back(values, values + count * width);
    }
    return output;
  }

  std::unique_ptr<Context> context_;
  const BackendConfig& config_ = context_->config;
  Queue& queue_ = context_->queue;
  Step& step_ = context_->step;

  Weights weights_;
  std::vector<DeviceBuffer> activations_;
  int32_t widest_ = 0;

  Adapters adapters_{*context_};
  Linear linear_{*context_, adapters_};
  ExpertMixer mixer_{*context_, linear_};
  KvCache kv_{*context_};
  PagedAttention attention_{*context_, kv_};
  Scanner scanner_{*context_, kv_};
  Sampler sampler_{*context_, linear_};
  RowPasses row_passes_{*context_, sampler_, linear_, adapters_};
  PicturePasses pictures_{*context_};
  Uploader uploader_{*context_};

  std::array<HeadCall, 2> samplings_;  // As the model last asked for it, and as its draft did.
  bool is_draft_ = false;
  std::array<Flight, 2> flights_;
  size_t launched_ = 0;
  size_t collected_ = 0;
};

}  // namespace

Result<std::unique_ptr<Backend>> make_gpu_backend(const BackendConfig& config,
                                                  const BackendServices& services,
                                                  std::unique_ptr<Vendor> vendor) {
  auto context = std::make_unique<Context>(config, services, std::move(vendor));
  Weights weights = TRY(Weights::open(*context));
  return std::make_unique<GpuBackend>(std::move(context), std::move(weights));
}

}  // namespace relight::backend::gpu
