// The energy that a trial's GPUs take, from their readings.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "absl/time/time.h"
#include "fleettune/v1/inventory.pb.h"

namespace fleettune {

// It follows the driver's own counter from one reading that has it to the next. For the time that
// no two such readings cover, it sums the power.
class EnergyMeter {
 public:
  // The same GPUs each time, in the same order.
  void Add(absl::Duration time, std::span<const v1::Gpu> gpus);

  // Since the first reading. Nothing without a GPU, or if any GPU's is unknown for any of the time.
  std::optional<double> joules() const;

 private:
  struct Account {
    std::optional<double> joules = 0;
    std::optional<double> last_watts;
    // The counter when it was last read, and `joules` then.
    std::optional<double> counter;
    std::optional<double> joules_at_counter;
  };

  absl::Duration last_time_;
  std::vector<Account> accounts_;
};

}  // namespace fleettune
