// Decides from samples whether something spoiled a trial. It reads no clock and no device.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "fleettune/v1/trial.pb.h"

namespace fleettune {

// The driver's process ids may be ours, the host's as seen from a container, the same for every
// process, or missing. So a process counts as a neighbour only where it cannot be the trial's.
class DisturbanceJudge {
 public:
  // `before` holds the leased GPUs as they were before the launch. The processes on them then are
  // the known neighbours.
  explicit DisturbanceJudge(std::span<const v1::Gpu> before);

  // Takes a sample: the GPUs in the order of `before`, and the trial's processes as read after
  // them.
  std::optional<v1::Failure> Add(absl::Duration now,
                                 const absl::StatusOr<std::vector<v1::Gpu>>& gpus,
                                 const std::set<int>& trial_pids);

  // Whether something may be building up, which only samples in close order can tell from a blip.
  bool is_suspicious() const;

  // What is on the GPUs that was not there before. For when the trial's processes are gone.
  std::optional<v1::Failure> Leftover(std::span<const v1::Gpu> gpus) const;

 private:
  // Tells a condition that lasts, even with gaps, from a blip.
  class Lasting {
   public:
    explicit Lasting(absl::Duration limit) : limit_(limit) {}
    bool Update(absl::Duration now, bool holds);
    bool is_pending() const { return held_ || level_ > absl::ZeroDuration(); }

   private:
    absl::Duration limit_;
    absl::Duration level_;
    absl::Duration last_time_;
    bool held_ = false;
  };

  struct Watched {
    v1::Gpu before;
    Lasting intruder{absl::Milliseconds(50)};
    Lasting memory_change{absl::Milliseconds(500)};
    // Longer than the second over which the driver spreads one burst.
    Lasting computing{absl::Milliseconds(1500)};
    Lasting throttling{absl::Seconds(2)};
  };

  void LearnIds(std::span<const v1::Gpu> gpus);
  std::optional<v1::Failure> Intruder(const v1::Gpu& before, const v1::Gpu& gpu) const;
  std::optional<v1::Failure> MemoryChange(const v1::Gpu& before, const v1::Gpu& gpu) const;
  std::optional<v1::Failure> Computing(const v1::Gpu& before, const v1::Gpu& gpu) const;

  std::vector<Watched> watched_;
  Lasting unreadable_{absl::Seconds(3)};
  // Every process that the trial has had, and the most that it had at once.
  std::set<int> trial_pids_;
  size_t most_trial_processes_ = 1;
  // The driver has listed a process of the trial under the id that we know it by.
  bool ids_are_ours_ = false;
  // The driver has listed a new id, so it does not count the trial as part of a neighbour.
  bool ids_differ_ = false;
};

}  // namespace fleettune
