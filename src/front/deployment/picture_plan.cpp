#include "front/deployment/picture_plan.h"

#include <filesystem>
#include <string_view>

#include "common/base/logging/log.h"
#include "common/base/numeric.h"
#include "common/checkpoint/tensor_store.h"

namespace relight::engine {
namespace {

// Empty if there is none.
Result<std::string_view> reason_for_text_only(const options::PictureSettings& asked,
                                              const Folder& folder, const ServedModel& model) {
  using Reason = std::string_view;
  if (!model.config.fields().has("vision_config")) return Reason("this model has no vision tower");
  if (asked.language_model_only) return Reason("the server was started with --language-model-only");
  if (asked.limit_per_prompt == 0) return Reason("--limit-mm-per-prompt allows none");
  if (!model.generates) return Reason("pictures are only for generating");
  const auto tensors = TRY(checkpoint::TensorStore::open_folder(Folder(model.files)));
  if (!models::has_tower(model.config, tensors)) {
    return Reason("this checkpoint has no vision tower that Relight can run");
  }
  return Reason(pictures::Processor::is_configured_in(folder)
                    ? ""
                    : "this checkpoint has no preprocessor_config.json");
}

Result<pictures::Processor> read_processor(const options::PictureSettings& asked,
                                           const Folder& folder, const ServedModel& model) {
  return pictures::Processor::read(folder, TRY(models::read_tower_outline(model.config)),
                                   model.tokenizer, asked.mm_processor_kwargs, model.max_model_len);
}

}  // namespace

Result<void> choose_processor(const options::PictureSettings& asked, const Folder& folder,
                              ServedModel& model) {
  model.why_text_only = TRY(reason_for_text_only(asked, folder, model));
  if (!model.why_text_only.empty()) return {};
  const std::string& path = asked.allowed_local_media_path;
  if (std::error_code absent; !path.empty() && !std::filesystem::is_directory(path, absent)) {
    return configuration_error("--allowed-local-media-path {} is not a folder.", path);
  }
  Result<pictures::Processor> processor = read_processor(asked, folder, model);
  if (processor) {
    model.processor = *std::move(processor);
    return {};
  }
  if (!asked.mm_processor_kwargs.empty()) return processor.error();
  log::warning("Pictures will be refused. {}", processor.error().message);
  model.why_text_only = "the server's log says why this checkpoint's pictures cannot be served";
  return {};
}

void make_room_for_views(const options::PictureSettings& asked,
                         const pictures::Processor& processor, core::ReplicaConfig& replica,
                         protocol::WorkerConfig& worker) {
  const TowerShape& tower = replica.tower = processor.tower();
  worker.tower = processor.for_workers();
  const int32_t tokens = worker.tower.most_tokens;
  replica.gallery_bytes = tower.finished_bytes(tokens) + tower.working_bytes(tokens) +
                          static_cast<int64_t>(asked.mm_processor_cache_gb * kGiB);
  // One row of a step may overrun its share, to reach the end of a view.
  if (tower.seen_whole) worker.max_num_batched_tokens += tokens;
}

}  // namespace relight::engine
