// Campaigns, rollouts, pages and broken streams without pause, while memory is watched.
#include <iostream>

#include "bench/fleet/benchmarks.h"
#include "bench/fleet/figures.h"
#include "bench/fleet/real_agent.h"

namespace fleettune {
namespace {

constexpr int kSoakHostCount = 200;
// The controller remembers each one, so a new one in every round would look like a leak.
constexpr int kSoakModelCount = 20;
constexpr int kSoakPartCount = 5;
// The controller's allocator holds on to freed pages for ten seconds.
constexpr absl::Duration kDecayTime = absl::Seconds(15);

int RunRound(Rig& rig, const RealAgent& agent) {
  const v1::Campaign campaign =
      AwaitVerdicts(rig.client(), rig.StartCampaign(rig.client(), kSoakModelCount));
  for (const std::string& page : Words{"", "metrics", campaign.name()}) rig.Fetch("/" + page);
  rig.Cli({"campaign", "create", "--service", "chat", "--rollout", "none", "--watch"});
  const auto tuned = Must(rig.client().Call(Proto<v1::ListCampaignsRequest>("page_size: 1")));
  rig.Cli({"rollout", "create", tuned.campaigns(0).name(), "--approve", "--soak", "0", "--watch"});
  rig.Cli({"rollout", "rollback", "chat", "--to", "own", "--watch"});
  const int64_t lost_count = rig.swarm().lost_stream_count();
  rig.swarm().Drop(kSoakHostCount / 20);
  const auto real_trial_count = static_cast<int>(agent.Tune().size() + 1);
  CHECK(Eventually([&] { return rig.swarm().lost_stream_count() > lost_count; }));
  rig.AwaitSwarm();
  return campaign.trial_count() + tuned.campaigns(0).trial_count() + real_trial_count;
}

}  // namespace

bool Soak(StoreKind store, absl::Duration length) {
  Rig rig(store, kSoakHostCount);
  const RealAgent agent(rig);
  FigureTable table("anonymous MiB, descriptors, threads");
  const std::map<std::string, int> pids = {{"controller", rig.controller_pid()},
                                           {"agent", agent.pid()}};
  std::map<std::string, std::vector<Usage>> usages;
  const absl::Duration start = SteadyNow();
  int trial_count = 0;
  for (int part = 1; part <= kSoakPartCount; ++part) {
    const absl::Duration until = length * part / kSoakPartCount;
    do {
      trial_count += RunRound(rig, agent);
      absl::SleepFor(absl::Seconds(3));
    } while (SteadyNow() < start + until);
    absl::SleepFor(kDecayTime);
    const std::string column = ShowDuration(until);
    for (const auto& [name, pid] : pids) {
      const Usage& usage = usages[name].emplace_back(Usage::Of(pid));
      table.Set(name, column,
                absl::StrCat(Figure(usage.anonymous_mib), ", ", usage.descriptor_count, ", ",
                             usage.thread_count));
    }
    table.Set("trials so far", column, absl::StrCat(trial_count));
    table.Set("broken streams so far", column, absl::StrCat(rig.swarm().lost_stream_count()));
  }
  table.Print();
  // Caches and pools fill during the first two parts.
  return std::ranges::all_of(usages, [](const auto& entry) {
    const auto& [name, samples] = entry;
    const bool is_flat = samples.back().anonymous_mib <= 1.1 * samples[1].anonymous_mib &&
                         samples.back().descriptor_count <= samples[1].descriptor_count + 8;
    if (!is_flat) std::cerr << "The " << name << " has grown.\n";
    return is_flat;
  });
}

}  // namespace fleettune
