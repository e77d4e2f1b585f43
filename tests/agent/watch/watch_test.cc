#include <atomic>

#include "absl/synchronization/notification.h"
#include "agent/watch/pace.h"
#include "agent/watch/trial_watch.h"
#include "agent/watch/use_meter.h"
#include "agent/watch/vacancy.h"
#include "tests/support/fake_gpus.h"

namespace fleettune {
namespace {

// Gives one GPU's readings in turn, and then the last one for ever, or else all of them again.
class ScriptedReader : public GpuReader {
 public:
  explicit ScriptedReader(std::vector<v1::Gpu> script, bool loop = false)
      : script_(std::move(script)), loop_(loop) {}

  v1::Inventory ReadAll() override { return {}; }
  absl::StatusOr<std::vector<v1::Gpu>> Sample(std::span<const std::string> /*uuids*/,
                                              CostlyReadings /*wanted*/) override {
    const size_t turn = count_++;
    return std::vector{script_[loop_ ? turn % script_.size() : std::min(turn, script_.size() - 1)]};
  }
  absl::Duration sample_period() const override { return absl::Milliseconds(5); }
  size_t count() const { return count_; }

 private:
  const std::vector<v1::Gpu> script_;
  const bool loop_;
  std::atomic<size_t> count_ = 0;
};

const std::vector<std::string> kLeased = {FakeT4().uuid()};

std::string Refusal(GpuReader&& reader, NeighbourPolicy policy, absl::Duration patience = {}) {
  return CheckVacancy(reader, kLeased, policy, {}, patience).value_or(v1::Failure()).message();
}

TEST(CheckVacancy, StrictWantsAnEmptyGpuAndTolerantAQuietOne) {
  const std::tuple<v1::Gpu, std::string, std::string> cases[] = {
      {FakeT4(), "", ""},
      {WithProcess(FakeT4(), 7, 8000), "is in use by process 7 (8000 MiB)", ""},
      {WithProcess(FakeT4(), 7, 800, 60), "is in use by process 7 (800 MiB)",
       "is 60% busy with process 7 (800 MiB)"},
      {With(FakeT4(), "memory_used_mib: 500 utilization_percent: 60"),
       "has 500 MiB in use by a process that the driver does not list",
       "is 60% busy with other work"},
  };
  for (const auto& [gpu, strict, tolerant] : cases) {
    const auto labelled = [](const std::string& text) {
      return text.empty() ? text : "Tesla T4 (GPU-00000000) " + text;
    };
    EXPECT_EQ(Refusal(ScriptedReader({gpu}), NeighbourPolicy::kStrict), labelled(strict));
    EXPECT_EQ(Refusal(ScriptedReader({gpu}), NeighbourPolicy::kTolerant), labelled(tolerant));
  }
  EXPECT_THAT(
      Refusal(ScriptedReader({With(FakeT4(), "processes_known: false")}), NeighbourPolicy::kStrict),
      HasSubstr("may be in use"));
  EXPECT_THAT(
      Refusal(ScriptedReader({WithProcess(FakeT4(), 7, 800), WithProcess(FakeT4(), 7, 900)}, true),
              NeighbourPolicy::kTolerant),
      HasSubstr("keeps changing"));
}

TEST(CheckVacancy, WaitsOutWhatTheLastTrialLeft) {
  ScriptedReader stale({With(FakeT4(), "utilization_percent: 99")});
  EXPECT_FALSE(CheckVacancy(stale, kLeased, NeighbourPolicy::kStrict));
  EXPECT_EQ(stale.count(), 1);

  const v1::Gpu idle = WithProcess(FakeT4(), 7, 8000);
  const v1::Gpu fading = With(idle, "utilization_percent: 50");
  const absl::Duration patience = absl::Minutes(1);
  EXPECT_EQ(Refusal(ScriptedReader({WithProcess(FakeT4(), 9, 6000, 99), FakeT4()}),
                    NeighbourPolicy::kStrict, patience),
            "");
  EXPECT_EQ(Refusal(ScriptedReader({WithProcess(idle, 9, 6000, 99), fading, fading, idle}),
                    NeighbourPolicy::kTolerant, patience),
            "");
}

TEST(CheckVacancy, StopsOnRequestAndReportsABrokenDriver) {
  const FakeGpus fake(Proto<v1::Inventory>("gpu_error: 'broken'"));
  const auto reader = OpenGpuReader({FakeGpus::Library()});
  const auto cause = [&](const std::stop_token& stop, absl::Duration patience) {
    return CheckVacancy(*reader, kLeased, NeighbourPolicy::kTolerant, stop, patience)
        .value_or(v1::Failure())
        .cause();
  };
  std::stop_source stop;
  stop.request_stop();
  EXPECT_EQ(cause({}, {}), v1::Failure::CAUSE_HOST_FAULT);
  EXPECT_EQ(cause(stop.get_token(), absl::Hours(1)), v1::Failure::CAUSE_CANCELLED);
  EXPECT_FALSE(CheckVacancy(*reader, {}, NeighbourPolicy::kStrict));
}

TEST(UseMeter, KeepsTheExtremes) {
  UseMeter meter(std::vector{FakeT4()}, 4096);
  const v1::Gpu busy = WithProcess(FakeT4(), 9, 14000, 99);
  meter.Add(std::vector{With(FakeT4(), "throttles: THROTTLE_IDLE")}, {.resident_mib = 10});
  meter.Add(
      std::vector{With(busy, "sm_clock_mhz: 900 power_watts: 71 throttles: THROTTLE_POWER_CAP")},
      {.resident_mib = 300, .unreclaimable_mib = 200});
  meter.AddResident(500);
  meter.Add(
      std::vector{With(busy, "sm_clock_mhz: 1500 memory_free_mib: 2000 temperature_celsius: 70")},
      {});
  meter.Add({}, {.unreclaimable_mib = 100});
  EXPECT_EQ(meter.Use().DebugString(), Proto<v1::ResourceUse>(R"pb(
                                         gpus {
                                           uuid: "GPU-00000000-aaaa-bbbb-cccc-0123456789ab"
                                           free_before_mib: 14972
                                           least_free_mib: 972
                                           least_sm_clock_mhz: 900
                                           mean_sm_clock_mhz: 1200
                                           peak_temperature_celsius: 70
                                           peak_power_watts: 71
                                           throttles: THROTTLE_POWER_CAP
                                         }
                                         headroom_mib: 972
                                         peak_host_memory_mib: 500
                                         peak_unreclaimable_mib: 200
                                         host_memory_limit_mib: 4096
                                         sample_count: 4
                                       )pb")
                                           .DebugString());
}

TEST(TrialWatch, ReportsANeighbourOfARealProcessOnce) {
  const FakeGpus fake(HostOf({FakeT4()}));
  const auto reader = OpenGpuReader({FakeGpus::Library()});
  absl::Notification disturbed;  // Aborts if it is notified twice.
  const auto watch = Must(TrialWatch::Start(*reader, kLeased, [&](auto&) { disturbed.Notify(); }));
  const auto server = Must(Process::Start({{"sleep", "600"}}));
  fake.Set(HostOf({WithProcess(WithProcess(FakeT4(), server->pid(), 6000), 9000001, 972)}));
  watch->Follow(server->keeper_pid());
  ASSERT_TRUE(disturbed.WaitForNotificationWithTimeout(absl::Minutes(1)));
  server->Stop();
  const WatchReport report = watch->Finish();
  EXPECT_EQ(report.disturbance.value_or(v1::Failure()).message(),
            "process 9000001 (972 MiB) started on Tesla T4 (GPU-00000000)");
  EXPECT_EQ(report.resources.headroom_mib(), 8000);
}

// Watches a program that ends at once.
WatchReport WatchBriefly(GpuReader& reader, const std::vector<std::string>& uuids,
                         absl::Duration patience) {
  const auto watch = Must(TrialWatch::Start(reader, uuids, [](auto&) { ADD_FAILURE(); }));
  const auto program = Must(Process::Start({{"true"}}));
  program->Stop();
  watch->Follow(program->keeper_pid());
  return watch->Finish(patience);
}

TEST(TrialWatch, WaitsForOurMemoryToGoAndBlamesANeighbourForTheRest) {
  const v1::Gpu held = With(FakeT4(), "memory_used_mib: 6000");
  ScriptedReader releasing({FakeT4(), held, held, held, held, FakeT4()});
  EXPECT_FALSE(WatchBriefly(releasing, kLeased, absl::Minutes(1)).disturbance);
  EXPECT_GE(releasing.count(), 6);

  ScriptedReader taken({FakeT4(), held});
  EXPECT_THAT(WatchBriefly(taken, kLeased, {}).disturbance.value_or(v1::Failure()).message(),
              HasSubstr("another process took 6000 MiB"));
}

constexpr char kFillMemory[] = "x=$(head -c 20000000 /dev/zero | tr '\\0' x); echo full";

TEST(TrialWatch, WatchesHostMemoryWithoutAGpu) {
  const TempFolder folder;
  const auto reader = OpenGpuReader({folder / "library", folder / "smi", folder / "nvidiactl"});
  const auto watch = Must(TrialWatch::Start(*reader, {}, [](auto&) { ADD_FAILURE(); }));
  const auto program =
      Must(Process::Start({{"sh", "-c", absl::StrCat(kFillMemory, "; sleep 600; :")}}));
  ASSERT_TRUE(Eventually([&] { return !program->Stdout().empty(); }));
  watch->Follow(program->keeper_pid());
  const WatchReport report = watch->Finish();
  EXPECT_FALSE(report.disturbance);
  EXPECT_FALSE(report.resources.has_headroom_mib());
  EXPECT_GE(report.resources.peak_host_memory_mib(), 19);
  EXPECT_GT(report.resources.host_memory_limit_mib(), report.resources.peak_host_memory_mib());
}

// Only the samples at a trial's start and end are taken.
class SeldomReader : public ScriptedReader {
 public:
  using ScriptedReader::ScriptedReader;
  absl::Duration sample_period() const override { return absl::Hours(1); }
};

TEST(TrialWatch, SeesTheMemoryOfAServerThatIsStoppedBeforeTheNextSample) {
  const TempFolder folder;
  SeldomReader reader({FakeT4(), FakeT4(), With(FakeT4(), "memory_free_mib: 700"), FakeT4()});
  const auto watch = Must(TrialWatch::Start(reader, kLeased, [](auto&) { ADD_FAILURE(); }));
  const auto program = Must(Process::Start(
      {{"sh", "-c",
        absl::StrCat("until [ -e $0 ]; do sleep 0.01; done; ", kFillMemory, "; sleep 600; :"),
        folder / "go"}}));
  watch->Follow(program->keeper_pid());
  ASSERT_TRUE(Eventually([&] { return reader.count() == 2; }));
  folder.Write("go", "");
  ASSERT_TRUE(Eventually([&] { return !program->Stdout().empty(); }));
  watch->StopProgram(*program);
  const v1::ResourceUse use = watch->Finish().resources;
  EXPECT_GE(use.peak_unreclaimable_mib(), 19);
  EXPECT_EQ(use.headroom_mib(), 700);
}

TEST(TrialWatch, StopsTheProgramThoughTheDriverHangs) {
  // It answers once before the launch, and then only when the program has ended.
  struct HangingReader : ScriptedReader {
    using ScriptedReader::ScriptedReader;
    absl::StatusOr<std::vector<v1::Gpu>> Sample(std::span<const std::string> uuids,
                                                CostlyReadings wanted) override {
      EXPECT_TRUE(program == nullptr || program->Wait(absl::Minutes(1)));
      return ScriptedReader::Sample(uuids, wanted);
    }
    Process* program = nullptr;
  } reader({FakeT4()});
  const auto watch = Must(TrialWatch::Start(reader, kLeased, [](auto&) { ADD_FAILURE(); }));
  const auto program = Must(Process::Start({{"sleep", "600"}}));
  reader.program = program.get();
  watch->Follow(program->keeper_pid());
  watch->StopProgram(*program);
  EXPECT_FALSE(watch->Finish().disturbance);
}

// Counts the costly readings that are asked of it.
struct CountingReader : ScriptedReader {
  using ScriptedReader::ScriptedReader;
  absl::StatusOr<std::vector<v1::Gpu>> Sample(std::span<const std::string> uuids,
                                              CostlyReadings wanted) override {
    energy_count += wanted.energy;
    utilization_count += wanted.process_utilization;
    return ScriptedReader::Sample(uuids, wanted);
  }
  std::atomic<int> energy_count = 0;
  std::atomic<int> utilization_count = 0;
};

TEST(TrialWatch, AsksForEnergyOnDemandAndForUtilizationOnlyBesideANeighbour) {
  for (const bool has_neighbour : {false, true}) {
    const v1::Gpu before = has_neighbour ? WithProcess(FakeT4(), 7, 800) : FakeT4();
    CountingReader reader({before});
    const auto watch = Must(TrialWatch::Start(reader, kLeased, [](auto&) { ADD_FAILURE(); }));
    const auto program = Must(Process::Start({{"sleep", "600"}}));
    watch->Follow(program->keeper_pid());
    ASSERT_TRUE(Eventually([&] { return reader.count() >= 3; }));
    EXPECT_EQ(reader.energy_count, 0);
    EXPECT_EQ(watch->GpuJoules(), 0);
    watch->StopProgram(*program);
    EXPECT_EQ(reader.energy_count, 1);
    EXPECT_EQ(reader.utilization_count > 0, has_neighbour);
  }
}

TEST(SamplePace, FollowsTheUsualCostBetweenItsLimits) {
  SamplePace pace(absl::Milliseconds(100));
  const auto pause_ms = [&](double cost_ms, absl::Duration sampled = absl::Minutes(1)) {
    return absl::ToInt64Milliseconds(pace.PauseAfter(absl::Milliseconds(cost_ms), sampled));
  };
  EXPECT_EQ(pause_ms(0.25), 100);
  EXPECT_EQ(pause_ms(0.25), 100);
  EXPECT_EQ(pause_ms(50), 100);
  EXPECT_EQ(pause_ms(2), 600);
  EXPECT_EQ(pause_ms(50), 600);
  EXPECT_EQ(pause_ms(50), 2000);
  EXPECT_EQ(pause_ms(50, absl::Seconds(1)), 250);
}

TEST(TrialWatch, KnowsThePeakOfAProgramThatNoSampleSaw) {
  ScriptedReader reader({FakeT4()});
  const auto watch = Must(TrialWatch::Start(reader, kLeased, [](auto&) { ADD_FAILURE(); }));
  const auto program = Must(Process::Start({{"sh", "-c", absl::StrCat("(", kFillMemory, "); :")}}));
  ASSERT_TRUE(program->Wait(absl::Minutes(1)));
  watch->Follow(program->keeper_pid());
  watch->StopProgram(*program);
  EXPECT_GE(watch->Finish().resources.peak_host_memory_mib(), 19);
}

}  // namespace
}  // namespace fleettune
