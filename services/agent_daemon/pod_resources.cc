#include "services/agent_daemon/pod_resources.h"

#include <algorithm>
#include <future>
#include <map>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "base/log.h"
#include "base/status.h"
#include "base/text.h"
#include "base/wait.h"
#include "google/protobuf/empty.pb.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/impl/proto_utils.h"

namespace fleettune {
namespace {

// The API has no watch. A pod's server takes longer than this to start and reach its GPU.
constexpr absl::Duration kKubeletPeriod = absl::Seconds(1);
constexpr absl::Duration kKubeletTimeout = absl::Seconds(2);

std::shared_ptr<grpc::Channel> DialKubelet(const fs::path& socket) {
  grpc::ChannelArguments arguments;
  // A kubelet that restarts is back within seconds.
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  return grpc::CreateCustomChannel("unix:" + socket.string(), grpc::InsecureChannelCredentials(),
                                   arguments);
}

class PodAwareReader final : public GpuReader {
 public:
  PodAwareReader(std::unique_ptr<GpuReader> gpus, const fs::path& socket)
      : gpus_(std::move(gpus)), kubelet_(DialKubelet(socket)) {
    Poll();
    poller_ = std::jthread([this](const std::stop_token& stop) {
      while (SleepUnlessStopped(kKubeletPeriod, stop)) Poll();
    });
  }

  v1::Inventory ReadAll() override {
    v1::Inventory inventory = gpus_->ReadAll();
    const absl::MutexLock lock(mutex_);
    for (v1::Gpu& gpu : *inventory.mutable_gpus()) NotePods(listed_, gpu);
    return inventory;
  }

  absl::StatusOr<std::vector<v1::Gpu>> Sample(std::span<const std::string> uuids,
                                              CostlyReadings wanted) override {
    ABSL_ASSIGN_OR_RETURN(std::vector<v1::Gpu> gpus, gpus_->Sample(uuids, wanted));
    const absl::MutexLock lock(mutex_);
    for (v1::Gpu& gpu : gpus) NotePods(listed_, gpu);
    return gpus;
  }

  std::map<std::string, std::string> TakeFaults() override { return gpus_->TakeFaults(); }
  absl::Duration sample_period() const override { return gpus_->sample_period(); }

 private:
  absl::StatusOr<v1::KubeletPods> List() {
    grpc::ClientContext context;
    context.set_deadline(absl::ToChronoTime(absl::Now() + kKubeletTimeout));
    const google::protobuf::Empty request;
    v1::KubeletPods listed;
    const auto ended = std::make_shared<std::promise<grpc::Status>>();
    kubelet_.UnaryCall(&context, "/v1.PodResourcesLister/List", {}, &request, &listed,
                       [ended](const grpc::Status& status) { ended->set_value(status); });
    const grpc::Status status = ended->get_future().get();
    if (status.ok()) return listed;
    return absl::UnavailableError("the kubelet does not answer: " +
                                  Utf8Head(status.error_message(), 200));
  }

  void Poll() {
    absl::StatusOr<v1::KubeletPods> listed = List();
    const absl::MutexLock lock(mutex_);
    if (!listed.ok() && listed_.ok()) {
      Log(LogLevel::kWarning, "cannot tell which GPUs belong to pods",
          {{"error", listed.status().message()}});
    }
    if (listed.ok() && !listed_.ok()) Log(LogLevel::kInfo, "the kubelet answers again");
    listed_ = std::move(listed);
  }

  const std::unique_ptr<GpuReader> gpus_;
  grpc::TemplatedGenericStub<google::protobuf::Empty, v1::KubeletPods> kubelet_;
  absl::Mutex mutex_;
  absl::StatusOr<v1::KubeletPods> listed_ ABSL_GUARDED_BY(mutex_) = v1::KubeletPods();
  std::jthread poller_;
};

// An id is a UUID, with "::N" after it where the GPU is shared.
bool NamesGpu(std::string_view id, const v1::Gpu& gpu) {
  const auto is_in_id = [&](const std::string& uuid) { return absl::StrContains(id, uuid); };
  return is_in_id(gpu.uuid()) || std::ranges::any_of(gpu.mig_uuids(), is_in_id);
}

void NoteContainer(const std::string& pod, const v1::KubeletPods::Container& container,
                   v1::Gpu& gpu) {
  for (const v1::KubeletPods::Devices& devices : container.devices()) {
    for (const std::string& id : devices.device_ids()) {
      if (NamesGpu(id, gpu)) {
        if (std::ranges::count(gpu.pods(), pod) == 0) gpu.add_pods(pod);
      } else if (!id.starts_with("GPU-") && !id.starts_with("MIG-") &&
                 (absl::StrContainsIgnoreCase(devices.resource_name(), "gpu") ||
                  devices.resource_name().starts_with("nvidia.com/mig"))) {
        gpu.set_pods_error(absl::StrCat("the pod ", pod, " holds the ", devices.resource_name(),
                                        " '", id, "', which is no UUID"));
      }
    }
  }
  for (const v1::KubeletPods::Claim& claim : container.claims()) {
    for (const v1::KubeletPods::ClaimedDevice& device : claim.devices()) {
      if (!device.driver_name().empty() && device.driver_name() != "gpu.nvidia.com") continue;
      gpu.set_pods_error(
          absl::StrCat("the pod ", pod, " holds a device by a ResourceClaim, which names no UUID"));
    }
  }
}

}  // namespace

void NotePods(const absl::StatusOr<v1::KubeletPods>& listed, v1::Gpu& gpu) {
  if (!listed.ok()) return gpu.set_pods_error(listed.status().message());
  for (const v1::KubeletPods::Pod& pod : listed->pods()) {
    const std::string name = absl::StrCat(pod.namespace_name(), "/", pod.name());
    for (const auto& container : pod.containers()) NoteContainer(name, container, gpu);
  }
}

std::unique_ptr<GpuReader> WithPods(std::unique_ptr<GpuReader> gpus, const fs::path& socket) {
  return std::make_unique<PodAwareReader>(std::move(gpus), socket);
}

}  // namespace fleettune
