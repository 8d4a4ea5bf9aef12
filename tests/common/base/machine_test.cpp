#include "common/base/machine.h"

#include <gtest/gtest.h>

#include "tests/support/temp_folder.h"

namespace relight {
namespace {

class Machine : public testing::Test {
 protected:
  Machine() {
    root_.write("proc/meminfo", "MemTotal: 1000 kB\nMemFree: 1 kB\nMemAvailable: 800 kB\n");
  }

  TempFolder root_;
};

TEST_F(Machine, WithoutALimitTheHostCounts) {
  root_.write("proc/self/cgroup", "0::/\n");
  root_.write("sys/fs/cgroup/memory.max", "max\n");
  root_.write("sys/fs/cgroup/cpu.max", "max 100000\n");
  EXPECT_EQ(memory_limits(root_.path()).total, 1000 * 1024);
  EXPECT_EQ(memory_limits(root_.path()).available, 800 * 1024);
  EXPECT_EQ(usable_cpu_count(root_.path()), allowed_cpus().size());
}

TEST_F(Machine, AnAncestorsLimitHoldsAndFileCacheIsFree) {
  root_.write("proc/self/cgroup", "0::/pod/container\n");
  root_.write("sys/fs/cgroup/pod/memory.max", "5000\n");
  root_.write("sys/fs/cgroup/pod/memory.current", "3000\n");
  root_.write("sys/fs/cgroup/pod/memory.stat", "anon 1\ninactive_file 700\nactive_file 300\n");
  root_.write("sys/fs/cgroup/pod/container/memory.max", "max\n");
  EXPECT_EQ(memory_limits(root_.path()).total, 5000);
  EXPECT_EQ(memory_limits(root_.path()).available, 3000);
}

TEST_F(Machine, ReadsVersionOneCgroups) {
  root_.write("proc/self/cgroup", "4:memory:/box\n3:cpu,cpuacct:/box\n");
  root_.write("sys/fs/cgroup/memory/box/memory.limit_in_bytes", "4096\n");
  root_.write("sys/fs/cgroup/memory/box/memory.oom_control", "oom_kill_disable 0\noom_kill 3\n");
  root_.write("sys/fs/cgroup/cpu/box/cpu.cfs_quota_us", "150000\n");
  root_.write("sys/fs/cgroup/cpu/box/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(memory_limits(root_.path()).total, 4096);
  EXPECT_EQ(oom_kill_count(root_.path()), 3);
  EXPECT_EQ(usable_cpu_count(root_.path()), 1);
}

TEST_F(Machine, AFractionOfACoreStillGetsOneThread) {
  root_.write("proc/self/cgroup", "0::/\n");
  root_.write("sys/fs/cgroup/cpu.max", "20000 100000\n");
  EXPECT_EQ(usable_cpu_count(root_.path()), 1);
}

}  // namespace
}  // namespace relight
