#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/options/settings.h"
#include "front/engine/engine.h"

namespace relight::batch {

// A stable 64-bit digest.
uint64_t digest(std::string_view text);

// What a result depends on, besides its request. Each part is 8 hex digits.
struct Origin {
  std::string files;
  std::string flags;

  bool operator==(const Origin&) const = default;
};

Origin origin_of(const options::Settings& settings, const engine::ModelInfo& model);

// All that version 1 recorded: the model's name and revision.
std::string origin_in_version_1(const options::ModelSettings& model);

}  // namespace relight::batch
