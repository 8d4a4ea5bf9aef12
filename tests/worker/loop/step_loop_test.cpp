#include "worker/loop/step_loop.h"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <functional>

#include "tests/support/results.h"

namespace relight::worker {
namespace {

using namespace backend;
using protocol::StepPlan;

// Like a GPU, it finishes a step only when that is waited for. Each sample is the last token + 1.
class SlowDevice final : public StepRunner, public CacheStorage, public models::Model {
 public:
  std::string calls;
  std::function<bool()> when_idle = [] { return false; };

  Result<void> prepare(const Batch& batch) override {
    calls += "run ";
    last_ = (batch.tokens.back() == kNoToken ? last_ : batch.tokens.back()) + 1;
    samples_.push_back(last_);
    return {};
  }
  void run(FunctionRef<void()> forward) override { forward(); }
  bool can_collect() override { return false; }
  Result<BatchOutput> collect() override {
    calls += "collect ";
    const Token sample = samples_.front();
    samples_.pop_front();
    return BatchOutput{.drawn = {{{sample}}}};
  }
  bool work_ahead() override { return when_idle(); }
  Result<std::vector<int32_t>> find_damaged(std::span<const BlockCheck> checks) override {
    calls += "check ";
    return std::vector{checks.back().block};
  }
  Result<void> provoke(DeviceFault fault) override {
    calls += std::array{"crash ", "spin ", "oom "}.at(static_cast<size_t>(fault));
    return {};
  }
  Result<void> damage(int32_t block) override {
    calls += fmt::format("damage{} ", block);
    return {};
  }
  Result<void> load_adapter(int32_t, const Folder&, int32_t) override {
    calls += "adapter ";
    return {};
  }
  Result<void> keep_adapters(std::span<const int32_t>) override { return {}; }

  void forward() override {}
  const CacheShape& shape() const override { return shape_; }
  int64_t bytes_per_block() const override { return 0; }
  Result<bool> attach(int32_t) override { return false; }
  Result<void> copy_out(std::span<const BlockCopy>) override { return {}; }
  Result<void> copy_in(std::span<const BlockCopy>) override { return {}; }

 private:
  CacheShape shape_ = CacheShape::plain();
  Token last_ = 0;
  std::deque<Token> samples_;
};

// A prompt of [10, 11], and then steps that each follow the sample of the one before.
std::vector<StepPlan> chain(int32_t steps, bool unread) {
  std::vector<StepPlan> plans = {
      {.records = {{.tokens = {10, 11}, .prompt_length = 2}},
       .rows = {{.count = 2, .new_blocks = {3}, .produces_output = true}}}};
  for (int32_t i = 1; i < steps; ++i) {
    protocol::Row row{
        .first = 1 + i, .count = 1, .follows_unread_token = unread, .produces_output = true};
    if (!unread || i > 1) row.new_tokens = {unread ? 10 + i : 11 + i};
    plans.push_back({.id = static_cast<protocol::StepId>(i), .rows = {row}});
  }
  return plans;
}

struct StepLoops : testing::Test {
  void send(const std::vector<StepPlan>& plans) {
    for (const StepPlan& plan : plans) front.send(protocol::ToWorker{plan});
  }

  // Runs the loop over all that was sent, and returns the back end's calls.
  std::string run(bool overlaps, FaultInjector injector = {}) {
    ::shutdown(front.fd(), SHUT_WR);
    return run_until_closed(overlaps, std::move(injector));
  }

  std::string run_until_closed(bool overlaps, FaultInjector injector = {}) {
    ipc::Channel link(std::move(sockets.far));
    const Limits limits{.vocabulary = 100,
                        .max_model_len = 16,
                        .slots = 1,
                        .step_tokens = 16,
                        .block_size = 16,
                        .blocks = 8,
                        .overlaps_steps = overlaps};
    const auto load_adapter = [&](const auto&) { return device.load_adapter(1, {}, 0); };
    StepLoop loop(
        {link, device, device, device, progress, limits, load_adapter, {}, std::move(injector)});
    EXPECT_TRUE(fails_with(loop.run(), "closed"));
    return device.calls;
  }

  protocol::StepResult next_result() {
    return std::get<protocol::StepResult>(must(front.await<protocol::FromWorker>()));
  }

  ipc::SocketPair sockets = must(ipc::make_socket_pair());
  ipc::Channel front{std::move(sockets.near)};
  SlowDevice device;
  Progress progress{};
};

TEST_F(StepLoops, TheNextStepStartsBeforeTheLastIsRead) {
  send(chain(4, true));
  EXPECT_EQ(run(true), "run run collect run collect run collect collect ");
  for (const Token token : {12, 13, 14})
    EXPECT_EQ(next_result().rows.at(0).tokens.at(0).token, token);
}

TEST_F(StepLoops, WithoutOverlapEachStepIsReadFirst) {
  send(chain(2, false));
  EXPECT_EQ(run(false), "run collect run collect ");
}

TEST_F(StepLoops, WorkAheadStopsForAPlan) {
  device.when_idle = [&] {
    device.calls += "ahead ";
    if (device.calls == "ahead ahead ") {
      send(chain(1, false));
      ::shutdown(front.fd(), SHUT_WR);
    }
    return true;
  };
  EXPECT_EQ(run_until_closed(false), "ahead ahead run collect ");
}

TEST_F(StepLoops, ChecksProbesAndAdaptersWaitForTheDeviceAndKeepTheirOrder) {
  std::vector<StepPlan> plans = chain(2, false);
  plans[1].checks = {{5, 16}};
  send(plans);
  front.send(protocol::ToWorker{protocol::Adapter{.id = 1}});
  send({{.id = 9}});
  EXPECT_EQ(run(true), "run collect check run collect adapter ");
  EXPECT_EQ(next_result().id, 0);
  EXPECT_EQ(next_result().damaged_blocks, std::vector{5});
  EXPECT_EQ(std::get<protocol::AdapterAdded>(must(front.await<protocol::FromWorker>())).id, 1);
  EXPECT_EQ(next_result().id, 9);
  EXPECT_EQ(progress.host_work, 3);
}

struct Injection {
  const char* spelling;
  uint64_t earlier_steps;
  const char* calls;
};

struct InjectedFaults : StepLoops, testing::WithParamInterface<Injection> {};

TEST_P(InjectedFaults, StrikeExactlyWhenAsked) {
  send(chain(2, false));
  send({{}});
  EXPECT_EQ(
      run(false, must(FaultInjector::create({GetParam().spelling}, GetParam().earlier_steps))),
      GetParam().calls);
}

INSTANTIATE_TEST_SUITE_P(
    , InjectedFaults,
    testing::Values(
        Injection{"crash-on-token=12", 0, "run collect crash run collect "},
        Injection{"hang-on-token=10", 0, "spin run collect run collect "},
        Injection{"crash-at-position=1", 0, "crash run collect run collect "},
        Injection{"crash-above-batch-tokens=2", 0, "run collect run collect "},
        Injection{"oom-above-batch-tokens=1", 0, "oom run collect run collect "},
        Injection{"crash-always-after-step=6", 5, "run collect crash run collect crash "},
        Injection{"corrupt-kv-then-crash=2", 0, "run collect damage3 crash run collect "},
        Injection{"corrupt-kv-then-crash=2", 2, "run collect run collect "}));

}  // namespace
}  // namespace relight::worker
