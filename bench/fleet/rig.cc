#include "bench/fleet/rig.h"

#include <csignal>

#include "bench/fleet/toy_agent.h"
#include "controller/store/postgres/postgres.h"
#include "controller/store/state_folder.h"
#include "fleettune/v1/trust_service.grpc.pb.h"
#include "services/link/call.h"

namespace fleettune {

Rig::Rig(StoreKind store, int host_count) : host_count_(host_count) {
  if (store == StoreKind::kPostgres) {
    postgres_ = std::make_unique<PostgresServer>(PostgresServer::Durability::kDisk);
    database_url_ = postgres_->NewDatabase();
    flags_ = {"--database", database_url_, "--database-password-file", postgres_->password_file()};
  }
  fleet_.StartSecureController(flags_);
  const Address address = Must(Address::Parse(fleet_.api()));
  operator_.token = Must(TokenText::Read(fleet_.controller_state() / "operator.token"));
  operator_.root = Must(FetchRoot(address, operator_.token->pin()));
  fleet_.folder().Write("ca.pem", operator_.root);
  fleet_.folder().Write("header", "Authorization: Bearer " + operator_.token->secret());
  client_.emplace(NewChannel());
  swarm_.emplace(address, EnrolAll());
  AwaitSwarm();
}

std::shared_ptr<grpc::Channel> Rig::NewChannel() const {
  return Must(Dial(Must(Address::Parse(fleet_.api())), operator_));
}

std::vector<Credentials> Rig::EnrolAll() const {
  v1::EnrolRequest request;
  request.set_join_token(
      Must(client_->Call(Text<v1::CreateTokenRequest>(
               "token { role: ROLE_AGENT remaining_host_count: $0 }", host_count_)))
          .secret());
  const auto channel = NewChannel();
  std::vector<Credentials> all;
  for (int number = 0; number < host_count_; ++number) {
    const std::string key = NewKey();
    request.set_host_id(ToyHostName(number));
    request.set_certificate_request(Must(MakeCertificateRequest(key)));
    const auto certificate = Must(Unary(channel, &v1::EnrolmentService::Stub::Enrol, request));
    all.push_back({.root = operator_.root, .identity = TlsIdentity{certificate.pem(), key}});
  }
  return all;
}

void Rig::AwaitSwarm() const {
  CHECK(Eventually([&] { return swarm_->connected_count() == host_count_; }, absl::Minutes(5)))
      << swarm_->connected_count() << " agents are connected";
}

void Rig::Restart(const std::function<void(Store&)>& meanwhile) {
  const int64_t lost_count = swarm_->lost_stream_count();
  kill(controller_pid(), SIGKILL);
  fleet_.controller().AwaitExit();
  if (meanwhile) {
    meanwhile(*Must(
        Store::Open(Must(postgres_ ? PostgresConnector(database_url_, postgres_->password_file())
                                   : OpenStateFolder(fleet_.controller_state())))));
  }
  fleet_.StartController(flags_);
  client_.emplace(NewChannel());
  CHECK(Eventually([&] { return swarm_->lost_stream_count() >= lost_count + host_count_; }));
  AwaitSwarm();
}

v1::Campaign Rig::StartCampaign(const Client& client, int model_count) {
  const int number = campaign_count_++;
  return Must(client.Call(Text<v1::CreateCampaignRequest>(
      R"(campaign { labels { key: "team" value: "team-$2" }
                    spec { subject { preset { key: "MODEL" value: "toy-$3.gguf" } }
                           host_selector: "rack=$1" seed: $0 } })",
      number, number % (host_count_ / kHostsOfARack), number % 7, number % model_count)));
}

// The shell times it, so that the keeper's start is not counted.
std::string Rig::Cli(const Words& arguments, double* milliseconds) {
  ProcessSpec spec = {
      .argv = {"bash", "-c",
               R"(cd "$0"; start=$EPOCHREALTIME; "$@" >stdout || exit; echo $start $EPOCHREALTIME)",
               fleet_.folder().path(), fs::path(FLEETTUNE_BINARY_DIR) / "bin/fleettune"},
      .env = fleet_.env()};
  spec.argv.insert(spec.argv.end(), arguments.begin(), arguments.end());
  spec.env["LC_NUMERIC"] = "C";
  const ProcessOutput output = Must(RunProcess(spec, absl::Minutes(10)));
  std::string out = Must(ReadFile(fleet_.folder() / "stdout", size_t{1} << 30));
  CHECK(output.exit.ok()) << absl::StrJoin(arguments, " ") << ": " << out << output.err;
  const std::pair<std::string, std::string> times = absl::StrSplit(output.out, ' ');
  if (milliseconds != nullptr)
    *milliseconds = 1000 * (std::stod(times.second) - std::stod(times.first));
  return out;
}

std::string Rig::Fetch(const std::string& path, double* seconds) const {
  const std::string port = fleet_.http().substr(fleet_.http().rfind(':'));
  const fs::path body = fleet_.folder() / "body";
  const ProcessOutput output = Must(RunProcess(
      {.argv = {"curl", "--silent", "--show-error", "--fail", "--noproxy", "*", "--cacert",
                fleet_.folder() / "ca.pem", "--header", "@" + (fleet_.folder() / "header").string(),
                "--output", body, "--write-out", "%{time_total}",
                absl::StrCat("https://localhost", port, path)}},
      absl::Minutes(2)));
  CHECK(output.exit.ok()) << path << ": " << output.err;
  if (seconds != nullptr) *seconds = std::stod(output.out);
  return Must(ReadFile(body, size_t{1} << 30));
}

v1::Campaign AwaitVerdicts(const Client& client, const v1::Campaign& campaign) {
  v1::Campaign last;
  CHECK_OK(client.Watch(
      Text<v1::WatchCampaignRequest>("name: '$0'", campaign.name()), {},
      [&](const auto& update) { last = update.campaign(); }, [] {}));
  CHECK(last.state() == v1::Campaign::STATE_FINISHED && !last.scopes().empty()) << last;
  for (const v1::Scope& scope : last.scopes()) {
    CHECK(scope.result().verdict() != v1::Result::VERDICT_FAILED) << scope.result().reason();
  }
  return last;
}

}  // namespace fleettune
