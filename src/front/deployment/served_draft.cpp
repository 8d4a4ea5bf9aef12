#include "front/deployment/served_draft.h"

#include <algorithm>
#include <string>

#include "front/deployment/deployment.h"
#include "front/hub/hub.h"
#include "worker/models/drafts/draft.h"
#include "worker/models/drafts/eagle3.h"

namespace relight::engine {
namespace {

// Settles all but the files, and reads no weight.
Result<ServedDraft> survey_draft(const options::Settings& settings,
                                 const checkpoint::ModelConfig& model, const Folder& folder) {
  const options::SpeculationSettings& asked = settings.speculation;
  DraftMethod method = asked.method;
  int32_t guesses = asked.num_speculative_tokens;
  if (!asked.model.empty()) {
    const json::object stated = TRY(folder.read_optional_json("config.json"));
    if (method == DraftMethod::kNone) {
      method = models::looks_like_eagle3(stated) ? DraftMethod::kEagle3 : DraftMethod::kModel;
    }
    const auto advice = models::read_speculators_advice(stated);
    if (guesses == 0 && advice) guesses = advice->guesses;
    if (guesses == 0) {
      return configuration_error("Give the draft {} a number of guesses: num_speculative_tokens.",
                                 asked.model);
    }
  }
  ServedDraft draft{.speculation = {.max_draft_tokens = guesses,
                                    .min_ngram = asked.prompt_lookup_min,
                                    .max_ngram = asked.prompt_lookup_max,
                                    .method = method,
                                    .per_batch_size = asked.per_batch_size},
                    .for_workers = {.method = method, .samples = asked.samples}};
  if (!has_network(method)) return draft;

  if (!model.can_generate || settings.model.runner == options::Runner::kPooling) {
    return configuration_error("{} generates nothing here; leave out --speculative-config.",
                               settings.model.model);
  }
  const models::Draft network = TRY(models::Draft::survey(
      model, {.method = method, .folder = folder}, settings.parallel.tensor_parallel_size));
  draft.speculation.max_length = asked.max_model_len.value_or(draft.speculation.max_length);
  if (method == DraftMethod::kModel) {
    draft.speculation.max_length =
        std::min(draft.speculation.max_length, network.config().max_length);
  }
  const bool follows_model = method == DraftMethod::kMtp && asked.quantization.empty();
  draft.for_workers.quantization = TRY(quantization_at_load(
      "The draft's quantization", follows_model ? settings.model.quantization : asked.quantization,
      network.config()));
  return draft;
}

}  // namespace

Result<ServedDraft> load_served_draft(const options::Settings& settings,
                                      const checkpoint::ModelConfig& model, Pins& pins) {
  const options::SpeculationSettings& asked = settings.speculation;
  if (asked.model.empty()) return survey_draft(settings, model, {});

  const auto can_draft = [&](const std::filesystem::path& configs) -> Result<void> {
    TRY(survey_draft(settings, model, configs));
    return {};
  };
  const auto find_draft = [&] {
    return hub::fetch({.name = asked.model,
                       .revision = asked.revision,
                       .download_dir = settings.model.download_dir,
                       .token = settings.model.hf_token},
                      hub::Contents::kModel, can_draft);
  };
  const auto files = TRY(pins.pin("draft", find_draft));
  ServedDraft draft = TRY(survey_draft(settings, model, Folder(files)));
  TRY(pin_draft(files, draft.for_workers.method, model));
  draft.files = files;
  return draft;
}

Result<std::optional<options::Settings>> settings_of_speculator(const options::Settings& settings,
                                                                const Folder& folder) {
  const auto advice =
      models::read_speculators_advice(TRY(folder.read_optional_json("config.json")));
  if (!advice) return std::nullopt;
  const options::SpeculationSettings& asked = settings.speculation;
  if (advice->verifier.empty() || !asked.model.empty() || asked.method != DraftMethod::kNone) {
    return configuration_error(
        "{} is a draft. Serve the model that it drafts for, and name it in --speculative-config.",
        settings.model.model);
  }
  options::Settings meant = settings;
  meant.speculation.model = folder.path();
  meant.model.model = advice->verifier;
  meant.model.revision.clear();
  if (meant.model.served_model_names.empty()) {
    meant.model.served_model_names = {advice->verifier, settings.model.model};
  }
  return meant;
}

}  // namespace relight::engine
