#include "worker/loop/tiers/tier_store.h"

#include <gtest/gtest.h>

#include <cstring>
#include <optional>
#include <vector>

#include "common/base/numeric.h"
#include "tests/support/results.h"
#include "tests/support/temp_folder.h"

namespace relight::worker {
namespace {

using protocol::Label;
using protocol::Route;
using protocol::Tier;

// Each block is one word.
class WordPool final : public backend::CacheStorage {
 public:
  const CacheShape& shape() const override { return shape_; }
  int64_t bytes_per_block() const override { return sizeof(uint64_t); }
  Result<bool> attach(int32_t blocks) override {
    words.resize(blocks);
    return false;
  }
  Result<std::vector<int32_t>> find_damaged(std::span<const BlockCheck>) override {
    return std::vector<int32_t>();
  }
  Result<void> damage(int32_t) override { return {}; }
  Result<void> copy_out(std::span<const backend::BlockCopy> copies) override {
    for (const auto& [block, host] : copies) std::memcpy(host, &words[block], sizeof(uint64_t));
    return outcome;
  }
  Result<void> copy_in(std::span<const backend::BlockCopy> copies) override {
    for (const auto& [block, host] : copies) std::memcpy(&words[block], host, sizeof(uint64_t));
    return outcome;
  }

  std::vector<uint64_t> words;
  Result<void> outcome;

 private:
  CacheShape shape_ = CacheShape::plain();
};

struct TierStores : testing::Test {
  // As a new worker would, and returns the labels that it finds.
  std::vector<Label> start(int32_t blocks = 4, uint64_t arithmetic = 1) {
    store.emplace(TierStore::Parts{pool, vault, progress, config});
    const protocol::AttachKv order{.blocks = blocks,
                                   .lists_labels = true,
                                   .measures_arithmetic = must(store->lacks_arithmetic())};
    return must(store->attach(order, [&] { return Result<uint64_t>(arithmetic); }))
        .inventory.labels;
  }

  void copy(Route route, int32_t from, int32_t to) {
    must(store->obey({.copies = {{++last_copy, route, {1, 2}, {from}, {to}}}}));
    for (protocol::CopyReport report;
         report.ended.empty() || report.ended[static_cast<size_t>(lane_of(route))] < last_copy;) {
      must(store->obey({.lingers = true}));
      report = must(store->report());
      EXPECT_TRUE(report.failed.empty());
    }
  }

  const TempFolder folder;
  WordPool pool;
  LocalVault vault;
  Progress progress{};
  protocol::TierConfig config{.identity = 1, .host_bytes = kMiB};
  protocol::CopyId last_copy = 0;
  std::optional<TierStore> store;
};

TEST_F(TierStores, LabelsOutliveAWorkerButNotAChangeOfThePool) {
  const std::vector<Label> labels = {{Tier::kDevice, 3, 1, 0, {1, 2}, 7},
                                     {Tier::kHost, 0, 1, 0, {3, 4}, 8}};
  start();
  must(store->obey({.labels = labels}));
  EXPECT_EQ(start(), labels);
  EXPECT_TRUE(start(5).empty());
  must(store->obey({.labels = labels}));
  ++config.identity;
  EXPECT_TRUE(start(5).empty());
}

TEST_F(TierStores, AFenceIsWaitedForAndHostMemoryOutlivesAWorker) {
  start();
  pool.words[1] = 42;
  must(store->obey({.copies = {{1, Route::kStore, {}, {1}, {9}}}, .fence = 1}));
  pool.words[1] = 0;
  EXPECT_EQ(must(store->report()).ended.at(0), 1);
  start();
  copy(Route::kLoad, 9, 2);
  EXPECT_EQ(pool.words[2], 42);
}

TEST_F(TierStores, TheDiskOutlivesTheKeeperUnlessTheArithmeticHasChanged) {
  config.folder = folder.path();
  config.folder_bytes = config.disk_bytes = kMiB;
  const std::vector<Label> labels = {{Tier::kDisk, 0, 1, 0, {1, 2}, 7}};
  start();
  pool.words[0] = 42;
  copy(Route::kStore, 0, 0);
  copy(Route::kWrite, 0, 0);
  must(store->obey({.labels = labels}));
  copy(Route::kWrite, 0, 1);

  vault = {};
  EXPECT_TRUE(start(4, /*arithmetic=*/2).empty());
  vault = {};
  EXPECT_EQ(start(), labels);
  copy(Route::kRead, 0, 5);
  copy(Route::kLoad, 5, 3);
  EXPECT_EQ(pool.words[3], 42);
}

TEST_F(TierStores, OrdersOutOfBoundsAndTheDevicesFailureEndTheWorker) {
  start();
  EXPECT_TRUE(fails_with(store->obey({.labels = {{Tier::kDevice, 4}}}), "a label outside"));
  for (const protocol::Copy& copy : {protocol::Copy{1, Route::kStore, {}, {4}, {0}},
                                     {1, Route::kLoad, {}, {256}, {0}},
                                     {1, Route::kWrite, {}, {0}, {0}},
                                     {1, Route::kStore, {}, {0, 1}, {0}}}) {
    EXPECT_TRUE(fails_with(store->obey({.copies = {copy}}), "a copy outside"));
  }
  pool.outcome = make_error(ErrorKind::kDevice, "it fell off the bus");
  must(store->obey({.copies = {{1, Route::kStore, {}, {0}, {0}}}, .fence = 1}));
  EXPECT_TRUE(fails_with(store->report(), "fell off"));
}

}  // namespace
}  // namespace relight::worker
