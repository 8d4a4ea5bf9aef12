// Each rank is a thread.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <functional>
#include <latch>
#include <thread>

#include "common/base/memory/host_memory.h"
#include "common/protocol/messages.h"
#include "tests/support/results.h"
#include "worker/loop/collectives/gloo_communicator.h"
#include "worker/loop/collectives/shared_memory_communicator.h"

namespace relight::worker {
namespace {

using namespace std::chrono_literals;
using backend::Communicator;

constexpr int32_t kTensorRanks = 3;
constexpr int32_t kStages = 2;

std::vector<uint32_t> pattern(int32_t rank, size_t round, size_t size) {
  std::vector<uint32_t> words(size);
  for (size_t i = 0; i < size; ++i) words[i] = (i * 64 + round) * 8 + rank;
  return words;
}

// Sizes change from round to round, from nothing to more than any buffer.
void exchange(RankGrid grid, Communicator& communicator) {
  constexpr std::array<size_t, 6> kSizes = {1, 0, 576, 32'768, 100'001, 7};
  for (size_t round = 0; round < 18; ++round) {
    const size_t size = kSizes.at(round % kSizes.size());
    const std::vector<uint32_t> mine = pattern(grid.rank, round, size);
    std::vector<uint32_t> all(size * kTensorRanks);
    communicator.all_gather(std::as_bytes(std::span(mine)), std::as_writable_bytes(std::span(all)));
    for (int32_t i = 0; i < kTensorRanks; ++i) {
      EXPECT_TRUE(std::ranges::equal(std::span(all).subspan(i * size, size),
                                     pattern(grid.member(i), round, size)));
    }

    std::vector<uint32_t> passed = pattern(grid.rank, round, round == 4 ? 1'200'000 : size);
    if (grid.stage() == 0) {
      communicator.send_to_next_stage(std::as_bytes(std::span(passed)));
    } else {
      communicator.receive_from_previous_stage(std::as_writable_bytes(std::span(passed)));
      EXPECT_TRUE(passed == pattern(grid.previous(), round, passed.size()));
    }
  }
  EXPECT_TRUE(communicator.status());
}

std::vector<std::jthread> on_every_rank(const std::function<void(RankGrid)>& work) {
  std::vector<std::jthread> threads(size_t{kTensorRanks} * kStages);
  for (int32_t rank = 0; rank < std::ssize(threads); ++rank) {
    threads[rank] = std::jthread(work, RankGrid{rank, kTensorRanks, kStages});
  }
  return threads;
}

TEST(SharedMemory, GathersInRankOrderAndPassesBetweenStages) {
  for (const bool may_spin : {false, true}) {
    const UniqueFd memory = must(create_shared_memory("test", 0));
    on_every_rank([&](RankGrid grid) {
      exchange(grid, *must(open_shared_memory_communicator(memory.get(), grid, may_spin)));
    });
  }
}

#ifdef HAVE_GLOO
TEST(Gloo, DoesTheSameAndReportsALostPeer) {
  std::vector<ipc::Channel> front_ends;
  std::vector<ipc::Channel> rank_ends;
  for (int32_t rank = 0; rank < kTensorRanks * kStages; ++rank) {
    ipc::SocketPair sockets = must(ipc::make_socket_pair());
    front_ends.emplace_back(std::move(sockets.near));
    rank_ends.emplace_back(std::move(sockets.far));
  }
  std::latch finished(std::ssize(rank_ends));
  const std::vector<std::jthread> ranks = on_every_rank([&](RankGrid grid) {
    const auto communicator = must(open_gloo_communicator(grid, "127.0.0.1", rank_ends[grid.rank]));
    exchange(grid, *communicator);
    finished.arrive_and_wait();
    if (grid.stage() == 0) return;
    std::array<std::byte, 4> never{};
    communicator->receive_from_previous_stage(never);
    EXPECT_TRUE(fails_with(communicator->status(), "lost a rank"));
  });

  for (; !finished.try_wait(); std::this_thread::sleep_for(1ms)) {
    for (ipc::Channel& from : front_ends) {
      const auto note = must(from.receive<protocol::FromWorker>());
      if (!note) continue;
      for (ipc::Channel& to : front_ends) {
        to.send(protocol::ToWorker{std::get<protocol::PeerNote>(*note)});
      }
    }
  }
}
#endif

}  // namespace
}  // namespace relight::worker
