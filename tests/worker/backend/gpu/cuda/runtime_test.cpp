#include <gtest/gtest.h>

#include "common/base/tensors/small_floats.h"
#include "tests/support/results.h"
#include "tests/worker/backend/rig.h"
#include "worker/backend/gpu/cuda/context.h"
#include "worker/backend/gpu/cuda/kernels/products/matmul.h"
#include "worker/backend/gpu/cuda/kernels/products/staging.h"
#include "worker/backend/gpu/cuda/runtime/card_address_space.h"

namespace relight::backend::cuda {
namespace {

using Values = std::vector<uint16_t>;

class Runtime : public testing::Test {
 protected:
  Values read(const void* from, size_t count) {
    Values values(count);
    must(stream.copy_now(values.data(), from, count * sizeof(uint16_t)));
    return values;
  }

  Card card = must(find_card(0));
  Blas blas = must(Blas::create());
  LocalVault vault;
  alignas(4096) Progress progress{};
  std::unique_ptr<Context> context =
      must(Context::create({.memory_budget = kGiB}, {vault, progress}, card, blas));
  Stream& stream = context->stream;
};

TEST_F(Runtime, KernelsReachWeightsPastTwoToTheThirtyOneValues) {
  constexpr int64_t kRowBytes = kGiB;
  Arena arena =
      must(Arena::open("far", must(card_address_space(card, 256 * kMiB, progress)), vault));
  std::byte* start = must(arena.claim("rows", 4 * kRowBytes + kMiB)).data;
  Values expected;
  for (int row = 0; row < 5; ++row) {
    const Values values(kRun, float_to_bf16(row));
    must(stream.copy_now(start + row * kRowBytes, values.data(), kRun * sizeof(uint16_t)));
    expected.push_back(float_to_bf16(kRun * row * 4));
  }
  const Matrix matrix{.values = start, .row_bytes = kRowBytes, .rows = 5, .columns = kRun};
  DeviceBuffer buffer;
  must(buffer.reserve(*context->memory, rows_bytes(DType::kBF16, 5, kRun)));
  const Rows out = buffer.rows(DType::kBF16, 5, kRun);

  expand_matrix(out, matrix, 4, 1, stream);
  EXPECT_EQ(read(out.data, kRun), Values(kRun, float_to_bf16(4)));
  multiply(
      {.out = out, .in = {start, DType::kBF16, kRun, kRowBytes / 2}, .matrix = matrix, .count = 5},
      card.multiprocessors, stream);
  EXPECT_EQ(read(rows_from(out, 4).data, 5), expected);
}

TEST(Device, RefusesWhatItCannotServeByName) {
  const test::Target target = test::targets().front();
  LocalVault vault;
  Progress progress{};
  EXPECT_TRUE(fails_with(target.open(1)->make_backend({.dtype = DType::kF32}, {vault, progress}),
                         "--dtype float32"));
  EXPECT_TRUE(fails_with(find_card(1000), "CUDA_VISIBLE_DEVICES"));
  EXPECT_TRUE(
      fails_with(test::Rig(target)->finish_loading(std::vector{CacheNeeds{.kv = {{1, 1, 1024}}}}),
                 "at most 576"));
}

TEST(Faults, RunningOutOfMemoryIsReportedAsSuch) {
  test::Rig rig(test::targets().front());
  EXPECT_EQ(rig->steps().provoke(DeviceFault::kOutOfMemory).error().kind, ErrorKind::kOutOfMemory);
}

}  // namespace
}  // namespace relight::backend::cuda
