#include "agent/delivery/verification.h"

#include <algorithm>
#include <ranges>
#include <thread>

#include "absl/random/random.h"
#include "absl/strings/str_format.h"
#include "agent/host/process_start.h"
#include "agent/watch/pace.h"
#include "base/output_check.h"
#include "base/space.h"
#include "base/status.h"
#include "base/time.h"
#include "engines/preset/changes.h"

namespace fleettune {
namespace {

// Nothing if there is no GPU, or if any GPU's free memory is unknown.
std::optional<int> LeastFreeMib(GpuReader& gpus, std::span<const std::string> uuids) {
  std::optional<int> least;
  for (const v1::Gpu& gpu : gpus.Sample(uuids, {}).value_or(std::vector<v1::Gpu>())) {
    if (!gpu.has_memory_free_mib()) return std::nullopt;
    least = std::min(least.value_or(gpu.memory_free_mib()), gpu.memory_free_mib());
  }
  return least;
}

void CompareOutput(const v1::OutputSample& reference, const v1::OutputSample& sample,
                   v1::Verification& verification) {
  const auto fail = [&](std::string_view message) {
    *verification.mutable_failure() = MakeFailure(v1::Failure::CAUSE_WRONG_OUTPUT, message);
  };
  const absl::StatusOr<v1::Result::OutputCheck> check = CompareOutputs(reference, sample);
  if (!check.ok()) return fail(check.status().message());
  verification.set_output_distance(check->distance());
  if (check->distance() <= check->tolerance()) return;
  fail(absl::StrFormat("its predictions lie %.3f from those before, and %.3f is allowed",
                       check->distance(), check->tolerance()));
}

absl::Status NotGiven(std::string_view what) {
  return absl::FailedPreconditionError(
      absl::StrCat("the server did not get the new ", what,
                   "; its unit should start it by `fleettune exec`, with any --overlay"));
}

absl::Status CheckHasChanges(const StringMap& running, const StringMap& before,
                             const StringMap& after) {
  for (const SettingChange& change : DiffSettings(before, after)) {
    if (ValueOf(running, change.key) != change.after) return NotGiven(change.key);
  }
  return absl::OkStatus();
}

}  // namespace

v1::TrialSpec ShortTrial() {
  v1::TrialSpec spec;
  spec.set_purpose(v1::TrialSpec::PURPOSE_CONFIRM);
  *spec.mutable_probe_allowance() = ToProto(absl::Seconds(10));
  *spec.mutable_time_limit() = ToProto(absl::Minutes(30));
  return spec;
}

Examination Examine(const Edition& edition, const v1::Revision& revision,
                    const v1::TrialResult* reference, GpuReader& gpus,
                    const std::stop_token& stop) {
  Examination examination;
  v1::Verification& verification = examination.verification;
  v1::TrialSpec spec = ShortTrial();
  // A prompt that the server has cached would not be timed.
  spec.set_seed(absl::Uniform(absl::BitGen(), 0, 1 << 30));
  spec.set_sample_output(!revision.skip_output_check());
  if (reference != nullptr) {
    *spec.mutable_probe_sizes() = reference->probe_sizes();
    *spec.mutable_invariants() = reference->invariants();
  }

  const std::vector<std::string> uuids = edition.gpu_uuids().value_or(std::vector<std::string>());
  const auto read_headroom = [&] {
    const std::optional<int> free_mib = uuids.empty() ? std::nullopt : LeastFreeMib(gpus, uuids);
    if (free_mib && (!verification.has_headroom_mib() || *free_mib < verification.headroom_mib())) {
      verification.set_headroom_mib(*free_mib);
    }
  };
  {
    const std::jthread sampler([&](const std::stop_token& done) {
      SampleUntilStopped(gpus.sample_period(), done, [&] {
        read_headroom();
        return NextSample::kAtPace;
      });
    });
    examination.result = edition.server().Examine(revision.workload(), spec, stop);
  }
  read_headroom();

  const v1::TrialResult& result = examination.result;
  *verification.mutable_invariants() = result.invariants();
  *verification.mutable_end_time() = ToProto(absl::Now());
  if (const auto tunable = edition.OpenTunable(revision.workload(), stop); tunable.ok()) {
    const auto score = Score((*tunable)->preflight().objective(), result.metrics());
    if (score) verification.set_score(*score);
  }
  if (result.has_failure()) {
    *verification.mutable_failure() = result.failure();
  } else if (reference != nullptr && spec.sample_output()) {
    CompareOutput(reference->output(), result.output(), verification);
  }
  return examination;
}

absl::Status CheckHeadroom(const Edition& edition, const v1::Revision& revision,
                           const v1::Verification& before, const v1::Verification& after,
                           const std::stop_token& stop) {
  ABSL_ASSIGN_OR_RETURN(const auto tunable, edition.OpenTunable(revision.workload(), stop));
  if (edition.gpu_uuids()->empty()) return absl::OkStatus();
  if (!after.has_headroom_mib()) return absl::UnavailableError("its GPUs' free memory is unknown");
  int needed_mib =
      revision.has_headroom_mib() ? revision.headroom_mib() : tunable->preflight().headroom_mib();
  if (before.has_headroom_mib()) needed_mib = std::min(needed_mib, before.headroom_mib());
  if (after.headroom_mib() >= needed_mib) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("it leaves ", after.headroom_mib(),
                                                   " MiB of GPU memory free, and ", needed_mib,
                                                   " are needed"));
}

absl::Status CheckTakesEffect(const Servable& before, const Servable& after, int pid) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> argv, ArgumentsOfProcess(pid));
  // A script comes second, after its interpreter.
  const std::string& old_program = before.process().argv.front();
  if (old_program != after.process().argv.front() &&
      std::ranges::count(argv | std::views::take(2), old_program) > 0) {
    return NotGiven("build");
  }
  ABSL_RETURN_IF_ERROR(CheckHasChanges(after.TunedValues(argv),
                                       before.TunedValues(before.process().argv),
                                       after.TunedValues(after.process().argv)));
  const absl::StatusOr<Environment> env = EnvironmentOfProcess(pid);
  if (!env.ok()) return absl::OkStatus();  // It may be another user's.
  return CheckHasChanges(*env, before.process().env, after.process().env);
}

}  // namespace fleettune
