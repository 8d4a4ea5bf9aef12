#include "worker/backend/cpu/cpu_backend.h"

#include <sys/mman.h>

#include <optional>

#include "common/base/check.h"
#include "worker/backend/cpu/operations/attention/attention.h"
#include "worker/backend/cpu/operations/collectives.h"
#include "worker/backend/cpu/operations/experts.h"
#include "worker/backend/cpu/operations/head.h"
#include "worker/backend/cpu/operations/linear.h"
#include "worker/backend/cpu/operations/output_rows.h"
#include "worker/backend/cpu/operations/pictures.h"
#include "worker/backend/cpu/operations/recurrent.h"
#include "worker/backend/cpu/operations/row_passes.h"
#include "worker/backend/cpu/stopwatch.h"
#include "worker/backend/cpu/storage/kv_cache.h"
#include "worker/backend/cpu/storage/weights.h"

namespace relight::backend::cpu {
namespace {

// Activations are F32, and each operation has ended when it returns.
class CpuBackend final : public Backend, StepRunner, OutputOperations {
 public:
  CpuBackend(Processor& processor, const BackendConfig& config, const BackendServices& services)
      : title_(processor.title),
        vault_(services.vault),
        communicator_(services.host_communicator),
        context_{config,
                 processor.kernels,
                 processor.pool,
                 services.progress,
                 Memory(config.memory_budget),
                 services.profile} {}

  Result<void> open() {
    store_.emplace(TRY(WeightStore::open(context_, vault_)));
    return {};
  }

  WeightStorage& weights() override { return *store_; }
  AdapterStorage& adapters() override { return adapters_; }
  CacheStorage& caches() override { return *cache_; }
  StepRunner& steps() override { return *this; }
  Operations operations() override {
    return {row_passes_, linear_, mixture_, attender_, scanner_, *this, pictures_};
  }

  Result<Activations> allocate_activations(int32_t width) override {
    const int64_t values = int64_t{context_.config.max_rows} * width;
    return Activations{.data = TRY(context_.memory.allocate<float>(values)), .width = width};
  }

  Result<void> finish_loading(std::span<const CacheNeeds> stages) override {
    if (!cache_) {
      cache_.emplace(context_, vault_, lay_out_cache(stages, context_.config));
      TRY(multiplier_.allocate(*store_, Mixture::pass_capacity(context_.config)));
      TRY(linear_.allocate(*store_));
      TRY(mixture_.allocate(*store_));
      TRY(attender_.allocate(*cache_));
      TRY(scanner_.allocate(*cache_));
      TRY(head_.allocate());
      TRY(reducer_.allocate());
    }
    return store_->protect();
  }

  DeviceUsage usage() const override {
    const int threads = context_.pool.threads();
    const int64_t weights = context_.memory.charged(Purpose::kWeights);
    const int64_t buffers = context_.memory.charged(Purpose::kBuffers);
    const int64_t left = context_.memory.budget() - weights - buffers;
    return {.description =
                fmt::format("CPU ({}, {} thread{})", title_, threads, threads == 1 ? "" : "s"),
            .weight_bytes = weights,
            .buffer_bytes = buffers,
            .bytes_left = left - std::min(adapters_.bytes_for_more(*store_), left / 2)};
  }

 private:
  Result<void> prepare(const Batch& batch) override {
    RELIGHT_CHECK(std::ssize(batch.tokens) <= context_.config.max_rows);
    if (context_.profile != nullptr) context_.profile->clear();
    set_batch(batch);
    cache_->prepare(batch);
    return {};
  }

  void run(FunctionRef<void()> forward) override { forward(); }
  bool can_collect() override { return true; }

  Result<BatchOutput> collect() override {
    if (communicator_ != nullptr) TRY(communicator_->status());
    return std::exchange(output_, {});
  }

  bool work_ahead() override { return cache_->get_memory_ahead(); }

  void keep_output_rows(std::initializer_list<Activations> live, Pooling pooling) override {
    const Batch& batch = context_.batch;
    if (batch.needs_every_row || batch.draws.size() == batch.tokens.size()) return;
    set_batch(output_rows_.narrow(batch, pooling));
    for (const Rows rows : live) {
      for (int64_t row = 0; row < context_.rows(); ++row) {
        const int32_t origin = output_rows_.origins()[row];
        if (origin != row) std::copy_n(rows[origin], rows.stride, rows[row]);
      }
    }
  }

  void sample(Activations hidden, const Head& head) override {
    const std::span<const Draw> draws = context_.batch.draws;
    const Stopwatch timed(context_.profile, "sample",
                          [&] { return packed(*head.weight).work(std::ssize(draws)); });
    output_.drawn = head_.sample(hidden, head, draws);
  }

  void pool(Activations hidden, Pooling pooling) override {
    if (context_.config.tensor_rank != 0) return;
    for (const SequenceSpan& sequence : context_.batch.sequences) {
      if (!sequence.pooled) continue;
      if (pooling == Pooling::kAll) {
        output_.embeddings.emplace_back(Rows(hidden)[sequence.first_row],
                                        Rows(hidden)[sequence.first_row + sequence.count]);
        continue;
      }
      const int32_t first =
          sequence.first_row + (pooling == Pooling::kLast ? sequence.count - 1 : 0);
      const int32_t count = pooling == Pooling::kMean ? sequence.count : 1;
      float* mean = output_.embeddings.emplace_back(hidden.width).data();
      for (int32_t row = first; row < first + count; ++row) {
        context_.kernels.rows.add_scaled(mean, Rows(hidden)[row], 1.0F / count, hidden.width);
      }
    }
  }

  void send_to_next_stage(Activations activations) override {
    communicator_->send_to_next_stage(std::as_bytes(context_.values_of(activations)));
  }

  void receive_from_previous_stage(Activations activations) override {
    communicator_->receive_from_previous_stage(
        std::as_writable_bytes(context_.values_of(activations)));
  }

  Result<void> provoke(DeviceFault fault) override {
    if (fault == DeviceFault::kOutOfMemory) {
      return make_error(ErrorKind::kOutOfMemory, "The worker ran out of memory.");
    }
    while (fault == DeviceFault::kSpin) asm volatile("");
    void* forbidden = ::mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *static_cast<volatile char*>(forbidden) = 1;
    return {};
  }

  void set_batch(const Batch& batch) {
    context_.set_batch(batch);
    attender_.prepare(batch);
  }

  std::string_view title_;
  Vault& vault_;
  Communicator* communicator_;
  Context context_;
  std::optional<WeightStore> store_;
  std::optional<KvCache> cache_;

  Reducer reducer_{context_, communicator_};
  Multiplier multiplier_{context_};
  AdapterStore adapters_{context_, vault_};
  Linear linear_{context_, multiplier_, reducer_, adapters_};
  RowPasses row_passes_{context_, reducer_, linear_, adapters_};
  Mixture mixture_{context_, multiplier_, linear_, reducer_};
  Attender attender_{context_, multiplier_, reducer_};
  Scanner scanner_{context_, reducer_};
  OutputHead head_{context_, linear_, communicator_};
  PicturePasses pictures_{context_};

  OutputRows output_rows_;
  BatchOutput output_;
};

}  // namespace

Result<std::unique_ptr<Backend>> make_cpu_backend(Processor& processor, const BackendConfig& config,
                                                  const BackendServices& services) {
  auto backend = std::make_unique<CpuBackend>(processor, config, services);
  TRY(backend->open());
  return backend;
}

}  // namespace relight::backend::cpu
