#include "commands/bench/timed_backend.h"

#include <algorithm>
#include <unordered_map>

#include "common/base/clock.h"
#include "worker/backend/cpu/output_rows.h"

namespace relight::bench {
namespace {

using namespace backend;

class TimedBackend final : public Backend {
 public:
  TimedBackend(Backend& inner, size_t bytes_per_kv_value, StepProfile& profile)
      : inner_(inner), bytes_per_kv_value_(bytes_per_kv_value), profile_(profile) {}

  Result<Weight*> load_matrix(std::string_view name, const MatrixSource& source,
                              WeightUse use) override {
    return weigh(source.layout(), 1, [&] { return inner_.load_matrix(name, source, use); });
  }
  Result<Weight*> load_experts(std::string_view name, std::span<const MatrixSource* const> sources,
                               WeightUse use) override {
    return weigh(sources.front()->layout(), static_cast<int32_t>(sources.size()),
                 [&] { return inner_.load_experts(name, sources, use); });
  }

  Result<void> prepare(const Batch& batch) override {
    batch_ = batch;
    profile_.clear();
    return inner_.prepare(batch);
  }

  void embed(Activations hidden, Activations residual, const Weight& table, float scale) override {
    time("embed", {}, [&] { inner_.embed(hidden, residual, table, scale); });
  }
  void add_positions(Activations hidden, const Weight& table) override {
    time("embed", {}, [&] { inner_.add_positions(hidden, table); });
  }
  void add_norm(Activations hidden, Activations residual, const Norm& norm, Join join) override {
    time("norm", {}, [&] { inner_.add_norm(hidden, residual, norm, join); });
  }
  void norm(Activations hidden, const Norm& norm) override {
    time("norm", {}, [&] { inner_.norm(hidden, norm); });
  }
  void linear(Activations out, Activations in, const Weight& weight,
              Activation activation) override {
    time("linear", work_of(&weight), [&] { inner_.linear(out, in, weight, activation); });
  }
  void gated_linear(Activations out, Activations in, const Weight& gate_up,
                    Activation activation) override {
    time("gated_linear", work_of(&gate_up),
         [&] { inner_.gated_linear(out, in, gate_up, activation); });
  }
  void linear_all_reduce(Activations out, Activations in, const Weight& weight) override {
    time("linear_all_reduce", work_of(&weight), [&] { inner_.linear_all_reduce(out, in, weight); });
  }
  void experts(Activations out, Activations in, const Experts& experts) override {
    Work work = work_of(experts.gate_up, experts.top_k);
    work += work_of(experts.down, experts.top_k);
    for (const Weight* weight :
         {experts.router, experts.shared_gate_up, experts.shared_down, experts.shared_gate}) {
      if (weight != nullptr) work += work_of(weight);
    }
    time("experts", work, [&] { inner_.experts(out, in, experts); });
  }
  void rope_and_store_kv(Activations qkv, const Attention& attention) override {
    time("rope_and_store_kv", {}, [&] { inner_.rope_and_store_kv(qkv, attention); });
  }
  void keep_output_rows(Activations qkv, Activations residual) override {
    batch_ = output_rows_.narrow(batch_);
    inner_.keep_output_rows(qkv, residual);
  }
  void paged_attention(Activations out, Activations qkv, const Attention& attention) override {
    time("paged_attention", attention_work(attention, batch_.sequences, bytes_per_kv_value_),
         [&] { inner_.paged_attention(out, qkv, attention); });
  }
  void sample(Activations hidden, const Head& head) override {
    time("sample", matrix_work(matrices_.at(head.weight), std::ssize(batch_.draws)),
         [&] { inner_.sample(hidden, head); });
  }

  // The rest are no part of a decoder's step on one rank.

  Result<Vector> load_vector(std::string_view name, int64_t size,
                             FunctionRef<void(std::span<float>)> fill) override {
    return inner_.load_vector(name, size, fill);
  }
  Result<void> load_lora(std::string_view name, Weight& base, const LoraUpdate& update) override {
    return inner_.load_lora(name, base, update);
  }
  Result<Activations> allocate_activations(int32_t width) override {
    return inner_.allocate_activations(width);
  }
  Result<void> finish_loading(const KvShape& kv) override { return inner_.finish_loading(kv); }
  DeviceUsage usage() const override { return inner_.usage(); }
  int64_t kv_bytes_per_block() const override { return inner_.kv_bytes_per_block(); }
  Result<bool> attach_kv(int32_t blocks) override { return inner_.attach_kv(blocks); }
  Result<std::vector<int32_t>> find_damaged_blocks(std::span<const KvCheck> checks) override {
    return inner_.find_damaged_blocks(checks);
  }
  void run(FunctionRef<void()> forward) override { inner_.run(forward); }
  bool can_collect() override { return inner_.can_collect(); }
  Result<BatchOutput> collect() override { return inner_.collect(); }
  bool work_ahead() override { return inner_.work_ahead(); }
  void encoder_attention(Activations out, Activations qkv, const Attention& attention) override {
    inner_.encoder_attention(out, qkv, attention);
  }
  void pool(Activations hidden, Pooling pooling) override { inner_.pool(hidden, pooling); }
  void send_to_next_stage(Activations activations) override {
    inner_.send_to_next_stage(activations);
  }
  void receive_from_previous_stage(Activations activations) override {
    inner_.receive_from_previous_stage(activations);
  }
  Result<void> provoke(DeviceFault fault) override { return inner_.provoke(fault); }
  Result<void> damage_block(int32_t block) override { return inner_.damage_block(block); }

 private:
  // Only the back end knows how large a matrix is once packed.
  Result<Weight*> weigh(const MatrixLayout& layout, int32_t experts,
                        FunctionRef<Result<Weight*>()> load) {
    const int64_t before = inner_.usage().weight_bytes;
    Weight* weight = TRY(load());
    matrices_[weight] = {
        .bytes = static_cast<double>(inner_.usage().weight_bytes - before) / experts,
        .values = static_cast<double>(layout.rows * layout.columns),
        .encoding = layout.encoding,
        .experts = experts};
    return weight;
  }

  Work work_of(const Weight* weight, int32_t top_k = 1) const {
    return matrix_work(matrices_.at(weight), std::ssize(batch_.tokens), top_k);
  }

  void time(std::string_view name, const Work& work, FunctionRef<void()> operation) {
    const Time began = Time::clock::now();
    operation();
    const Duration taken = Time::clock::now() - began;

    auto entry = std::ranges::find(profile_, name, &OperationProfile::name);
    if (entry == profile_.end()) entry = profile_.insert(entry, {.name = name});
    entry->seconds += to_seconds(taken);
    entry->work += work;
  }

  Backend& inner_;
  size_t bytes_per_kv_value_;
  StepProfile& profile_;
  std::unordered_map<const Weight*, PackedMatrix> matrices_;
  cpu::OutputRows output_rows_;
  Batch batch_;
};

}  // namespace

std::unique_ptr<Backend> make_timed_backend(Backend& inner, size_t bytes_per_kv_value,
                                            StepProfile& profile) {
  return std::make_unique<TimedBackend>(inner, bytes_per_kv_value, profile);
}

}  // namespace relight::bench
