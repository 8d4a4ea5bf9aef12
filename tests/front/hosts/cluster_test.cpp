// Real keepers and real signals, with a scripted worker.

#include <gtest/gtest.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "common/ipc/process.h"
#include "tests/front/hosts/test_cluster.h"
#include "tests/support/results.h"

namespace relight::ipc {
namespace {

using namespace std::chrono_literals;
using protocol::FaultCause;

int open_descriptors(pid_t pid) {
  const std::filesystem::directory_iterator entries(fmt::format("/proc/{}/fd", pid));
  return static_cast<int>(std::distance(begin(entries), end(entries)));
}

TEST(Cluster, AStepIsTheSamplersRowsAndEveryRanksDamage) {
  TestCluster cluster(layout(2, 2));
  EXPECT_FALSE(cluster.bring_up());
  cluster.act(Act::kAnswer);
  cluster.act(Act::kAnswer);
  for (const protocol::StepId id : {1, 2}) {
    const protocol::StepResult result = cluster.expect<event::Stepped>().result;
    EXPECT_EQ(result.id, id);
    EXPECT_EQ(result.rows.at(0).tokens.at(0).token, 2);
    EXPECT_EQ(result.damaged_blocks, (std::vector{0, 1, 2, 3}));
  }
}

TEST(Cluster, EachFaultNamesItsCauseAndRankAndTheMemorySurvives) {
  struct Case {
    Act act;
    FaultCause cause;
    std::string detail;
  };
  TestCluster cluster(layout(3));
  cluster.bring_up();
  for (const Case& each : std::vector<Case>{
           {Act::kAbort, FaultCause::kCrash, "SIGABRT"},
           {Act::kExit, FaultCause::kCrash, "exit status 7"},
           {Act::kExhaustMemory, FaultCause::kOutOfMemory, "an allocation failed"},
           {Act::kReportEcc, FaultCause::kDeviceMemory, "ECC"},
           {Act::kSendNoise, FaultCause::kBadMessage, "it sent bytes that are no message"},
           {Act::kAnswerTwice, FaultCause::kBadMessage, "it sent an answer that was not asked for"},
           {Act::kAnswerOldEpoch, FaultCause::kBadMessage,
            "it sent an answer that was not asked for"}}) {
    SCOPED_TRACE(each.detail);
    const pid_t bystander = cluster.pid(0);
    cluster.act(each.act, 1);
    EXPECT_EQ(cluster.expect<event::Faulted>().fault,
              (protocol::Fault{each.cause, 1, each.detail}));
    EXPECT_TRUE(cluster.restart());
    EXPECT_FALSE(exists(bystander));
  }
}

TEST(Cluster, ASignalFromOutsideIsNoCrash) {
  TestCluster cluster(layout(1));
  cluster.bring_up();
  cluster.act(Act::kSegfault);
  EXPECT_EQ(cluster.expect<event::Faulted>().fault.cause, FaultCause::kCrash);
  for (const int signal : {SIGSEGV, SIGABRT, SIGKILL, SIGTERM}) {
    cluster.restart();
    ::kill(cluster.pid(0), signal);
    EXPECT_EQ(cluster.expect<event::Faulted>().fault.cause, FaultCause::kKilled) << signal;
  }
}

TEST(Cluster, TheSlowestRankIsTheOneThatOthersWaitFor) {
  TestCluster cluster(layout(2, 2));
  cluster.bring_up();
  cluster.act(Act::kSpin, 3);
  cluster.run_until([&] { return cluster.group().slowest_rank() == 3; }, 20ms);
  // Frozen while it waited, which no counter shows.
  ::kill(cluster.pid(1), SIGSTOP);
  cluster.run_until([&] { return cluster.group().slowest_rank() == 1; }, 20ms);
  EXPECT_TRUE(cluster.group().is_frozen());
  EXPECT_TRUE(cluster.restart());
}

TEST(Cluster, ProgressIsWorkAndNotMereLife) {
  TestCluster cluster(layout(1));
  cluster.bring_up();
  cluster.act(Act::kSpin);
  int rounds = 0;
  cluster.progress_events = 0;
  cluster.run_until([&] { return ++rounds > 20; }, 100ms);
  EXPECT_EQ(cluster.progress_events, 0);

  cluster.restart();
  cluster.act(Act::kWorkForever);
  cluster.progress_events = 0;
  cluster.run_until([&] { return cluster.progress_events >= 3; }, 100ms);
}

TEST(Cluster, TheBudgetOutlivesDiscardedMemory) {
  TestCluster cluster(layout(1));
  cluster.bring_up();
  const pid_t measured = cluster.pid(0);
  EXPECT_FALSE(cluster.restart(/*discard_memory=*/true));
  // Each worker measures its own pid, and repeats the budget that it was given.
  EXPECT_EQ(cluster.reports.at(0).buffer_bytes, measured);
  EXPECT_EQ(cluster.reports.at(0).bytes_left, measured);
  EXPECT_TRUE(cluster.restart());
}

TEST(Cluster, ADeadKeeperTakesItsTreeAndIsReplaced) {
  TestCluster cluster(layout(2));
  cluster.bring_up();
  const pid_t worker = cluster.pid(1);
  const pid_t keeper = parent_of(worker);
  ::kill(keeper, SIGKILL);
  EXPECT_EQ(cluster.expect<event::Faulted>().fault.cause, FaultCause::kKeeperLost);
  EXPECT_FALSE(cluster.restart());
  EXPECT_FALSE(exists(worker) || exists(keeper));
}

TEST(Cluster, AFrozenKeeperMissesItsDeadline) {
  TestCluster cluster(layout(1));
  cluster.bring_up();
  const pid_t keeper = parent_of(cluster.pid(0));
  ::kill(keeper, SIGSTOP);
  cluster.run_until([&] { return cluster.has_event(); }, 400h);
  EXPECT_EQ(cluster.expect<event::Faulted>().fault.cause, FaultCause::kKeeperLost);
  EXPECT_FALSE(cluster.restart());
  EXPECT_FALSE(exists(keeper));
}

TEST(Cluster, AGroupCanBeStoppedAtAnyMoment) {
  TestCluster cluster(layout(2));
  for (int rounds = 0; rounds < 6; ++rounds) {
    cluster.group().start(rounds, {});
    int round = 0;
    cluster.run_until([&] { return round++ == rounds || cluster.has_event(); });
    if (cluster.has_event()) cluster.expect<event::Loaded>();
    cluster.group().stop(false);
    cluster.group().stop(false);
    cluster.expect<event::Stopped>();
  }
  EXPECT_FALSE(cluster.bring_up());
}

TEST(Cluster, ReplicasFailAlone) {
  TestCluster cluster(layout(2, 1, 2));
  cluster.bring_up(0);
  cluster.bring_up(1);
  ::kill(cluster.pid(1, 0), SIGKILL);
  cluster.expect<event::Faulted>(0);
  cluster.group(0).stop(true);
  cluster.expect<event::Stopped>(0);
  cluster.act(Act::kAnswer, 0, 1);
  EXPECT_EQ(cluster.expect<event::Stepped>(1).result.epoch, cluster.epoch());
}

TEST(Cluster, ABadCheckpointIsRefusedAndNotRetried) {
  ClusterConfig config = layout(2);
  config.worker.model_folder = "bad";
  TestCluster cluster(config);
  cluster.group().start(1, {});
  EXPECT_EQ(cluster.expect<event::Refused>().error.message, "The checkpoint is damaged.");
}

TEST(Cluster, SaysWhatIsWrongWithItsConfiguration) {
  ClusterConfig config = layout(3);
  config.hosts = 2;
  EXPECT_TRUE(fails_with(Cluster::create(config), "--nnodes 2"));
  config.worker.injected_faults = {"crash"};
  EXPECT_TRUE(fails_with(Cluster::create(config), "--inject-fault"));
  EXPECT_TRUE(fails_with(Cluster::create({.program_folder = "/nowhere"}), "is not in /nowhere"));
  EXPECT_EQ(find_best_device("/nowhere"), DeviceKind::kCpu);
  EXPECT_EQ(find_best_device(test_programs()), DeviceKind::kCuda);
}

TEST(Cluster, EveryAdapterIsAnsweredOnce) {
  TestCluster cluster(layout(2));
  cluster.group().load_adapter({1, {.path = "early"}});
  cluster.bring_up();
  EXPECT_FALSE(cluster.expect<event::AdapterLoaded>().error);
  cluster.group().load_adapter({2, {.path = "bad"}});
  EXPECT_EQ(cluster.expect<event::AdapterLoaded>().error.value().message, "No adapter.");

  cluster.act(Act::kSpin);
  cluster.group().load_adapter({3, {.path = "late"}});
  cluster.group().stop(false);
  const auto answer = cluster.expect<event::AdapterLoaded>();
  EXPECT_EQ(answer.id, 3);
  EXPECT_EQ(answer.error.value().kind, ErrorKind::kUnavailable);
  cluster.expect<event::Stopped>();
}

TEST(Cluster, OnAGpuTheStandbyTakesOver) {
  ClusterConfig config = layout(1);
  config.device = DeviceKind::kCuda;
  TestCluster cluster(config);
  cluster.bring_up();
  for (int round = 0; round < 2; ++round) {
    std::vector<pid_t> workers;
    cluster.run_until(
        [&] { return (workers = children_of(parent_of(cluster.pid(0)))).size() == 2; });
    std::erase(workers, cluster.pid(0));
    EXPECT_TRUE(cluster.restart());
    EXPECT_EQ(cluster.pid(0), workers.at(0));
  }
}

TEST(Cluster, RestartsLeakNoDescriptors) {
  const int before = open_descriptors(::getpid());
  {
    TestCluster cluster(layout(2));
    cluster.bring_up();
    cluster.restart();
    const pid_t keeper = parent_of(cluster.pid(0));
    const int ours = open_descriptors(::getpid());
    const int keepers = open_descriptors(keeper);
    for (int i = 0; i < 10; ++i) cluster.restart();
    EXPECT_EQ(open_descriptors(::getpid()), ours);
    // The keeper closes its copy of what it passes on only after it has sent it.
    cluster.run_until([&] { return open_descriptors(keeper) <= keepers; });
  }
  EXPECT_EQ(open_descriptors(::getpid()), before);
}

TEST(Cluster, ReapsItsOwnChildrenAndNoOthers) {
  const pid_t stranger = must(spawn({.program = "true"}));
  {
    TestCluster cluster(layout(2));
    cluster.bring_up();
    EXPECT_NE(::getsid(cluster.pid(0)), ::getsid(0));
    ::kill(cluster.pid(0), SIGSTOP);
  }
  EXPECT_EQ(::waitpid(stranger, nullptr, 0), stranger);
  EXPECT_EQ(children_of(::getpid()), std::vector<pid_t>());
}

TEST(Cluster, EvenFrozenChildrenDieWithTheFront) {
  std::unique_ptr<TestCluster> cluster;
  std::thread([&] {
    cluster = std::make_unique<TestCluster>(layout(1));
    cluster->bring_up();
    ::kill(parent_of(cluster->pid(0)), SIGSTOP);
    ::kill(cluster->pid(0), SIGSTOP);
  }).join();
  siginfo_t info{};
  while (::waitid(P_PID, cluster->pid(0), &info, WEXITED | WNOWAIT) != 0) {
    std::this_thread::sleep_for(1ms);  // Until this process inherits it.
  }
  EXPECT_EQ(info.si_status, SIGKILL);
}

}  // namespace
}  // namespace relight::ipc
