#include "common/checkpoint/configs/sentence_transformers.h"

#include <algorithm>
#include <utility>

#include "common/base/function_ref.h"
#include "common/checkpoint/configs/fields.h"
#include "common/checkpoint/tensor_store.h"

namespace relight::checkpoint {
namespace {

constexpr std::string_view kPooledFeature = "sentence_embedding";

struct PoolingName {
  std::string_view name;
  std::string_view flag;  // Older files have one for each mode, and join them in this order.
  Pooling mode;
};

constexpr PoolingName kPoolingNames[] = {
    {"cls", "pooling_mode_cls_token", Pooling::kFirst},
    {"max", "pooling_mode_max_tokens", Pooling::kMax},
    {"mean", "pooling_mode_mean_tokens", Pooling::kMean},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", Pooling::kRootMean},
    {"weightedmean", "pooling_mode_weightedmean_tokens", Pooling::kWeightedMean},
    {"lasttoken", "pooling_mode_lasttoken", Pooling::kLast}};

constexpr std::pair<std::string_view, Similarity> kSimilarityNames[] = {
    {"cosine", Similarity::kCosine},
    {"dot", Similarity::kDot},
    {"euclidean", Similarity::kEuclidean},
    {"manhattan", Similarity::kManhattan}};

Result<void> with_fields(const json::object& object, std::string path,
                         FunctionRef<void(const Fields&)> read) {
  const Fields fields(object, std::move(path));
  read(fields);
  return fields.status();
}

// Reads the files of one folder, in the order in which they build on each other.
class ModuleReader {
 public:
  ModuleReader(const Folder& folder, ModelConfig& config)
      : folder_(folder), config_(config), pooler_(config.pooler) {}

  Result<void> read_module(const Fields& module) {
    const std::string type = module.text("type");
    const std::string kind = type.substr(type.rfind('.') + 1);
    subfolder_ = module.text("path", "");
    TRY(module.status());
    if (kind == "Transformer" || kind == "Dropout") return {};
    if (kind == "Pooling") return read_config(&ModuleReader::read_pooling);
    if (kind == "LogitScore") return read_config(&ModuleReader::read_logit_score);
    if (kind != "Dense" && kind != "LayerNorm" && kind != "Normalize") {
      module.reject("type",
                    "the modules that Relight supports are Transformer, Pooling, Dense, LayerNorm, "
                    "Normalize, Dropout and LogitScore");
    } else if (!has_pooled_ || pooler_.classifies()) {
      module.reject("type", "Relight applies it only to what a Pooling module gives");
    }
    TRY(module.status());
    if (kind == "Normalize") return read_normalize();
    TRY(read_config(kind == "Dense" ? &ModuleReader::read_dense : &ModuleReader::read_layer_norm));
    // Opening it also pins it, for the workers.
    if (!folder_.contains(pooler_.head.back().file)) {
      return configuration_error("{} is missing, and Relight reads weights only as safetensors.",
                                 folder_.path_of(pooler_.head.back().file));
    }
    TRY(TensorStore::open_file(folder_, pooler_.head.back().file));
    return {};
  }

  // A last Normalize is the front's to do, since it must follow any cut that a request asks for.
  Result<void> finish() {
    if (!pooler_.classifies()) {
      pooler_.activates = !pooler_.head.empty() && pooler_.head.back().kind == HeadLayer::kFunction;
      if (pooler_.activates) pooler_.head.pop_back();
    }
    TRY(read_optional("config_sentence_transformers.json", &ModuleReader::read_model_settings));
    TRY(read_optional("sentence_bert_config.json", &ModuleReader::read_text_settings));
    if (length_ == 0) TRY(read_optional("tokenizer_config.json", &ModuleReader::read_length));
    config_.max_length = static_cast<int32_t>(std::min<double>(length_, config_.max_length));
    config_.default_max_length = std::min(config_.default_max_length, config_.max_length);
    return {};
  }

 private:
  using Part = void (ModuleReader::*)(const Fields&);

  Result<void> read_config(Part part) {
    const std::string name = subfolder_ / "config.json";
    return with_fields(TRY(folder_.read_json(name)), folder_.path_of(name),
                       [&](const Fields& fields) { (this->*part)(fields); });
  }

  Result<void> read_optional(const std::string& name, Part part) {
    return with_fields(TRY(folder_.read_optional_json(name)), folder_.path_of(name),
                       [&](const Fields& fields) { (this->*part)(fields); });
  }

  // It replaces whatever head the model's class has.
  void read_pooling(const Fields& fields) {
    std::vector<Pooling> modes;
    for (const std::string& name : fields.texts("pooling_mode")) {
      const auto* found = std::ranges::find(kPoolingNames, name, &PoolingName::name);
      if (found == std::end(kPoolingNames)) {
        return fields.reject("pooling_mode", "sentence-transformers has no such pooling");
      }
      modes.push_back(found->mode);
    }
    for (const PoolingName& name : kPoolingNames) {
      if (!fields.has("pooling_mode") && fields.flag(name.flag)) modes.push_back(name.mode);
    }
    if (modes.size() > std::size(kPoolingNames)) fields.reject("pooling_mode", "it repeats itself");
    pooler_.modes = modes.empty() ? std::vector{Pooling::kMean} : modes;
    pooler_.skips_prompt = !fields.flag("include_prompt", true);
    pooler_.token_head.reset();
    pooler_.head.clear();
    pooler_.labels.clear();
    pooler_.activation = VectorFunction::kNormalize;
    config_.can_generate = false;
    has_pooled_ = true;
  }

  void read_logit_score(const Fields& fields) {
    TokenHead head{.is_difference = fields.has("false_token_id")};
    const int32_t last = config_.vocabulary - 1;
    if (head.is_difference) head.tokens.push_back(fields.integer("false_token_id", 0, last));
    head.tokens.push_back(fields.integer("true_token_id", 0, last));
    if (config_.is_encoder) fields.reject("true_token_id", "this model predicts no next token");
    pooler_.token_head = std::move(head);
    pooler_.head.clear();
    set_labels(config_.fields(), 1, pooler_);
    config_.can_generate = false;
  }

  void check_feature(const Fields& fields, std::string_view key) {
    if (fields.text(key, kPooledFeature) != kPooledFeature) {
      fields.reject(key, "Relight applies modules only to sentence_embedding");
    }
  }

  void read_dense(const Fields& fields) {
    const int32_t width = pooler_.width(config_.hidden_size);
    if (fields.size("in_features") != width) {
      fields.reject("in_features", fmt::format("the module before it gives {}", width));
    }
    pooler_.head.push_back(
        {.file = subfolder_ / "model.safetensors",
         .module = "linear",
         .outputs = fields.integer("out_features", 1, 1 << 20),
         .function = read_torch_function(fields, "activation_function", VectorFunction::kTanh),
         .adds_input = fields.flag("use_residual")});
    check_feature(fields, "module_input_name");
    if (fields.text("module_output_name", "") != "scores") {
      return check_feature(fields, "module_output_name");
    }
    set_labels(config_.fields(), pooler_.head.back().outputs, pooler_);
  }

  void read_layer_norm(const Fields& /*fields*/) {
    pooler_.head.push_back({.kind = HeadLayer::kLayerNorm,
                            .file = subfolder_ / "model.safetensors",
                            .module = "norm"});
  }

  Result<void> read_normalize() {
    pooler_.head.push_back({.kind = HeadLayer::kFunction, .function = VectorFunction::kNormalize});
    return read_optional(subfolder_ / "config.json", &ModuleReader::check_features);
  }

  void check_features(const Fields& fields) {
    check_feature(fields, "module_input_name");
    check_feature(fields, "module_output_name");
  }

  void read_model_settings(const Fields& fields) {
    const Fields prompts = fields.object("prompts");
    for (const std::string& name : prompts.keys())
      pooler_.text.prompts[name] = prompts.text(name, "");
    if (fields.has("default_prompt_name")) {
      const auto found = pooler_.text.prompts.find(fields.text("default_prompt_name"));
      if (found == pooler_.text.prompts.end()) {
        return fields.reject("default_prompt_name", "there is no such prompt");
      }
      pooler_.text.default_prompt = found->second;
    }
    if (pooler_.classifies()) {
      pooler_.activation = read_torch_function(fields, "activation_fn", pooler_.activation);
      if (pooler_.skips_prompt)
        fields.reject("model_type", "a classifier's pooling must include the prompt");
      return;
    }
    pooler_.cut_to = fields.size("truncate_dim", 0);
    for (const auto& [name, similarity] : kSimilarityNames) {
      if (fields.text("similarity_fn_name", "") == name) pooler_.similarity = similarity;
    }
  }

  void read_text_settings(const Fields& fields) {
    pooler_.text.lowercase = fields.flag("do_lower_case");
    length_ = fields.size("max_seq_length", 0);
    for (const char* key :
         {"query_length", "document_length", "query_expansion", "config_args", "config_kwargs"}) {
      fields.reject_if_set(key);
    }
    const Fields processing = fields.object("processing_kwargs");
    const Fields text = processing.object("text");
    length_ = text.size("max_length", static_cast<int32_t>(length_));
    for (const std::string& key : text.keys()) {
      if (key == "max_length" || key.starts_with("pad") || key == "truncation") continue;
      text.reject(key, "Relight does not pass it to the tokenizer");
    }
    if (!fields.object("modality_config").has("message")) return;
    pooler_.text.as_messages = processing.object("chat_template").members();
    // The library does not pool by the prompt's length there.
    pooler_.skips_prompt = false;
  }

  // Newer versions keep it with the tokenizer, where 1e30 stands for no limit.
  void read_length(const Fields& fields) {
    length_ = std::max(fields.positive("model_max_length", config_.max_length), 1.0);
  }

  const Folder& folder_;
  ModelConfig& config_;
  PoolerConfig& pooler_;
  std::filesystem::path subfolder_;  // Of the module at hand.
  bool has_pooled_ = false;
  double length_ = 0;
};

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
  ModuleReader reader(folder, config);
  for (const json::value& module : modules->get_array()) {
    TRY(reader.read_module(Fields(module.get_object(), path)));
  }
  return reader.finish();
}

}  // namespace relight::checkpoint
