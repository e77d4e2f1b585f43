#include "agent/watch/vacancy.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "agent/watch/common.h"
#include "base/proto.h"
#include "base/time.h"
#include "base/wait.h"

namespace fleettune {
namespace {

// More than the driver uses on an empty GPU, and less than the smallest CUDA context.
constexpr int kEmptyMib = 80;
// How far, and for how long, a neighbour's memory must hold still.
constexpr int kSteadyMib = 32;
constexpr absl::Duration kSteadyTime = absl::Milliseconds(200);

std::optional<v1::Failure> WhyNotQuiet(const v1::Gpu& earlier, const v1::Gpu& gpu) {
  if (gpu.utilization_percent() > kIdlePercent) {
    const auto busiest = std::ranges::max_element(gpu.processes(), {}, [](const auto& process) {
      return std::pair(process.utilization_percent(), process.memory_mib());
    });
    return NeighbourFailure(
        absl::StrCat(GpuLabel(gpu), " is ", gpu.utilization_percent(), "% busy with ",
                     busiest != gpu.processes().end() ? ProcessLabel(*busiest) : "other work"));
  }
  if (std::abs(gpu.memory_used_mib() - earlier.memory_used_mib()) > kSteadyMib) {
    return NeighbourFailure(absl::StrCat("the memory in use on ", GpuLabel(gpu),
                                         " keeps changing, last from ", earlier.memory_used_mib(),
                                         " to ", gpu.memory_used_mib(), " MiB"));
  }
  return std::nullopt;
}

std::optional<v1::Failure> Objection(std::span<const v1::Gpu> earlier,
                                     std::span<const v1::Gpu> gpus, NeighbourPolicy policy) {
  for (size_t i = 0; i < gpus.size(); ++i) {
    std::optional<v1::Failure> objection = WhyNotEmpty(gpus[i]);
    if (objection && policy == NeighbourPolicy::kTolerant) {
      objection = WhyNotQuiet(earlier[i], gpus[i]);
    }
    if (objection) return objection;
  }
  return std::nullopt;
}

}  // namespace

// Utilization does not matter here: with no context on the GPU, it is left over from an ended one.
std::optional<v1::Failure> WhyNotEmpty(const v1::Gpu& gpu) {
  if (auto claim = PodClaim(gpu)) return claim;
  if (gpu.processes_size() > 0) {
    const auto largest = std::ranges::max_element(gpu.processes(), {}, &v1::GpuProcess::memory_mib);
    return NeighbourFailure(absl::StrCat(GpuLabel(gpu), " is in use by ", ProcessLabel(*largest)));
  }
  if (gpu.memory_used_mib() > kEmptyMib) {
    return NeighbourFailure(absl::StrCat(GpuLabel(gpu), " has ", gpu.memory_used_mib(),
                                         " MiB in use by a process that the driver does not list"));
  }
  if (!gpu.processes_known() || !gpu.has_memory_used_mib()) {
    return UnreadableFailure(absl::StrCat("the driver does not report the ",
                                          gpu.processes_known() ? "memory" : "processes", " of ",
                                          GpuLabel(gpu), ", so it may be in use"));
  }
  return std::nullopt;
}

std::optional<v1::Failure> CheckVacancy(GpuReader& reader, std::span<const std::string> uuids,
                                        NeighbourPolicy policy, const std::stop_token& stop,
                                        absl::Duration patience) {
  const absl::Duration deadline = SteadyNow() + patience;
  // The first reading since the last objection, and its time.
  std::vector<v1::Gpu> quiet;
  absl::Duration quiet_since;
  do {
    const absl::StatusOr<std::vector<v1::Gpu>> gpus =
        reader.Sample(uuids, {.process_utilization = policy == NeighbourPolicy::kTolerant});
    const absl::Duration now = SteadyNow();
    if (gpus.ok() && !Objection(*gpus, *gpus, NeighbourPolicy::kStrict)) return std::nullopt;
    if (gpus.ok() && quiet.empty()) {
      quiet = *gpus;
      quiet_since = now;
    }
    std::optional<v1::Failure> objection =
        gpus.ok() ? Objection(quiet, *gpus, policy) : UnreadableFailure(gpus.status().message());
    if (objection) {
      if (now >= deadline) return objection;
      quiet.clear();
    } else if (now - quiet_since >= kSteadyTime) {
      return std::nullopt;
    }
  } while (SleepUnlessStopped(reader.sample_period(), stop));
  return MakeFailure(v1::Failure::CAUSE_CANCELLED, "stopped while waiting for the GPUs");
}

}  // namespace fleettune
