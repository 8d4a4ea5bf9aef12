#include "common/checkpoint/configs/rope_config.h"

#include <algorithm>
#include <cmath>

#include "common/checkpoint/configs/fields.h"

namespace relight::checkpoint {
namespace {

void read_yarn(const Fields& parameters, RopeConfig& rope) {
  const auto amplitude = [&](double strength) {
    return 1 + 0.1 * strength * std::log(std::max(rope.factor, 1.0));
  };
  const bool has_ratio = parameters.is_set("mscale") && parameters.is_set("mscale_all_dim");
  rope.amplitude = parameters.positive(
      "attention_factor", has_ratio ? amplitude(parameters.positive("mscale")) /
                                          amplitude(parameters.positive("mscale_all_dim"))
                                    : amplitude(1));
  rope.beta_fast = parameters.positive("beta_fast", rope.beta_fast);
  rope.beta_slow = parameters.positive("beta_slow", rope.beta_slow);
  rope.truncate = parameters.flag("truncate", true);
}

void read_long_rope(const Fields& parameters, RopeConfig& rope) {
  const auto factors = [&](std::string_view key) {
    std::vector<double> values = parameters.positives(key);
    if (values.size() != rope.dimensions / 2) {
      parameters.reject(key, fmt::format("it must hold {} numbers", rope.dimensions / 2));
    }
    return values;
  };
  rope.short_factors = factors("short_factor");
  rope.long_factors = factors("long_factor");
  rope.amplitude = parameters.positive(
      "attention_factor",
      std::sqrt(1 + std::log(std::max(rope.factor, 1.0)) / std::log(rope.original_positions)));
}

}  // namespace

RopeConfig read_rope_config(const Fields& model, const Fields& parameters, int32_t head_size,
                            double default_theta, int32_t dimensions) {
  RopeConfig rope;
  rope.theta = parameters.positive("rope_theta", default_theta);

  const std::string_view type_key = parameters.has("rope_type") ? "rope_type" : "type";
  const std::string type = parameters.text(type_key, "default");

  const Fields& partial = parameters.has("partial_rotary_factor") ? parameters : model;
  double rotated = dimensions != 0
                       ? dimensions
                       : std::floor(head_size * partial.positive("partial_rotary_factor", 1));
  if (type == "proportional") rotated -= std::fmod(rotated, 2);
  if (rotated < 2 || rotated > head_size || std::fmod(rotated, 2) != 0) {
    partial.reject("partial_rotary_factor",
                   fmt::format("an even number of a head's {} values must rotate", head_size));
    return rope;
  }
  rope.dimensions = static_cast<int32_t>(rotated);

  const int32_t positions = model.size("max_position_embeddings");
  rope.original_positions =
      model.size("original_max_position_embeddings",
                 parameters.size("original_max_position_embeddings", positions));
  const double extension = static_cast<double>(positions) / rope.original_positions;

  rope.query_growth = parameters.number("llama_4_scaling_beta", 0);

  if (type == "proportional") {
    rope.type = RopeType::kLinear;
    rope.factor = parameters.positive("factor", 1);
    rope.whole_size = head_size;
  } else if (type == "linear" || type == "dynamic") {
    rope.type = type == "linear" ? RopeType::kLinear : RopeType::kDynamic;
    rope.factor = parameters.positive("factor");
    rope.original_positions = positions;
  } else if (type == "llama3") {
    rope.type = RopeType::kLlama3;
    rope.factor = parameters.positive("factor");
    rope.low_frequency_factor = parameters.positive("low_freq_factor");
    rope.high_frequency_factor = parameters.positive("high_freq_factor");
  } else if (type == "longrope" || type == "su" ||
             (type == "yarn" && parameters.has("long_factor"))) {  // Phi-3 has used all three.
    rope.type = RopeType::kLongRope;
    rope.factor = parameters.positive("factor", extension);
    read_long_rope(parameters, rope);
  } else if (type == "yarn") {
    rope.type = RopeType::kYarn;
    rope.factor = parameters.positive("factor", extension);
    read_yarn(parameters, rope);
  } else if (type != "default") {
    parameters.reject(type_key,
                      "the RoPE types that Relight supports are default, linear, dynamic, llama3, "
                      "yarn, longrope and proportional");
  }
  return rope;
}

}  // namespace relight::checkpoint
