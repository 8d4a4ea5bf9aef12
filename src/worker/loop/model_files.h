#pragma once

#include "common/base/files/folder.h"
#include "common/ipc/keeper/keeper_link.h"

namespace relight::worker {

// A model's files, for one worker's load. If the keeper holds all that is packed from them, the
// weights on disk no longer matter. Otherwise they must be those of start-up, before and after.
// A configuration error means that they are not.
class ModelFiles {
 public:
  ModelFiles(ipc::KeeperLink& keeper, FolderManifest manifest)
      : keeper_(keeper), manifest_(std::move(manifest)) {}

  // `is_first` says that the files have only just been pinned.
  Result<Folder> open(bool is_first);
  // Call it once every weight is packed.
  Result<void> confirm();

 private:
  std::string mark() const;

  ipc::KeeperLink& keeper_;
  FolderManifest manifest_;
  bool is_packed_ = false;
};

}  // namespace relight::worker
