#include "agent/watch/energy_meter.h"

#include <utility>

namespace fleettune {
namespace {

// Over a longer time, two readings of power say too little of what lay between them.
constexpr absl::Duration kLongestPowerGap = absl::Seconds(5);

std::optional<double> Sum(std::optional<double> a, std::optional<double> b) {
  return a && b ? std::optional(*a + *b) : std::nullopt;
}

}  // namespace

void EnergyMeter::Add(absl::Duration time, std::span<const v1::Gpu> gpus) {
  const absl::Duration gap = time - std::exchange(last_time_, time);
  const bool is_first = accounts_.empty();
  accounts_.resize(gpus.size());
  for (size_t i = 0; i < gpus.size(); ++i) {
    const v1::Gpu& gpu = gpus[i];
    Account& account = accounts_[i];
    const auto watts = gpu.has_power_watts() ? std::optional(gpu.power_watts()) : std::nullopt;
    const std::optional<double> both_watts = Sum(std::exchange(account.last_watts, watts), watts);
    if (both_watts && gap <= kLongestPowerGap) {
      account.joules = Sum(account.joules, *both_watts / 2 * absl::ToDoubleSeconds(gap));
    } else if (!is_first) {
      account.joules.reset();
    }
    if (!gpu.has_energy_joules()) continue;
    // The counter starts again when the driver does.
    if (account.counter && gpu.energy_joules() >= *account.counter) {
      account.joules = Sum(account.joules_at_counter, gpu.energy_joules() - *account.counter);
    }
    account.counter = gpu.energy_joules();
    account.joules_at_counter = account.joules;
  }
}

std::optional<double> EnergyMeter::joules() const {
  if (accounts_.empty()) return std::nullopt;
  std::optional<double> total = 0;
  for (const Account& account : accounts_) total = Sum(total, account.joules);
  return total;
}

}  // namespace fleettune
