#include "agent/watch/pace.h"

#include <algorithm>
#include <utility>

#include "base/time.h"
#include "base/wait.h"

namespace fleettune {
namespace {

constexpr int kPausePerCost = 300;
// Disturbances must still be seen, whatever that costs.
constexpr absl::Duration kLongestPause = absl::Seconds(2);

}  // namespace

absl::Duration SamplePace::PauseAfter(absl::Duration cost) {
  const absl::Duration usual_cost = std::min(cost, std::exchange(last_cost_, cost));
  return std::max(shortest_pause_, std::min(kPausePerCost * usual_cost, kLongestPause));
}

void SampleUntilStopped(absl::Duration shortest_pause, const std::stop_token& stop,
                        absl::FunctionRef<void()> sample) {
  SamplePace pace(shortest_pause);
  absl::Duration start;
  do {
    start = SteadyNow();
    sample();
  } while (SleepUnlessStopped(pace.PauseAfter(SteadyNow() - start), stop));
}

}  // namespace fleettune
