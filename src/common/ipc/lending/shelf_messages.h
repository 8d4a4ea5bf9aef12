#pragma once

// What is said in a visit to a shelf:
//
//   Borrow    ->  StillReading..., and Lent with the folder's copies
//   NextFile  ->  Lent with the next file that is held, or with none if it is in doubt
//   Retain    ->  nothing
//
// An Error may come in place of Lent.

#include <cstdint>
#include <variant>
#include <vector>

#include "common/base/files/folder_manifest.h"
#include "common/base/result.h"

namespace relight::ipc {

// Of the folders up to `latest_id`, only these are still in use.
struct Retain {
  uint64_t latest_id = 0;
  std::vector<uint64_t> ids;  // In order.
};

// How sure a worker must be that the files that are held are as they were.
enum class Certainty : uint8_t {
  kNone,     // It will not read them.
  kByStamp,  // They were read lately, so only those whose stamps have moved are read again.
  kByBytes,
};

struct Borrow {
  FolderManifest manifest;
  Certainty certainty = Certainty::kNone;
};
struct NextFile {};

using ToShelf = std::variant<Borrow, NextFile, Retain>;

struct StillReading {};
struct Lent {};

using FromShelf = std::variant<StillReading, Lent, Error>;

}  // namespace relight::ipc
