#include "agent/host/cpu.h"

#include <sched.h>

#include <algorithm>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/log/check.h"
#include "base/text.h"
#include "hwloc.h"

namespace fleettune {
namespace {

int CountTouching(hwloc_topology_t topology, hwloc_obj_type_t type, hwloc_const_cpuset_t threads) {
  int count = 0;
  for (hwloc_obj_t object = hwloc_get_next_obj_by_type(topology, type, nullptr); object != nullptr;
       object = object->next_cousin) {
    count += hwloc_bitmap_intersects(object->cpuset, threads);
  }
  return count;
}

v1::Cpu ReadTopology() {
  v1::Cpu cpu;
  hwloc_topology_t topology = nullptr;
  CHECK_EQ(hwloc_topology_init(&topology), 0);
  const absl::Cleanup destroy = [&] { hwloc_topology_destroy(topology); };
  // Otherwise hwloc would move this thread from core to core, past a running trial's.
  hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
  if (hwloc_topology_load(topology) != 0) return cpu;

  const std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> threads(hwloc_bitmap_alloc(),
                                                                          hwloc_bitmap_free);
  // The mask of this thread is the one that a program started from it inherits.
  if (hwloc_get_cpubind(topology, threads.get(), HWLOC_CPUBIND_THREAD) != 0) {
    hwloc_bitmap_fill(threads.get());
  }
  cpu.set_thread_count(CountTouching(topology, HWLOC_OBJ_PU, threads.get()));
  // Some hypervisors show threads but no cores.
  const int core_count = CountTouching(topology, HWLOC_OBJ_CORE, threads.get());
  cpu.set_core_count(core_count > 0 ? core_count : cpu.thread_count());
  cpu.set_numa_node_count(CountTouching(topology, HWLOC_OBJ_NUMANODE, threads.get()));
  hwloc_obj_t package = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_PACKAGE, nullptr);
  const char* model = hwloc_obj_get_info_by_name(
      package != nullptr ? package : hwloc_get_root_obj(topology), "CPUModel");
  if (model != nullptr) cpu.set_model(ValidUtf8(model));
  return cpu;
}

// Reading the topology opens several files for each processor. Whatever changes it, from a new
// cpuset to a core that goes offline, changes the thread's mask too.
v1::Cpu RecallTopology() {
  thread_local cpu_set_t known_mask = {};
  thread_local v1::Cpu known;
  cpu_set_t mask = {};
  const bool has_mask = sched_getaffinity(0, sizeof mask, &mask) == 0;
  if (!has_mask || !CPU_EQUAL(&mask, &known_mask) || known.core_count() == 0) {
    known = ReadTopology();
    known_mask = mask;
  }
  return known;
}

}  // namespace

v1::Cpu ReadCpu(std::optional<double> quota_cores) {
  v1::Cpu cpu = RecallTopology();
  if (quota_cores) cpu.set_quota_cores(*quota_cores);
  const double cores = cpu.core_count();
  cpu.set_usable_core_count(
      std::max(1, static_cast<int>(std::min(cores, quota_cores.value_or(cores)))));
  return cpu;
}

}  // namespace fleettune
