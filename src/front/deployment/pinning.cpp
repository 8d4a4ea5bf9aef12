#include "front/deployment/pinning.h"

#include "common/checkpoint/adapter.h"
#include "common/checkpoint/tensor_store.h"
#include "common/ipc/lending/remember.h"
#include "worker/models/drafts/draft.h"
#include "worker/models/registry.h"

namespace relight::engine {

Result<void> bequeath_folder(ipc::Estate& estate, const std::string& name,
                             const PinnedFolder& folder) {
  for (int index = 0; const int fd : folder.descriptors()) {
    if (fd >= 0) TRY(estate.keep(fmt::format("{}/{}", name, index), fd));
    ++index;
  }
  // Last, so that a folder is left whole or not at all.
  return estate.write(name + "/deed", protocol::encode_own(folder.deed()));
}

Result<std::shared_ptr<PinnedFolder>> inherit_folder(ipc::Estate& estate, const std::string& name) {
  std::optional<PinnedFolder::Deed> deed =
      TRY(ipc::recall<PinnedFolder::Deed>(estate, name + "/deed"));
  if (!deed) return std::shared_ptr<PinnedFolder>();
  std::vector<UniqueFd> descriptors;
  while (descriptors.size() <= deed->held.size()) {
    descriptors.push_back(TRY(estate.find(fmt::format("{}/{}", name, descriptors.size()))));
  }
  return std::make_shared<PinnedFolder>(*std::move(deed), std::move(descriptors));
}

Result<std::shared_ptr<PinnedFolder>> Pins::pin(const std::string& role, Locate locate,
                                                const std::vector<std::string>& hidden) {
  Pin pin{.folder = TRY(inherit_folder(*estate_, "folders/" + role))};
  pin.is_inherited = pin.folder != nullptr;
  if (!pin.is_inherited) pin.folder = std::make_shared<PinnedFolder>(TRY(locate()), hidden);
  pins_[role] = pin;
  return pin.folder;
}

Result<void> Pins::bequeath() const {
  for (const auto& [role, pin] : pins_) {
    if (!pin.is_inherited) TRY(bequeath_folder(*estate_, "folders/" + role, *pin.folder));
  }
  return {};
}

uint64_t Pins::digest() const {
  uint64_t all = 0;
  for (const auto& [role, pin] : pins_)
    all = digest_bytes(role, all ^ digest_of(std::span(&pin.folder, 1)));
  return all;
}

Result<PinnedModel> pin_model(const std::shared_ptr<PinnedFolder>& files,
                              std::string_view overrides) {
  checkpoint::ModelConfig config = TRY(models::read_model_config(Folder(files), overrides));
  TRY(checkpoint::TensorStore::open_folder(Folder(files)));
  return PinnedModel{files, std::move(config)};
}

Result<void> pin_draft(const std::shared_ptr<PinnedFolder>& files, DraftMethod method,
                       const checkpoint::ModelConfig& model) {
  TRY(models::Draft::survey(model, {.method = method, .folder = Folder(files)}, 1));
  TRY(checkpoint::TensorStore::open_folder(Folder(files)));
  return {};
}

Result<std::shared_ptr<PinnedFolder>> pin_adapter(const std::filesystem::path& folder,
                                                  int32_t max_rank) {
  auto files = std::make_shared<PinnedFolder>(folder, PinnedFolder::LargeFiles::kCopied);
  TRY(checkpoint::read_adapter(Folder(files), max_rank));
  return files;
}

}  // namespace relight::engine
