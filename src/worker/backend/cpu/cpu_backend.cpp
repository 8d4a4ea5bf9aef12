#include "worker/backend/cpu/cpu_backend.h"

#include <sys/mman.h>

#include <optional>

#include "common/base/check.h"
#include "worker/backend/cpu/attention.h"
#include "worker/backend/cpu/collectives.h"
#include "worker/backend/cpu/experts.h"
#include "worker/backend/cpu/head.h"
#include "worker/backend/cpu/kv_cache.h"
#include "worker/backend/cpu/linear.h"
#include "worker/backend/cpu/output_rows.h"
#include "worker/backend/cpu/weights.h"

namespace relight::backend::cpu {
namespace {

// Activations are F32, and each operation has ended when it returns.
class CpuBackend final : public Backend {
 public:
  CpuBackend(Processor& processor, const BackendConfig& config, const BackendServices& services)
      : title_(processor.title),
        vault_(services.vault),
        communicator_(services.host_communicator),
        context_{config, processor.kernels, processor.pool, services.progress,
                 Memory(config.memory_budget)} {}

  Result<void> open() {
    store_.emplace(TRY(WeightStore::open(context_, vault_)));
    return {};
  }

  Result<Weight*> load_matrix(std::string_view name, const MatrixSource& source,
                              WeightUse use) override {
    const MatrixSource* only = &source;
    return store_->load(name, {&only, 1}, use, /*is_experts=*/false);
  }

  Result<Weight*> load_experts(std::string_view name, std::span<const MatrixSource* const> sources,
                               WeightUse use) override {
    return store_->load(name, sources, use, /*is_experts=*/true);
  }

  Result<Vector> load_vector(std::string_view name, int64_t size,
                             FunctionRef<void(std::span<float>)> fill) override {
    return store_->load_vector(name, size, fill);
  }

  Result<void> load_lora(std::string_view name, Weight& base, const LoraUpdate& update) override {
    return store_->load_lora(name, base, update);
  }

  Result<Activations> allocate_activations(int32_t width) override {
    const int64_t values = int64_t{context_.config.max_rows} * width;
    return Activations{.data = TRY(context_.memory.allocate<float>(values)), .width = width};
  }

  Result<void> finish_loading(const KvShape& kv) override {
    if (!cache_) {
      cache_.emplace(context_, vault_, kv);
      TRY(multiplier_.allocate(*store_, Mixture::pass_capacity(context_.config)));
      TRY(linear_.allocate(*store_));
      TRY(mixture_.allocate(*store_));
      TRY(attender_.allocate(*cache_, /*is_encoder=*/kv.layers == 0));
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
            .bytes_left = left - std::min(store_->bytes_for_more_adapters(), left / 2)};
  }

  int64_t kv_bytes_per_block() const override { return cache_->bytes_per_block(); }
  Result<bool> attach_kv(int32_t blocks) override { return cache_->attach(blocks); }
  Result<std::vector<int32_t>> find_damaged_blocks(std::span<const KvCheck> checks) override {
    return cache_->find_damaged(checks);
  }

  Result<void> prepare(const Batch& batch) override {
    RELIGHT_CHECK(std::ssize(batch.tokens) <= context_.config.max_rows);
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

  void embed(Activations hidden, Activations residual, const Weight& table, float scale) override {
    const BackendConfig& config = context_.config;
    const PackedMatrix& matrix = packed(table).matrix();
    const Token first = config.tensor_rank * ceil_div(config.vocabulary, config.tensor_ranks);
    context_.for_rows(rows_, kUnpackCost * hidden.width, [&](int64_t row) {
      RELIGHT_CHECK(batch_.tokens[row] != kNoToken);
      const Token token = batch_.tokens[row] - first;
      float* out = Rows(hidden)[row];
      if (token >= 0 && token < matrix.rows()) {
        matrix.unpack_row(token, out);
        kernels().scale_and_cap(out, out, scale, 0, hidden.width);
      } else {
        std::fill_n(out, hidden.width, 0.0F);
      }
      std::fill_n(Rows(residual)[row], residual.width, 0.0F);
    });
    reducer_.all_reduce(values_of(hidden));
  }

  void add_positions(Activations hidden, const Weight& table) override {
    context_.for_ranges(rows_, kUnpackCost * hidden.width, [&](int64_t begin, int64_t end, int) {
      std::vector<float> values(hidden.width);
      for (int64_t row = begin; row < end; ++row) {
        RELIGHT_CHECK(attender_.position_of(row) < packed(table).matrix().rows());
        packed(table).matrix().unpack_row(attender_.position_of(row), values.data());
        kernels().add_scaled(Rows(hidden)[row], values.data(), 1, hidden.width);
      }
    });
  }

  void add_norm(Activations hidden, Activations residual, const Norm& norm, Join join) override {
    context_.for_rows(rows_, hidden.width, [&](int64_t row) {
      float* branch = Rows(hidden)[row];
      float* stream = Rows(residual)[row];
      kernels().add_scaled(stream, branch, join.branch_scale, hidden.width);
      kernels().normalize(branch, stream, norm, hidden.width);
      if (join.normalize_residual) std::copy_n(branch, hidden.width, stream);
    });
  }

  void norm(Activations hidden, const Norm& norm) override {
    context_.for_rows(rows_, hidden.width, [&](int64_t row) {
      kernels().normalize(Rows(hidden)[row], Rows(hidden)[row], norm, hidden.width);
    });
  }

  void linear(Activations out, Activations in, const Weight& weight,
              Activation activation) override {
    linear_.apply(out, in, rows_, weight, activation);
  }

  void gated_linear(Activations out, Activations in, const Weight& gate_up,
                    Activation activation) override {
    linear_.apply(out, in, rows_, gate_up, activation);
  }

  void linear_all_reduce(Activations out, Activations in, const Weight& weight) override {
    linear_.apply(out, in, rows_, weight);
    reducer_.all_reduce(values_of(out));
  }

  void experts(Activations out, Activations in, const Experts& experts) override {
    mixture_.apply(out, in, rows_, experts);
    reducer_.all_reduce(values_of(out));
  }

  void rope_and_store_kv(Activations qkv, const Attention& attention) override {
    attender_.rope_and_store(qkv, attention);
  }

  void keep_output_rows(Activations qkv, Activations residual) override {
    if (batch_.draws.size() == batch_.tokens.size()) return;
    set_batch(output_rows_.narrow(batch_));
    for (const Rows rows : {qkv, residual}) {
      for (int64_t row = 0; row < rows_; ++row) {
        const int32_t origin = output_rows_.origins()[row];
        if (origin != row) std::copy_n(rows[origin], rows.stride, rows[row]);
      }
    }
  }

  void paged_attention(Activations out, Activations qkv, const Attention& attention) override {
    attender_.paged(out, qkv, attention);
  }

  void encoder_attention(Activations out, Activations qkv, const Attention& attention) override {
    attender_.encoder(out, qkv, attention);
  }

  void sample(Activations hidden, const Head& head) override {
    output_.drawn = head_.sample(hidden, head, batch_.draws);
  }

  void pool(Activations hidden, Pooling pooling) override {
    if (context_.config.tensor_rank != 0) return;
    for (const SequenceSpan& sequence : batch_.sequences) {
      if (!sequence.pooled) continue;
      const int32_t first =
          sequence.first_row + (pooling == Pooling::kLast ? sequence.count - 1 : 0);
      const int32_t count = pooling == Pooling::kMean ? sequence.count : 1;
      float* mean = output_.embeddings.emplace_back(hidden.width).data();
      for (int32_t row = first; row < first + count; ++row) {
        kernels().add_scaled(mean, Rows(hidden)[row], 1.0F / count, hidden.width);
      }
    }
  }

  void send_to_next_stage(Activations activations) override {
    communicator_->send_to_next_stage(std::as_bytes(values_of(activations)));
  }

  void receive_from_previous_stage(Activations activations) override {
    communicator_->receive_from_previous_stage(std::as_writable_bytes(values_of(activations)));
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

  Result<void> damage_block(int32_t block) override {
    cache_->damage(block);
    return {};
  }

 private:
  // A table's row is scattered over its panel: this many times the work of a plain pass.
  static constexpr int64_t kUnpackCost = 8;

  void set_batch(const Batch& batch) {
    batch_ = batch;
    rows_ = std::ssize(batch.tokens);
    linear_.prepare(batch);
    attender_.prepare(batch);
  }

  const RowKernels& kernels() const { return context_.kernels.rows; }
  std::span<float> values_of(Activations activations) const {
    return {static_cast<float*>(activations.data), static_cast<size_t>(rows_ * activations.width)};
  }

  std::string_view title_;
  Vault& vault_;
  Communicator* communicator_;
  Context context_;
  std::optional<WeightStore> store_;
  std::optional<KvCache> cache_;

  Multiplier multiplier_{context_};
  Linear linear_{context_, multiplier_};
  Mixture mixture_{context_, multiplier_, linear_};
  Attender attender_{context_};
  OutputHead head_{context_, linear_, communicator_};
  Reducer reducer_{context_, communicator_};

  OutputRows output_rows_;
  Batch batch_;
  int64_t rows_ = 0;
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
