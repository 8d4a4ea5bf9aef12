#include <gtest/gtest.h>

#include <memory>

#include "common/base/files/pinned_folder.h"
#include "tests/support/checkpoint_copy.h"
#include "tests/worker/models/ranks.h"

namespace relight::models {
namespace {

// A pinned folder, as a worker borrows it once its weights have been overwritten.
class OverwrittenFolder final : public Folder::Source {
 public:
  explicit OverwrittenFolder(PinnedFolder& pinned) : pinned_(pinned) {}

  const std::string& path() const override { return pinned_.path(); }
  std::vector<std::string> find(const std::string& pattern) override {
    return pinned_.find(pattern);
  }
  Result<MappedBytes> copy(std::string_view name, std::span<const ByteRange> ranges) override {
    return pinned_.copy(name, ranges);
  }
  Result<MappedBytes> map(std::string_view name) override {
    const MappedBytes file = TRY(pinned_.map(name));
    return MappedBytes::unreadable(file.bytes().size());
  }
  bool holds(std::string_view name) const override { return pinned_.holds(name); }

 private:
  PinnedFolder& pinned_;
};

// A loader that looks at the values of a matrix outside packing crashes here.
TEST(Replacement, NeedsNoMatrixOfAnyCheckpoint) {
  int checkpoints = 0;
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(fixture(""))) {
    SCOPED_TRACE(path);
    const Deployment deployment{.folder = path, .max_model_len = 32};
    const auto pinned = std::make_shared<PinnedFolder>(path);
    LocalVault vault;
    if (!TestRank(deployment, 0, vault).load(Folder(pinned))) continue;  // An adapter, say.
    must(TestRank(deployment, 0, vault).load(Folder(std::make_shared<OverwrittenFolder>(*pinned))));
    ++checkpoints;
  }
  EXPECT_GT(checkpoints, 30);
}

}  // namespace
}  // namespace relight::models
