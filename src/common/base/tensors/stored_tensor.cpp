#include "common/base/tensors/stored_tensor.h"

#include <array>
#include <cstring>

#include "common/base/tensors/small_floats.h"

namespace relight {
namespace {

template <typename T>
float cast_to_float(T value) {
  return static_cast<float>(value);
}

template <typename T, float (*kConvert)(T)>
void convert_all(const std::byte* bytes, std::span<float> out) {
  for (size_t i = 0; i < out.size(); ++i) {
    T value;
    std::memcpy(&value, bytes + i * sizeof(T), sizeof(T));
    out[i] = kConvert(value);
  }
}

struct Traits {
  std::string_view name;
  size_t size;
  void (*to_floats)(const std::byte*, std::span<float>);
};

template <typename T, float (*kConvert)(T) = cast_to_float<T>>
constexpr Traits traits(std::string_view name) {
  return {name, sizeof(T), convert_all<T, kConvert>};
}

// In the order of DType.
constexpr std::array kTraits = {
    traits<float>("float32"),
    traits<uint16_t, f16_to_float>("float16"),
    traits<uint16_t, bf16_to_float>("bfloat16"),
    traits<uint8_t, fp8_to_float>("fp8"),
    traits<uint8_t, e8m0_to_float>("e8m0"),
    traits<double>("float64"),
    traits<int8_t>("int8"),
    traits<uint8_t>("uint8"),
    traits<int16_t>("int16"),
    traits<int32_t>("int32"),
    traits<int64_t>("int64"),
    traits<uint8_t>("bool"),
};

const Traits& traits_of(DType dtype) { return kTraits.at(static_cast<size_t>(dtype)); }

}  // namespace

size_t size_of(DType dtype) { return traits_of(dtype).size; }

std::string_view name_of(DType dtype) { return traits_of(dtype).name; }

void to_floats(DType dtype, const std::byte* bytes, std::span<float> out) {
  traits_of(dtype).to_floats(bytes, out);
}

}  // namespace relight
