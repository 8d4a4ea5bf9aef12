#pragma once

#include "common/base/files/folder.h"
#include "common/base/progress.h"
#include "common/ipc/lending/shelf_messages.h"

namespace relight::ipc {

// A folder from the shelf behind `door`, which answers only what the manifest records. The bytes of
// a large file that is in doubt are unreadable. A configuration error means that the files are not
// those of the manifest. `progress` advances while the shelf reads them.
Result<Folder> borrow_folder(int door, const FolderManifest& manifest, Certainty certainty,
                             Progress& progress);

}  // namespace relight::ipc
