#include "common/checkpoint/configs/sentence_transformers.h"

#include <algorithm>

#include "common/checkpoint/configs/fields.h"

namespace relight::checkpoint {
namespace {

Result<Pooling> read_pooling(const Folder& folder, const std::string& name) {
  const json::object object = TRY(folder.read_json(name));
  const std::string path = folder.path_of(name);
  const Fields fields(object, path);
  // Newer files name the modes, and older ones have a flag for each.
  std::vector<std::string> modes = fields.texts("pooling_mode");
  constexpr std::string_view kFlagPrefix = "pooling_mode_";
  for (const std::string& key : fields.keys()) {
    if (key.starts_with(kFlagPrefix) && fields.flag(key)) {
      modes.push_back(key.substr(kFlagPrefix.size()));
    }
  }
  TRY(fields.status());
  if (modes.size() != 1) {
    return configuration_error("{} asks for {} kinds of pooling, but Relight needs exactly one.",
                               path, modes.size());
  }
  if (modes[0] == "cls" || modes[0] == "cls_token") return Pooling::kFirst;
  if (modes[0] == "mean" || modes[0] == "mean_tokens") return Pooling::kMean;
  if (modes[0] == "lasttoken") return Pooling::kLast;
  return configuration_error(
      "{} asks for {} pooling, but Relight supports cls, mean and lasttoken.", path, modes[0]);
}

Result<void> apply_module(const Folder& folder, const Fields& module, ModelConfig& config) {
  const std::string type = module.text("type");
  if (type.ends_with(".Pooling")) {
    const std::filesystem::path subfolder = module.text("path", "");
    config.embedding.pooling = TRY(read_pooling(folder, subfolder / "config.json"));
    config.can_generate = false;
  } else if (type.ends_with(".Normalize")) {
    config.embedding.normalize = true;
  } else if (!type.ends_with(".Transformer")) {
    module.reject("type",
                  "the modules that Relight supports are Transformer, Pooling and Normalize");
  }
  return module.status();
}

Result<void> apply_text_settings(const Folder& folder, ModelConfig& config) {
  std::string_view name = "sentence_bert_config.json";
  json::object object = TRY(folder.read_optional_json(name));
  const Fields settings(object, folder.path_of(name));
  config.embedding.lowercase = settings.flag("do_lower_case");
  double length = settings.size("max_seq_length", 0);
  TRY(settings.status());
  if (length == 0) {
    // Newer versions keep it with the tokenizer, where 1e30 stands for no limit.
    name = "tokenizer_config.json";
    object = TRY(folder.read_optional_json(name));
    const Fields tokenizer(object, folder.path_of(name));
    length = std::max(tokenizer.positive("model_max_length", config.max_length), 1.0);
    TRY(tokenizer.status());
  }
  config.max_length = static_cast<int32_t>(std::min<double>(length, config.max_length));
  config.default_max_length = std::min(config.default_max_length, config.max_length);
  return {};
}

}  // namespace

Result<void> apply_sentence_transformers(const Folder& folder, ModelConfig& config) {
  constexpr std::string_view kModules = "modules.json";
  if (!folder.contains(kModules)) return {};
  const std::string path = folder.path_of(kModules);
  const Result<json::value> modules = parse_json(TRY(folder.read_text(kModules)));
  if (!modules) return configuration_error("{}: {}", path, modules.error().message);
  if (!modules->is_array() || !std::ranges::all_of(modules->get_array(), &json::value::is_object)) {
    return configuration_error("{} is not a list of modules.", path);
  }
  config.embedding.normalize = false;
  for (const json::value& module : modules->get_array()) {
    TRY(apply_module(folder, Fields(module.get_object(), path), config));
  }
  return apply_text_settings(folder, config);
}

}  // namespace relight::checkpoint
