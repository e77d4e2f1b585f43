#include "agent/watch/trial_watch.h"

#include <algorithm>
#include <chrono>
#include <future>

#include "agent/host/limits.h"
#include "agent/host/proc_text.h"
#include "agent/watch/common.h"
#include "agent/watch/pace.h"
#include "base/status.h"
#include "base/time.h"
#include "base/wait.h"

namespace fleettune {
namespace {

constexpr absl::Duration kHostOnlyPeriod = absl::Milliseconds(100);
// A driver that hangs must not keep the program alive.
constexpr std::chrono::seconds kLastSamplePatience{1};

std::optional<int> HostMemoryLimitMib() {
  const HostLimits limits = ReadHostLimits();
  return limits.memory_limit_mib ? limits.memory_limit_mib : limits.memory_total_mib;
}

}  // namespace

absl::StatusOr<std::unique_ptr<TrialWatch>> TrialWatch::Start(GpuReader& reader,
                                                              std::vector<std::string> uuids,
                                                              OnDisturbed on_disturbed) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<v1::Gpu> before, reader.Sample(uuids, {}));
  return std::unique_ptr<TrialWatch>(
      new TrialWatch(reader, std::move(uuids), before, std::move(on_disturbed)));
}

TrialWatch::TrialWatch(GpuReader& reader, std::vector<std::string> uuids,
                       const std::vector<v1::Gpu>& before, OnDisturbed on_disturbed)
    : reader_(reader),
      uuids_(std::move(uuids)),
      on_disturbed_(std::move(on_disturbed)),
      has_neighbours_(std::ranges::any_of(before, &v1::Gpu::processes_size)),
      meter_(before, HostMemoryLimitMib()),
      judge_(before) {}

void TrialWatch::Follow(int keeper_pid) {
  CHECK(!tree_);
  sampler_ =
      std::jthread([this, &processes = tree_.emplace(keeper_pid)](const std::stop_token& stop) {
        SampleUntilStopped(uuids_.empty() ? kHostOnlyPeriod : reader_.sample_period(), stop, [&] {
          Sample(processes);
          return !disturbance_ && judge_.is_suspicious() ? NextSample::kSoon : NextSample::kAtPace;
        });
      });
}

absl::StatusOr<std::vector<v1::Gpu>> TrialWatch::SampleGpus(CostlyReadings wanted) {
  const absl::MutexLock lock(energy_mutex_);
  absl::StatusOr<std::vector<v1::Gpu>> gpus = reader_.Sample(uuids_, wanted);
  if (wanted.energy && !energy_) energy_.emplace();
  if (gpus.ok() && energy_) energy_->Add(SteadyNow(), *gpus);
  return gpus;
}

std::optional<double> TrialWatch::GpuJoules() {
  if (!SampleGpus({.energy = true}).ok()) return std::nullopt;
  const absl::MutexLock lock(energy_mutex_);
  return energy_ ? energy_->joules() : std::nullopt;
}

void TrialWatch::Sample(ProcessTree& processes) {
  // In this order, every process of ours that the driver lists is already in the tree.
  const absl::StatusOr<std::vector<v1::Gpu>> gpus =
      SampleGpus({.process_utilization = has_neighbours_});
  const TreeSample tree = processes.Sample();
  meter_.Add(gpus.ok() ? *gpus : std::span<const v1::Gpu>(), tree);
  if (disturbance_) return;
  disturbance_ = judge_.Add(SteadyNow(), gpus, tree.pids);
  if (disturbance_) on_disturbed_(*disturbance_);
}

void TrialWatch::StopProgram(Process& program) {
  CHECK(tree_);
  std::future<void> last = std::async(std::launch::async, [this, &processes = *tree_] {
    sampler_ = {};
    Sample(processes);
  });
  last.wait_for(kLastSamplePatience);
  const ExitStatus exit = program.Stop();
  last.get();
  meter_.AddResident(KibToMib(exit.peak_resident_kib));
}

std::optional<v1::Failure> TrialWatch::AwaitRelease(absl::Duration patience) {
  const absl::Duration deadline = SteadyNow() + patience;
  while (true) {
    const absl::StatusOr<std::vector<v1::Gpu>> gpus = reader_.Sample(uuids_, {});
    std::optional<v1::Failure> failure =
        gpus.ok() ? judge_.Leftover(*gpus) : UnreadableFailure(gpus.status().message());
    if (!failure || SteadyNow() >= deadline) return failure;
    SleepUnlessStopped(reader_.sample_period() / 4, {});
  }
}

WatchReport TrialWatch::Finish(absl::Duration patience) {
  sampler_ = {};
  // A neighbour that was found, or a driver that is gone, would only use up the patience.
  const bool worth_waiting = !disturbance_ || disturbance_->cause() == v1::Failure::CAUSE_THROTTLED;
  if (worth_waiting && tree_ && tree_->Sample().pids.empty()) {
    std::optional<v1::Failure> leftover = AwaitRelease(patience);
    if (!disturbance_) disturbance_ = std::move(leftover);
  }
  return {.resources = meter_.Use(), .disturbance = disturbance_};
}

}  // namespace fleettune
