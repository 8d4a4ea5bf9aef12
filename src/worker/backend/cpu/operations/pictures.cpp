#include "worker/backend/cpu/operations/pictures.h"

#include <algorithm>
#include <array>

#include "worker/backend/cpu/stopwatch.h"

namespace relight::backend::cpu {
namespace {

// x × (1 + tanh(u)) / 2 is x × sigmoid(2u).
void apply_gelu(const RowKernels& kernels, std::span<float> values) {
  constexpr float kTwiceRootOfTwoOverPi = 1.5957691216F;
  std::array<float, 256> gates;
  for (size_t first = 0; first < values.size(); first += gates.size()) {
    const std::span run = values.subspan(first, std::min(gates.size(), values.size() - first));
    std::ranges::transform(run, gates.begin(), [](float x) {
      return kTwiceRootOfTwoOverPi * (x + 0.044715F * x * x * x);
    });
    kernels.gate(run.data(), gates.data(), std::ssize(run));
  }
}

}  // namespace

void PicturePasses::put_views(Activations out, int32_t level, bool adds) {
  const auto is_text = [](const SequenceSpan& span) {
    return views_from(span.views, span.first_position).empty();
  };
  if (std::ranges::all_of(context_.batch.sequences, is_text)) return;
  const Stopwatch timed(context_.profile, "embed");
  context_.for_rows(context_.rows(), out.width, [&](int64_t row) {
    const int32_t position = context_.position_of(row);
    const ViewSpan* view = view_at(context_.sequence_of(row).views, position);
    if (view == nullptr) return;
    const int64_t index = int64_t{level} * view->place.tokens() + position - view->place.first;
    const float* values = view->values + index * out.width;
    if (adds) {
      context_.kernels.rows.add_scaled(Rows(out)[row], values, 1, out.width);
    } else {
      std::copy_n(values, out.width, Rows(out)[row]);
    }
  });
}

void PicturePasses::read_rows(std::span<float> values, Activations in) {
  std::ranges::copy(context_.values_of(in), values.begin());
}

void PicturePasses::clamp(Activations out, Activations in, const Clamp& clamp) {
  const Stopwatch timed(context_.profile, "clamp");
  context_.for_rows(context_.rows(), in.width, [&](int64_t row) {
    const std::span values(Rows(out)[row] + clamp.first_output, in.width);
    std::ranges::transform(std::span(Rows(in)[row], in.width), values.begin(), [clamp](float x) {
      return std::min(std::max(x, clamp.least), clamp.most);
    });
    if (clamp.then_gelu) apply_gelu(context_.kernels.rows, values);
  });
}

const float* angles_of(const Rope& rope, const SequenceSpan& sequence, int32_t position,
                       std::vector<float>& scratch) {
  const auto row_of = [&](int64_t index) { return rope.table.data + index * rope.dimensions; };
  if (!rope.axes || sequence.views.empty()) return row_of(position);
  const Coordinates coordinates = coordinates_of(sequence.views, position);
  const int32_t pairs = rope.dimensions / 2;
  scratch.resize(rope.dimensions);
  for (int32_t pair = 0; pair < pairs; ++pair) {
    const float* row = row_of(coordinates[static_cast<size_t>(rope.axes.data[pair])]);
    scratch[pair] = row[pair];
    scratch[pairs + pair] = row[pairs + pair];
  }
  return scratch.data();
}

}  // namespace relight::backend::cpu
