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

absl::Duration SamplePace::PauseAfter(absl::Duration cost, absl::Duration sampled) {
  const absl::Duration usual_cost = std::min(cost, std::exchange(last_cost_, cost));
  return std::max(shortest_pause_,
                  std::min({kPausePerCost * usual_cost, sampled / 4, kLongestPause}));
}

void SampleUntilStopped(absl::Duration shortest_pause, const std::stop_token& stop,
                        absl::FunctionRef<NextSample()> sample) {
  SamplePace pace(shortest_pause);
  const absl::Duration first = SteadyNow();
  absl::Duration pause;
  do {
    const absl::Duration start = SteadyNow();
    const NextSample next = sample();
    pause = pace.PauseAfter(SteadyNow() - start, start - first);
    if (next == NextSample::kSoon) pause = shortest_pause;
  } while (SleepUnlessStopped(pause, stop));
}

}  // namespace fleettune
