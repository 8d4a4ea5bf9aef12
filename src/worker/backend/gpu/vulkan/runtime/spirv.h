#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace relight::backend::vulkan {

// The compiled code of the shader NAME.comp.
std::span<const uint32_t> spirv_of(std::string_view name);

}  // namespace relight::backend::vulkan
