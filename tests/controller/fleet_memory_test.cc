#include "controller/core/fleet_memory.h"

#include "base/time.h"
#include "tests/support/testing.h"

namespace fleettune {
namespace {

absl::Time OnDay(int day) { return absl::UnixEpoch() + absl::Hours(24) * day; }

v1::Scope TunedScope() {
  return Proto<v1::Scope>(
      "id: 'tuned' preflight { model_id: 'm' } recollection { samples {} samples {} }");
}

bool RemembersOnDay(FleetMemory& memory, int day) {
  Records records;
  memory.TakeChanges(OnDay(day), records);
  auto scope = Proto<v1::Scope>("id: 'new' preflight { model_id: 'm' }");
  memory.Remind(scope);
  return !scope.preflight().recollections().empty();
}

TEST(FleetMemory, ForgetsAModelThatHasNotBeenTunedForHalfAYear) {
  FleetMemory memory;
  memory.Remember(TunedScope());
  EXPECT_TRUE(RemembersOnDay(memory, 0));
  memory.Remember(TunedScope());
  EXPECT_TRUE(RemembersOnDay(memory, 100));
  EXPECT_TRUE(RemembersOnDay(memory, 279));
  EXPECT_FALSE(RemembersOnDay(memory, 280));
}

TEST(FleetMemory, ARestartDoesNotProlongIt) {
  v1::Scope stored = TunedScope();
  *stored.mutable_recollection()->mutable_keep_time() = ToProto(OnDay(100));
  FleetMemory memory;
  memory.Restore({stored});
  EXPECT_TRUE(RemembersOnDay(memory, 279));
  EXPECT_FALSE(RemembersOnDay(memory, 280));
}

}  // namespace
}  // namespace fleettune
