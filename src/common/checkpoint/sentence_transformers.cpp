#include "common/checkpoint/sentence_transformers.h"

#include <algorithm>

#include "common/base/file.h"
#include "common/checkpoint/fields.h"

namespace relight::checkpoint {
namespace {

namespace fs = std::filesystem;

Result<Pooling> read_pooling(const fs::path& path) {
  const json::object object = TRY(read_json_object(path));
  const Fields fields(object, path.string());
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
                               path.string(), modes.size());
  }
  if (modes[0] == "cls" || modes[0] == "cls_token") return Pooling::kFirst;
  if (modes[0] == "mean" || modes[0] == "mean_tokens") return Pooling::kMean;
  if (modes[0] == "lasttoken") return Pooling::kLast;
  return configuration_error(
      "{} asks for {} pooling, but Relight supports cls, mean and lasttoken.", path.string(),
      modes[0]);
}

Result<void> apply_module(const fs::path& folder, const Fields& module, ModelConfig& config) {
  const std::string type = module.text("type");
  if (type.ends_with(".Pooling")) {
    config.embedding.pooling = TRY(read_pooling(folder / module.text("path", "") / "config.json"));
    config.can_generate = false;
  } else if (type.ends_with(".Normalize")) {
    config.embedding.normalize = true;
  } else if (!type.ends_with(".Transformer")) {
    module.reject("type",
                  "the modules that Relight supports are Transformer, Pooling and Normalize");
  }
  return module.status();
}

Result<void> apply_text_settings(const fs::path& folder, ModelConfig& config) {
  fs::path path = folder / "sentence_bert_config.json";
  json::object object = TRY(read_optional_json_object(path));
  const Fields settings(object, path.string());
  config.embedding.lowercase = settings.flag("do_lower_case");
  double length = settings.size("max_seq_length", 0);
  TRY(settings.status());
  if (length == 0) {
    // Newer versions keep it with the tokenizer, where 1e30 stands for no limit.
    path = folder / "tokenizer_config.json";
    object = TRY(read_optional_json_object(path));
    const Fields tokenizer(object, path.string());
    length = std::max(tokenizer.positive("model_max_length", config.max_length), 1.0);
    TRY(tokenizer.status());
  }
  config.max_length = static_cast<int32_t>(std::min<double>(length, config.max_length));
  config.default_max_length = std::min(config.default_max_length, config.max_length);
  return {};
}

}  // namespace

Result<void> apply_sentence_transformers(const fs::path& folder, ModelConfig& config) {
  const fs::path path = folder / "modules.json";
  if (std::error_code ignored; !fs::exists(path, ignored)) return {};
  const Result<json::value> modules = parse_json(TRY(read_text_file(path)));
  if (!modules) return configuration_error("{}: {}", path.string(), modules.error().message);
  if (!modules->is_array() || !std::ranges::all_of(modules->get_array(), &json::value::is_object)) {
    return configuration_error("{} is not a list of modules.", path.string());
  }
  config.embedding.normalize = false;
  for (const json::value& module : modules->get_array()) {
    TRY(apply_module(folder, Fields(module.get_object(), path.string()), config));
  }
  return apply_text_settings(folder, config);
}

}  // namespace relight::checkpoint
