#include "worker/models/towers/canvas.h"

#include <algorithm>

namespace relight::models {

// The grid is the batch's one view, which gives each row its values and its coordinates.
void Canvas::run(Grid grid, const float* values, Pass pass) {
  if (!status_) return;
  const std::vector<Token> tokens(grid.size());
  const backend::ViewSpan view{.place = {0, grid.columns, grid.rows}, .values = values};
  const backend::SequenceSpan span{.count = grid.size(), .views = {&view, 1}};
  backend::StepRunner& steps = backend_.steps();
  status_ = steps.prepare({.tokens = tokens, .sequences = {&span, 1}, .allow_graphs = false});
  if (!status_) return;
  steps.run([&] { pass(backend_.operations()); });
  if (const Result<backend::BatchOutput> ran = steps.collect(); !ran) status_ = ran.error();
}

void Canvas::write_patches(Activations out, std::span<const float> values, bool adds) {
  run(patches(), values.data(),
      [&](const Operations& ops) { ops.pictures.put_views(out, 0, adds); });
}

void Canvas::write_tokens(Activations out, std::span<const float> values) {
  run(tokens_, values.data(),
      [&](const Operations& ops) { ops.pictures.put_views(out, 0, false); });
}

std::vector<float> Canvas::read_patches(Activations in) {
  std::vector<float> values(size_t{1} * patches().size() * in.width);
  over_patches([&](const Operations& ops) { ops.pictures.read_rows(values, in); });
  return values;
}

void Canvas::read_tokens(std::span<float> values, Activations in) {
  over_tokens([&](const Operations& ops) { ops.pictures.read_rows(values, in); });
}

std::vector<float> Canvas::joined(Activations patches) {
  const std::vector<float> by_patch = read_patches(patches);
  const size_t run = size_t{1} * merge_ * patches.width;  // One line of one token.
  std::vector<float> by_token(by_patch.size());
  float* out = by_token.data();
  for (size_t row = 0; row < static_cast<size_t>(tokens_.rows); ++row) {
    for (int32_t column = 0; column < tokens_.columns; ++column) {
      for (size_t line = row * merge_; line < (row + 1) * merge_; ++line) {
        out = std::copy_n(&by_patch[(line * tokens_.columns + column) * run], run, out);
      }
    }
  }
  return by_token;
}

std::vector<float> Canvas::averaged(Activations patches) {
  const std::vector<float> by_token = joined(patches);
  const size_t width = patches.width;
  const size_t each = size_t{1} * merge_ * merge_;
  std::vector<float> means(by_token.size() / each);
  for (size_t patch = 0; patch < by_token.size() / width; ++patch) {
    float* mean = &means[patch / each * width];
    for (size_t i = 0; i < width; ++i) mean[i] += by_token[patch * width + i];
  }
  for (float& mean : means) mean /= static_cast<float>(each);
  return means;
}

std::vector<float> cut_patches(std::span<const uint8_t> pixels, Grid grid, int32_t side,
                               PatchFormat format, std::span<const float> scales,
                               std::span<const float> offsets) {
  const size_t area = size_t{1} * side * side;
  const size_t colour_stride = format.by_colour ? area * format.frames : 1;
  const size_t pixel_stride = format.by_colour ? 1 : 3;
  std::vector<float> patches(pixels.size() * format.frames);
  const uint8_t* in = pixels.data();
  for (size_t y = 0; y < size_t{1} * grid.rows * side; ++y) {
    for (int32_t column = 0; column < grid.columns; ++column) {
      const size_t patch = y / side * grid.columns + column;
      float* out = &patches[patch * 3 * area * format.frames + y % side * side * pixel_stride];
      for (int32_t x = 0; x < side; ++x, out += pixel_stride) {
        for (size_t colour = 0; colour < 3; ++colour) {
          const float value = static_cast<float>(*in++) * scales[colour] + offsets[colour];
          for (int32_t frame = 0; frame < format.frames; ++frame) {
            out[colour * colour_stride + frame * area] = value;
          }
        }
      }
    }
  }
  return patches;
}

}  // namespace relight::models
