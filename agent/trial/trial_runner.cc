#include "agent/trial/trial_runner.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "agent/doctor/builds.h"
#include "agent/doctor/hardware.h"
#include "agent/host/inventory.h"
#include "agent/trial/offer.h"
#include "agent/trial/supervisor.h"
#include "base/space.h"
#include "base/status.h"
#include "base/text.h"
#include "base/time.h"
#include "base/trial.h"
#include "base/wait.h"
#include "engines/catalog/builds.h"
#include "engines/catalog/catalog.h"

namespace fleettune {
namespace {

// How long a trial waits for a neighbour to leave.
constexpr absl::Duration kVacancyPatience = absl::Seconds(10);
// How far the free memory of two empty GPUs of one kind may differ.
constexpr int kAlikeFreeMib = 128;
// With less, the CUDA context of a program that lists its devices could starve a server.
constexpr int kRoomToExamineMib = 2048;

absl::StatusOr<std::unique_ptr<Tunable>> OpenSubject(const v1::Subject& subject, const Site& site,
                                                     const std::stop_token& stop) {
  ABSL_ASSIGN_OR_RETURN(const EngineEntry* engine, FindEngine(subject.engine()));
  if (subject.workload().objective() == v1::Workload::GOAL_ENERGY &&
      (site.gpus.empty() || !std::ranges::all_of(site.gpus, &v1::Gpu::has_power_watts))) {
    return absl::FailedPreconditionError(
        absl::StrCat("the energy objective needs GPUs that report their power, and ",
                     site.gpus.empty() ? "this runs on the CPU" : "one here does not"));
  }
  return OpenAmongBuilds(*engine, subject, site, stop);
}

// Opens the subject, and has its engine examine it unless it is wrong in itself.
absl::StatusOr<std::unique_ptr<Tunable>> OpenAndExamine(const v1::Subject& subject,
                                                        const Site& site,
                                                        const std::stop_token& stop,
                                                        FindingList& findings) {
  auto tunable = OpenSubject(subject, site, stop);
  const bool cannot_run = absl::IsFailedPrecondition(tunable.status());
  if (tunable.ok() || cannot_run) ExamineSubject(subject, site, /*may_run=*/true, stop, findings);
  if (cannot_run && findings.fatal() == nullptr) {
    findings.Fatal("start", tunable.status().message(), "Use another build, or other settings.");
  }
  return tunable;
}

// Whether the subject takes the GPUs that there are, without being given a number.
bool IsServer(const v1::Subject& subject) { return !subject.has_command(); }

// Waits while the GPUs' temperature is still falling, for a minute at most.
void LetCool(GpuReader& gpus, std::span<const std::string> uuids, const std::stop_token& stop) {
  int previous = INT_MAX;
  for (int round = 0; round < 20; ++round) {
    int hottest = 0;
    for (const v1::Gpu& gpu : gpus.Sample(uuids, {}).value_or(std::vector<v1::Gpu>())) {
      hottest = std::max(hottest, gpu.temperature_celsius());
    }
    if (hottest >= std::exchange(previous, hottest)) return;
    if (!SleepUnlessStopped(absl::Seconds(3), stop)) return;
  }
}

bool IsSameScope(const v1::Preflight& a, const v1::Preflight& b) {
  return a.build_id() == b.build_id() && a.model_id() == b.model_id() &&
         a.baseline_id() == b.baseline_id() && Sorted(a.builds()) == Sorted(b.builds());
}

}  // namespace

v1::Inventory TrialRunner::ReadHost() const { return ReadInventory(gpus_, options_.env); }

StringMap TrialRunner::BusyGpus(const v1::Inventory& inventory) const {
  StringMap busy;
  // Whether a neighbour is quiet takes more than one reading, so the preflight decides.
  if (options_.neighbours == NeighbourPolicy::kTolerant) return busy;
  for (const v1::Gpu& gpu : inventory.gpus()) {
    if (std::ranges::count(inventory.visible(), gpu.uuid()) == 0) continue;
    if (const auto failure = WhyNotEmpty(gpu)) busy[gpu.uuid()] = failure->message();
  }
  return busy;
}

v1::Offer TrialRunner::ReadOffer() const {
  HostPolicy policy = options_.policy;
  options_.widen({}, policy);
  return OfferOf(policy);
}

absl::StatusOr<Site> TrialRunner::MakeSite(const v1::Subject& subject,
                                           std::span<const std::string> uuids) const {
  const v1::Inventory inventory = ReadHost();
  Site site = {.policy = options_.policy,
               .cpu = inventory.cpu(),
               .env = options_.env,
               .driver_version = inventory.driver_version(),
               .cuda_version = inventory.cuda_version()};
  options_.widen(subject, site.policy);
  if (uuids.empty()) return site;

  for (const std::string& uuid : uuids) {
    if (std::ranges::count(inventory.visible(), uuid) == 0 || std::ranges::count(uuids, uuid) > 1) {
      return absl::UnavailableError(
          absl::StrCat("the GPU ", uuid, " is not this agent's to use. ", inventory.gpu_error()));
    }
  }
  ABSL_ASSIGN_OR_RETURN(site.gpus, gpus_.Sample(uuids, {}));
  for (v1::Gpu& gpu : site.gpus) {
    const auto whole = std::ranges::find(inventory.gpus(), gpu.uuid(), &v1::Gpu::uuid);
    if (whole != inventory.gpus().end()) gpu = *whole;
  }
  for (const v1::Gpu& gpu : inventory.gpus()) site.host_gpu_uuids.push_back(gpu.uuid());
  site.env["CUDA_VISIBLE_DEVICES"] = absl::StrJoin(uuids, ",");
  site.env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";
  return site;
}

v1::Diagnosis TrialRunner::DiagnoseBuilds(bool may_run, const std::stop_token& stop) const {
  const v1::Inventory host = ReadHost();
  const absl::StatusOr<Site> site =
      MakeSite({}, std::vector<std::string>(host.visible().begin(), host.visible().end()));
  FindingList findings;
  if (!site.ok()) {
    findings.Fatal("driver", site.status().message(), "See what `nvidia-smi` and `dmesg` say.");
    return findings.diagnosis();
  }
  CheckHardware(host, options_.env, site->gpus, findings);
  const auto is_full = [](const v1::Gpu& gpu) { return gpu.memory_free_mib() < kRoomToExamineMib; };
  if (may_run && std::ranges::any_of(site->gpus, is_full)) {
    findings.AddFact("a GPU is nearly full, so programs are read but not started");
    may_run = false;
  }
  ExamineBuilds(*site, may_run, stop, findings);
  return findings.diagnosis();
}

absl::StatusOr<v1::Diagnosis> TrialRunner::Diagnose(const v1::Subject& subject,
                                                    std::optional<int> gpu_count) const {
  const v1::Inventory host = ReadHost();
  std::vector<std::string> uuids(host.visible().begin(), host.visible().end());
  uuids.resize(std::clamp(gpu_count.value_or(INT_MAX), 0, host.visible_size()));
  ABSL_ASSIGN_OR_RETURN(const Site site, MakeSite(subject, uuids));
  FindingList findings;
  if (gpu_count != 0) CheckHardware(host, options_.env, site.gpus, findings);
  if (gpu_count > host.visible_size() && findings.fatal() == nullptr) {
    findings.Fatal("mask",
                   absl::StrCat("the campaign needs ", Count(*gpu_count, "GPU"),
                                ", and the host has ", host.visible_size()),
                   "Lower `gpus`, or widen CUDA_VISIBLE_DEVICES.");
  }
  absl::Status opened = OpenAndExamine(subject, site, {}, findings).status();
  if (!opened.ok() && !absl::IsFailedPrecondition(opened)) return opened;
  return findings.diagnosis();
}

v1::PreflightOutcome TrialRunner::Preflight(const v1::PreflightTask& task,
                                            const std::stop_token& stop) const {
  v1::PreflightOutcome outcome;
  outcome.set_id(task.id());
  const auto fail = [&](v1::Failure failure) {
    *outcome.mutable_failure() = std::move(failure);
    return outcome;
  };
  const std::vector<std::string> uuids(task.gpu_uuids().begin(), task.gpu_uuids().end());
  absl::StatusOr<Site> site = MakeSite(task.subject(), uuids);
  if (!site.ok()) return fail(ToFailure(site.status()));
  // A wrong subject is the more useful thing to hear of, so it is opened even on a busy GPU.
  const std::optional<v1::Failure> refusal = CheckVacancy(gpus_, uuids, options_.neighbours, stop);
  // The space is drawn for what is free once the last trial's memory is back.
  if (!refusal && !uuids.empty()) site = MakeSite(task.subject(), uuids);
  if (!site.ok()) return fail(ToFailure(site.status()));
  for (int i = 0; i < std::min<int>(std::ssize(uuids), task.gpu_free_mib_size()); ++i) {
    v1::Gpu& gpu = site->gpus[i];
    if (std::abs(gpu.memory_free_mib() - task.gpu_free_mib(i)) <= kAlikeFreeMib) {
      gpu.set_memory_free_mib(task.gpu_free_mib(i));
    }
  }
  // A campaign that asks for no GPU runs under a broken driver too.
  FindingList findings;
  if (const v1::Inventory host = ReadHost();
      !uuids.empty() || (IsServer(task.subject()) && host.gpu_error().empty())) {
    CheckHardware(host, options_.env, site->gpus, findings);
  }
  const auto tunable = OpenAndExamine(task.subject(), *site, stop, findings);
  if (!tunable.ok() && !absl::IsFailedPrecondition(tunable.status())) {
    return fail(ToFailure(tunable.status()));
  }
  if (findings.fatal() != nullptr) return fail(ToFailure(*findings.fatal()));
  if (refusal) return fail(*refusal);

  *outcome.mutable_preflight() = (*tunable)->preflight();
  for (const v1::Finding& finding : findings.diagnosis().findings()) {
    *outcome.mutable_preflight()->add_findings() = finding;
    outcome.mutable_preflight()->add_notes(absl::StrCat(finding.cause(), ". ", finding.remedy()));
  }
  for (const v1::Gpu& gpu : site->gpus) {
    outcome.mutable_preflight()->add_gpu_free_mib(gpu.memory_free_mib());
  }
  return outcome;
}

v1::LeaseOutcome TrialRunner::Run(const v1::Lease& lease, const std::stop_token& stop) const {
  v1::LeaseOutcome outcome;
  outcome.set_id(lease.id());
  const auto refuse = [&](std::string_view reason) {
    *outcome.add_results() = FailedTrial(MakeFailure(v1::Failure::CAUSE_HOST_FAULT, reason));
    outcome.set_scope_changed(true);
    return outcome;
  };
  const std::vector<std::string> uuids(lease.gpu_uuids().begin(), lease.gpu_uuids().end());
  absl::StatusOr<Site> site = MakeSite(lease.subject(), uuids);
  if (!site.ok()) return refuse(site.status().message());
  // The space must be the one that the controller searches, whatever is free at this moment.
  for (int i = 0; i < std::min<int>(std::ssize(uuids), lease.expected().gpu_free_mib_size()); ++i) {
    site->gpus[i].set_memory_free_mib(lease.expected().gpu_free_mib(i));
  }
  const auto tunable = OpenSubject(lease.subject(), *site, stop);
  if (!tunable.ok()) return refuse(tunable.status().message());
  if (!IsSameScope((*tunable)->preflight(), lease.expected())) {
    return refuse("the engine's build or the model has changed since the preflight");
  }

  for (const v1::TrialSpec& spec : lease.trials()) {
    const v1::TrialResult& result = *outcome.add_results() = RunTrial(**tunable, spec, uuids, stop);
    if (stop.stop_requested() || IsDisturbance(result.failure())) break;
  }
  return outcome;
}

v1::TrialResult TrialRunner::RunTrial(const Tunable& tunable, const v1::TrialSpec& spec,
                                      const std::vector<std::string>& uuids,
                                      const std::stop_token& stop) const {
  if (const absl::Status valid = CheckPoint(tunable.preflight().space(), Sorted(spec.knobs()));
      !valid.ok()) {
    return FailedTrial(ToFailure(valid));
  }
  if (auto failure = CheckVacancy(gpus_, uuids, options_.neighbours, stop, kVacancyPatience)) {
    return FailedTrial(*std::move(failure));
  }
  v1::TrialResult result = Supervise(tunable, spec, gpus_, uuids, stop);
  if (result.failure().cause() == v1::Failure::CAUSE_THROTTLED) LetCool(gpus_, uuids, stop);
  if (!result.has_failure() && spec.purpose() != v1::TrialSpec::PURPOSE_STRESS) {
    if (const auto breach = Breach(tunable.preflight().objective(), result.metrics())) {
      *result.mutable_failure() = MakeFailure(v1::Failure::CAUSE_CONSTRAINT, *breach);
    }
  }
  return result;
}

}  // namespace fleettune
