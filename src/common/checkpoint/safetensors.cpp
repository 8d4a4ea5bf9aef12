#include "common/checkpoint/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <utility>

#include "common/base/json.h"

namespace relight::checkpoint {
namespace {

constexpr uint64_t kLargestHeader = 100'000'000;

constexpr auto kTypes = std::to_array<std::pair<std::string_view, DType>>({
    {"BF16", DType::kBF16},
    {"F16", DType::kF16},
    {"F32", DType::kF32},
    {"F64", DType::kF64},
    {"F8_E4M3", DType::kFp8},
    {"F8_E8M0", DType::kE8M0},
    {"I8", DType::kI8},
    {"U8", DType::kU8},
    {"I16", DType::kI16},
    {"I32", DType::kI32},
    {"I64", DType::kI64},
    {"BOOL", DType::kBool},
});

Result<DType> read_dtype(std::string_view name, const json::object& entry) {
  const json::value* value = entry.if_contains("dtype");
  if (value == nullptr || !value->is_string()) {
    return configuration_error("the tensor {} has no dtype", name);
  }
  const std::string_view spelling = value->get_string();
  for (const auto& [known, dtype] : kTypes) {
    if (spelling == known) return dtype;
  }
  return configuration_error("the tensor {} has the unsupported dtype {}", name, spelling);
}

Result<std::vector<int64_t>> read_counts(std::string_view name, const json::object& entry,
                                         std::string_view key) {
  const auto is_count = [](const json::value& item) {
    return item.is_int64() && item.get_int64() >= 0;
  };
  const json::value* value = entry.if_contains(key);
  if (value == nullptr || !value->is_array() ||
      !std::ranges::all_of(value->get_array(), is_count)) {
    return configuration_error("the {} of the tensor {} is not a list of counts", key, name);
  }
  std::vector<int64_t> counts;
  counts.reserve(value->get_array().size());
  for (const json::value& item : value->get_array()) counts.push_back(item.get_int64());
  return counts;
}

std::optional<int64_t> bytes_needed(const StoredTensor& tensor) {
  auto bytes = static_cast<int64_t>(size_of(tensor.dtype));
  for (const int64_t extent : tensor.shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) return {};
  }
  return bytes;
}

Result<StoredTensor> read_entry(std::string_view name, const json::value& value,
                                std::span<const std::byte> data) {
  if (!value.is_object()) return configuration_error("the entry {} is not an object", name);
  const json::object& entry = value.get_object();
  StoredTensor tensor;
  tensor.dtype = TRY(read_dtype(name, entry));
  tensor.shape = TRY(read_counts(name, entry, "shape"));
  const std::vector<int64_t> offsets = TRY(read_counts(name, entry, "data_offsets"));
  if (offsets.size() != 2 || bytes_needed(tensor) != offsets[1] - offsets[0]) {
    return configuration_error("the data_offsets of the tensor {} do not match its shape", name);
  }
  if (std::cmp_greater(offsets[1], data.size())) {
    return configuration_error("it is cut short, before the end of the tensor {}", name);
  }
  tensor.bytes = data.subspan(offsets[0], offsets[1] - offsets[0]);
  return tensor;
}

// Of two entries with one name the parser keeps one, so the other shows here as a gap.
Result<void> check_tiling(std::vector<NamedTensor>& tensors, std::span<const std::byte> data) {
  std::ranges::sort(tensors, {}, [](const NamedTensor& named) {
    return std::pair(named.tensor.bytes.data(), named.tensor.bytes.size());
  });
  const std::byte* end = data.data();
  for (const auto& [name, tensor] : tensors) {
    if (tensor.bytes.data() != end) {
      return configuration_error("there is a gap or an overlap before the tensor {}", name);
    }
    end += tensor.bytes.size();
  }
  if (end != data.data() + data.size()) {
    return configuration_error("there are bytes after its last tensor");
  }
  return {};
}

}  // namespace

size_t header_bytes(std::string_view opening, size_t file_size) {
  uint64_t length = 0;
  if (opening.size() >= sizeof length) std::memcpy(&length, opening.data(), sizeof length);
  if (length > kLargestHeader) return opening.size();
  return std::clamp<size_t>(sizeof length + length, opening.size(), file_size);
}

Result<std::vector<NamedTensor>> parse_safetensors(std::span<const std::byte> file) {
  return parse_safetensors({reinterpret_cast<const char*>(file.data()), file.size()}, file);
}

Result<std::vector<NamedTensor>> parse_safetensors(std::string_view start,
                                                   std::span<const std::byte> file) {
  if (start.starts_with("version https://git-lfs")) {
    return configuration_error("it is a Git LFS pointer, which `git lfs pull` replaces");
  }
  uint64_t length = 0;
  if (file.size() < sizeof length) return configuration_error("it is too short to have a header");
  std::memcpy(&length, start.data(), sizeof length);
  if (length > kLargestHeader) return configuration_error("it is not in the safetensors format");
  if (length > file.size() - sizeof length) {
    return configuration_error("it is cut short, before the end of its header");
  }
  const Result<json::value> header = parse_json(start.substr(sizeof length, length));
  if (!header || !header->is_object())
    return configuration_error("its header is not a JSON object");

  const std::span<const std::byte> data = file.subspan(sizeof length + length);
  std::vector<NamedTensor> tensors;
  tensors.reserve(header->get_object().size());
  for (const auto& member : header->get_object()) {
    const std::string_view name = member.key();
    if (name == "__metadata__") continue;
    StoredTensor tensor = TRY(read_entry(name, member.value(), data));
    tensors.push_back({std::string(name), std::move(tensor)});
  }
  TRY(check_tiling(tensors, data));
  return tensors;
}

}  // namespace relight::checkpoint
