// Spaces samples by what they cost. An engine that keeps every core busy stands still for about as
// long as a sample takes, since all of its threads wait for the one that was put aside.
#pragma once

#include <cstdint>
#include <stop_token>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"

namespace fleettune {

class SamplePace {
 public:
  explicit SamplePace(absl::Duration shortest_pause) : shortest_pause_(shortest_pause) {}

  // The pause that follows a sample which took this long. One slow sample does not lengthen it,
  // and it is a small part of the time `sampled` so far, so that a short program is not missed.
  absl::Duration PauseAfter(absl::Duration cost, absl::Duration sampled);

 private:
  const absl::Duration shortest_pause_;
  absl::Duration last_cost_;
};

enum class NextSample : uint8_t { kAtPace, kSoon };

// Samples at once, and then at that pace, or after the shortest pause where `sample` asks for it.
void SampleUntilStopped(absl::Duration shortest_pause, const std::stop_token& stop,
                        absl::FunctionRef<NextSample()> sample);

}  // namespace fleettune
