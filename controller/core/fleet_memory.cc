#include "controller/core/fleet_memory.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/hash.h"
#include "base/time.h"

namespace fleettune {
namespace {

constexpr int kMostRecollections = 3;
constexpr absl::Duration kMemorySpan = absl::Hours(24 * 180);

absl::Time ExpiryOf(const std::vector<v1::Scope>& scopes) {
  return FromProto(scopes.front().recollection().keep_time()) + kMemorySpan;
}

}  // namespace

void FleetMemory::Restore(std::vector<v1::Scope> scopes) {
  for (v1::Scope& scope : scopes) scopes_[scope.preflight().model_id()].emplace_back().Swap(&scope);
  for (const auto& [model, kept] : scopes_) expiries_.emplace(ExpiryOf(kept), model);
}

void FleetMemory::Remember(const v1::Scope& scope) {
  const std::string& model = scope.preflight().model_id();
  if (model.empty() || scope.recollection().samples_size() < 2) return;
  std::vector<v1::Scope>& kept = scopes_[model];
  std::erase_if(kept, [&](const v1::Scope& earlier) { return earlier.id() == scope.id(); });
  v1::Scope& brief = *kept.emplace(kept.begin());
  brief.set_id(scope.id());
  brief.mutable_preflight()->set_model_id(model);
  *brief.mutable_recollection() = scope.recollection();
  // One more than a scope gets, since its own is left out.
  kept.resize(std::min<size_t>(kept.size(), kMostRecollections + 1));
  changed_models_.insert(model);
}

void FleetMemory::Remind(v1::Scope& scope, bool is_retuned) const {
  auto& recollections = *scope.mutable_preflight()->mutable_recollections();
  recollections.Clear();
  const auto kept = scopes_.find(scope.preflight().model_id());
  if (kept == scopes_.end()) return;
  for (const v1::Scope& earlier : kept->second) {
    if (earlier.id() == scope.id() && !is_retuned) continue;
    if (recollections.size() == kMostRecollections) break;
    *recollections.Add() = earlier.recollection();
  }
}

void FleetMemory::TakeChanges(absl::Time now, Records& records) {
  for (const std::string& model : std::exchange(changed_models_, {})) {
    std::vector<v1::Scope>& kept = scopes_.at(model);
    *kept.front().mutable_recollection()->mutable_keep_time() = ToProto(now);
    const std::string folder = Fingerprint().Add(model).Hex();
    for (int place = 0; const v1::Scope& scope : kept) {
      records.documents.Put(absl::StrCat(folder, "/", place++), scope, ExpiryOf(kept));
    }
    expiries_.emplace(ExpiryOf(kept), model);
  }
  while (!expiries_.empty() && expiries_.begin()->first <= now) {
    const auto kept = scopes_.find(expiries_.extract(expiries_.begin()).value().second);
    if (kept != scopes_.end() && ExpiryOf(kept->second) <= now) scopes_.erase(kept);
  }
}

}  // namespace fleettune
