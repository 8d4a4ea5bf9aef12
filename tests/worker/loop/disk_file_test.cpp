#include "worker/loop/tiers/disk_file.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <string>
#include <vector>

#include "common/base/files/file.h"
#include "common/base/numeric.h"
#include "tests/support/results.h"
#include "tests/support/temp_folder.h"

namespace relight::worker {
namespace {

constexpr DiskFile::Layout kLayout{
    .identity = 0x1234, .block_bytes = 100, .most_bytes = kMiB, .folder_bytes = kMiB};

protocol::Label label_of(int32_t block) {
  return {.tier = protocol::Tier::kDisk,
          .block = block,
          .size = 2,
          .index = block % 2,
          .key = {.low = 7U + block / 2, .high = 9},
          .stamp = 5};
}

using Slot = std::array<std::byte, 4096>;

Slot contents_of(int32_t block) {
  Slot slot = {};
  for (int64_t i = 0; i < kLayout.block_bytes; ++i)
    slot[i] = static_cast<std::byte>(mix_bits(block) + i);
  return slot;
}

struct OpenFile {
  OpenFile(const TempFolder& folder, const std::string& name, DiskFile::Layout layout = kLayout)
      : held(must(DiskFile::open(folder.path(), name, layout))),
        file(held.folder.get(), held.file.get(), held.direct.get(), layout) {}

  Result<void> put(int32_t block) {
    alignas(4096) Slot slot = contents_of(block);
    TRY(file.write(block, label_of(block).key, label_of(block).index, slot.data()));
    return file.write(label_of(block));
  }

  // Whether it reads, in which case it must be right.
  bool has(const protocol::Label& label) const {
    alignas(4096) Slot slot = {};
    if (!file.read(label.block, label.key, label.index, slot.data())) return false;
    std::fill(slot.begin() + kLayout.block_bytes, slot.end(), std::byte{0});
    EXPECT_EQ(slot, contents_of(label.block));
    return true;
  }

  DiskFile::Descriptors held;
  DiskFile file;
};

TEST(DiskFile, TheSampleOfVersion1Opens) {
  const TempFolder folder;
  folder.write("a-0.kv", must(read_file("tests/samples/kv-cache-v1.kv")));
  const OpenFile sample(folder, "a");
  EXPECT_EQ(sample.file.labels(), (std::vector{label_of(0), label_of(1)}));
  EXPECT_TRUE(sample.has(label_of(0)) && sample.has(label_of(1)));
}

TEST(DiskFile, ABlockReadsOnlyUnderItsOwnKeyAndPlace) {
  const TempFolder folder;
  OpenFile disk(folder, "a");
  must(disk.put(0));
  must(disk.put(1));
  EXPECT_TRUE(disk.has(label_of(1)));
  EXPECT_FALSE(disk.has({.block = 1, .index = 0, .key = label_of(1).key}));
  EXPECT_FALSE(disk.has({.block = 1, .index = 1, .key = label_of(3).key}));
  EXPECT_FALSE(disk.has(label_of(2)));
  must(disk.file.write({.tier = protocol::Tier::kDisk, .block = 0}));
  EXPECT_EQ(disk.file.labels(), std::vector{label_of(1)});
}

TEST(DiskFile, NoFlippedBitIsBelieved) {
  const TempFolder folder;
  must(OpenFile(folder, "a").put(0));
  const std::string good = must(read_file(folder.path() / "a-0.kv"));
  // The header, the label, the block and its digest.
  for (const auto& [first, count] : {std::pair(0, 32), {4096, 40}, {8192, 100}, {12280, 8}}) {
    for (int at = first; at < first + count; ++at) {
      std::string bad = good;
      bad[at] = static_cast<char>(bad[at] ^ (1 << (at % 8)));
      folder.write("a-0.kv", bad);
      const OpenFile disk(folder, "a");
      EXPECT_TRUE(disk.file.labels().empty() || !disk.has(disk.file.labels().front())) << at;
    }
  }
}

TEST(DiskFile, ItsLastBlockFitsItsLimitAndALowerLimitCutsIt) {
  for (const int64_t pages : {3, 104, 105, 106, 256}) {
    const TempFolder folder;
    DiskFile::Layout layout = kLayout;
    layout.most_bytes = layout.folder_bytes = pages * 4096 + 17;
    {
      OpenFile disk(folder, "a", layout);
      for (int32_t block = 0; block < layout.blocks(); ++block) must(disk.put(block));
      EXPECT_EQ(std::ssize(disk.file.labels()), layout.blocks());
    }
    const auto size = [&] { return std::filesystem::file_size(folder.path() / "a-0.kv") / 4096; };
    EXPECT_EQ(size(), pages == 105 ? 104 : pages);
    layout.most_bytes = 3 * 4096;
    EXPECT_TRUE(OpenFile(folder, "a", layout).has(label_of(0)));
    EXPECT_EQ(size(), 3);
  }
}

TEST(DiskFile, OnlyAFileThatNoServerHasIsRemovedForRoom) {
  const TempFolder folder;
  DiskFile::Layout layout = kLayout;
  layout.folder_bytes = 5 * 4096;
  OpenFile later(folder, "b", layout);
  {
    OpenFile earlier(folder, "a", layout);
    must(earlier.put(0));
    EXPECT_TRUE(fails_with(later.put(0), "--kv-cache-dir-size"));
  }
  must(later.put(0));
  EXPECT_FALSE(std::filesystem::exists(folder.path() / "a-0.kv"));
}

TEST(DiskFile, ALinkInItsPlaceIsNotFollowed) {
  const TempFolder folder;
  const std::filesystem::path target = folder.write("notes", "mine");
  std::filesystem::create_symlink(target, folder.path() / "a-0.kv");
  must(OpenFile(folder, "a").put(0));
  EXPECT_EQ(must(read_file(target)), "mine");
}

}  // namespace
}  // namespace relight::worker
