#include "front/threads/task_queue.h"

#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <future>
#include <vector>

#include "front/threads/task_pool.h"

namespace relight::engine {
namespace {

using namespace std::chrono_literals;

TEST(TaskQueue, OnlyALighterTaskOrAnotherTenantGetsASparePlace) {
  TaskQueue queue(2, 2);
  for (int i = 0; i < 5; ++i) queue.push({.size = 1000}, {});
  EXPECT_TRUE(queue.start() && queue.start());
  queue.push({.size = 500}, {});
  EXPECT_FALSE(queue.start());

  queue.push({.size = 10}, {});
  EXPECT_EQ(queue.start()->effort.size, 10);
  queue.push({.tenant = 1, .size = 9000}, {});
  EXPECT_EQ(queue.start()->effort.tenant, 1);
  queue.push({.tenant = 2}, {});
  EXPECT_FALSE(queue.start());
}

TEST(TaskQueue, TenantsShareTimeByWeightHoweverLongTheirTasks) {
  TaskQueue queue(1, 0);
  for (int i = 0; i < 1000; ++i) {
    queue.push({.tenant = 0, .weight = 3}, {});
    queue.push({.tenant = 1}, {});
  }
  Duration used[2] = {};
  while (used[0] + used[1] < 800ms) {
    const auto started = queue.start();
    const Duration took = started->effort.tenant == 0 ? 1ms : 10ms;
    used[started->effort.tenant] += took;
    queue.finish(*started, took);
  }
  EXPECT_NEAR(to_seconds(used[1]), 0.2, 0.011);
}

TEST(TaskQueue, SmallTasksStarveNoLargeOne) {
  TaskQueue queue(1, 0);
  for (const int64_t size : {900, 800, 1, 2, 3}) queue.push({.size = size}, {});
  std::vector<int64_t> order;
  while (const auto started = queue.start()) {
    order.push_back(started->effort.size);
    queue.finish(*started, 1ms);
  }
  EXPECT_EQ(order, (std::vector<int64_t>{900, 1, 800, 2, 3}));
}

TEST(TaskPool, RunsASmallTaskBesideBlockedOnesAndFinishesAllBeforeItEnds) {
  std::promise<void> small_ran;
  std::atomic<int> finished = 0;
  {
    TaskPool pool(1, 1);
    const std::shared_future<void> released = small_ran.get_future();
    for (int i = 0; i < 4; ++i) {
      pool.post([&, released] { finished += released.wait_for(30s) == std::future_status::ready; },
                {.size = 1000});
    }
    pool.post([&] { small_ran.set_value(); }, {.size = 1});
  }
  EXPECT_EQ(finished, 4);
}

}  // namespace
}  // namespace relight::engine
