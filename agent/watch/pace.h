// Spaces samples by what they cost. An engine that keeps every core busy stands still for about as
// long as a sample takes, since all of its threads wait for the one that was put aside.
#pragma once

#include <stop_token>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"

namespace fleettune {

class SamplePace {
 public:
  explicit SamplePace(absl::Duration shortest_pause) : shortest_pause_(shortest_pause) {}

  // The pause that follows a sample which took this long. One slow sample does not lengthen it.
  absl::Duration PauseAfter(absl::Duration cost);

 private:
  const absl::Duration shortest_pause_;
  absl::Duration last_cost_;
};

// Samples at once, and then at that pace.
void SampleUntilStopped(absl::Duration shortest_pause, const std::stop_token& stop,
                        absl::FunctionRef<void()> sample);

}  // namespace fleettune
