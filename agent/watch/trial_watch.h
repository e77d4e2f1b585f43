// Samples a trial's GPUs and host memory from its launch to its end.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "agent/gpu/reader.h"
#include "agent/host/process_tree.h"
#include "agent/watch/energy_meter.h"
#include "agent/watch/judge.h"
#include "agent/watch/use_meter.h"
#include "agent/watch/vacancy.h"
#include "base/process.h"
#include "fleettune/v1/trial.pb.h"

namespace fleettune {

struct WatchReport {
  v1::ResourceUse resources;
  // CAUSE_NEIGHBOUR, CAUSE_THROTTLED, or CAUSE_HOST_FAULT where the GPUs stopped answering.
  std::optional<v1::Failure> disturbance;
};

// The order of a trial: CheckVacancy, Start, launch, Follow, ..., StopProgram, Finish.
class TrialWatch {
 public:
  // Called at most once, on any thread, and never after Finish has returned.
  using OnDisturbed = std::function<void(const v1::Failure&)>;

  // Takes the readings that later ones are compared with, or fails with UNAVAILABLE. With no
  // UUIDs, only host memory is watched. `reader` must outlive the watch.
  static absl::StatusOr<std::unique_ptr<TrialWatch>> Start(GpuReader& reader,
                                                           std::vector<std::string> uuids,
                                                           OnDisturbed on_disturbed);

  // Begins to sample. The descendants of `keeper_pid` are the trial's processes. Call at most once.
  void Follow(int keeper_pid);

  // What the GPUs have taken since the first call. Each call takes milliseconds.
  std::optional<double> GpuJoules();

  // Stops the program that is followed, after a last sample: it may have held its memory for less
  // than the time between two.
  void StopProgram(Process& program);

  // Ends the sampling. If the program is gone, this waits for the driver to release its GPU memory,
  // so that the next trial does not take that for a neighbour's. Whatever outlasts `patience` is a
  // neighbour's, which is how one is found where the driver lists no processes.
  WatchReport Finish(absl::Duration patience = kSettleTime);

 private:
  TrialWatch(GpuReader& reader, std::vector<std::string> uuids, const std::vector<v1::Gpu>& before,
             OnDisturbed on_disturbed);
  absl::StatusOr<std::vector<v1::Gpu>> SampleGpus(CostlyReadings wanted);
  void Sample(ProcessTree& processes);
  std::optional<v1::Failure> AwaitRelease(absl::Duration patience);

  GpuReader& reader_;
  const std::vector<std::string> uuids_;
  const OnDisturbed on_disturbed_;
  const bool has_neighbours_;

  // Held throughout a reading, so that the meter gets them in order.
  absl::Mutex energy_mutex_;
  std::optional<EnergyMeter> energy_ ABSL_GUARDED_BY(energy_mutex_);

  // The sampler's alone while it runs.
  std::optional<ProcessTree> tree_;
  UseMeter meter_;
  DisturbanceJudge judge_;
  std::optional<v1::Failure> disturbance_;

  std::jthread sampler_;
};

}  // namespace fleettune
