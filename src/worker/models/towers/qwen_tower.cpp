// The tower of Qwen3-VL and Qwen3.5: pictures of any shape, with a stretched table of positions and
// two-dimensional RoPE. Qwen3-VL's also gives embeddings from part of the way up.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <string>

#include "worker/models/family.h"
#include "worker/models/parts/feed_forward.h"
#include "worker/models/towers/tower_family.h"
#include "worker/models/towers/tower_layer.h"

namespace relight::models {
namespace {

constexpr NormStyle kQwenTowerNorms{NormKind::kLayer, 1e-6F};

int32_t qwen_mlp_width(const Fields& vision) {
  return vision.integer("intermediate_size", 1, kWidestRow, 4304);
}

// The stages after which the second and later levels are taken.
std::vector<int32_t> read_deep_stages(const Fields& vision) {
  if (!vision.has("deepstack_visual_indexes")) return {8, 16, 24};
  return vision.indices("deepstack_visual_indexes");
}

void outline_qwen3_5_tower(const Fields& /*model*/, const Fields& vision, TowerShape& shape) {
  vision.integer("in_channels", 3, 3, 3);
  vision.integer("out_hidden_size", shape.token_width, shape.token_width, shape.token_width);
  shape.stages = vision.integer("depth", 1, kMostLayers, 27);
  shape.patch_size = vision.integer("patch_size", 1, kLargestPatch, 16);
  shape.merge = vision.integer("spatial_merge_size", 1, kLargestMerge, 2);
  shape.longest_side = kLongestPatchSide / shape.merge;
  shape.patch_width = vision.integer("hidden_size", 1, kWidestRow, 1152);
  shape.stage_weights = weights_of_layer(shape.patch_width, qwen_mlp_width(vision));
}

void outline_qwen3_vl_tower(const Fields& model, const Fields& vision, TowerShape& shape) {
  outline_qwen3_5_tower(model, vision, shape);
  const std::vector<int32_t> deep = read_deep_stages(vision);
  shape.levels = 1 + static_cast<int32_t>(deep.size());
  shape.reading_layers = std::max(shape.levels - 1, 1);
  if (std::ranges::adjacent_find(deep, std::greater_equal()) != deep.end() ||
      (!deep.empty() && deep.back() >= shape.stages) ||
      shape.levels - 1 > model.size("num_hidden_layers")) {
    vision.reject("deepstack_visual_indexes",
                  "they must be layers of the tower, in order, and no more than the decoder has");
  }
}

// Bilinear, with the table's corners on those of the grid.
std::vector<float> stretch_positions(std::span<const float> table, int32_t side, Grid grid) {
  struct Between {
    size_t low;
    size_t high;
    float share;
  };
  const auto locate = [&](int32_t index, int32_t count) {
    const float place = static_cast<float>(index * (side - 1)) / std::max(count - 1, 1);
    const auto low = static_cast<size_t>(place);
    return Between{low, std::min<size_t>(low + 1, side - 1), place - low};
  };
  const size_t width = table.size() / side / side;
  const auto at = [&](size_t y, size_t x) { return &table[(y * side + x) * width]; };
  std::vector<float> positions(grid.size() * width);
  for (int32_t patch = 0; patch < grid.size(); ++patch) {
    const Between y = locate(patch / grid.columns, grid.rows);
    const Between x = locate(patch % grid.columns, grid.columns);
    const auto add = [&](const float* row, float share) {
      for (size_t i = 0; i < width; ++i) positions[patch * width + i] += row[i] * share;
    };
    add(at(y.low, x.low), (1 - y.share) * (1 - x.share));
    add(at(y.low, x.high), (1 - y.share) * x.share);
    add(at(y.high, x.low), y.share * (1 - x.share));
    add(at(y.high, x.high), y.share * x.share);
  }
  return positions;
}

class QwenTower final : public TowerNetwork {
 public:
  explicit QwenTower(TowerLoader& load)
      : shape_(load.shape()),
        frames_(load.fields().integer("temporal_patch_size", 1, kLargestMerge, 2)) {
    const std::string root = load.find_root({"model.", ""}, "visual") + "visual.";
    const int32_t width = shape_.patch_width;
    const int32_t mlp_width = qwen_mlp_width(load.fields());
    backend::Attention attention = read_tower_attention(load, "num_heads", 16);
    attention.rope = load.axial_rope(attention.head_size, 10000, /*across_first=*/false);

    buffers_ = load.allocate(width, std::max({3 * width, mlp_width, pixels_width()}));
    from_pixels_ = load.convolution(root + "patch_embed.proj",
                                    {width, 3, frames_, shape_.patch_size, shape_.patch_size});
    table_side_ =
        static_cast<int32_t>(std::sqrt(load.fields().size("num_position_embeddings", 2304)));
    positions_ =
        load.host_table(root + "pos_embed.weight", {int64_t{table_side_} * table_side_, width});
    for (int32_t index = 0; index < shape_.stages; ++index) {
      const std::string block = fmt::format("{}blocks.{}.", root, index);
      layers_.push_back(
          {.before_attention = load.norm(block + "norm1", kQwenTowerNorms, width),
           .qkv = load.linear({{block + "attn.qkv", int64_t{3} * width, width, true}}),
           .attention = attention,
           .output = load.linear({{block + "attn.proj", width, width, true}}),
           .before_mlp = load.norm(block + "norm2", kQwenTowerNorms, width),
           .up = load.linear({{block + "mlp.linear_fc1", mlp_width, width, true}}),
           .mlp_width = mlp_width,
           .activation = read_activation(load, "hidden_act", "gelu_pytorch_tanh"),
           .down = load.linear({{block + "mlp.linear_fc2", width, mlp_width, true}})});
    }
    mergers_.push_back(load_merger(load, root + "merger", shape_.stages - 1, width));
    for (int32_t deep = 0; deep < shape_.levels - 1; ++deep) {
      mergers_.push_back(load_merger(load, fmt::format("{}deepstack_merger_list.{}", root, deep),
                                     read_deep_stages(load.fields())[deep], joined_width()));
    }
  }

  PatchFormat patch_format() const override { return {.frames = frames_}; }

  void embed(Canvas& canvas, std::span<const float> patches) const override {
    const Activations pixels = resized(buffers_.wide, pixels_width());
    canvas.write_patches(pixels, patches);
    canvas.over_patches([&](const Operations& ops) {
      ops.products.linear(buffers_.stream, pixels, *from_pixels_, Activation::kNone);
    });
    canvas.write_patches(buffers_.stream,
                         stretch_positions(positions_, table_side_, canvas.patches()),
                         /*adds=*/true);
  }

  void run_stage(Canvas& canvas, int32_t stage, std::span<float> embeddings) const override {
    canvas.over_patches([&](const Operations& ops) { layers_[stage].forward(ops, buffers_); });
    const size_t each = embeddings.size() / mergers_.size();
    for (size_t level = 0; level < mergers_.size(); ++level) {
      if (mergers_[level].stage != stage) continue;
      merge(canvas, mergers_[level], embeddings.subspan(level * each, each));
    }
  }

 private:
  // Makes one level. Its norm is of each patch, or of a token's patches together.
  struct Merger {
    int32_t stage = 0;
    bool norms_patches = false;
    backend::Norm norm;
    const backend::Weight* up = nullptr;
    const backend::Weight* down = nullptr;
  };

  int32_t pixels_width() const { return 3 * frames_ * shape_.patch_size * shape_.patch_size; }
  int32_t joined_width() const { return shape_.patch_width * shape_.merge * shape_.merge; }

  Merger load_merger(TowerLoader& load, const std::string& module, int32_t stage,
                     int32_t norm_width) const {
    const int32_t joined = joined_width();
    return {.stage = stage,
            .norms_patches = norm_width != joined,
            .norm = load.norm(module + ".norm", kQwenTowerNorms, norm_width),
            .up = load.linear({{module + ".linear_fc1", joined, joined, true}}),
            .down = load.linear({{module + ".linear_fc2", shape_.token_width, joined, true}})};
  }

  void merge(Canvas& canvas, const Merger& merger, std::span<float> level) const {
    Activations patches = buffers_.stream;
    if (merger.norms_patches) {
      patches = buffers_.hidden;
      canvas.over_patches([&](const Operations& ops) {
        ops.rows.norm_into(patches, buffers_.stream, merger.norm);
      });
    }
    const Activations joined = resized(buffers_.hidden, joined_width());
    const Activations between = resized(buffers_.narrow, joined_width());
    const Activations out = resized(buffers_.wide, shape_.token_width);
    canvas.write_tokens(joined, canvas.joined(patches));
    canvas.over_tokens([&](const Operations& ops) {
      if (!merger.norms_patches) ops.rows.norm(joined, merger.norm);
      ops.products.linear(between, joined, *merger.up, Activation::kGelu);
      ops.products.linear(out, between, *merger.down, Activation::kNone);
    });
    canvas.read_tokens(level, out);
  }

  TowerShape shape_;
  int32_t frames_;
  TowerBuffers buffers_;
  const backend::Weight* from_pixels_ = nullptr;
  int32_t table_side_ = 0;
  std::span<const float> positions_;
  std::vector<TowerLayer> layers_;
  std::vector<Merger> mergers_;  // By level.
};

}  // namespace

std::vector<TowerFamily> qwen_towers() {
  return {{.classes = {"Qwen3VLForConditionalGeneration", "Qwen3VLMoeForConditionalGeneration"},
           .processor = Processor::kQwen,
           .modules = {"visual"},
           .outline = outline_qwen3_vl_tower,
           .load = load_network<QwenTower>},
          {.classes = {"Qwen3_5ForConditionalGeneration", "Qwen3_5MoeForConditionalGeneration"},
           .processor = Processor::kQwen,
           .modules = {"visual"},
           .outline = outline_qwen3_5_tower,
           .load = load_network<QwenTower>}};
}

}  // namespace relight::models
