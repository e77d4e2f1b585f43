#include "agent/watch/judge.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "agent/watch/common.h"
#include "base/proto.h"

namespace fleettune {
namespace {

// A desktop's memory drifts by less. It is a third of the default headroom.
constexpr int kDriftMib = 256;

bool Lists(const v1::Gpu& gpu, int pid) {
  return std::ranges::count(gpu.processes(), pid, &v1::GpuProcess::pid) > 0;
}

// The entries of the process list beyond those that were there before.
std::vector<v1::GpuProcess> Newcomers(const v1::Gpu& before, const v1::Gpu& gpu) {
  std::vector<v1::GpuProcess> newcomers;
  if (!before.processes_known()) return newcomers;
  std::map<int, int> unmatched;
  for (const v1::GpuProcess& process : before.processes()) ++unmatched[process.pid()];
  for (const v1::GpuProcess& process : gpu.processes()) {
    if (--unmatched[process.pid()] < 0) newcomers.push_back(process);
  }
  return newcomers;
}

// The memory listed under an id: zero once it is gone, and nothing where the driver does not say.
std::optional<int64_t> HeldMib(const v1::Gpu& gpu, int pid) {
  if (!gpu.processes_known()) return std::nullopt;
  int64_t mib = 0;
  for (const v1::GpuProcess& process : gpu.processes()) {
    if (process.pid() != pid) continue;
    if (!process.has_memory_mib()) return std::nullopt;
    mib += process.memory_mib();
  }
  return mib;
}

int GrowthMib(const v1::Gpu& before, const v1::Gpu& gpu) {
  if (!before.has_memory_used_mib() || !gpu.has_memory_used_mib()) return 0;
  return gpu.memory_used_mib() - before.memory_used_mib();
}

// The power cap is left out: a T4 under load never leaves it.
std::optional<v1::Failure> Throttling(const v1::Gpu& gpu) {
  if (!RunsKernels(gpu)) return std::nullopt;
  const auto has = [&](v1::Gpu::Throttle throttle) {
    return std::ranges::count(gpu.throttles(), throttle) > 0;
  };
  const auto slowed = [&](std::string_view cause, std::string_view remedy) {
    std::string message = absl::StrCat(GpuLabel(gpu), " was slowed by ", cause);
    if (gpu.has_sm_clock_mhz()) absl::StrAppend(&message, ", to ", gpu.sm_clock_mhz(), " MHz");
    if (gpu.has_temperature_celsius()) {
      absl::StrAppend(&message, " at ", gpu.temperature_celsius(), " C");
    }
    return MakeFailure(v1::Failure::CAUSE_THROTTLED, message, remedy);
  };
  if (has(v1::Gpu::THROTTLE_SOFTWARE_THERMAL) || has(v1::Gpu::THROTTLE_HARDWARE_THERMAL)) {
    return slowed("heat", "Improve its airflow, or lower its power limit until it runs steadily");
  }
  if (has(v1::Gpu::THROTTLE_POWER_BRAKE)) {
    return slowed("a power brake", "Check the host's power supplies and the card's cables");
  }
  if (has(v1::Gpu::THROTTLE_HARDWARE_SLOWDOWN)) {
    return slowed("its hardware protection", "Check its cooling and its power supply");
  }
  return std::nullopt;
}

}  // namespace

// The level rises while the condition holds, and drains four times slower while it does not.
bool DisturbanceJudge::Lasting::Update(absl::Duration now, bool holds) {
  const absl::Duration elapsed = now - std::exchange(last_time_, now);
  const bool held = std::exchange(held_, holds);
  if (held && holds) level_ += elapsed;
  if (!held && !holds) level_ = std::max(level_ - elapsed / 4, absl::ZeroDuration());
  // A condition that flickers from sample to sample holds half of the time.
  if (held && !holds) level_ += std::min(elapsed, limit_ / 4);
  return holds && level_ >= limit_;
}

DisturbanceJudge::DisturbanceJudge(std::span<const v1::Gpu> before) {
  for (const v1::Gpu& gpu : before) watched_.push_back({.before = gpu});
}

std::optional<v1::Failure> DisturbanceJudge::Add(absl::Duration now,
                                                 const absl::StatusOr<std::vector<v1::Gpu>>& gpus,
                                                 const std::set<int>& trial_pids) {
  trial_pids_.insert(trial_pids.begin(), trial_pids.end());
  most_trial_processes_ = std::max(most_trial_processes_, trial_pids.size());
  if (unreadable_.Update(now, !gpus.ok())) return UnreadableFailure(gpus.status().message());
  if (!gpus.ok()) return std::nullopt;

  LearnIds(*gpus);
  std::optional<v1::Failure> first;
  const auto weigh = [&](Lasting& lasting, std::optional<v1::Failure> failure) {
    if (lasting.Update(now, failure.has_value()) && !first) first = std::move(failure);
  };
  for (size_t i = 0; i < watched_.size(); ++i) {
    Watched& watched = watched_[i];
    const v1::Gpu& gpu = (*gpus)[i];
    if (auto claim = PodClaim(gpu)) return claim;
    weigh(watched.intruder, Intruder(watched.before, gpu));
    weigh(watched.memory_change, MemoryChange(watched.before, gpu));
    weigh(watched.computing, Computing(watched.before, gpu));
    weigh(watched.throttling, Throttling(gpu));
  }
  return first;
}

bool DisturbanceJudge::is_suspicious() const {
  return unreadable_.is_pending() || std::ranges::any_of(watched_, [](const Watched& watched) {
           return watched.intruder.is_pending() || watched.memory_change.is_pending() ||
                  watched.computing.is_pending() || watched.throttling.is_pending();
         });
}

void DisturbanceJudge::LearnIds(std::span<const v1::Gpu> gpus) {
  for (size_t i = 0; i < watched_.size(); ++i) {
    for (const v1::GpuProcess& process : Newcomers(watched_[i].before, gpus[i])) {
      if (Lists(watched_[i].before, process.pid())) continue;
      ids_differ_ = true;
      ids_are_ours_ |= trial_pids_.contains(process.pid());
    }
  }
}

std::optional<v1::Failure> DisturbanceJudge::Intruder(const v1::Gpu& before,
                                                      const v1::Gpu& gpu) const {
  const std::vector<v1::GpuProcess> newcomers = Newcomers(before, gpu);
  for (const v1::GpuProcess& process : newcomers) {
    if (ids_are_ours_ && !trial_pids_.contains(process.pid())) {
      return NeighbourFailure(absl::StrCat(ProcessLabel(process), " started on ", GpuLabel(gpu)));
    }
  }
  // Under foreign ids any newcomer may be ours, but no more of them than we have processes.
  if (!ids_are_ours_ && newcomers.size() > most_trial_processes_) {
    return NeighbourFailure(absl::StrCat(newcomers.size(), " processes started on ", GpuLabel(gpu),
                                         ", and the trial has only ", most_trial_processes_));
  }
  return std::nullopt;
}

// Growth may be the trial's own, unless the driver tells it from the neighbour. Shrinking never is.
std::optional<v1::Failure> DisturbanceJudge::MemoryChange(const v1::Gpu& before,
                                                          const v1::Gpu& gpu) const {
  for (const v1::GpuProcess& neighbour : before.processes()) {
    const std::optional<int64_t> then = HeldMib(before, neighbour.pid());
    const std::optional<int64_t> held = HeldMib(gpu, neighbour.pid());
    if (!then || !held) continue;
    if (*then - *held > kDriftMib || (ids_differ_ && *held - *then > kDriftMib)) {
      return NeighbourFailure(
          absl::StrCat(ProcessLabel(neighbour), " now holds ", *held, " MiB of ", GpuLabel(gpu)));
    }
  }
  if (const int growth = GrowthMib(before, gpu); growth < -kDriftMib) {
    return NeighbourFailure(
        absl::StrCat("another process freed ", -growth, " MiB of ", GpuLabel(gpu)));
  }
  return std::nullopt;
}

std::optional<v1::Failure> DisturbanceJudge::Computing(const v1::Gpu& before,
                                                       const v1::Gpu& gpu) const {
  for (const v1::GpuProcess& process : gpu.processes()) {
    if (ids_differ_ && Lists(before, process.pid()) &&
        process.utilization_percent() > kIdlePercent) {
      return NeighbourFailure(absl::StrCat(ProcessLabel(process), " kept ", GpuLabel(gpu), " ",
                                           process.utilization_percent(), "% busy"));
    }
  }
  return std::nullopt;
}

std::optional<v1::Failure> DisturbanceJudge::Leftover(std::span<const v1::Gpu> gpus) const {
  for (size_t i = 0; i < watched_.size(); ++i) {
    const v1::Gpu& before = watched_[i].before;
    const std::string gpu = GpuLabel(gpus[i]);
    if (const auto newcomers = Newcomers(before, gpus[i]); !newcomers.empty()) {
      const std::string process = ProcessLabel(newcomers.front());
      if (!trial_pids_.contains(newcomers.front().pid())) {
        return NeighbourFailure(absl::StrCat(process, " started on ", gpu));
      }
      return UnreadableFailure(absl::StrCat(process, " has ended, but is still listed on ", gpu));
    }
    if (const int growth = GrowthMib(before, gpus[i]); growth > kDriftMib) {
      return NeighbourFailure(absl::StrCat("another process took ", growth, " MiB of ", gpu));
    }
  }
  return std::nullopt;
}

}  // namespace fleettune
