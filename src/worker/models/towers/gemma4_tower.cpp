// The tower of Gemma 4, and what Gemma 4 Unified has in place of one.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <string>

#include "worker/models/family.h"
#include "worker/models/parts/feed_forward.h"
#include "worker/models/towers/tower_family.h"

namespace relight::models {
namespace {

int32_t gemma4_mlp_width(const Fields& vision) {
  return vision.integer("intermediate_size", 1, kWidestRow, 3072);
}
int32_t gemma4_positions(const Fields& vision) {
  return vision.size("position_embedding_size", 10240);
}
int32_t unified_positions(const Fields& vision) { return vision.size("mm_posemb_size", 1120); }

void outline_gemma4_decoder(const Fields& model, TowerShape& shape) {
  shape.filler = model.integer("pad_token_id", 0, model.size("vocab_size") - 1, 0);
}

void outline_gemma4_tower(const Fields& model, const Fields& vision, TowerShape& shape) {
  outline_gemma4_decoder(model, shape);
  if (model.is_set("hidden_size_per_layer_input"))
    shape.reading_layers = model.size("num_hidden_layers");
  shape.stages = vision.integer("num_hidden_layers", 1, kMostLayers, 16);
  shape.patch_size = vision.integer("patch_size", 1, kLargestPatch, 16);
  shape.merge = vision.integer("pooling_kernel_size", 1, kLargestMerge, 3);
  shape.longest_side = std::min(gemma4_positions(vision), kLongestPatchSide) / shape.merge;
  shape.patch_width = vision.integer("hidden_size", 1, kWidestRow, 768);
  shape.stage_weights =
      shape.patch_width * (int64_t{4} * shape.patch_width + int64_t{3} * gemma4_mlp_width(vision));
}

void outline_unified_tower(const Fields& model, const Fields& vision, TowerShape& shape) {
  outline_gemma4_decoder(model, shape);
  shape.stages = shape.merge = 1;
  shape.patch_size = vision.integer("patch_size", 1, kLargestPatch, 16) *
                     vision.integer("pooling_kernel_size", 1, kLargestMerge, 3);
  shape.longest_side = std::min(unified_positions(vision), kLongestPatchSide);
  shape.patch_width = vision.integer("mm_embed_dim", 1, kWidestRow, 3840);
  shape.stage_weights = int64_t{shape.patch_width} *
                        (int64_t{3} * shape.patch_size * shape.patch_size + shape.token_width);
}

// A row for each column of patches, and one for each line.
struct AxisTables {
  std::span<const float> values;
  size_t width = 0;
  size_t position_stride = 0;
  size_t axis_stride = 0;

  std::vector<float> sums(Grid grid) const {
    std::vector<float> positions(grid.size() * width);
    for (int32_t patch = 0; patch < grid.size(); ++patch) {
      const float* across = &values[patch % grid.columns * position_stride];
      const float* down = &values[patch / grid.columns * position_stride + axis_stride];
      std::transform(across, across + width, down, &positions[patch * width], std::plus());
    }
    return positions;
  }
};

// In the smaller models each matrix has limits on its inputs and on its outputs.
struct LimitedLinear {
  const backend::Weight* weight = nullptr;
  int32_t outputs = 0;
  bool is_limited = false;
  backend::Clamp of_inputs;
  backend::Clamp of_outputs;

  LimitedLinear(TowerLoader& load, const std::string& module, const Loader::Parts& parts)
      : weight(load.linear(parts)),
        outputs(static_cast<int32_t>(parts[0].stored.rows)),
        is_limited(load.fields().flag("use_clipped_linears")),
        of_inputs{-INFINITY, INFINITY},
        of_outputs(of_inputs) {
    if (!is_limited) return;
    of_inputs = {load.constant(module + ".input_min"), load.constant(module + ".input_max")};
    of_outputs = {load.constant(module + ".output_min"), load.constant(module + ".output_max")};
  }
  LimitedLinear(TowerLoader& load, const std::string& module, int64_t rows, int64_t columns)
      : LimitedLinear(load, module, {{module + ".linear", rows, columns}}) {}

  // `spare` may be `in`.
  void multiply(const Operations& ops, Activations out, Activations in, Activations spare,
                Activation activation = Activation::kNone) const {
    if (!is_limited) return ops.products.linear(out, in, *weight, activation);
    spare = resized(spare, in.width);
    ops.pictures.clamp(spare, in, of_inputs);
    ops.products.linear(out, spare, *weight, Activation::kNone);
    ops.pictures.clamp(out, out,
                       {of_outputs.least, of_outputs.most, 0, activation != Activation()});
  }
};

// Gemma 4 rotates each half of a head by itself. With the second and third quarters swapped, in
// queries and keys alike, that is one rotation of the whole head, and no score changes.
constexpr std::array<int32_t, 4> kQuarterOrder = {0, 2, 1, 3};

class Gemma4TowerLayer {
 public:
  Gemma4TowerLayer(TowerLoader& load, const std::string& layer, NormStyle norms,
                   const backend::Attention& attention)
      : attention_(attention),
        to_heads_{rotated(load, layer + "self_attn.q_proj", attention.heads),
                  rotated(load, layer + "self_attn.k_proj", attention.kv_heads),
                  {load, layer + "self_attn.v_proj", attention.value_at(0) - attention.key_at(0),
                   load.shape().patch_width}},
        output_(load, layer + "self_attn.o_proj", load.shape().patch_width, attention.key_at(0)),
        gate_(load, layer + "mlp.gate_proj", gemma4_mlp_width(load.fields()), output_.outputs),
        up_(load, layer + "mlp.up_proj", gate_.outputs, output_.outputs),
        down_(load, layer + "mlp.down_proj", output_.outputs, gate_.outputs),
        before_attention_(load.norm(layer + "input_layernorm", norms, output_.outputs)),
        after_attention_(load.norm(layer + "post_attention_layernorm", norms, output_.outputs)),
        before_mlp_(load.norm(layer + "pre_feedforward_layernorm", norms, output_.outputs)),
        after_mlp_(load.norm(layer + "post_feedforward_layernorm", norms, output_.outputs)) {
    attention_.query_norm = rotated_norm(load, layer + "self_attn.q_norm", norms);
    attention_.key_norm = rotated_norm(load, layer + "self_attn.k_norm", norms);
    attention_.value_norm = load.bare_norm(norms.epsilon, attention.head_size);
  }

  // `spare` is as wide as `buffers.wide`.
  void forward(const Operations& ops, const TowerBuffers& buffers, Activations spare) const {
    const auto& [stream, hidden, narrow, wide] = buffers;
    const Activations qkv = resized(wide, attention_.row_width());
    ops.rows.norm_into(hidden, stream, before_attention_);
    int32_t first = 0;
    for (const LimitedLinear& linear : to_heads_) {
      const Activations part = resized(spare, linear.outputs);
      linear.multiply(ops, part, hidden, narrow);
      ops.pictures.clamp(qkv, part, {-INFINITY, INFINITY, first});
      first += linear.outputs;
    }
    const Activations heads = resized(narrow, attention_.key_at(0));
    ops.attention.encoder_attention(heads, qkv, attention_);
    output_.multiply(ops, hidden, heads, heads);
    ops.rows.norm(hidden, after_attention_);

    ops.rows.add_norm(hidden, stream, before_mlp_, {});
    const Activations gates = resized(wide, gate_.outputs);
    const Activations ups = resized(spare, up_.outputs);
    gate_.multiply(ops, gates, hidden, narrow, Activation::kGeluTanh);
    up_.multiply(ops, ups, hidden, narrow);
    ops.rows.multiply(gates, ups);
    down_.multiply(ops, hidden, gates, gates);
    ops.rows.norm(hidden, after_mlp_);
    ops.rows.add(stream, hidden, 1);
  }

 private:
  LimitedLinear rotated(TowerLoader& load, const std::string& module, int64_t heads) const {
    const int64_t quarter = attention_.head_size / 4;
    const Projection whole(module + ".linear", heads * attention_.head_size,
                           load.shape().patch_width);
    Loader::Parts parts;
    for (int64_t head = 0; head < heads; ++head) {
      for (const int32_t i : kQuarterOrder) {
        parts.push_back(whole.outputs(Range{i, i + 1}.shifted(4 * head).scaled(quarter)));
      }
    }
    return {load, module, parts};
  }

  backend::Norm rotated_norm(TowerLoader& load, const std::string& module, NormStyle norms) const {
    const int32_t size = attention_.head_size;
    const auto arrange = [&](std::span<const float> stored, std::span<float> out) {
      const size_t quarter = size / 4;
      for (size_t i = 0; i < 4; ++i) {
        std::copy_n(&stored[kQuarterOrder[i] * quarter], quarter, &out[i * quarter]);
      }
    };
    return {.scale = load.vector(module + ".weight", {size}, size, arrange),
            .epsilon = norms.epsilon};
  }

  backend::Attention attention_;
  std::array<LimitedLinear, 3> to_heads_;
  LimitedLinear output_;
  LimitedLinear gate_;
  LimitedLinear up_;
  LimitedLinear down_;
  backend::Norm before_attention_;
  backend::Norm after_attention_;
  backend::Norm before_mlp_;
  backend::Norm after_mlp_;
};

NormStyle gemma4_tower_norms(const TowerLoader& load) {
  return {NormKind::kRms, static_cast<float>(load.fields().positive("rms_norm_eps", 1e-6))};
}

backend::Attention read_gemma4_tower_attention(TowerLoader& load) {
  const Fields& fields = load.fields();
  backend::Attention attention{.heads = fields.integer("num_attention_heads", 1, kMostHeads, 12),
                               .kv_heads = fields.integer("num_key_value_heads", 1, kMostHeads, 12),
                               .head_size = fields.integer("head_dim", 4, kWidestHead, 64),
                               .scale = 1};
  if (attention.heads % attention.kv_heads != 0) {
    fields.reject("num_key_value_heads", "it must divide the heads");
  }
  attention.rope = load.axial_rope(attention.head_size, 100, /*across_first=*/true);
  load.note_attention(attention);
  return attention;
}

class Gemma4Tower final : public TowerNetwork {
 public:
  explicit Gemma4Tower(TowerLoader& load) : shape_(load.shape()), norms_(gemma4_tower_norms(load)) {
    const Fields& fields = load.fields();
    const std::string model = load.find_root({"model.", ""}, "vision_tower");
    const std::string root = model + "vision_tower.";
    const int32_t width = shape_.patch_width;
    if (read_activation(load, "hidden_activation", "gelu_pytorch_tanh") != Activation::kGeluTanh) {
      fields.reject("hidden_activation", "this tower has GELU's tanh form");
    }
    const backend::Attention attention = read_gemma4_tower_attention(load);
    const int32_t wide =
        std::max({attention.row_width(), gemma4_mlp_width(fields), pixels_width()});
    buffers_ = load.allocate(attention.key_at(0), wide);
    spare_ = load.scratch("spare", wide);

    from_pixels_ = load.linear({{root + "patch_embedder.input_proj", width, pixels_width()}});
    const int32_t positions = gemma4_positions(fields);
    positions_ = {.values = load.host_table(root + "patch_embedder.position_embedding_table",
                                            {2, positions, width}),
                  .width = static_cast<size_t>(width),
                  .position_stride = static_cast<size_t>(width),
                  .axis_stride = size_t{1} * positions * width};
    for (int32_t index = 0; index < shape_.stages; ++index) {
      layers_.emplace_back(load, fmt::format("{}encoder.layers.{}.", root, index), norms_,
                           attention);
    }
    if (fields.flag("standardize")) {
      means_ = load.host_table(root + "std_bias", {width});
      scales_ = load.host_table(root + "std_scale", {width});
    }
    projection_ =
        load.linear({{model + "embed_vision.embedding_projection", shape_.token_width, width}});
  }

  PatchFormat patch_format() const override { return {.by_colour = false}; }

  void embed(Canvas& canvas, std::span<const float> patches) const override {
    std::vector<float> centred(patches.size());
    std::ranges::transform(patches, centred.begin(), [](float value) { return 2 * value - 1; });
    const Activations pixels = resized(buffers_.wide, pixels_width());
    canvas.write_patches(pixels, centred);
    canvas.over_patches([&](const Operations& ops) {
      ops.products.linear(buffers_.stream, pixels, *from_pixels_, Activation::kNone);
    });
    canvas.write_patches(buffers_.stream, positions_.sums(canvas.patches()), /*adds=*/true);
  }

  void run_stage(Canvas& canvas, int32_t stage, std::span<float> embeddings) const override {
    canvas.over_patches(
        [&](const Operations& ops) { layers_[stage].forward(ops, buffers_, spare_); });
    if (stage + 1 < shape_.stages) return;
    std::vector<float> pooled = canvas.averaged(buffers_.stream);
    for (size_t first = 0; first < pooled.size(); first += shape_.patch_width) {
      standardize(std::span(pooled).subspan(first, shape_.patch_width));
    }
    const Activations out = resized(buffers_.wide, shape_.token_width);
    canvas.write_tokens(buffers_.hidden, pooled);
    canvas.over_tokens([&](const Operations& ops) {
      ops.products.linear(out, buffers_.hidden, *projection_, Activation::kNone);
    });
    canvas.read_tokens(embeddings, out);
  }

 private:
  int32_t pixels_width() const { return 3 * shape_.patch_size * shape_.patch_size; }

  // On the host, since values that are this large would not survive 16 bits.
  void standardize(std::span<float> row) const {
    const float root = std::sqrt(static_cast<float>(row.size()));
    for (float& value : row) value *= root;
    for (size_t i = 0; i < means_.size(); ++i) row[i] = (row[i] - means_[i]) * scales_[i];
    const double squares = std::inner_product(row.begin(), row.end(), row.begin(), 0.0);
    const auto factor = static_cast<float>(1 / std::sqrt(squares / row.size() + norms_.epsilon));
    for (float& value : row) value *= factor;
  }

  TowerShape shape_;
  NormStyle norms_;
  TowerBuffers buffers_;
  Activations spare_;
  const backend::Weight* from_pixels_ = nullptr;
  AxisTables positions_;
  std::vector<Gemma4TowerLayer> layers_;
  std::span<const float> means_;  // These two may be empty.
  std::span<const float> scales_;
  const backend::Weight* projection_ = nullptr;
};

// Each token is made from its own pixels alone, and the decoder does the looking.
class UnifiedTower final : public TowerNetwork {
 public:
  explicit UnifiedTower(TowerLoader& load) : shape_(load.shape()) {
    constexpr NormStyle kNorms{NormKind::kLayer, 1e-5F};
    const int32_t width = shape_.patch_width;
    const std::string root = load.find_root(
        {"model.vision_embedder.", "vision_embedder.", "model.embed_vision."}, "patch_dense");
    buffers_ = load.allocate(width, pixels_width());
    of_pixels_ = load.norm(root + "patch_ln1", kNorms, pixels_width());
    from_pixels_ = load.linear({{root + "patch_dense", width, pixels_width(), true}});
    of_patches_ = load.norm(root + "patch_ln2", kNorms, width);
    positions_ = {.values = load.host_table(root + "pos_embedding",
                                            {unified_positions(load.fields()), 2, width}),
                  .width = static_cast<size_t>(width),
                  .position_stride = size_t{2} * width,
                  .axis_stride = static_cast<size_t>(width)};
    with_positions_ = load.norm(root + "pos_norm", kNorms, width);
    before_projection_ = load.bare_norm(gemma4_tower_norms(load).epsilon, width);
    const std::string embedder = load.find_root(
        {"model.embed_vision.", "embed_vision.", "model.embed_vision.multimodal_embedder."},
        "embedding_projection");
    projection_ = load.linear({{embedder + "embedding_projection", shape_.token_width, width}});
  }

  PatchFormat patch_format() const override { return {.by_colour = false}; }

  void embed(Canvas& canvas, std::span<const float> patches) const override {
    const Activations pixels = resized(buffers_.wide, pixels_width());
    canvas.write_patches(pixels, patches);
    canvas.over_patches([&](const Operations& ops) {
      ops.rows.norm(pixels, of_pixels_);
      ops.products.linear(buffers_.stream, pixels, *from_pixels_, Activation::kNone);
      ops.rows.norm(buffers_.stream, of_patches_);
    });
    canvas.write_patches(buffers_.stream, positions_.sums(canvas.patches()), /*adds=*/true);
  }

  void run_stage(Canvas& canvas, int32_t /*stage*/, std::span<float> embeddings) const override {
    const Activations out = resized(buffers_.wide, shape_.token_width);
    canvas.over_tokens([&](const Operations& ops) {
      ops.rows.norm(buffers_.stream, with_positions_);
      ops.rows.norm(buffers_.stream, before_projection_);
      ops.products.linear(out, buffers_.stream, *projection_, Activation::kNone);
    });
    canvas.read_tokens(embeddings, out);
  }

 private:
  int32_t pixels_width() const { return 3 * shape_.patch_size * shape_.patch_size; }

  TowerShape shape_;
  TowerBuffers buffers_;
  backend::Norm of_pixels_;
  const backend::Weight* from_pixels_ = nullptr;
  backend::Norm of_patches_;
  AxisTables positions_;
  backend::Norm with_positions_;
  backend::Norm before_projection_;
  const backend::Weight* projection_ = nullptr;
};

}  // namespace

std::vector<TowerFamily> gemma4_towers() {
  return {{.classes = {"Gemma4ForConditionalGeneration"},
           .processor = Processor::kGemma4,
           .modules = {"vision_tower"},
           .outline = outline_gemma4_tower,
           .load = load_network<Gemma4Tower>},
          {.classes = {"Gemma4UnifiedForConditionalGeneration"},
           .processor = Processor::kGemma4,
           .modules = {"vision_embedder", "embed_vision"},
           .outline = outline_unified_tower,
           .load = load_network<UnifiedTower>}};
}

}  // namespace relight::models
