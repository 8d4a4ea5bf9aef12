#include "front/deployment/pinning.h"

#include "common/checkpoint/adapter.h"
#include "common/checkpoint/tensor_store.h"
#include "worker/models/registry.h"

namespace relight::engine {

Result<PinnedModel> pin_model(const std::filesystem::path& folder, std::string_view overrides,
                              const std::vector<std::string>& hidden) {
  const auto files = std::make_shared<PinnedFolder>(folder, hidden);
  checkpoint::ModelConfig config = TRY(models::read_model_config(Folder(files), overrides));
  TRY(checkpoint::TensorStore::open_folder(Folder(files)));
  return PinnedModel{files, std::move(config)};
}

Result<std::shared_ptr<PinnedFolder>> pin_adapter(const std::filesystem::path& folder,
                                                  int32_t max_rank) {
  auto files = std::make_shared<PinnedFolder>(folder, PinnedFolder::LargeFiles::kCopied);
  TRY(checkpoint::read_adapter(Folder(files), max_rank));
  return files;
}

}  // namespace relight::engine
