#include "common/checkpoint/tensor_store.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "common/base/json.h"
#include "common/checkpoint/adapter_config.h"
#include "common/checkpoint/safetensors.h"

namespace relight::checkpoint {
namespace {

namespace fs = std::filesystem;

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

// AutoGPTQ named its files after their settings, and wrote no index.
std::set<fs::path> loose_weight_files(const fs::path& folder) {
  std::set<fs::path> files;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().extension() == ".safetensors" &&
        entry.path().filename() != kAdapterWeightsFile) {
      files.insert(entry.path());
    }
  }
  return files;
}

}  // namespace

bool is_wide_float(DType dtype) {
  return dtype == DType::kBF16 || dtype == DType::kF16 || dtype == DType::kF32 ||
         dtype == DType::kF64;
}

std::string describe(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

Result<TensorStore> TensorStore::open_file(const fs::path& path) {
  TensorStore store;
  store.origin_ = path;
  TRY(store.add_file(path));
  return store;
}

Result<TensorStore> TensorStore::open_folder(const fs::path& folder) {
  const fs::path whole = folder / "model.safetensors";
  const fs::path index = folder / "model.safetensors.index.json";
  TensorStore store;
  store.origin_ = folder;
  if (is_present(whole)) {
    TRY(store.add_file(whole));
  } else if (is_present(index)) {
    TRY(store.add_shards(index));
  } else {
    for (const fs::path& path : loose_weight_files(folder)) TRY(store.add_file(path));
  }
  if (store.files_.empty()) {
    return configuration_error(
        "{} has no model.safetensors. Relight reads no other format; save_pretrained in "
        "transformers converts one.",
        folder.string());
  }
  return store;
}

Result<void> TensorStore::add_file(const fs::path& path) {
  Result<Mapping> mapping = Mapping::of_file(path);
  if (!mapping) return configuration_error("{}", mapping.error().message);
  Result<std::vector<NamedTensor>> parsed = parse_safetensors(mapping->bytes());
  if (!parsed) {
    return configuration_error("Cannot use {}: {}. If it is damaged, download it again.",
                               path.string(), parsed.error().message);
  }
  files_.push_back({path, *std::move(mapping)});
  for (auto& [name, tensor] : *parsed) {
    if (!tensors_.try_emplace(name, Entry{std::move(tensor), files_.size() - 1}).second) {
      return complain(name, fmt::format("is also in {}", path.string()));
    }
  }
  return {};
}

Result<void> TensorStore::add_shards(const fs::path& index) {
  const json::object contents = TRY(read_json_object(index));
  const json::value* map = contents.if_contains("weight_map");
  if (map == nullptr || !map->is_object()) {
    return configuration_error("{} has no weight_map.", index.string());
  }
  std::set<std::string_view> added;
  for (const auto& member : map->get_object()) {
    const std::string_view name = member.key();
    const json::string* text = member.value().if_string();
    const std::string_view shard = text != nullptr ? std::string_view(*text) : std::string_view();
    if (shard.empty() || shard.find('/') != std::string_view::npos) {
      return configuration_error("{} does not put {} in a file beside it.", index.string(), name);
    }
    if (added.insert(shard).second) {
      const fs::path path = origin_ / shard;
      if (!is_present(path)) {
        return configuration_error("The shard {} is missing. Download it again.", path.string());
      }
      TRY(add_file(path));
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

Result<StoredTensor> TensorStore::take(std::string_view name) {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) {
    return configuration_error(
        "The tensor {} is missing from {}. Check that the weights are complete and belong with "
        "their configuration.",
        name, origin_.string());
  }
  found->second.taken = true;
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

Error TensorStore::complain(std::string_view name, std::string_view what) const {
  const auto found = tensors_.find(name);
  const fs::path& file = found != tensors_.end() ? files_[found->second.file].path : origin_;
  return configuration_error("The tensor {} in {} {}.", name, file.string(), what);
}

}  // namespace relight::checkpoint
