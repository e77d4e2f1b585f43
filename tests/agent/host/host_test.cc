#include <sched.h>

#include <thread>

#include "agent/host/cpu.h"
#include "agent/host/inventory.h"
#include "agent/host/limits.h"
#include "agent/host/process_tree.h"
#include "tests/support/fake_gpus.h"

namespace fleettune {
namespace {

using namespace std::string_literals;

HostLimits LimitsOf(std::map<std::string, std::string> files) {
  const TempFolder root;
  files["proc/meminfo"] = "MemTotal:       16777216 kB\nMemFree:  1 kB\n";
  for (const auto& [name, content] : files) root.Write(name, content);
  return ReadHostLimits(root.path());
}

TEST(HostLimits, TakesTheLowestOfAV2CgroupAndItsAncestors) {
  const HostLimits limits = LimitsOf({
      {"proc/self/cgroup", "0::/pods/one\n"},
      {"proc/self/mountinfo", "30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"},
      {"sys/fs/cgroup/pods/memory.max", "2147483648\n"},
      {"sys/fs/cgroup/pods/cpu.max", "max 100000\n"},
      {"sys/fs/cgroup/pods/one/memory.max", "max\n"},
      {"sys/fs/cgroup/pods/one/cpu.max", "250000 100000\n"},
      {"sys/fs/cgroup/pods/other/memory.max", "1048576\n"},
  });
  EXPECT_EQ(limits.memory_total_mib, 16384);
  EXPECT_EQ(limits.memory_limit_mib, 2048);
  EXPECT_EQ(limits.quota_cores, 2.5);
}

TEST(HostLimits, ReadsV1InAContainerThatMountsItsOwnCgroup) {
  const HostLimits limits = LimitsOf({
      {"proc/self/cgroup", "5:cpuset:/\n4:memory:/docker/1f\n3:cpu,cpuacct:/docker/1f\n0::/\n"},
      {"proc/self/mountinfo",
       "40 36 0:36 /docker/1f /c\\040g/memory ro - cgroup cgroup rw,memory\n"
       "41 36 0:37 /docker/1f /cg/cpu ro - cgroup cgroup rw,cpu,cpuacct\n"
       "42 36 0:37 /docker/2e /other ro - cgroup cgroup rw,cpu,cpuacct\n"},
      {"c g/memory/memory.limit_in_bytes", "9223372036854771712\n"},
      {"c g/memory/memory.stat", "cache 0\nhierarchical_memory_limit 1073741824\n"},
      {"cg/cpu/cpu.cfs_quota_us", "50000\n"},
      {"cg/cpu/cpu.cfs_period_us", "100000\n"},
      {"other/cpu.cfs_quota_us", "10000\n"},
      {"other/cpu.cfs_period_us", "100000\n"},
  });
  EXPECT_EQ(limits.memory_limit_mib, 1024);
  EXPECT_EQ(limits.quota_cores, 0.5);
}

TEST(HostLimits, NoLimitIsAbsent) {
  const HostLimits limits = LimitsOf({
      {"proc/self/cgroup", "4:cpu,memory:/\n"},
      {"proc/self/mountinfo", "40 36 0:36 / /cg rw - cgroup cgroup rw,cpu,memory\n"},
      {"cg/memory.limit_in_bytes", "9223372036854771712\n"},
      {"cg/cpu.cfs_quota_us", "-1\n"},
      {"cg/cpu.cfs_period_us", "100000\n"},
  });
  EXPECT_FALSE(limits.memory_limit_mib);
  EXPECT_FALSE(limits.quota_cores);
  EXPECT_FALSE(ReadHostLimits(TempFolder().path()).memory_total_mib);
}

TEST(ReadCpu, CountsCoresAndCutsThemToTheQuota) {
  v1::Cpu cpu;
  setenv("HWLOC_SYNTHETIC", "package:2 [numa] core:8 pu:2", 1);
  // Each thread remembers the topology.
  std::jthread([&] {
    cpu = ReadCpu(2.5);
    EXPECT_EQ(ReadCpu(0.5).usable_core_count(), 1);
    EXPECT_EQ(ReadCpu(std::nullopt).usable_core_count(), 16);
  }).join();
  unsetenv("HWLOC_SYNTHETIC");
  EXPECT_EQ(cpu.DebugString(), Proto<v1::Cpu>("core_count: 16 thread_count: 32 numa_node_count: 2 "
                                              "quota_cores: 2.5 usable_core_count: 2")
                                   .DebugString());
}

TEST(ReadCpu, KeepsToTheAffinityMaskAsItChanges) {
  const std::jthread pinned([] {
    EXPECT_GE(ReadCpu(std::nullopt).thread_count(), 1);
    cpu_set_t one = {};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    const v1::Cpu cpu = ReadCpu(std::nullopt);
    EXPECT_EQ(cpu.thread_count(), 1);
    EXPECT_EQ(cpu.core_count(), 1);
  });
}

TEST(ProcessTree, SumsTheDescendantsAndForgetsThoseThatEnd) {
  const TempFolder root;
  const auto add = [&](int pid, int parent, int mib) {
    root.Write(absl::StrCat("proc/", pid, "/status"),
               absl::StrCat("Name:\tx\nPPid:\t", parent, "\nVmRSS:\t", 3 * mib << 10,
                            " kB\nRssAnon:\t", mib << 10, " kB\nRssShmem:\t", mib << 10, " kB\n"));
  };
  add(1, 0, 1000);
  add(50, 1, 1000);
  add(60, 50, 10);
  add(7, 60, 20);
  add(70, 1, 1000);
  ProcessTree tree(50, root.path());
  const TreeSample sample = tree.Sample();
  EXPECT_EQ(sample.pids, std::set({7, 60}));
  EXPECT_EQ(sample.resident_mib, 90);
  EXPECT_EQ(sample.unreclaimable_mib, 60);

  fs::remove_all(root / "proc/7");
  add(80, 60, 1);
  EXPECT_EQ(tree.Sample().pids, std::set({60, 80}));
  add(7, 1, 1000);
  EXPECT_EQ(tree.Sample().pids, std::set({60, 80}));
}

TEST(ProcessTree, FindsARealOrphan) {
  const auto process =
      Must(Process::Start({{"sh", "-c", "(sleep 600 &); echo up; exec sleep 600"}}));
  ASSERT_TRUE(Eventually([&] { return !process->Stdout().empty(); }));
  ProcessTree tree(process->keeper_pid());
  EXPECT_EQ(tree.Sample().pids.size(), 2);
  process->Stop();
  EXPECT_TRUE(tree.Sample().pids.empty());
  EXPECT_FALSE(tree.Sample().resident_mib);
}

TEST(ReadInventory, MapsEachProcessToItsOwnCudaOrdinal) {
  const TempFolder root;
  root.Write("proc/meminfo", "MemTotal: 2097152 kB\n");
  root.Write("proc/11/environ", "A=b=c\0CUDA_VISIBLE_DEVICES=1,0\0"s);
  root.Write("proc/12/environ", "HOME=/\0"s);
  root.Write("proc/13/environ", "CUDA_VISIBLE_DEVICES=0\0"s);
  root.Write("proc/14/environ", "NVIDIA_VISIBLE_DEVICES=1\0"s);
  v1::Gpu shared = FakeT4(1);
  for (int pid = 11; pid <= 15; ++pid) shared = WithProcess(shared, pid, 100);
  const FakeGpus fake(HostOf({FakeT4(0), shared}));

  const v1::Inventory inventory = ReadInventory(*OpenGpuReader({FakeGpus::Library()}),
                                                {{"CUDA_VISIBLE_DEVICES", "1"}}, root.path());
  EXPECT_THAT(inventory.visible(), ElementsAre(shared.uuid()));
  EXPECT_EQ(inventory.memory_total_mib(), 2048);
  EXPECT_GE(inventory.cpu().core_count(), 1);
  std::vector<int> ordinals;
  for (const v1::GpuProcess& process : inventory.gpus(1).processes()) {
    ordinals.push_back(process.has_cuda_ordinal() ? process.cuda_ordinal() : -1);
  }
  EXPECT_EQ(ordinals, std::vector({0, 1, -1, -1, -1}));
}

}  // namespace
}  // namespace fleettune
