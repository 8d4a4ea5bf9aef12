// NCCL between cards, with a thread for each rank. With one rank it would only copy.

#include <gtest/gtest.h>

#include <barrier>
#include <cstdlib>
#include <future>
#include <thread>

#include "common/base/tensors/small_floats.h"
#include "tests/support/results.h"
#include "worker/backend/gpu/cuda/context.h"
#include "worker/backend/gpu/cuda/runtime/graphs.h"

namespace relight::backend::cuda {
namespace {

using namespace std::chrono_literals;

// Carries NCCL's id from the first rank to the others.
class IdBoard final : public Communicator {
 public:
  explicit IdBoard(int32_t ranks) : all_here_(ranks) {}

  void all_gather(std::span<const std::byte> mine, std::span<std::byte> all) override {
    if (std::ranges::count(mine, std::byte{0}) < std::ssize(mine))
      id_.assign(mine.begin(), mine.end());
    all_here_.arrive_and_wait();
    std::ranges::copy(id_, all.begin());
  }
  void send_to_next_stage(std::span<const std::byte>) override {}
  void receive_from_previous_stage(std::span<std::byte>) override {}
  Result<void> status() override { return {}; }

  void await_all() { all_here_.arrive_and_wait(); }

 private:
  std::barrier<> all_here_;
  std::vector<std::byte> id_;
};

struct NcclRank {
  NcclRank(int32_t index, int32_t ranks, IdBoard& board, Duration patience)
      : index(index),
        card(must(find_card(index))),
        context(must(Context::create({.memory_budget = kGiB}, {vault, progress}, card, blas))),
        group(must(open_nccl()), context->stream, context->counters.collectives, patience) {
    must(buffer.reserve(*context->memory, kMiB));
    must(group.join({.tensor_rank = index, .tensor_ranks = ranks}, board));
  }

  Rows write(const std::vector<float>& values) {
    std::vector<uint16_t> bits(values.size());
    std::ranges::transform(values, bits.begin(), float_to_bf16);
    must(context->stream.copy_now(buffer.data(), bits.data(), 2 * bits.size()));
    return buffer.rows(DType::kBF16, 1, values.size());
  }

  std::vector<float> read(size_t count) {
    std::vector<uint16_t> bits(count);
    must(context->stream.copy_now(bits.data(), buffer.data(), 2 * count));
    std::vector<float> values(count);
    std::ranges::transform(bits, values.begin(), bf16_to_float);
    return values;
  }

  alignas(4096) Progress progress{};
  int32_t index;
  Card card;
  Blas blas = must(Blas::create());
  LocalVault vault;
  std::unique_ptr<Context> context;
  DeviceBuffer buffer;
  NcclCommunicator group;
};

void on_cards(int32_t ranks, FunctionRef<void(NcclRank&)> work, Duration patience = 60s) {
  if (must(count_cards()) < ranks) GTEST_SKIP() << "It needs " << ranks << " cards.";
  ::setenv("NCCL_SOCKET_IFNAME", "lo", /*overwrite=*/0);
  IdBoard board(ranks);
  std::vector<std::future<void>> running(ranks);
  for (int32_t index = 0; index < ranks; ++index) {
    running[index] = std::async(std::launch::async, [&, index] {
      NcclRank rank(index, ranks, board, patience);
      work(rank);
      board.await_all();
    });
  }
  for (std::future<void>& rank : running) rank.get();
}

TEST(Nccl, AWaitForARankThatNeverComesEndsAtTheDeadline) {
  const auto wait_alone = [](NcclRank& rank) {
    if (rank.index == 1) return;
    const Time since = std::chrono::steady_clock::now();
    rank.group.all_reduce(rank.write(std::vector<float>(kRun)), 1);
    Result<void> status;
    while ((status = rank.group.status_of_wait(since))) std::this_thread::sleep_for(10ms);
    EXPECT_TRUE(fails_with(status, "another rank did not answer"));
    EXPECT_EQ(status.error().kind, ErrorKind::kUnavailable);
    EXPECT_TRUE(rank.context->stream.finish()) << "the abort must free the stream";
  };
  on_cards(2, wait_alone, 300ms);
}

TEST(Nccl, CollectivesRunEagerlyAndInAGraphAndAreCounted) {
  on_cards(2, [](NcclRank& rank) {
    const std::span bytes(rank.buffer.data(), 48);
    Graphs graphs;
    for (int round = 1; round <= 3; ++round) {
      const Rows row = rank.write(std::vector<float>(kRun, round * (1 + rank.index)));
      must(graphs.run({.rows = 1}, rank.context->stream, [&] {
        rank.group.all_reduce(row, 1);
        rank.group.all_gather(bytes.first(16), bytes.last(32));
      }));
      EXPECT_EQ(rank.read(24), std::vector<float>(24, 3 * round));
      must(rank.group.status());
      EXPECT_EQ(rank.progress.collectives, 2 * round);
    }
  });
}

// In bfloat16, 256 + 1 is 256. The scratch takes a part of the row at a time, the last a short one.
TEST(Nccl, SumsInOrderDoNotDependOnAValuesPlace) {
  on_cards(3, [](NcclRank& rank) {
    constexpr size_t kValues = 200;
    rank.group.sum_in_order({rank.buffer.data() + 1024, 200});
    rank.group.all_reduce(rank.write(std::vector<float>(kValues, rank.index == 1 ? 256 : 1)), 1);
    EXPECT_EQ(rank.read(kValues), std::vector<float>(kValues, 258));
    must(rank.group.status());
  });
}

}  // namespace
}  // namespace relight::backend::cuda
