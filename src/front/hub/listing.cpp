#include "front/hub/listing.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <set>
#include <span>

#include "common/base/json.h"
#include "common/checkpoint/mistral_files.h"

namespace relight::hub {
namespace {

constexpr const char* kIndex = "model.safetensors.index.json";

constexpr std::array kSmallFiles = {
    "config.json",           "generation_config.json",    "preprocessor_config.json",
    "processor_config.json", "quant*_config.json",        "hf_quant_config.json",
    "tokenizer_config.json", "special_tokens_map.json",   "added_tokens.json",
    "chat_template.jinja",   "chat_template.json",        "additional_chat_templates/*.jinja",
    "modules.json",          "sentence_bert_config.json", "config_sentence_transformers.json",
    "[0-9]_*/config.json"};

// Those of sentence-transformers' modules, which are checked along with the configs.
constexpr std::array kModuleWeights = {"[0-9]_Dense/model.safetensors",
                                       "[0-9]_LayerNorm/model.safetensors"};

std::vector<std::string> matching(const Listing& listing, std::span<const char* const> patterns) {
  std::vector<std::string> paths;
  for (const auto& file : listing) {
    const auto matches = [&](const char* pattern) {
      return ::fnmatch(pattern, file.first.c_str(), FNM_PATHNAME) == 0;
    };
    if (std::ranges::any_of(patterns, matches)) paths.push_back(file.first);
  }
  return paths;
}

// Empty if the index is unreadable or stale, as it is in some quantized copies of sharded models.
std::vector<std::string> shards_in_index(const Listing& listing,
                                         const std::filesystem::path& snapshot) {
  const Result<json::object> index = read_json_object(snapshot / kIndex);
  const json::value* map = index ? index->if_contains("weight_map") : nullptr;
  if (map == nullptr || !map->is_object()) return {};
  std::set<std::string> shards;
  for (const json::key_value_pair& tensor : map->get_object()) {
    if (tensor.value().is_string()) shards.emplace(tensor.value().get_string());
  }
  const bool all_exist =
      std::ranges::all_of(shards, [&](const auto& shard) { return listing.contains(shard); });
  return all_exist ? std::vector(shards.begin(), shards.end()) : std::vector<std::string>();
}

}  // namespace

bool is_hash(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool stays_inside(std::string_view path) {
  return !path.empty() && !path.starts_with('/') && path.find('\0') == std::string_view::npos &&
         fmt::format("/{}/", path).find("/../") == std::string::npos;
}

bool is_well_formed(std::string_view path, const FileInfo& info) {
  return stays_inside(path) && is_hash(info.blob_name()) && info.size >= 0;
}

std::string_view config_file(Contents contents) {
  return contents == Contents::kAdapter ? "adapter_config.json" : "config.json";
}

bool has_config(const Listing& listing, Contents contents) {
  return listing.contains(config_file(contents)) ||
         (contents != Contents::kAdapter && listing.contains("params.json"));
}

std::vector<std::string> vocabulary_files(const Listing& listing) {
  for (const char* name : {"tokenizer.json", "tekken.json"}) {
    if (listing.contains(name)) return {name};
  }
  return matching(listing, std::array{"vocab.json", "merges.txt", "vocab.txt", "tiktoken.model",
                                      "tokenizer.model", "*.model.v*"});
}

std::vector<std::string> small_files(const Listing& listing, Contents contents) {
  if (contents == Contents::kAdapter) return matching(listing, std::array{"adapter_config.json"});
  std::vector<std::string> paths = matching(listing, kSmallFiles);
  if (contents == Contents::kModel) {
    std::ranges::move(matching(listing, kModuleWeights), std::back_inserter(paths));
  }
  std::ranges::move(vocabulary_files(listing), std::back_inserter(paths));
  if (!listing.contains("config.json") && has_config(listing, contents))
    paths.emplace_back("params.json");
  if (contents == Contents::kModel && listing.contains(kIndex)) paths.emplace_back(kIndex);
  return paths;
}

std::vector<std::string> weight_files(const Listing& listing, Contents contents,
                                      const std::filesystem::path& snapshot) {
  if (contents == Contents::kTokenizer) return {};
  if (contents == Contents::kAdapter)
    return matching(listing, std::array{"adapter_model.safetensors"});
  if (listing.contains("model.safetensors")) return {"model.safetensors"};
  if (auto shards = shards_in_index(listing, snapshot); !shards.empty()) return shards;
  std::vector<std::string> loose = matching(listing, std::array{"*.safetensors"});
  std::erase(loose, "adapter_model.safetensors");
  return checkpoint::choose_weights_files(std::move(loose));
}

bool has_every_shard(const Listing& listing, const std::filesystem::path& snapshot) {
  return !listing.contains(kIndex) || !shards_in_index(listing, snapshot).empty();
}

}  // namespace relight::hub
