#include "front/deployment/served_model.h"

#include <algorithm>
#include <map>
#include <utility>

#include "common/base/json.h"
#include "common/base/logging/log.h"
#include "common/checkpoint/mistral_files.h"
#include "common/ipc/lending/remember.h"
#include "common/options/files/file_formats.h"
#include "front/deployment/deployment.h"
#include "front/deployment/picture_plan.h"
#include "front/deployment/pinning.h"
#include "front/deployment/pooler_flags.h"
#include "front/hub/hub.h"
#include "front/text/mistral/files.h"
#include "worker/models/registry.h"

namespace relight::engine {
namespace {

Result<std::filesystem::path> fetch_tokenizer(const options::ModelSettings& model,
                                              const std::filesystem::path& model_folder) {
  const std::string& name = model.tokenizer.empty() ? model.model : model.tokenizer;
  const std::string& revision =
      model.tokenizer_revision.empty() ? model.revision : model.tokenizer_revision;
  // Asking again could find that the branch has moved.
  if (name == model.model && revision == model.revision) return model_folder;
  return hub::fetch({.name = name,
                     .revision = revision,
                     .download_dir = model.download_dir,
                     .token = model.hf_token,
                     .hidden = options::hidden_files(model)},
                    hub::Contents::kTokenizer);
}

Result<void> check_mistral_files(const options::ModelSettings& asked, const Folder& model,
                                 const Folder& tokenizer) {
  const auto lacks = [](const Folder& folder, std::string_view file, std::string_view flag) {
    return configuration_error("{} has no {}; leave out {} mistral.", folder.path().string(), file,
                               flag);
  };
  constexpr auto kMistral = options::FileFormat::kMistral;
  if (asked.config_format == kMistral && !model.contains(checkpoint::kMistralConfigFile)) {
    return lacks(model, checkpoint::kMistralConfigFile, "--config-format");
  }
  if (asked.load_format == kMistral &&
      std::ranges::none_of(model.list("", ".safetensors"), checkpoint::is_mistral_weights_file)) {
    return lacks(model, "consolidated*.safetensors", "--load-format");
  }
  if (asked.tokenizer_mode == kMistral && !text::find_mistral_tokenizer(tokenizer) &&
      !tokenizer.contains("tokenizer.model")) {
    return lacks(tokenizer, "tekken.json or tokenizer.model", "--tokenizer-mode");
  }
  return {};
}

text::ChatTemplateOptions template_options(const options::ChatSettings& chat) {
  text::ChatTemplateOptions chosen{.default_kwargs = chat.default_chat_template_kwargs};
  if (!chat.chat_template.empty()) chosen.path_or_source = chat.chat_template;
  if (chat.content_format == options::ContentFormat::kString) {
    chosen.content_format = text::ContentFormat::kString;
  } else if (chat.content_format == options::ContentFormat::kOpenAi) {
    chosen.content_format = text::ContentFormat::kOpenAi;
  }
  return chosen;
}

Result<int32_t> context_length(const options::ModelSettings& model,
                               const checkpoint::ModelConfig& config) {
  const int32_t asked = model.max_model_len.value_or(options::kUnlimited);
  // In a context no longer than the window, it hides nothing.
  const int32_t window = model.disable_sliding_window ? config.shortest_window : 0;
  if (window > 0 && asked == options::kUnlimited)
    return std::min(window, config.default_max_length);
  if (window > 0 && asked > window) {
    return configuration_error(
        "--max-model-len is {}, but --disable-sliding-window allows {}; drop one of them.", asked,
        window);
  }
  if (asked == options::kUnlimited) return config.default_max_length;
  if (asked <= config.max_length) return asked;
  if (config.learned_positions > 0 && asked > config.learned_positions) {
    return configuration_error(
        "--max-model-len is {}, but the model has learned only {} positions; lower it.", asked,
        config.learned_positions);
  }
  if (!model.allow_long_max_model_len) {
    return configuration_error(
        "--max-model-len is {}, but the model's config allows {}; lower it, or set "
        "VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 to run past what the model was trained for.",
        asked, config.max_length);
  }
  log::warning("--max-model-len is {}, past the {} that the model was trained for.", asked,
               config.max_length);
  return asked;
}

Result<text::ReplyFormat> reply_format(const options::ChatSettings& chat,
                                       const ServedModel& model) {
  text::ReplyFormat format =
      TRY(text::choose_reply_format({chat.tool_call_parser, chat.reasoning_parser},
                                    {model.config.tool_parser, model.config.reasoning_parser},
                                    model.tokenizer, model.chat_template.source()));
  if (chat.enable_auto_tool_choice == true && format.calls == nullptr) {
    return configuration_error(
        "--enable-auto-tool-choice needs --tool-call-parser with this model.");
  }
  TRY(text::configure_reasoning(format, chat.reasoning_start, chat.reasoning_end));
  const auto first = [](std::string_view names) { return names.substr(0, names.find(' ')); };
  if (format.calls != nullptr && chat.tool_call_parser.empty()) {
    log::info("Using the model's own --tool-call-parser {}.", first(format.calls->names));
  }
  if (format.reasoning && chat.reasoning_parser.empty()) {
    log::info("Using the model's own --reasoning-parser {}.", first(format.reasoning->names));
  }
  return format;
}

std::vector<Token> eos_tokens(const ServedModel& model) {
  std::vector<Token> tokens = model.generation.eos_tokens;
  const auto add = [&](std::optional<Token> token) {
    if (token && std::ranges::count(tokens, *token) == 0) tokens.push_back(*token);
  };
  add(model.tokenizer.eos());
  if (const auto& reasoning = model.reply_format.reasoning; reasoning && reasoning->messages) {
    add(model.tokenizer.find(reasoning->messages->last_token));
  }
  std::erase_if(tokens, [&](Token token) { return token < 0 || token >= model.config.vocabulary; });
  return tokens;
}

Result<std::shared_ptr<PinnedFolder>> pin_checkpoint(const options::Settings& settings,
                                                     const std::string& role, Pins& pins) {
  const options::ModelSettings& asked = settings.model;
  const std::vector<std::string> hidden = options::hidden_files(asked);
  const auto can_be_served = [&](const std::filesystem::path& configs) -> Result<void> {
    if (TRY(settings_of_speculator(settings, configs))) return {};
    const Folder visible(std::make_shared<PinnedFolder>(configs, hidden));
    const auto config = TRY(models::read_model_config(visible, to_json(asked.hf_overrides)));
    return check_flags_fit(settings, config);
  };
  const auto find_model = [&] {
    return hub::fetch({.name = asked.model,
                       .revision = asked.revision,
                       .download_dir = asked.download_dir,
                       .token = asked.hf_token,
                       .hidden = hidden},
                      hub::Contents::kModel, can_be_served);
  };
  return pins.pin(role, find_model, hidden);
}

}  // namespace

uint64_t digest_of(const ServedModel& model, std::span<const AdapterRef> adapters) {
  std::vector<std::shared_ptr<PinnedFolder>> folders = model.text_files;
  folders.push_back(model.files);
  std::string digests = std::to_string(digest_of(folders));
  std::map<std::string, uint64_t> by_name;
  for (const AdapterRef& adapter : adapters) {
    by_name[adapter->info.name] = adapter->digest;
  }
  for (const auto& [name, digest] : by_name) digests += fmt::format("\n{} {}", name, digest);
  return digest_bytes(digests);
}

Result<ServedModel> load_served_model(const options::Settings& given, Pins& pins) {
  auto model_files = TRY(pin_checkpoint(given, "model", pins));
  const auto meant = TRY(settings_of_speculator(given, Folder(model_files)));
  const options::Settings& settings = meant ? *meant : given;
  if (meant) model_files = TRY(pin_checkpoint(settings, "verifier", pins));

  const options::ModelSettings& asked = settings.model;
  const std::vector<std::string> hidden = options::hidden_files(asked);
  const std::filesystem::path folder = model_files->path();
  const auto find_tokenizer = [&]() -> Result<std::filesystem::path> {
    std::filesystem::path path = TRY(fetch_tokenizer(asked, folder));
    TRY(check_mistral_files(asked, folder, path));
    return path;
  };
  const auto tokenizer_files = TRY(pins.pin("tokenizer", find_tokenizer, hidden));
  auto [files, config] = TRY(pin_model(model_files, to_json(asked.hf_overrides)));
  TRY(apply_pooler_flags(asked, config));

  const auto defaults =
      TRY(pins.pin("defaults", [&] { return Result<std::filesystem::path>(folder); }, hidden));
  // The flag may name yet another folder.
  auto generation =
      TRY(ipc::remember<checkpoint::GenerationConfig>(*pins.estate(), "generation", [&] {
        return checkpoint::read_generation_config(
            Folder(defaults), settings.sampling.generation_config,
            to_json(settings.sampling.override_generation_config));
      }));
  const Folder tokenizer_folder(tokenizer_files);
  auto tokenizer = TRY(text::Tokenizer::load(tokenizer_folder, config.pooler.text.lowercase));
  auto chat_template =
      TRY(text::ChatTemplate::load(tokenizer_folder, tokenizer, template_options(settings.chat)));

  ServedModel model{.names = asked.served_model_names,
                    .files = std::move(files),
                    .text_files = {defaults, tokenizer_files},
                    .config = std::move(config),
                    .overrides = asked.hf_overrides,
                    .generation = std::move(generation),
                    .tokenizer = std::move(tokenizer),
                    .chat_template = std::move(chat_template)};
  if (model.names.empty()) model.names.push_back(asked.model);
  model.reply_format = TRY(reply_format(settings.chat, model));
  TRY(settle_classifier(settings.chat, model));
  model.eos_tokens = eos_tokens(model);
  model.generates = model.config.can_generate && asked.runner != options::Runner::kPooling;
  model.max_model_len = TRY(context_length(asked, model.config));
  TRY(choose_processor(settings.pictures, Folder(defaults), model));
  model.draft = TRY(load_served_draft(settings, model.config, pins));
  return model;
}

}  // namespace relight::engine
