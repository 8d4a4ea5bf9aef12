#include "worker/models/parts/recurrence.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "worker/models/family.h"
#include "worker/models/parts/convolution.h"

namespace relight::models {
namespace {

using backend::Recurrence;

constexpr int32_t kLargestValue = 4096;

// The outputs of a projection that each head has `size` of.
struct HeadOutputs {
  Projection projection;
  int64_t first = 0;
  int32_t size = 0;
  // If not 0, the heads come in runs of so many, which start `period` outputs apart.
  int32_t run = 0;
  int64_t period = 0;

  void append_to(Loader::Parts& parts, Range heads) const {
    if (run == 0) return parts.push_back(projection.outputs(heads.scaled(size).shifted(first)));
    for (int64_t head = heads.begin; head < heads.end;) {
      const int64_t count = std::min(run - head % run, heads.end - head);
      const int64_t start = first + head / run * period + head % run * size;
      parts.push_back(projection.outputs({start, start + count * size}));
      head += count;
    }
  }
};

struct RecurrenceTensors {
  Recurrence::Rule rule;
  std::string module;
  HeadOutputs queries;
  HeadOutputs keys;
  HeadOutputs values;
  HeadOutputs gates;
  std::vector<HeadOutputs> controls;  // a, and for the delta rule b.
};

class RecurrentMixer final : public Block {
 public:
  RecurrentMixer(Loader& load, int32_t layer, const RecurrenceConfig& config,
                 const RecurrenceTensors& tensors)
      : is_last_(layer + 1 == load.config().layers),
        is_delta_(tensors.rule == Recurrence::kDelta),
        heads_(load.share_of_heads(config.heads, is_delta_ ? "delta net heads" : "Mamba2 heads")),
        key_heads_(load.share_of_repeatable_heads(
            config.key_heads, is_delta_ ? "delta net key heads" : "Mamba2 groups")) {
    load_inputs(load, tensors);
    load_taps(load, config, tensors.module);
    load_recurrence(load, config, tensors);
    load_norm(load, config, tensors.module + ".norm.weight");
    const Range values = heads_.scaled(config.value_size);
    const Projection output(tensors.module + ".out_proj", load.config().hidden_size,
                            config.value_width(), config.projection_bias);
    output_ = load.linear({output.inputs(values)});
    qkv_ = load.scratch("convolved", convolution_.channels);
    scanned_ = load.scratch("heads", values.size());
  }

  void forward(const Operations& ops, Stream stream) const override {
    ops.products.linear(projected_, stream.hidden, *input_, Activation::kNone);
    if (is_delta_) ops.products.linear(controls_, stream.hidden, *control_, Activation::kNone);
    ops.recurrent.convolve(qkv_, projected_, convolution_);
    ops.recurrent.scan(scanned_, qkv_, controls_, recurrence_);
    ops.recurrent.gated_norm(scanned_, projected_, norm_);
    if (is_last_) ops.outputs.keep_output_rows({scanned_, stream.residual});
    ops.products.linear_all_reduce(stream.hidden, scanned_, *output_);
  }

 private:
  static int64_t width_of(const Loader::Parts& parts) {
    int64_t width = 0;
    for (const Projection& part : parts) width += part.window.rows.size();
    return width;
  }

  // A projected row is the queries, keys, values and gates. Mamba2's controls follow them. The
  // delta net's are a matrix of their own, since quantized checkpoints keep those few rows as
  // floats.
  void load_inputs(Loader& load, const RecurrenceTensors& tensors) {
    Loader::Parts parts;
    Loader::Parts apart;
    tensors.queries.append_to(parts, key_heads_);
    tensors.keys.append_to(parts, key_heads_);
    tensors.values.append_to(parts, heads_);
    tensors.gates.append_to(parts, heads_);
    for (const HeadOutputs& control : tensors.controls) {
      control.append_to(is_delta_ ? apart : parts, heads_);
    }
    input_ = load.linear(parts);
    projected_ = controls_ = load.scratch("projected", width_of(parts));
    if (!is_delta_) return;
    control_ = load.sensitive_linear(apart);
    controls_ = load.scratch("controls", width_of(apart));
  }

  // The delta net stores its channels as q, k, v, and Mamba2 as v, k, q.
  void load_taps(Loader& load, const RecurrenceConfig& config, const std::string& module) {
    const int64_t all_keys = config.key_width();
    const int64_t all_values = config.value_width();
    const Range keys = key_heads_.scaled(config.key_size);
    const Range values = heads_.scaled(config.value_size);
    convolution_ = load_convolution(load,
                                    {.module = module + ".conv1d",
                                     .channels = 2 * all_keys + all_values,
                                     .taps = config.taps,
                                     .biased = config.convolution_bias},
                                    {keys.shifted(is_delta_ ? 0 : all_values + all_keys),
                                     keys.shifted(is_delta_ ? all_keys : all_values),
                                     values.shifted(is_delta_ ? 2 * all_keys : 0)});
  }

  void load_recurrence(Loader& load, const RecurrenceConfig& config,
                       const RecurrenceTensors& tensors) {
    const auto heads = static_cast<int32_t>(heads_.size());
    const auto exponentiate = [&](std::span<const float> logs, std::span<float> rates) {
      for (int32_t i = 0; i < heads; ++i) rates[i] = std::exp(logs[heads_.begin + i]);
    };
    recurrence_ = {
        .rule = tensors.rule,
        .heads = heads,
        .key_heads = static_cast<int32_t>(key_heads_.size()),
        .key_size = config.key_size,
        .value_size = config.value_size,
        .first_control = is_delta_ ? 0 : convolution_.channels + heads * config.value_size,
        .step_bias = load.vector(tensors.module + ".dt_bias", config.heads, heads_),
        .rates = load.vector(tensors.module + ".A_log", {config.heads}, heads, exponentiate),
        .least_step = config.least_step,
        .most_step = config.most_step};
    if (!is_delta_) recurrence_.skips = load.vector(tensors.module + ".D", config.heads, heads_);
    recurrence_.state = load.state(recurrence_.state_shape());
  }

  // The delta net normalises each head with one scale for all, and Mamba2 each group.
  void load_norm(Loader& load, const RecurrenceConfig& config, const std::string& name) {
    const Range values = heads_.scaled(config.value_size);
    const auto repeat = [](std::span<const float> one, std::span<float> all) {
      for (size_t i = 0; i < all.size(); ++i) all[i] = one[i % one.size()];
    };
    norm_ = {.scale = is_delta_ ? load.vector(name, {config.value_size}, values.size(), repeat)
                                : load.vector(name, config.value_width(), values),
             .epsilon = config.norm_epsilon,
             .first_gate = convolution_.channels,
             .gate_first = !is_delta_,
             .group_size = config.value_size};
    if (is_delta_) return;
    norm_.group_size = static_cast<int32_t>(values.size() / key_heads_.size());
    norm_.ranks_per_group = std::max(load.rank().count / config.key_heads, 1);
  }

  bool is_last_;
  bool is_delta_;
  Range heads_;
  Range key_heads_;

  const backend::Weight* input_ = nullptr;
  const backend::Weight* control_ = nullptr;
  backend::Convolution convolution_;
  Recurrence recurrence_;
  backend::GatedNorm norm_;
  const backend::Weight* output_ = nullptr;

  Activations projected_;
  Activations controls_;
  Activations qkv_;
  Activations scanned_;
};

// Qwen3.5 has a matrix for each purpose.
RecurrenceTensors separate_delta_net(const RecurrenceConfig& config, const std::string& module,
                                     int64_t hidden) {
  const int64_t keys = config.key_width();
  const Projection qkv(module + ".in_proj_qkv", 2 * keys + config.value_width(), hidden);
  return {.rule = Recurrence::kDelta,
          .module = module,
          .queries = {qkv, 0, config.key_size},
          .keys = {qkv, keys, config.key_size},
          .values = {qkv, 2 * keys, config.value_size},
          .gates = {{module + ".in_proj_z", config.value_width(), hidden}, 0, config.value_size},
          .controls = {{{module + ".in_proj_a", config.heads, hidden}, 0, 1},
                       {{module + ".in_proj_b", config.heads, hidden}, 0, 1}}};
}

// Qwen3-Next has two, in which all that belongs to one key head lies together.
RecurrenceTensors interleaved_delta_net(const RecurrenceConfig& config, const std::string& module,
                                        int64_t hidden) {
  const int32_t run = config.heads / config.key_heads;
  const int64_t key = config.key_size;
  const int64_t values = int64_t{run} * config.value_size;
  const int64_t period = 2 * key + 2 * values;
  const Projection qkvz(module + ".in_proj_qkvz", period * config.key_heads, hidden);
  const Projection ba(module + ".in_proj_ba", int64_t{2} * config.heads, hidden);
  return {.rule = Recurrence::kDelta,
          .module = module,
          .queries = {qkvz, 0, config.key_size, 1, period},
          .keys = {qkvz, key, config.key_size, 1, period},
          .values = {qkvz, 2 * key, config.value_size, run, period},
          .gates = {qkvz, 2 * key + values, config.value_size, run, period},
          .controls = {{ba, run, 1, run, int64_t{2} * run}, {ba, 0, 1, run, int64_t{2} * run}}};
}

}  // namespace

RecurrenceConfig read_recurrence(const Loader& load, const RecurrenceKeys& keys, NormStyle norms,
                                 int64_t value_width) {
  const Fields& fields = load.fields();
  RecurrenceConfig config{.heads = fields.integer(keys.heads, 1, kMostHeads),
                          .key_heads = fields.integer(keys.key_heads, 1, kMostHeads),
                          .key_size = fields.integer(keys.key_size, 2, Recurrence::kLargestKey),
                          .taps = read_taps(load, keys.taps),
                          .norm_epsilon = norms.epsilon};
  if (value_width == 0) {
    config.value_size = fields.integer(keys.value_size, 1, kLargestValue);
  } else {
    config.value_size = std::clamp<int64_t>(value_width / config.heads, 1, kLargestValue);
    if (config.value_width() != value_width) {
      fields.reject(keys.heads, fmt::format("it must divide the mixer's width of {}", value_width));
    }
  }
  if (config.heads % config.key_heads != 0) {
    fields.reject(keys.key_heads, fmt::format("it must divide the {} heads", config.heads));
    config.key_heads = 1;
  }
  if (config.key_size % 2 != 0) fields.reject(keys.key_size, "it must be even");
  if (const std::string name = fields.text(keys.activation, "silu");
      name != "silu" && name != "swish") {
    fields.reject(keys.activation, "Relight's recurrent layers use SiLU");
  }
  return config;
}

void read_step_limits(const Loader& load, std::string_view key, RecurrenceConfig& config) {
  const std::vector<double> limits = load.fields().limits(key);
  if (limits.empty()) return;
  if (limits.size() != 2 || limits[0] > limits[1]) {
    return load.fields().reject(key, "it must be the least step and then the most");
  }
  config.least_step = static_cast<float>(limits[0]);
  config.most_step = static_cast<float>(limits[1]);
}

std::unique_ptr<Block> load_delta_net(Loader& load, int32_t layer, const RecurrenceConfig& config,
                                      const std::string& module) {
  const auto find = load.has(module + ".in_proj_qkvz") ? interleaved_delta_net : separate_delta_net;
  return std::make_unique<RecurrentMixer>(load, layer, config,
                                          find(config, module, load.config().hidden_size));
}

// Its one matrix makes the gates z, the values x, the keys B, the queries C and the steps.
std::unique_ptr<Block> load_mamba2(Loader& load, int32_t layer, const RecurrenceConfig& config,
                                   const std::string& module) {
  const int64_t keys = config.key_width();
  const int64_t values = config.value_width();
  const Projection input(module + ".in_proj", 2 * values + 2 * keys + config.heads,
                         load.config().hidden_size, config.projection_bias);
  return std::make_unique<RecurrentMixer>(
      load, layer, config,
      RecurrenceTensors{.rule = Recurrence::kMamba,
                        .module = module,
                        .queries = {input, 2 * values + keys, config.key_size},
                        .keys = {input, 2 * values, config.key_size},
                        .values = {input, values, config.value_size},
                        .gates = {input, 0, config.value_size},
                        .controls = {{input, 2 * values + 2 * keys, 1}}});
}

}  // namespace relight::models
