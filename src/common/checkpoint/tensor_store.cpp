#include "common/checkpoint/tensor_store.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "common/base/json.h"
#include "common/checkpoint/adapter.h"
#include "common/checkpoint/mistral_files.h"
#include "common/checkpoint/resident_pages.h"
#include "common/checkpoint/safetensors.h"

namespace relight::checkpoint {
namespace {

Result<MappedBytes> copy_header(const Folder& folder, std::string_view file,
                                const MappedBytes& all) {
  const size_t size = all.bytes().size();
  const MappedBytes opening =
      TRY(folder.copy(file, std::array{ByteRange{0, std::min(size, kSafetensorsOpening)}}));
  return folder.copy(file, std::array{ByteRange{0, header_bytes(opening.text(), size)}});
}

bool is_read_by_every_worker(const NamedTensor& named) {
  constexpr size_t kSmallBytes = 4096;
  return named.tensor.shape.size() <= 1 || named.tensor.bytes.size() <= kSmallBytes ||
         named.name.ends_with("g_idx");
}

// Points those tensors at their copies.
Result<MappedBytes> copy_small_tensors(const Folder& folder, std::string_view file,
                                       const MappedBytes& all, std::span<NamedTensor> tensors) {
  std::vector<ByteRange> ranges;
  for (const NamedTensor& named : tensors) {
    if (!is_read_by_every_worker(named)) continue;
    const auto offset = static_cast<uint64_t>(named.tensor.bytes.data() - all.bytes().data());
    if (ranges.empty() || ranges.back().offset + ranges.back().size != offset) {
      ranges.push_back({.offset = offset});
    }
    ranges.back().size += named.tensor.bytes.size();
  }
  MappedBytes copies = TRY(folder.copy(file, ranges));
  std::span<const std::byte> rest = copies.bytes();
  for (NamedTensor& named : tensors) {
    if (!is_read_by_every_worker(named)) continue;
    named.tensor.bytes = rest.first(named.tensor.bytes.size());
    rest = rest.subspan(named.tensor.bytes.size());
  }
  return copies;
}

}  // namespace

bool is_wide_float(DType dtype) {
  return dtype == DType::kBF16 || dtype == DType::kF16 || dtype == DType::kF32 ||
         dtype == DType::kF64;
}

std::string describe(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

Result<TensorStore> TensorStore::open_file(const Folder& folder, std::string_view name) {
  TensorStore store;
  store.origin_ = folder.path_of(name);
  TRY(store.add_file(folder, name));
  return store;
}

Result<TensorStore> TensorStore::open_folder(const Folder& folder) {
  constexpr std::string_view kWhole = "model.safetensors";
  constexpr std::string_view kIndex = "model.safetensors.index.json";
  TensorStore store;
  store.origin_ = folder.path();
  if (folder.contains(kWhole)) {
    TRY(store.add_file(folder, kWhole));
  } else if (folder.contains(kIndex)) {
    TRY(store.add_shards(folder, kIndex));
  } else {
    // AutoGPTQ named its files after their settings, and wrote no index.
    std::vector<std::string> names = folder.list("", ".safetensors");
    std::erase(names, kAdapterWeightsFile);
    names = choose_weights_files(std::move(names));
    store.is_mistrals_ = !names.empty() && is_mistral_weights_file(names[0]);
    for (const std::string& name : names) TRY(store.add_file(folder, name));
  }
  if (store.files_.empty()) {
    return configuration_error(
        "{} has no model.safetensors. Relight reads no other format; save_pretrained in "
        "transformers converts one.",
        folder.path().string());
  }
  return store;
}

Result<void> TensorStore::add_file(const Folder& folder, std::string_view file) {
  const std::filesystem::path path = folder.path_of(file);
  MappedBytes all = TRY(folder.map(file));
  const MappedBytes header = TRY(folder.holds(file) ? copy_header(folder, file, all) : all);
  Result<std::vector<NamedTensor>> parsed = parse_safetensors(header.text(), all.bytes());
  if (!parsed) {
    return configuration_error("Cannot use {}: {}. If it is damaged, download it again.",
                               path.string(), parsed.error().message);
  }
  MappedBytes small;
  if (folder.holds(file)) small = TRY(copy_small_tensors(folder, file, all, *parsed));
  files_.push_back({path, std::move(all), std::move(small)});
  for (auto& [name, tensor] : *parsed) {
    if (is_mistrals_) name = name_from_mistral(name);
    if (is_mistrals_ && name.empty()) continue;
    if (!tensors_.try_emplace(name, Entry{std::move(tensor), files_.size() - 1}).second) {
      return complain(name, fmt::format("is also in {}", path.string()));
    }
  }
  return {};
}

Result<void> TensorStore::add_shards(const Folder& folder, std::string_view index_file) {
  const json::object contents = TRY(folder.read_json(index_file));
  const std::string index = folder.path_of(index_file);
  const json::value* map = contents.if_contains("weight_map");
  if (map == nullptr || !map->is_object()) {
    return configuration_error("{} has no weight_map.", index);
  }
  std::set<std::string_view> added;
  for (const auto& member : map->get_object()) {
    const std::string_view name = member.key();
    const json::string* text = member.value().if_string();
    const std::string_view shard = text != nullptr ? std::string_view(*text) : std::string_view();
    if (shard.empty() || shard.find('/') != std::string_view::npos) {
      return configuration_error("{} does not put {} in a file beside it.", index, name);
    }
    if (added.insert(shard).second) {
      if (!folder.contains(shard)) {
        return configuration_error("The shard {} is missing. Download it again.",
                                   folder.path_of(shard));
      }
      TRY(add_file(folder, shard));
    }
  }
  return {};
}

bool TensorStore::contains_module(std::string_view name) const {
  const std::string prefix = std::string(name) + '.';
  const auto next = tensors_.lower_bound(prefix);
  return contains(name) || (next != tensors_.end() && next->first.starts_with(prefix));
}

std::vector<std::string> TensorStore::names() const {
  std::vector<std::string> names;
  names.reserve(tensors_.size());
  for (const auto& [name, entry] : tensors_) names.push_back(name);
  return names;
}

bool TensorStore::has_rotary_pairs(std::string_view module) const {
  return is_mistrals_ && (module.ends_with(".q_proj") || module.ends_with(".k_proj"));
}

Result<StoredTensor> TensorStore::take(std::string_view name) {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) {
    return configuration_error(
        "The tensor {} is missing from {}. Check that the weights are complete and belong with "
        "their configuration.",
        name, origin_.string());
  }
  found->second.taken = files_[found->second.file].in_use = true;
  return found->second.tensor;
}

Result<StoredTensor> TensorStore::take(std::string_view name, const Shape& shape) {
  StoredTensor tensor = TRY(take(name));
  if (tensor.shape != shape) {
    return complain(name, fmt::format("has the shape {}, but the configuration calls for {}",
                                      describe(tensor.shape), describe(shape)));
  }
  return tensor;
}

Result<StoredTensor> TensorStore::take_floats(std::string_view name, const Shape& shape) {
  StoredTensor tensor = TRY(take(name, shape));
  if (!is_wide_float(tensor.dtype)) {
    return complain(name, fmt::format("is {}, but the configuration calls for unquantized values",
                                      name_of(tensor.dtype)));
  }
  return tensor;
}

void TensorStore::ignore(std::string_view name) {
  for (auto next = tensors_.lower_bound(name);
       next != tensors_.end() && next->first.starts_with(name); ++next) {
    if (next->first.size() == name.size() || next->first[name.size()] == '.') {
      next->second.taken = true;
    }
  }
}

Result<void> TensorStore::check_all_taken() const {
  const auto left = std::ranges::find_if(tensors_, [](const auto& x) { return !x.second.taken; });
  if (left == tensors_.end()) return {};
  return complain(left->first,
                  "is unexpected: the configuration has no use for it, so the model would be "
                  "misread");
}

void TensorStore::drop_pages() {
  for (File& file : files_) {
    if (std::exchange(file.in_use, false)) drop_mapped_pages(file.all.bytes());
  }
}

Error TensorStore::complain(std::string_view name, std::string_view what) const {
  const auto found = tensors_.find(name);
  const std::filesystem::path& file =
      found != tensors_.end() ? files_[found->second.file].path : origin_;
  return configuration_error("The tensor {} in {} {}.", name, file.string(), what);
}

}  // namespace relight::checkpoint
