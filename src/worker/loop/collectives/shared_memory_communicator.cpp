#include "worker/loop/collectives/shared_memory_communicator.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <cstring>

#include "common/base/clock.h"
#include "common/base/memory/host_memory.h"

namespace relight::worker {
namespace {

using namespace std::chrono_literals;

// Small enough to stay in a core's cache between the writer's copy and the reader's.
constexpr size_t kChunkBytes = size_t{128} * 1024;
// A stage can leave this many chunks for the next one and go on to another step.
constexpr uint32_t kPipeChunks = 32;
// Longer than ranks drift apart within a decode step, and far shorter than a time slice.
constexpr Duration kSpinTime = 300us;

using Chunk = std::array<std::byte, kChunkBytes>;

// Counts up, round and round. One process advances it and others wait for it.
class alignas(64) Counter {
 public:
  uint32_t value() const { return value_; }

  void advance() {
    ++value_;
    if (sleepers_ > 0) futex(FUTEX_WAKE, INT_MAX);
  }

  void await(uint32_t target, Duration spin_time) {
    const auto has_reached = [&](uint32_t seen) {
      return static_cast<int32_t>(seen - target) >= 0;
    };
    if (has_reached(value_)) return;
    for (const Time end = now() + spin_time; now() < end;) {
      if (has_reached(value_)) return;
    }
    ++sleepers_;
    for (uint32_t seen = 0; !has_reached(seen = value_);) futex(FUTEX_WAIT, seen);
    --sleepers_;
  }

 private:
  static Time now() { return std::chrono::steady_clock::now(); }
  void futex(int operation, uint32_t argument) {
    ::syscall(SYS_futex, &value_, operation, argument, nullptr, nullptr, 0);
  }

  std::atomic<uint32_t> value_;
  std::atomic<uint32_t> sleepers_;
};

// What one rank offers the others.
struct Outbox {
  // Two chunks are enough: a rank that starts round n + 2 has seen every peer's offer for round
  // n + 1, which each made only after reading round n.
  Counter rounds;
  alignas(64) std::array<Chunk, 2> offers;

  Counter sent;
  Counter received;  // Advanced by the next stage.
  alignas(64) std::array<Chunk, kPipeChunks> pipe;
};

class SharedMemoryCommunicator final : public backend::Communicator {
 public:
  SharedMemoryCommunicator(Mapping memory, RankGrid grid, Duration spin_time)
      : memory_(std::move(memory)), grid_(grid), spin_time_(spin_time) {}

  void all_gather(std::span<const std::byte> mine, std::span<std::byte> all) override {
    Outbox& own = outbox(grid_.rank);
    for (size_t done = 0; done < mine.size(); done += kChunkBytes) {
      const size_t size = std::min(kChunkBytes, mine.size() - done);
      const uint32_t round = own.rounds.value();
      std::memcpy(own.offers[round % 2].data(), mine.data() + done, size);
      own.rounds.advance();
      for (int32_t i = 0; i < grid_.tensor_ranks; ++i) {
        // Its own comes first, which gives the others time.
        const int32_t member = (grid_.tensor_rank() + i) % grid_.tensor_ranks;
        Outbox& peer = outbox(grid_.member(member));
        peer.rounds.await(round + 1, spin_time_);
        std::memcpy(all.data() + member * mine.size() + done, peer.offers[round % 2].data(), size);
      }
    }
  }

  // Stages wait for a whole stage's work, so they never spin.
  void send_to_next_stage(std::span<const std::byte> bytes) override {
    Outbox& own = outbox(grid_.rank);
    for (size_t done = 0; done < bytes.size(); done += kChunkBytes) {
      const uint32_t index = own.sent.value();
      own.received.await(index + 1 - kPipeChunks, {});
      std::memcpy(own.pipe[index % kPipeChunks].data(), bytes.data() + done,
                  std::min(kChunkBytes, bytes.size() - done));
      own.sent.advance();
    }
  }

  void receive_from_previous_stage(std::span<std::byte> bytes) override {
    Outbox& previous = outbox(grid_.previous());
    for (size_t done = 0; done < bytes.size(); done += kChunkBytes) {
      const uint32_t index = previous.received.value();
      previous.sent.await(index + 1, {});
      std::memcpy(bytes.data() + done, previous.pipe[index % kPipeChunks].data(),
                  std::min(kChunkBytes, bytes.size() - done));
      previous.received.advance();
    }
  }

  Result<void> status() override { return {}; }

 private:
  Outbox& outbox(int32_t rank) { return reinterpret_cast<Outbox*>(memory_.bytes().data())[rank]; }

  Mapping memory_;
  RankGrid grid_;
  Duration spin_time_;
};

}  // namespace

Result<std::unique_ptr<backend::Communicator>> open_shared_memory_communicator(int memory,
                                                                               RankGrid grid,
                                                                               bool may_spin) {
  if (::ftruncate(memory, static_cast<off_t>(grid.size() * sizeof(Outbox))) != 0) {
    return errno_error("size the memory that ranks share");
  }
  return std::make_unique<SharedMemoryCommunicator>(TRY(Mapping::of(memory, Access::kReadWrite)),
                                                    grid, may_spin ? kSpinTime : Duration());
}

}  // namespace relight::worker
