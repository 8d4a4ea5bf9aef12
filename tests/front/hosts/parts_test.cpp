#include <gtest/gtest.h>
#include <sys/wait.h>

#include <csignal>

#include "common/base/machine.h"
#include "common/base/memory/host_memory.h"
#include "common/ipc/channel.h"
#include "common/ipc/cpu_shares.h"
#include "front/hosts/rank.h"
#include "keeper/worker_process.h"
#include "tests/support/results.h"
#include "tests/support/temp_folder.h"

namespace relight::ipc {
namespace {

using namespace std::chrono_literals;

struct Channels : testing::Test {
  SocketPair sockets = must(make_socket_pair());
  Channel near{std::move(sockets.near)};
  Channel far{std::move(sockets.far)};
};

TEST_F(Channels, AMessageLargerThanTheSocketBlocksNeitherSide) {
  const std::string big(3'000'000, 'x');
  near.send(VaultRequest{big});
  near.send(VaultRequest{"small"}, descriptors(must(create_shared_memory("test", 5))));
  std::vector<std::string> names;
  while (names.size() < 2) {
    EXPECT_FALSE(must(near.receive<VaultRequest>()));
    if (const auto request = must(far.receive<VaultRequest>())) names.push_back(request->name);
  }
  EXPECT_TRUE(names == (std::vector<std::string>{big, "small"}));
  EXPECT_EQ(must(Mapping::of(far.take_descriptor().get(), Access::kReadOnly)).bytes().size(), 5);
  EXPECT_FALSE(far.take_descriptor());
}

TEST_F(Channels, LastWordsArriveBeforeTheEnd) {
  near.send(VaultRequest{"goodbye"});
  near = {};
  far.send(VaultRequest{"too late"});
  EXPECT_EQ(must(far.await<VaultRequest>()).name, "goodbye");
  EXPECT_TRUE(fails_with(far.await<VaultRequest>(), "closed"));
}

TEST_F(Channels, SilenceAndGarbageAreErrors) {
  EXPECT_TRUE(fails_with(far.await<VaultRequest>(1ms), "no answer"));
  near.send_encoded("\xff");
  EXPECT_TRUE(fails_with(far.receive<VaultRequest>(), "malformed"));
  EXPECT_FALSE(far.is_open());
}

// Two nodes with interleaved numbers, whose cores each have a second thread.
std::vector<Cpu> server_cpus(int cores) {
  std::vector<Cpu> cpus;
  cpus.reserve(size_t{2} * cores);
  for (int id = 0; id < 2 * cores; ++id) cpus.push_back({id, id % 2, id >= cores});
  return cpus;
}

TEST(CpuShares, EachRankGetsWholeCoresOfOneNode) {
  EXPECT_EQ(share_cpus(server_cpus(8), 16, 0, 2).cpus, (std::vector{0, 2, 4, 6}));
  EXPECT_EQ(share_cpus(server_cpus(8), 16, 1, 2).cpus, (std::vector{1, 3, 5, 7}));
}

TEST(CpuShares, ASmallMachineUsesEveryThread) {
  EXPECT_EQ(share_cpus(server_cpus(2), 4, 0, 1).cpus.size(), 4);
}

TEST(CpuShares, NothingIsPinnedUnderAQuotaOrInACrowd) {
  EXPECT_EQ(share_cpus(server_cpus(32), 4, 1, 2).cpus, (std::vector{kAnyCpu, kAnyCpu}));
  const CpuShare crowded = share_cpus(server_cpus(1), 2, 2, 3);
  EXPECT_EQ(crowded.cpus, std::vector{kAnyCpu});
  EXPECT_TRUE(crowded.shared);
}

TEST(CpuShares, TopologyComesFromSysfs) {
  const TempFolder root;
  for (const int id : {2, 6}) {
    root.write(fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", id),
               "2,6");
    root.write(fmt::format("sys/devices/system/cpu/cpu{}/node1/cpulist", id), "");
  }
  const std::vector<Cpu> cpus = describe_cpus({2, 6, 9}, root.path());
  EXPECT_EQ(cpus.at(1).numa_node, 1);
  EXPECT_TRUE(cpus.at(1).is_second_thread);
  EXPECT_FALSE(cpus.at(0).is_second_thread || cpus.at(2).is_second_thread);
}

TEST(Deaths, AKillIsTheOomKillersOnlyIfItsCountRose) {
  using protocol::FaultCause;
  const int killed = W_EXITCODE(0, SIGKILL);
  EXPECT_EQ(explain({.wait_status = killed}).cause, FaultCause::kKilled);
  EXPECT_EQ(explain({.wait_status = killed, .oom_killer_ran = true}).cause,
            FaultCause::kOutOfMemory);
  EXPECT_EQ(explain({.wait_status = W_EXITCODE(0, SIGBUS), .oom_killer_ran = true}).cause,
            FaultCause::kCrash);

  const TempFolder root;
  root.write("proc/vmstat", "pgfault 5\noom_kill 9\n");
  EXPECT_EQ(oom_kill_count(root.path()), 9);
  root.write("proc/self/cgroup", "0::/pod\n");
  root.write("sys/fs/cgroup/pod/memory.events", "oom 3\noom_kill 2\n");
  EXPECT_EQ(oom_kill_count(root.path()), 2);
}

TEST(MergedResults, ARowFailsIfAnyRankSaysSo) {
  const protocol::RowResult good{.tokens = {{.token = 5}}};
  const protocol::StepResult merged =
      merge_results({{.rows = {{}, {.finite = false}}}, {.rows = {good, good}}}, 1);
  EXPECT_EQ(merged.rows, (std::vector<protocol::RowResult>{good, {.finite = false}}));
}

TEST(MergedResults, ACopyEndsOnceEveryRankHasEndedIt) {
  const protocol::StepResult merged = merge_results(
      {{.copies = {.ended = {4, 9, 0}, .failed = {8}}}, {.copies = {.ended = {6, 7, 0}}}}, 1);
  EXPECT_EQ(merged.copies, (protocol::CopyReport{.ended = {4, 7, 0}, .failed = {8}}));
}

TEST(CommonInventory, HasOnlyWhatEveryRankHas) {
  const auto label = [](int32_t block, uint64_t key) {
    return protocol::Label{.block = block, .size = 1, .key = {key}};
  };
  const std::vector<protocol::KvAttached> ranks = {
      {.inventory = {8, 20, {label(0, 5), label(1, 6), label(2, 7)}}},
      {.inventory = {9, 10, {label(1, 6), label(2, 8)}}}};
  EXPECT_EQ(common_inventory(ranks), (protocol::Inventory{8, 10, {label(1, 6)}}));
}

}  // namespace
}  // namespace relight::ipc
