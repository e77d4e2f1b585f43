// The real controller, with TLS and authentication, and a swarm of agents that have enrolled.
#pragma once

#include <climits>
#include <optional>

#include "bench/fleet/swarm.h"
#include "controller/store/store.h"
#include "services/client.h"
#include "tests/support/fleet.h"
#include "tests/support/postgres_server.h"

namespace fleettune {

enum class StoreKind : bool { kSqlite, kPostgres };
inline std::string NameOf(StoreKind store) {
  return store == StoreKind::kSqlite ? "SQLite" : "PostgreSQL";
}

class Rig {
 public:
  // Returns once every agent is connected.
  Rig(StoreKind store, int host_count);

  TestFleet& fleet() { return fleet_; }
  Swarm& swarm() { return *swarm_; }
  const Client& client() const { return *client_; }
  int host_count() const { return host_count_; }
  int controller_pid() const { return fleet_.controller().process().pid(); }
  const Credentials& operator_credentials() const { return operator_; }
  // Null with SQLite.
  PostgresServer* postgres() { return postgres_.get(); }

  // A connection of its own, as the operator.
  std::shared_ptr<grpc::Channel> NewChannel() const;
  // `kill -9`, and a new start. `meanwhile` gets the store. Returns once every agent is back.
  void Restart(const std::function<void(Store&)>& meanwhile = nullptr);
  void AwaitSwarm() const;

  // Starts tuning the next of so many models, on idle GPUs of one rack.
  v1::Campaign StartCampaign(const Client& client, int model_count = INT_MAX);
  // The stdout of a `fleettune` that must succeed. `milliseconds` gets its time from start to exit.
  std::string Cli(const Words& arguments, double* milliseconds = nullptr);
  // The body of one of the controller's HTTP paths. `seconds` gets the time of the request.
  std::string Fetch(const std::string& path, double* seconds = nullptr) const;

 private:
  std::vector<Credentials> EnrolAll() const;

  const int host_count_;
  std::unique_ptr<PostgresServer> postgres_;
  std::string database_url_;
  Words flags_;
  TestFleet fleet_;
  Credentials operator_;
  std::optional<Client> client_;
  std::optional<Swarm> swarm_;
  std::atomic<int> campaign_count_ = 0;
};

// Watches it to its end, which must be a verdict for every class.
v1::Campaign AwaitVerdicts(const Client& client, const v1::Campaign& campaign);

// A message from the text format of protobuf, in which $0 and so on stand for the values.
template <typename Request, typename... Values>
Request Text(std::string_view format, const Values&... values) {
  std::string text(format);
  int index = 0;
  ((text = absl::StrReplaceAll(text, {{absl::StrCat("$", index++), absl::StrCat(values)}})), ...);
  return Proto<Request>(text);
}

}  // namespace fleettune
