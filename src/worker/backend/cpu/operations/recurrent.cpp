#include "worker/backend/cpu/operations/recurrent.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/backend/cpu/stopwatch.h"

namespace relight::backend::cpu {
namespace {

// A smaller decay counts as none at all, since many CPUs are slow with subnormal numbers.
constexpr float kLeastLogDecay = -60;

float softplus(float x) { return x > 20 ? x : std::log1p(std::exp(x)); }

}  // namespace

Result<void> Scanner::allocate(const KvCache& cache) {
  states_ = &cache.states();
  int64_t tile_floats = 0;
  int64_t heads = 0;
  for (const CacheLayout::State& state : cache.layout().states) {
    tile_floats = std::max<int64_t>(tile_floats, state.tile_floats);
    heads = std::max<int64_t>(heads, std::ssize(state.tiles));  // Each has a tile at least.
  }
  if (heads == 0) return {};
  const BackendConfig& config = context_.config;
  Memory& memory = context_.memory;
  tiles_ = Rows(TRY(memory.allocate<float>(tile_floats * context_.pool.threads())), tile_floats);
  steps_ = TRY(memory.allocate<HeadStep>(heads * config.max_rows));
  squares_ = Rows(TRY(memory.allocate<float>(int64_t{config.max_rows} * config.tensor_ranks)),
                  config.tensor_ranks);
  return {};
}

void Scanner::advance_tiles(int32_t state, int32_t tiles, bool writes_cache, Advance advance) {
  const std::span<const SequenceSpan> sequences = context_.batch.sequences;
  const int64_t items = std::ssize(sequences) * tiles;
  const auto source_of = [&](int64_t item) {
    return item < items ? states_->source(sequences[item / tiles], state, item % tiles) : nullptr;
  };
  context_.for_each(items, [&](int64_t item, int thread) {
    const SequenceSpan& sequence = sequences[item / tiles];
    const auto tile = static_cast<int32_t>(item % tiles);
    TileRun run{.from = source_of(item), .to = tiles_[thread], .next = source_of(item + 1)};
    int32_t done = 0;
    for (const StateSave& save : sequence.saves) {
      run.rows = save.position - sequence.first_position - done;
      if (writes_cache && run.rows == 1 && &save == &sequence.saves.back()) {
        return states_->save_with(save, state, tile, [&](float* in_cache) {
          uint32_t checksum = 0;
          advance({.from = run.from,
                   .to = in_cache,
                   .next = run.next,
                   .rows = 1,
                   .checksum = &checksum},
                  tile, sequence.first_row + done);
          return checksum;
        });
      }
      advance(run, tile, sequence.first_row + done);
      states_->save(save, state, tile, run.to);
      done += run.rows;
      run.from = run.to;
      run.next = nullptr;
    }
  });
}

Work Scanner::work_of(const StateShape& shape, double operations_per_row) const {
  double copies = 0;  // That are read or written.
  for (const SequenceSpan& sequence : context_.batch.sequences) copies += 1 + sequence.saves.size();
  return {.bytes = copies * shape.tiles * shape.tile_floats * sizeof(float),
          .float32_operations = operations_per_row * context_.rows()};
}

void Scanner::convolve(Activations out, Activations in, const Convolution& convolution) {
  const StateShape shape = convolution.state_shape();
  const Stopwatch timed(context_.profile, "convolve", [&] {
    Work work = work_of(shape, 2.0 * convolution.taps * convolution.channels);
    // Its weights, and the rows that it reads and writes, outweigh its state.
    const int64_t vectors = convolution.taps + context_.rows() * (convolution.gated ? 4 : 2);
    work.bytes += static_cast<double>(vectors * convolution.channels * sizeof(float));
    return work;
  });
  const auto advance = [&](TileRun run, int32_t tile, int64_t first_row) {
    const int32_t first = tile * Convolution::kTileChannels;
    run.columns = std::min(Convolution::kTileChannels, convolution.channels - first);
    run.in = Rows(in)[first_row] + first;
    run.out = Rows(out)[first_row] + first;
    run.in_stride = in.width;
    run.out_stride = out.width;
    kernels().convolve({.run = run,
                        .weights = convolution.weights.data + first,
                        .bias = convolution.bias ? convolution.bias.data + first : nullptr,
                        .channels = convolution.channels,
                        .taps = convolution.taps,
                        .gated = convolution.gated});
  };
  advance_tiles(convolution.state, shape.tiles, /*writes_cache=*/false, advance);
}

void Scanner::prepare_row(int64_t row, float* qkv, const float* controls,
                          const Recurrence& recurrence) {
  const int32_t heads = recurrence.heads;
  const bool is_delta = recurrence.rule == Recurrence::kDelta;
  for (int32_t head = 0; head < heads; ++head) {
    const float step = std::clamp(softplus(controls[head] + recurrence.step_bias.data[head]),
                                  recurrence.least_step, recurrence.most_step);
    const float log_decay = -recurrence.rates.data[head] * step;
    steps_[row * heads + head] = {
        .decay = log_decay < kLeastLogDecay ? 0 : std::exp(log_decay),
        .strength = is_delta ? 1 / (1 + std::exp(-controls[heads + head])) : step};
  }
  if (!is_delta) return;
  const int64_t size = recurrence.key_size;
  for (int32_t i = 0; i < 2 * recurrence.key_heads; ++i) {
    float* vector = qkv + i * size;
    const float square =
        kernels().sum_of_squares(vector, nullptr, size) + Recurrence::kLengthEpsilon;
    const float factor = 1 / std::sqrt(i < recurrence.key_heads ? square * size : square);
    context_.kernels.rows.scale_and_cap(vector, vector, factor, 0, size);
  }
}

void Scanner::scan(Activations out, Activations qkv, Activations controls,
                   const Recurrence& recurrence) {
  const bool is_delta = recurrence.rule == Recurrence::kDelta;
  const StateShape shape = recurrence.state_shape();
  const Stopwatch timed(context_.profile, is_delta ? "scan (delta net)" : "scan (Mamba2)", [&] {
    // A decay, and a multiply-add to write, to read and, for the delta rule, to recall.
    const double each = is_delta ? 7 : 5;
    return work_of(shape, each * recurrence.heads * recurrence.key_size * recurrence.value_size);
  });
  context_.for_rows(context_.rows(), qkv.width, [&](int64_t row) {
    prepare_row(row, Rows(qkv)[row], Rows(controls)[row] + recurrence.first_control, recurrence);
  });
  const auto advance = [&](TileRun run, int32_t tile, int64_t first_row) {
    const int32_t head = tile / recurrence.tiles_per_head();
    const int32_t first = tile % recurrence.tiles_per_head() * Recurrence::kTileColumns;
    const float* row = Rows(qkv)[first_row];
    run.columns = std::min(Recurrence::kTileColumns, recurrence.value_size - first);
    run.in = row + recurrence.value_at(head) + first;
    run.out = Rows(out)[first_row] + int64_t{head} * recurrence.value_size + first;
    run.in_stride = qkv.width;
    run.out_stride = out.width;
    const auto scan_tile = is_delta ? kernels().scan_delta : kernels().scan_mamba;
    scan_tile({.run = run,
               .queries = row + recurrence.query_at(head),
               .keys = row + recurrence.key_at(head),
               .key_size = recurrence.key_size,
               .steps = steps_ + first_row * recurrence.heads + head,
               .steps_stride = recurrence.heads,
               .skip = is_delta ? 0 : recurrence.skips.data[head]});
  };
  advance_tiles(recurrence.state, shape.tiles, /*writes_cache=*/true, advance);
}

void Scanner::share_sums_of_squares(Rows values, Rows gates, const GatedNorm& norm) {
  context_.for_rows(context_.rows(), values.stride, [&](int64_t row) {
    std::fill_n(squares_[row], squares_.stride, 0.0F);
    squares_[row][context_.config.tensor_rank] = kernels().sum_of_squares(
        values[row], norm.gate_first ? gates[row] + norm.first_gate : nullptr, norm.group_size);
  });
  reducer_.all_reduce({squares_.data, static_cast<size_t>(context_.rows() * squares_.stride)});
}

void Scanner::gated_norm(Activations values, Activations gates, const GatedNorm& norm) {
  const Stopwatch timed(context_.profile, "gated_norm");
  const int32_t sharers = norm.ranks_per_group;
  if (sharers > 1) share_sums_of_squares(values, gates, norm);
  const int32_t first_sharer = context_.config.tensor_rank / sharers * sharers;
  context_.for_rows(context_.rows(), values.width, [&](int64_t row) {
    for (int32_t first = 0; first < values.width; first += norm.group_size) {
      float* group = Rows(values)[row] + first;
      const float* gate = Rows(gates)[row] + norm.first_gate + first;
      const float* shares = squares_[row] + first_sharer;
      const float sum = sharers > 1 ? std::accumulate(shares, shares + sharers, 0.0F)
                                    : kernels().sum_of_squares(
                                          group, norm.gate_first ? gate : nullptr, norm.group_size);
      const float factor = 1 / std::sqrt(sum / (norm.group_size * sharers) + norm.epsilon);
      kernels().gate_and_scale(group, gate, norm.scale.data + first, factor, norm.group_size);
    }
  });
}

}  // namespace relight::backend::cpu
