#include "agent/watch/energy_meter.h"
#include "tests/support/testing.h"

namespace fleettune {
namespace {

// Each reading is a second after the last, and lists its GPUs' fields.
std::optional<double> JoulesOf(const std::vector<std::vector<std::string>>& readings) {
  EnergyMeter meter;
  for (int second = 0; const std::vector<std::string>& reading : readings) {
    std::vector<v1::Gpu> gpus(reading.size());
    std::ranges::transform(reading, gpus.begin(), Proto<v1::Gpu>);
    meter.Add(absl::Seconds(second++), gpus);
  }
  return meter.joules();
}

TEST(EnergyMeter, TakesEachGpusCounterOrElseItsPower) {
  EXPECT_EQ(JoulesOf({{"energy_joules: 1000 power_watts: 1", "power_watts: 10"},
                      {"energy_joules: 1070 power_watts: 1", "power_watts: 30"}}),
            70 + 20);
}

TEST(EnergyMeter, TheCounterOverrulesWhatLayBetweenTwoOfItsReadings) {
  const std::vector<std::string> start = {"energy_joules: 1000 power_watts: 10"};
  const std::vector<std::string> end = {"energy_joules: 1070 power_watts: 10"};
  EXPECT_EQ(JoulesOf({start, {"power_watts: 500"}, end}), 70);
  EXPECT_EQ(JoulesOf({start, {""}, end}), 70);
  EXPECT_EQ(JoulesOf({start, end, {"power_watts: 30"}}), 70 + 20);
}

TEST(EnergyMeter, ACounterThatStartsAgainTakesNothingOff) {
  EXPECT_EQ(JoulesOf({{"energy_joules: 1000 power_watts: 50"},
                      {"energy_joules: 5 power_watts: 50"},
                      {"energy_joules: 65 power_watts: 50"}}),
            50 + 60);
}

TEST(EnergyMeter, UnknownIsNotZero) {
  EXPECT_EQ(JoulesOf({{}, {}}), std::nullopt);
  EXPECT_EQ(JoulesOf({{"power_watts: 10", ""}, {"power_watts: 10", ""}}), std::nullopt);
  EXPECT_EQ(JoulesOf({{"power_watts: 10"}, {""}, {"power_watts: 10"}, {"power_watts: 10"}}),
            std::nullopt);
}

}  // namespace
}  // namespace fleettune
