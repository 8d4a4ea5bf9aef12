#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "front/hub/cache.h"
#include "front/hub/config.h"
#include "front/hub/listing.h"

namespace relight::hub {

struct Commit {
  const Config& config;
  const RepoCache& cache;
  std::string_view repo;
  std::string hash;
  Listing listing;
};

// Puts these files in the commit's snapshot, several at a time. Each is resumed where an earlier
// try stopped, and appears only once its checksum is right.
Result<void> download(const Commit& commit, const std::vector<std::string>& paths);

}  // namespace relight::hub
