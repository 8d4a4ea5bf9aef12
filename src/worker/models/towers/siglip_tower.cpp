// SigLIP, as SmolVLM (Idefics 3) and Gemma 3 use it: squares of one size, with learned positions.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <string>

#include "worker/models/family.h"
#include "worker/models/parts/feed_forward.h"
#include "worker/models/towers/tower_family.h"
#include "worker/models/towers/tower_layer.h"

namespace relight::models {
namespace {

struct SiglipDefaults {
  int32_t width;
  int32_t heads;
  int32_t patch_size;
};

constexpr SiglipDefaults kInIdefics{.width = 1152, .heads = 16, .patch_size = 32};
constexpr SiglipDefaults kInGemma{.width = 768, .heads = 12, .patch_size = 16};

int32_t siglip_mlp_width(const Fields& vision) {
  return vision.integer("intermediate_size", 1, kWidestRow, 3072);
}

// Returns the patches on a side.
int32_t outline_siglip(const Fields& vision, SiglipDefaults defaults, TowerShape& shape) {
  vision.integer("num_channels", 3, 3, 3);
  shape.stages = vision.integer("num_hidden_layers", 1, kMostLayers, 12);
  shape.patch_size = vision.integer("patch_size", 1, kLargestPatch, defaults.patch_size);
  shape.patch_width = vision.integer("hidden_size", 1, kWidestRow, defaults.width);
  shape.stage_weights = weights_of_layer(shape.patch_width, siglip_mlp_width(vision));
  return vision.integer("image_size", shape.patch_size, kLongestPatchSide, 224) / shape.patch_size;
}

void outline_idefics(const Fields& model, const Fields& vision, TowerShape& shape) {
  const int32_t patches = outline_siglip(vision, kInIdefics, shape);
  shape.merge = model.integer("scale_factor", 1, kLargestMerge, 2);
  if (patches % shape.merge != 0) model.reject("scale_factor", "it must divide a side's patches");
  shape.shortest_side = shape.longest_side = patches / shape.merge;
}

void outline_gemma3_tower(const Fields& model, const Fields& vision, TowerShape& shape) {
  const int32_t patches = outline_siglip(vision, kInGemma, shape);
  const int32_t tokens = model.size("mm_tokens_per_image", 256);
  const auto side = static_cast<int32_t>(std::sqrt(tokens));
  if (side * side != tokens || patches % side != 0) {
    model.reject("mm_tokens_per_image", "its root must divide a side's patches");
  }
  shape.merge = patches / side;
  shape.shortest_side = shape.longest_side = side;
}

class Siglip : public TowerNetwork {
 public:
  void embed(Canvas& canvas, std::span<const float> patches) const override {
    const Activations pixels = resized(buffers.wide, pixels_width_);
    canvas.write_patches(pixels, patches);
    canvas.over_patches([&](const Operations& ops) {
      ops.products.linear(buffers.stream, pixels, *from_pixels_, Activation::kNone);
    });
    canvas.write_patches(buffers.stream, positions_, /*adds=*/true);
  }

  void run_stage(Canvas& canvas, int32_t stage, std::span<float> embeddings) const override {
    const bool is_last = stage + 1 == std::ssize(layers_);
    canvas.over_patches([&](const Operations& ops) {
      layers_[stage].forward(ops, buffers);
      if (is_last) ops.rows.norm(buffers.stream, final_norm_);
    });
    if (!is_last) return;
    const Activations out = resized(buffers.wide, token_width_);
    project(canvas, out);
    canvas.read_tokens(embeddings, out);
  }

 protected:
  Siglip(TowerLoader& load, const std::string& root, SiglipDefaults defaults)
      : pixels_width_(3 * load.shape().patch_size * load.shape().patch_size),
        token_width_(load.shape().token_width) {
    const TowerShape& shape = load.shape();
    const int32_t width = shape.patch_width;
    const int32_t mlp_width = siglip_mlp_width(load.fields());
    const NormStyle norms{NormKind::kLayer, epsilon_of(load)};
    const backend::Attention attention =
        read_tower_attention(load, "num_attention_heads", defaults.heads);
    const int64_t side = int64_t{shape.longest_side} * shape.merge;

    buffers = load.allocate(width, std::max({3 * width, mlp_width, pixels_width_}));
    from_pixels_ = load.convolution(root + "embeddings.patch_embedding",
                                    {width, 3, shape.patch_size, shape.patch_size});
    positions_ =
        load.host_table(root + "embeddings.position_embedding.weight", {side * side, width});
    for (int32_t index = 0; index < shape.stages; ++index) {
      const std::string layer = fmt::format("{}encoder.layers.{}.", root, index);
      const auto square = [&](const char* name) {
        return Projection(layer + "self_attn." + name, width, width, /*has_bias=*/true);
      };
      layers_.push_back({.before_attention = load.norm(layer + "layer_norm1", norms, width),
                         .qkv = load.linear({square("q_proj"), square("k_proj"), square("v_proj")}),
                         .attention = attention,
                         .output = load.linear({square("out_proj")}),
                         .before_mlp = load.norm(layer + "layer_norm2", norms, width),
                         .up = load.linear({{layer + "mlp.fc1", mlp_width, width, true}}),
                         .mlp_width = mlp_width,
                         .activation = read_activation(load, "hidden_act", "gelu_pytorch_tanh"),
                         .down = load.linear({{layer + "mlp.fc2", width, mlp_width, true}})});
    }
    final_norm_ = load.norm(root + "post_layernorm", norms, width);
  }

  static float epsilon_of(const TowerLoader& load) {
    return static_cast<float>(load.fields().positive("layer_norm_eps", 1e-6));
  }

  // From the stream to a row for each token.
  virtual void project(Canvas& canvas, Activations out) const = 0;

  TowerBuffers buffers;

 private:
  int32_t pixels_width_;
  int32_t token_width_;
  const backend::Weight* from_pixels_ = nullptr;
  std::span<const float> positions_;
  std::vector<TowerLayer> layers_;
  backend::Norm final_norm_;
};

class IdeficsTower final : public Siglip {
 public:
  explicit IdeficsTower(TowerLoader& load)
      : Siglip(load, "model.vision_model.", kInIdefics),
        joined_width_(int64_t{load.shape().patch_width} * load.shape().merge * load.shape().merge),
        connector_(load.linear({{"model.connector.modality_projection.proj",
                                 load.shape().token_width, joined_width_}})) {}

 private:
  void project(Canvas& canvas, Activations out) const override {
    const Activations joined = resized(buffers.hidden, joined_width_);
    canvas.write_tokens(joined, canvas.joined(buffers.stream));
    canvas.over_tokens([&](const Operations& ops) {
      ops.products.linear(out, joined, *connector_, Activation::kNone);
    });
  }

  int64_t joined_width_;
  const backend::Weight* connector_;
};

class Gemma3Tower final : public Siglip {
 public:
  explicit Gemma3Tower(TowerLoader& load)
      : Siglip(load,
               load.find_root({"vision_tower.vision_model.", "vision_tower.",
                               "model.vision_tower.vision_model.", "model.vision_tower."},
                              "embeddings"),
               kInGemma) {
    const std::string module =
        load.find_root({"", "model."}, "multi_modal_projector") + "multi_modal_projector.";
    const TowerShape& shape = load.shape();
    norm_ = load.norm(module + "mm_soft_emb_norm", {NormKind::kRmsPlusOne, epsilon_of(load)},
                      shape.patch_width);
    projection_ = load.transposed(module + "mm_input_projection_weight", shape.patch_width,
                                  shape.token_width);
  }

 private:
  void project(Canvas& canvas, Activations out) const override {
    canvas.write_tokens(buffers.hidden, canvas.averaged(buffers.stream));
    canvas.over_tokens([&](const Operations& ops) {
      ops.rows.norm(buffers.hidden, norm_);
      ops.products.linear(out, buffers.hidden, *projection_, Activation::kNone);
    });
  }

  backend::Norm norm_;
  const backend::Weight* projection_ = nullptr;
};

}  // namespace

std::vector<TowerFamily> siglip_towers() {
  return {{.classes = {"Idefics3ForConditionalGeneration", "SmolVLMForConditionalGeneration"},
           .processor = Processor::kIdefics3,
           .modules = {"vision_model"},
           .outline = outline_idefics,
           .load = load_network<IdeficsTower>},
          {.classes = {"Gemma3ForConditionalGeneration"},
           .processor = Processor::kGemma3,
           .modules = {"vision_tower"},
           .outline = outline_gemma3_tower,
           .load = load_network<Gemma3Tower>}};
}

}  // namespace relight::models
