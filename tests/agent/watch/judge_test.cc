#include "agent/watch/judge.h"

#include "tests/support/fake_gpus.h"

namespace fleettune {
namespace {

constexpr int kServer = 100;
constexpr int kNeighbour = 7;

struct Scenario {
  std::string name;
  v1::Gpu before;
  // What the GPU shows, and for how many samples of 100 ms. The list runs `repeat` times.
  std::vector<std::pair<v1::Gpu, int>> stretches;
  std::string message;  // A part of the disturbance's. Empty means none.
  v1::Failure::Cause cause = v1::Failure::CAUSE_NEIGHBOUR;
  int repeat = 1;
};

std::optional<v1::Failure> Play(const Scenario& scenario) {
  DisturbanceJudge judge(std::vector{scenario.before});
  absl::Duration now = absl::Hours(1);
  for (int round = 0; round < scenario.repeat; ++round) {
    for (const auto& [gpu, count] : scenario.stretches) {
      absl::StatusOr<std::vector<v1::Gpu>> sample = std::vector{gpu};
      if (gpu.name() == "lost") sample = absl::UnavailableError("GPU is lost");
      for (int i = 0; i < count; ++i) {
        if (auto failure = judge.Add(now += absl::Milliseconds(100), sample, {kServer}))
          return failure;
      }
    }
  }
  return std::nullopt;
}

void ExpectScenarios(const std::vector<Scenario>& scenarios) {
  for (const Scenario& scenario : scenarios) {
    SCOPED_TRACE(scenario.name);
    const v1::Failure failure = Play(scenario).value_or(v1::Failure());
    EXPECT_THAT(failure.message(), HasSubstr(scenario.message));
    EXPECT_EQ(failure.cause(),
              scenario.message.empty() ? v1::Failure::CAUSE_UNSPECIFIED : scenario.cause)
        << failure.message();
  }
}

v1::Gpu Serving(const v1::Gpu& gpu, int pid = kServer) { return WithProcess(gpu, pid, 6000, 50); }

v1::Gpu Neighboured(int mib, int percent = 0) {
  return WithProcess(FakeT4(), kNeighbour, mib, percent);
}

TEST(DisturbanceJudge, IsSuspiciousFromABlipUntilItHasFaded) {
  DisturbanceJudge judge(std::vector{FakeT4()});
  const v1::Gpu serving = Serving(FakeT4());
  const auto suspects = [&](int ms, const v1::Gpu& gpu) {
    EXPECT_FALSE(judge.Add(absl::Milliseconds(ms), std::vector{gpu}, {kServer}));
    return judge.is_suspicious();
  };
  EXPECT_FALSE(suspects(2000, serving));
  EXPECT_TRUE(suspects(4000, With(serving, "throttles: THROTTLE_SOFTWARE_THERMAL")));
  EXPECT_TRUE(suspects(4100, serving));
  EXPECT_TRUE(suspects(4200, serving));
  EXPECT_FALSE(suspects(4600, serving));
}

TEST(DisturbanceJudge, FindsNeighbours) {
  const v1::Gpu idle = Neighboured(8000);
  ExpectScenarios({
      {"alone", FakeT4(), {{FakeT4(), 5}, {Serving(FakeT4()), 100}, {FakeT4(), 5}}},
      {"idle neighbour", idle, {{Serving(idle), 100}}},
      {"drifting desktop", Neighboured(400), {{Serving(Neighboured(600, 6)), 100}}},
      {"one redraw", idle, {{Serving(Neighboured(8000, 30)), 11}, {Serving(idle), 100}}},
      {"newcomer",
       FakeT4(),
       {{Serving(FakeT4()), 5}, {Serving(Neighboured(300)), 2}},
       "process 7 (300 MiB) started on Tesla T4"},
      {"newcomer before us",
       FakeT4(),
       {{Neighboured(300), 5}, {Serving(Neighboured(300)), 2}},
       "process 7 (300 MiB) started"},
      {"wakes", idle, {{Serving(Neighboured(8000, 40)), 20}}, "40% busy"},
      {"grows", idle, {{Serving(Neighboured(8500)), 10}}, "now holds 8500 MiB"},
      {"leaves", idle, {{Serving(FakeT4()), 10}}, "now holds 0 MiB"},
  });
}

TEST(DisturbanceJudge, NeverTakesOurServerForANeighbourUnderForeignIds) {
  const v1::Gpu idle = Neighboured(8000);
  const v1::Gpu unlisted = With(FakeT4(), "memory_used_mib: 8000");
  ExpectScenarios({
      {"host ids", idle, {{Serving(idle, 54321), 100}}},
      {"one id, two entries", idle, {{Serving(idle, kNeighbour), 100}}},
      {"one id, one entry", idle, {{Neighboured(14000, 95), 100}}},
      {"no list",
       unlisted,
       {{With(unlisted, "memory_used_mib: 14000 utilization_percent: 95"), 100}}},
      {"list appears", With(unlisted, "processes_known: false"), {{Serving(idle), 100}}},
      {"host ids, newcomer",
       FakeT4(),
       {{Serving(Neighboured(300), 54321), 2}},
       "2 processes started"},
      {"host ids, wakes", idle, {{Serving(Neighboured(8000, 40), 54321), 20}}, "40% busy"},
      {"no list, leaves",
       unlisted,
       {{With(unlisted, "memory_used_mib: 6000"), 10}},
       "freed 2000 MiB"},
  });
}

TEST(DisturbanceJudge, OnlyLastingSlowdownsAndFaultsCount) {
  const v1::Gpu busy = Serving(FakeT4());
  const v1::Gpu hot =
      With(busy, "throttles: THROTTLE_SOFTWARE_THERMAL sm_clock_mhz: 600 temperature_celsius: 85");
  const v1::Gpu lost = With(busy, "name: 'lost'");
  constexpr auto kThrottled = v1::Failure::CAUSE_THROTTLED;
  ExpectScenarios({
      {"power cap", FakeT4(), {{With(busy, "throttles: THROTTLE_POWER_CAP"), 1000}}},
      {"hot while idle", FakeT4(), {{With(hot, "utilization_percent: 0"), 100}}},
      {"rare blips", FakeT4(), {{hot, 3}, {busy, 100}}, "", kThrottled, 20},
      {"heat", FakeT4(), {{hot, 25}}, "heat, to 600 MHz at 85 C", kThrottled},
      {"flickering heat", FakeT4(), {{hot, 1}, {busy, 1}}, "heat", kThrottled, 30},
      {"brake",
       FakeT4(),
       {{With(busy, "throttles: THROTTLE_POWER_BRAKE"), 25}},
       "brake",
       kThrottled},
      {"hiccup", FakeT4(), {{lost, 5}, {busy, 100}}},
      {"lost", FakeT4(), {{lost, 35}}, "GPU is lost", v1::Failure::CAUSE_HOST_FAULT},
  });
}

}  // namespace
}  // namespace fleettune
