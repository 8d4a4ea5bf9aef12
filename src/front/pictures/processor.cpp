#include "front/pictures/processor.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "common/base/numeric.h"
#include "common/checkpoint/configs/fields.h"

namespace relight::pictures {
namespace {

using checkpoint::Fields;
using Kind = models::Processor;

constexpr std::string_view kOwnFile = "preprocessor_config.json";
constexpr std::string_view kSharedFile = "processor_config.json";  // Where transformers 5 puts it.

constexpr auto kOverridable = std::to_array<std::string_view>(
    {"size", "min_pixels", "max_pixels", "max_image_size", "do_image_splitting", "max_soft_tokens",
     "do_pan_and_scan", "resample"});
constexpr auto kOfVideo = std::to_array<std::string_view>(
    {"fps", "do_sample_frames", "num_frames", "min_frames", "max_frames", "videos_kwargs"});

constexpr int32_t kLongestIdeficsEdge = 4096;
constexpr int32_t kMostQwenAspect = 200;

Result<json::object> read_settings(const Folder& folder, const json::object& overrides) {
  const json::object shared = TRY(folder.read_optional_json(kSharedFile));
  const json::value* nested = shared.if_contains("image_processor");
  json::object settings = nested != nullptr && nested->is_object()
                              ? nested->get_object()
                              : TRY(folder.read_json(kOwnFile));
  for (const auto& [key, value] : overrides) {
    if (std::ranges::count(kOfVideo, std::string_view(key)) > 0) continue;
    if (std::ranges::count(kOverridable, std::string_view(key)) == 0) {
      return configuration_error("--mm-processor-kwargs has {}, but Relight takes only {}.",
                                 std::string_view(key), fmt::join(kOverridable, ", "));
    }
    // The file's other spelling of the same limits must not win.
    if (key == "size" && !overrides.contains("min_pixels")) settings.erase("min_pixels");
    if (key == "size" && !overrides.contains("max_pixels")) settings.erase("max_pixels");
    checkpoint::merge_over(settings, {{key, value}});
  }
  return settings;
}

// Scales the longer side to `longer`, and the other in proportion, rounding down.
template <typename Round>
Size with_longer_side(Size size, int32_t longer, Round round) {
  const double aspect = static_cast<double>(size.width) / size.height;
  if (size.width >= size.height) return {longer, round(static_cast<int32_t>(longer / aspect))};
  return {round(static_cast<int32_t>(longer * aspect)), longer};
}

}  // namespace

bool Processor::is_configured_in(const Folder& folder) {
  if (folder.contains(kOwnFile)) return true;
  const Result<json::object> shared = folder.read_optional_json(kSharedFile);
  return !shared || shared->contains("image_processor");
}

Result<Processor> Processor::read(const Folder& folder, const models::TowerOutline& tower,
                                  const text::Tokenizer& tokenizer, const json::object& overrides,
                                  int32_t most_tokens) {
  const json::object settings = TRY(read_settings(folder, overrides));
  const Fields fields(settings, overrides.empty()
                                    ? "The image processor's config"
                                    : "The image processor's config with --mm-processor-kwargs");
  Processor processor(tower);
  const Kind kind = tower.processor;
  const int64_t largest = kind == Kind::kIdefics3 ? processor.read_idefics(fields)
                          : kind == Kind::kGemma3 ? processor.read_gemma3(fields)
                          : kind == Kind::kGemma4 ? processor.read_gemma4(fields)
                                                  : processor.read_qwen(fields);
  processor.for_workers_.most_tokens =
      static_cast<int32_t>(std::min<int64_t>(largest, most_tokens));
  processor.for_workers_.stages = tower.shape.stages;
  processor.for_workers_.pixels_per_token = tower.shape.pixels_per_token();
  processor.filter_ = static_cast<Filter>(
      fields.integer("resample", 1, 3, static_cast<int32_t>(processor.filter_)));
  if (!fields.flag("do_resize", true)) fields.reject("do_resize", "Relight always resizes");
  processor.read_colours(fields);
  TRY(fields.status());

  for (const std::string& text : {processor.marks_.mark, processor.view_text_}) {
    const std::optional<Token> token = tokenizer.find(text);
    if (!token || !tokenizer.is_added(*token))
      return configuration_error("The tokenizer has no token {}.", text);
    processor.view_token_ = *token;
  }
  return processor;
}

int64_t Processor::read_idefics(const Fields& fields) {
  marks_ = {.mark = "<image>", .in_text = "<image>"};
  view_text_ = marks_.mark;
  whole_text_ = "<fake_token_around_image><global-img><image><fake_token_around_image>";
  filter_ = Filter::kLanczos;
  square_ = fields.object("max_image_size").size("longest_edge", 364);
  check_square(fields, "max_image_size");
  longest_edge_ = fields.object("size").integer("longest_edge", 1, kLongestIdeficsEdge, 4 * 364);
  cuts_tiles_ = fields.flag("do_image_splitting", true);
  return int64_t{tower_.longest_side} * tower_.longest_side;
}

int64_t Processor::read_gemma3(const Fields& fields) {
  marks_ = {.mark = "<start_of_image>", .in_text = "<start_of_image>"};
  view_text_ = "<image_soft_token>";
  whole_text_ = "\n\n<start_of_image><image_soft_token><end_of_image>\n\n";
  filter_ = Filter::kBilinear;
  const Fields size = fields.object("size");
  square_ = size.size("height", 224);
  if (size.size("width", 224) != square_) fields.reject("size", "the tower takes squares");
  check_square(fields, "size");
  fields.reject_if_set("do_pan_and_scan");
  return int64_t{tower_.longest_side} * tower_.longest_side;
}

int64_t Processor::read_gemma4(const Fields& fields) {
  marks_ = {.mark = "<|image|>", .in_text = "<|image|>"};
  view_text_ = marks_.mark;
  whole_text_ = "<|image><|image|><image|>";
  const int64_t side = tower_.pixels_per_token();
  if (int64_t{fields.size("patch_size", 16)} * fields.size("pooling_kernel_size", 3) != side) {
    fields.reject("patch_size", "it and pooling_kernel_size must be those of the tower");
  }
  const int32_t tokens = fields.integer("max_soft_tokens", 1, tower_.longest_side, 280);
  most_pixels_ = tokens * side * side;
  return tokens;
}

int64_t Processor::read_qwen(const Fields& fields) {
  marks_ = {.mark = "<|image_pad|>", .in_text = "<|vision_start|><|image_pad|><|vision_end|>"};
  view_text_ = whole_text_ = marks_.mark;
  if (fields.size("patch_size", 14) != tower_.patch_size ||
      fields.size("merge_size", 2) != tower_.merge) {
    fields.reject("patch_size", "it and merge_size must be those of the tower");
  }
  const Fields size = fields.object("size");
  fewest_pixels_ = fields.size("min_pixels", size.size("shortest_edge", 56 * 56));
  most_pixels_ = fields.size("max_pixels", size.size("longest_edge", 28 * 28 * 1280));

  // A small picture's sides are rounded up, and a thin one's shorter side is never less than 1.
  const double area = std::pow(tower_.pixels_per_token(), 2);
  const double fewest = fewest_pixels_ / area;
  const double most = most_pixels_ / area;
  const auto longest = [](double tokens) { return std::sqrt(tokens * kMostQwenAspect); };
  return static_cast<int64_t>(
      std::max({most, longest(most), fewest + longest(fewest) + std::sqrt(fewest) + 1}));
}

// A convolution leaves out what is past its last whole patch.
void Processor::check_square(const Fields& fields, std::string_view key) const {
  if (square_ / tower_.patch_size == tower_.longest_side * tower_.merge) return;
  fields.reject(key, "it must be the tower's image_size");
}

void Processor::read_colours(const Fields& fields) {
  const bool is_qwen = kind_ == Kind::kQwen;
  const auto by_colour = [&](std::string_view key, std::vector<double> qwens) {
    std::vector<double> values = fields.numbers(key);
    if (values.empty()) values = is_qwen ? std::move(qwens) : std::vector{0.5};
    if (values.size() == 2 || values.size() > 3) fields.reject(key, "there are three colours");
    values.resize(3, double{values.front()});
    return values;
  };
  const std::vector<double> means = by_colour("image_mean", {0.48145466, 0.4578275, 0.40821073});
  const std::vector<double> spreads = by_colour("image_std", {0.26862954, 0.26130258, 0.27577711});
  if (std::ranges::count(spreads, 0) > 0) fields.reject("image_std", "none may be 0");
  const bool normalizes = fields.flag("do_normalize", kind_ != Kind::kGemma4);
  const double scale =
      fields.flag("do_rescale", true) ? fields.positive("rescale_factor", 1 / 255.0) : 1;
  for (size_t colour = 0; colour < 3; ++colour) {
    for_workers_.scales.push_back(normalizes ? scale / spreads[colour] : scale);
    for_workers_.offsets.push_back(normalizes ? -means[colour] / spreads[colour] : 0);
  }
}

Result<Layout> Processor::lay_out(Size size) const {
  Layout layout = kind_ == Kind::kIdefics3 ? lay_out_tiles(size) : Layout{.text = whole_text_};
  layout.whole = kind_ == Kind::kGemma4 ? fit_gemma4(size)
                 : kind_ == Kind::kQwen ? TRY(fit_qwen(size))
                                        : Size{square_, square_};
  const ViewPlace view{.columns = layout.whole.width / tower_.pixels_per_token(),
                       .rows = layout.whole.height / tower_.pixels_per_token()};
  if (view.tokens() > for_workers_.most_tokens ||
      std::max(view.columns, view.rows) > tower_.longest_side) {
    return unusable("it would take {} tokens at once, and this server has room for {}",
                    view.tokens(), for_workers_.most_tokens);
  }
  layout.views.assign(layout.tiles.area() + 1, view);
  return layout;
}

Layout Processor::lay_out_tiles(Size size) const {
  const Size scaled = with_longer_side(size, longest_edge_,
                                       [](int32_t side) { return std::max(round_up(side, 2), 1); });
  Layout layout{.steps = {scaled}};
  if (cuts_tiles_) {
    const auto to_tiles = [&](int32_t side) { return std::max(round_up(side, square_), square_); };
    const Size tiled =
        with_longer_side(scaled, to_tiles(std::max(scaled.width, scaled.height)), to_tiles);
    layout.steps.push_back(tiled);
    if (tiled != Size{square_, square_})
      layout.tiles = {tiled.width / square_, tiled.height / square_};
  }
  for (int32_t row = 1; row <= layout.tiles.height; ++row) {
    for (int32_t column = 1; column <= layout.tiles.width; ++column) {
      layout.text += fmt::format("<fake_token_around_image><row_{}_col_{}><image>", row, column);
    }
    layout.text += row < layout.tiles.height ? "\n" : "\n\n";
  }
  layout.text += whole_text_;
  return layout;
}

// As large as the budget of tokens allows, in proportion.
Size Processor::fit_gemma4(Size size) const {
  const int32_t side = tower_.pixels_per_token();
  const auto most = static_cast<int32_t>(most_pixels_ / side / side);
  const double factor = std::sqrt(static_cast<double>(most_pixels_) / size.area());
  const auto columns = static_cast<int32_t>(factor * size.width / side);
  const auto rows = static_cast<int32_t>(factor * size.height / side);
  if (rows == 0) return {std::clamp(size.width / size.height, 1, most) * side, side};
  if (columns == 0) return {side, std::clamp(size.height / size.width, 1, most) * side};
  return {columns * side, rows * side};
}

// As near to its own size as whole tokens and the limits allow.
Result<Size> Processor::fit_qwen(Size size) const {
  const auto [shorter, longer] = std::minmax(size.width, size.height);
  if (longer > shorter * kMostQwenAspect) {
    return unusable(
        "it has {} × {} pixels, and this model takes none that is over {} times as long "
        "as it is wide",
        size.width, size.height, kMostQwenAspect);
  }
  const int32_t side = tower_.pixels_per_token();
  const auto in_tokens = [&](auto count) {
    return Size{static_cast<int32_t>(count(size.width)) * side,
                static_cast<int32_t>(count(size.height)) * side};
  };
  // Halves go to the even number, as in Python.
  const Size nearest = in_tokens([&](double pixels) { return std::nearbyint(pixels / side); });
  const auto area = static_cast<double>(size.area());
  if (nearest.area() > most_pixels_) {
    const double excess = std::sqrt(area / most_pixels_);
    return in_tokens(
        [&](double pixels) { return std::max(std::floor(pixels / excess / side), 1.0); });
  }
  if (nearest.area() >= fewest_pixels_) return nearest;
  const double lack = std::sqrt(fewest_pixels_ / area);
  return in_tokens([&](double pixels) { return std::ceil(pixels * lack / side); });
}

int64_t Processor::bytes_to_cut(Size size, const Layout& layout) const {
  int64_t most = 0;
  for (const Size step : layout.steps)
    most = std::max(most, bytes_to_resize(std::exchange(size, step), step));
  return std::max(most, bytes_to_resize(size, layout.whole));
}

Result<std::vector<Pixels>> Processor::cut(Pixels pixels, const Layout& layout) const {
  for (const Size step : layout.steps) pixels = TRY(resize(std::move(pixels), step, filter_));
  const ViewPlace& view = layout.views.front();
  const Size seen{view.columns * tower_.pixels_per_token(), view.rows * tower_.pixels_per_token()};
  std::vector<Pixels> views;
  for (int32_t row = 0; row < layout.tiles.height; ++row) {
    for (int32_t column = 0; column < layout.tiles.width; ++column) {
      views.push_back(crop(pixels, column * square_, row * square_, seen));
    }
  }
  pixels = TRY(resize(std::move(pixels), layout.whole, filter_));
  views.push_back(pixels.size == seen ? std::move(pixels) : crop(pixels, 0, 0, seen));
  return views;
}

}  // namespace relight::pictures
