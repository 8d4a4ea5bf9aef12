// A second host on loopback, with its headless side on a thread.

#include <gtest/gtest.h>

#include <csignal>
#include <future>

#include "common/ipc/channel.h"
#include "common/ipc/handshake.h"
#include "common/ipc/network.h"
#include "keeper/headless.h"
#include "tests/front/hosts/test_cluster.h"
#include "tests/support/results.h"
#include "tests/support/temp_folder.h"

namespace relight::ipc {
namespace {

using namespace std::chrono_literals;

constexpr const char* kLoopback = "127.0.0.1";

class Hosts : public testing::Test {
 protected:
  Hosts() {
    ClusterConfig config = layout(2);
    config.hosts = 2;
    config.master_address = kLoopback;
    config.master_port = must(local_endpoint(must(listen_on({kLoopback})).get())).port;
    config.secret = "open sesame";
    config.keeper_timeout = 60s;
    cluster.emplace(config);
    guest = {.program_folder = test_programs(),
             .master_address = kLoopback,
             .master_port = config.master_port,
             .secret = config.secret,
             .model_folder = "the guest's copy"};
  }

  // Shutting the front down must end a host that has joined.
  void TearDown() override {
    cluster.reset();
    if (headless.valid()) {
      EXPECT_TRUE(headless.get());
    }
  }

  void join() { headless = std::async(std::launch::async, run_headless, guest); }

  Result<void> verdict() {
    join();
    cluster->run_until([&] { return headless.wait_for(0s) == std::future_status::ready; });
    return headless.get();
  }

  Channel call() const { return Channel(must(connect_to({kLoopback, guest.master_port}, 5s))); }

  void expect_hang_up(Channel& caller, Duration tick = {}) {
    cluster->run_until([&] { return caller.receive<ToCaller>() && !caller.is_open(); }, tick);
  }

  std::optional<TestCluster> cluster;
  HeadlessConfig guest;
  std::future<Result<void>> headless;
};

TEST_F(Hosts, AGroupSpansThemAndSurvivesARemoteRank) {
  join();
  cluster->bring_up();
  EXPECT_EQ(cluster->reports.at(1).device, "the guest's copy");
  EXPECT_EQ(cluster->group().processes().at(1).host, kLoopback);
  cluster->act(Act::kAbort, 1);
  EXPECT_EQ(cluster->expect<event::Faulted>().fault.rank, 1);
  EXPECT_TRUE(cluster->restart());
  cluster->act(Act::kAnswer);
  EXPECT_EQ(cluster->expect<event::Stepped>().result.damaged_blocks, (std::vector{0, 1}));
}

TEST_F(Hosts, AHostThatWasGivenUpReturnsWithNothingOfTheOldEpoch) {
  join();
  cluster->bring_up();
  for (const int signal : {SIGKILL, SIGSTOP}) {
    const pid_t worker = cluster->pid(1);
    ::kill(parent_of(worker), signal);
    cluster->run_until([&] { return cluster->has_event(); }, signal == SIGSTOP ? 200ms : 0ms);
    const protocol::Fault fault = cluster->expect<event::Faulted>().fault;
    EXPECT_EQ(fault.cause, protocol::FaultCause::kKeeperLost);
    EXPECT_EQ(fault.rank, 1);
    EXPECT_FALSE(cluster->restart());
    EXPECT_FALSE(exists(worker));
  }
}

TEST_F(Hosts, AWrongSecretIsTurnedAway) {
  guest.secret = "open barley";
  EXPECT_TRUE(fails_with(verdict(), "different secrets"));
}

TEST_F(Hosts, AnotherBuildIsTurnedAway) {
  const TempFolder other;
  other.write("relight-keeper", "older");
  other.write("relight-worker", "older");
  guest.program_folder = other.path();
  EXPECT_TRUE(fails_with(verdict(), "one build on every host"));
}

TEST_F(Hosts, ANodeRankOutOfRangeIsTurnedAway) {
  for (const int32_t node_rank : {0, 2, -1}) {
    guest.node_rank = node_rank;
    EXPECT_TRUE(fails_with(verdict(), "--node-rank must be 1 to 1"));
  }
}

TEST_F(Hosts, StrangersAreDroppedAndDisturbNothing) {
  join();
  cluster->bring_up();
  Channel browser = call();
  ASSERT_EQ(::write(browser.fd(), "GET / HTTP/1.1\r\n\r\n", 18), 18);
  expect_hang_up(browser);
  for (const std::string& ticket : {std::string(), random_token(), std::string(2000, 'x')}) {
    Channel claimant = call();
    claimant.send(FromCaller{TicketClaim{ticket}});
    expect_hang_up(claimant);
  }
  Channel mute = call();
  expect_hang_up(mute, 200ms);
  cluster->act(Act::kAnswer);
  cluster->expect<event::Stepped>();
}

TEST_F(Hosts, AHostDoesNotServeAFrontThatLacksTheSecret) {
  const UniqueFd listener = must(listen_on({kLoopback}));
  guest.master_port = must(local_endpoint(listener.get())).port;
  join();
  UniqueFd socket;
  cluster->run_until([&] { return static_cast<bool>(socket = accept_connection(listener.get())); });
  Channel impostor(std::move(socket));
  impostor.send(ToCaller{Challenge{random_token()}});
  const auto request = std::get<JoinRequest>(must(impostor.await<FromCaller>(30s)));
  impostor.send(ToCaller{Admission{.proof = request.proof}});
  EXPECT_TRUE(fails_with(headless.get(), "not a Relight front that holds this secret"));
}

}  // namespace
}  // namespace relight::ipc
