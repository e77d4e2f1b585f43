// What finished scopes measured, kept by model to seed the searches of new scopes.
#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "controller/store/records.h"

namespace fleettune {

class FleetMemory {
 public:
  // Takes back what Records::remembered_scopes held at the start.
  void Restore(std::vector<v1::Scope> scopes);

  // Keeps a finished scope's recollection, in place of an earlier one of the same scope.
  void Remember(const v1::Scope& scope);

  // Gives a new scope the latest recollections of other scopes of its model. One that is tuned
  // again gets its own too.
  void Remind(v1::Scope& scope, bool is_retuned = false) const;

  // Also forgets the models that have not been tuned for long, as the store does.
  void TakeChanges(absl::Time now, Records& records);

 private:
  // By model, newest first. Each holds only its id, its model's id and its recollection.
  std::map<std::string, std::vector<v1::Scope>> scopes_;
  std::set<std::string> changed_models_;
  // When a model may be due to be forgotten.
  std::set<std::pair<absl::Time, std::string>> expiries_;
};

}  // namespace fleettune
