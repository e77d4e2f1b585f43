#include "agent/gpu/nvml_reader.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/strings/ascii.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "agent/gpu/throttle.h"
#include "agent/gpu/zero_pages.h"
#include "base/status.h"
#include "base/text.h"

// Declares each function under its own name, where the header would alias old names to new ones.
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include "nvml.h"

// Calls the library's function, with the signature that the header gives it.
#define NVML_CALL(function, ...) Call<decltype(function)>(#function __VA_OPT__(, ) __VA_ARGS__)

namespace fleettune {
namespace {

constexpr nvmlReturn_t kMissing = NVML_ERROR_FUNCTION_NOT_FOUND;
// Room for far more processes than fit in a GPU's memory.
constexpr unsigned kMaxProcesses = 1024;

// XIDs that a program causes by its own error or its own end. The GPU is sound.
constexpr std::array<uint64_t, 6> kApplicationXids = {13, 31, 43, 45, 68, 109};
// A failing GPU can raise events without end.
constexpr int kMostEventsPerCall = 256;

int WholeMib(uint64_t bytes) { return static_cast<int>(bytes >> 20); }

class NvmlReader : public GpuReader {
 public:
  explicit NvmlReader(void* library) : library_(library) {}

  ~NvmlReader() override {
    if (events_ != nullptr) NVML_CALL(nvmlEventSetFree, events_);
    if (started_) NVML_CALL(nvmlShutdown);
    dlclose(library_);
  }

  v1::Inventory ReadAll() override {
    v1::Inventory inventory;
    inventory.set_gpu_source("nvml");
    inventory.set_gpu_error(ValidUtf8(ReadHost(inventory).message()));
    return inventory;
  }

  absl::StatusOr<std::vector<v1::Gpu>> Sample(std::span<const std::string> uuids,
                                              CostlyReadings wanted) override {
    std::vector<v1::Gpu> gpus;
    for (const std::string& uuid : uuids) {
      ABSL_RETURN_IF_ERROR(Start());
      nvmlDevice_t device = nullptr;
      ABSL_RETURN_IF_ERROR(
          Check(NVML_CALL(nvmlDeviceGetHandleByUUID, uuid.c_str(), &device), "find " + uuid));
      ABSL_RETURN_IF_ERROR(ReadGpu(device, uuid, wanted, gpus.emplace_back()));
    }
    return gpus;
  }

  std::map<std::string, std::string> TakeFaults() override {
    std::map<std::string, std::string> faults;
    if (!Start().ok()) return faults;
    const absl::MutexLock lock(mutex_);
    if (events_ == nullptr && !Listen()) return faults;
    for (int count = 0; count < kMostEventsPerCall; ++count) {
      nvmlEventData_t event = {};
      if (NVML_CALL(nvmlEventSetWait_v2, events_, &event, 0U) != NVML_SUCCESS) break;
      const auto source = listened_.find(event.device);
      if (source == listened_.end() || std::ranges::count(kApplicationXids, event.eventData) > 0) {
        continue;
      }
      faults.try_emplace(source->second, absl::StrCat("the driver reported XID ", event.eventData));
    }
    return faults;
  }

  absl::Duration sample_period() const override { return absl::Milliseconds(100); }

 private:
  template <typename Function, typename... Arguments>
  nvmlReturn_t Call(const char* name, Arguments... arguments) const {
    auto* function = reinterpret_cast<Function*>(dlsym(library_, name));
    return function != nullptr ? function(arguments...) : kMissing;
  }

  absl::Status Check(nvmlReturn_t result, std::string_view action) const {
    if (result == NVML_SUCCESS) return absl::OkStatus();
    auto* describe =
        reinterpret_cast<decltype(nvmlErrorString)*>(dlsym(library_, "nvmlErrorString"));
    return absl::UnavailableError(absl::StrCat(
        "NVML cannot ", action, ": ", describe != nullptr ? describe(result) : "unknown error"));
  }

  absl::Status Start() {
    const absl::MutexLock lock(mutex_);
    if (started_) return absl::OkStatus();
    // Until the process's first start has ended, no reader calls NVML, so none writes to its data.
    // The thread that the start leaves behind is libcuda's.
    static absl::NoDestructor<absl::Mutex> starting;
    static bool has_ever_started = false;
    const absl::MutexLock alone(*starting);
    ABSL_RETURN_IF_ERROR(Check(NVML_CALL(nvmlInit_v2), "start"));
    if (!std::exchange(has_ever_started, true)) ReleaseZeroPages(library_);
    started_ = true;
    return absl::OkStatus();
  }

  // The UUIDs are read now, since a GPU that has fallen off the bus no longer gives its own.
  bool Listen() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    unsigned count = 0;
    if (NVML_CALL(nvmlDeviceGetCount_v2, &count) != NVML_SUCCESS ||
        NVML_CALL(nvmlEventSetCreate, &events_) != NVML_SUCCESS) {
      return false;
    }
    for (unsigned index = 0; index < count; ++index) {
      nvmlDevice_t device = nullptr;
      if (NVML_CALL(nvmlDeviceGetHandleByIndex_v2, index, &device) != NVML_SUCCESS) continue;
      const absl::StatusOr<std::string> uuid = ReadUuid(device);
      if (uuid.ok() && NVML_CALL(nvmlDeviceRegisterEvents, device, nvmlEventTypeXidCriticalError,
                                 events_) == NVML_SUCCESS) {
        listened_[device] = *uuid;
      }
    }
    return true;
  }

  // Goes on past a GPU that is lost, so that the others are still shown.
  absl::Status ReadHost(v1::Inventory& inventory) {
    ABSL_RETURN_IF_ERROR(Start());
    std::array<char, NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE> driver = {};
    NVML_CALL(nvmlSystemGetDriverVersion, driver.data(), driver.size());
    inventory.set_driver_version(ValidUtf8(driver.data()));
    if (int cuda = 0; NVML_CALL(nvmlSystemGetCudaDriverVersion, &cuda) == NVML_SUCCESS) {
      inventory.set_cuda_version(absl::StrCat(cuda / 1000, ".", cuda % 1000 / 10));
    }

    unsigned count = 0;
    ABSL_RETURN_IF_ERROR(Check(NVML_CALL(nvmlDeviceGetCount_v2, &count), "count the GPUs"));
    absl::Status status;
    for (unsigned index = 0; index < count; ++index) status.Update(AddGpu(index, inventory));
    std::ranges::stable_sort(*inventory.mutable_gpus(), {}, &v1::Gpu::pci_bus_id);
    return status;
  }

  absl::Status AddGpu(unsigned index, v1::Inventory& inventory) {
    nvmlDevice_t device = nullptr;
    const nvmlReturn_t found = NVML_CALL(nvmlDeviceGetHandleByIndex_v2, index, &device);
    // The count includes GPUs that our cgroup denies us. CUDA does not number those either.
    if (found == NVML_ERROR_NO_PERMISSION) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(Check(found, absl::StrCat("open GPU ", index)));
    ABSL_ASSIGN_OR_RETURN(const std::string uuid, ReadUuid(device));
    v1::Gpu gpu;
    ABSL_RETURN_IF_ERROR(ReadGpu(device, uuid, {.process_utilization = true}, gpu));
    ReadLimits(device, gpu);
    ReadMig(device, gpu);
    ReadMemoryErrors(device, *gpu.mutable_memory_errors());
    *inventory.add_gpus() = std::move(gpu);
    return absl::OkStatus();
  }

  absl::StatusOr<std::string> ReadUuid(nvmlDevice_t device) const {
    std::array<char, NVML_DEVICE_UUID_V2_BUFFER_SIZE> uuid = {};
    ABSL_RETURN_IF_ERROR(
        Check(NVML_CALL(nvmlDeviceGetUUID, device, uuid.data(), uuid.size()), "identify a GPU"));
    return ValidUtf8(uuid.data());
  }

  absl::Status ReadGpu(nvmlDevice_t device, const std::string& uuid, CostlyReadings wanted,
                       v1::Gpu& gpu) const {
    gpu.set_uuid(uuid);
    // Memory tells a lost GPU from one that merely lacks a reading.
    const nvmlReturn_t memory = ReadMemory(device, gpu);
    if (memory != NVML_ERROR_NOT_SUPPORTED && memory != NVML_ERROR_NO_PERMISSION) {
      ABSL_RETURN_IF_ERROR(Check(memory, "read the memory of " + uuid));
    }
    ReadIdentity(device, gpu);
    ReadActivity(device, gpu);
    ReadThrottles(device, gpu);
    const bool computing_known = AddProcesses(device, "Compute", gpu);
    AddProcesses(device, "Graphics", gpu);
    gpu.set_processes_known(computing_known);
    if (wanted.process_utilization && gpu.processes_size() > 0) ReadProcessUtilization(device, gpu);
    if (wanted.energy) ReadEnergy(device, gpu);
    return absl::OkStatus();
  }

  nvmlReturn_t ReadMemory(nvmlDevice_t device, v1::Gpu& gpu) const {
    const auto keep = [&](nvmlReturn_t result, const auto& memory) {
      if (result != NVML_SUCCESS) return result;
      gpu.set_memory_total_mib(WholeMib(memory.total));
      gpu.set_memory_free_mib(WholeMib(memory.free));
      gpu.set_memory_used_mib(WholeMib(memory.used));
      return result;
    };
    nvmlMemory_v2_t memory = {.version = nvmlMemory_v2};
    const nvmlReturn_t result = NVML_CALL(nvmlDeviceGetMemoryInfo_v2, device, &memory);
    if (result == kMissing) {
      nvmlMemory_t old = {};
      return keep(NVML_CALL(nvmlDeviceGetMemoryInfo, device, &old), old);
    }
    // The header leaves open whether `used` includes what the driver reserves. Ours does not.
    memory.used = memory.total - std::min(memory.total, memory.free + memory.reserved);
    return keep(result, memory);
  }

  void ReadIdentity(nvmlDevice_t device, v1::Gpu& gpu) const {
    std::array<char, NVML_DEVICE_NAME_V2_BUFFER_SIZE> name = {};
    NVML_CALL(nvmlDeviceGetName, device, name.data(), name.size());
    gpu.set_name(ValidUtf8(name.data()));
    nvmlPciInfo_t pci = {};
    NVML_CALL(nvmlDeviceGetPciInfo_v3, device, &pci);
    gpu.set_pci_bus_id(ValidUtf8(pci.busId));
    int major = 0;
    int minor = 0;
    if (NVML_CALL(nvmlDeviceGetCudaComputeCapability, device, &major, &minor) == NVML_SUCCESS) {
      gpu.set_compute_capability(absl::StrCat(major, ".", minor));
    }
  }

  // A reading that the function writes through its last argument.
  template <typename... Arguments>
  std::optional<int> Number(const char* name, Arguments... arguments) const {
    unsigned value = 0;
    if (Call<nvmlReturn_t(Arguments..., unsigned*)>(name, arguments..., &value) != NVML_SUCCESS) {
      return std::nullopt;
    }
    return static_cast<int>(value);
  }

  void ReadActivity(nvmlDevice_t device, v1::Gpu& gpu) const {
    nvmlUtilization_t rates = {};
    if (NVML_CALL(nvmlDeviceGetUtilizationRates, device, &rates) == NVML_SUCCESS) {
      gpu.set_utilization_percent(static_cast<int>(rates.gpu));
    }
    if (auto mhz = Number("nvmlDeviceGetClockInfo", device, NVML_CLOCK_SM)) {
      gpu.set_sm_clock_mhz(*mhz);
    }
    if (auto mhz = Number("nvmlDeviceGetClockInfo", device, NVML_CLOCK_MEM)) {
      gpu.set_memory_clock_mhz(*mhz);
    }
    if (auto milliwatts = Number("nvmlDeviceGetPowerUsage", device)) {
      gpu.set_power_watts(*milliwatts / 1000.0);
    }
    nvmlTemperature_t heat = {.version = nvmlTemperature_v1, .sensorType = NVML_TEMPERATURE_GPU};
    if (NVML_CALL(nvmlDeviceGetTemperatureV, device, &heat) == NVML_SUCCESS) {
      gpu.set_temperature_celsius(heat.temperature);
    } else if (auto celsius = Number("nvmlDeviceGetTemperature", device, NVML_TEMPERATURE_GPU)) {
      gpu.set_temperature_celsius(*celsius);
    }
  }

  void ReadEnergy(nvmlDevice_t device, v1::Gpu& gpu) const {
    unsigned long long millijoules = 0;  // NOLINT(google-runtime-int): NVML's own type.
    if (NVML_CALL(nvmlDeviceGetTotalEnergyConsumption, device, &millijoules) == NVML_SUCCESS) {
      gpu.set_energy_joules(static_cast<double>(millijoules) / 1000);
    }
  }

  void ReadThrottles(nvmlDevice_t device, v1::Gpu& gpu) const {
    unsigned long long bits = 0;  // NOLINT(google-runtime-int): NVML's own type.
    nvmlReturn_t result = NVML_CALL(nvmlDeviceGetCurrentClocksEventReasons, device, &bits);
    if (result == kMissing) {
      result = Call<decltype(nvmlDeviceGetCurrentClocksEventReasons)>(
          "nvmlDeviceGetCurrentClocksThrottleReasons", device, &bits);
    }
    if (result != NVML_SUCCESS) return;
    gpu.set_throttles_known(true);
    for (const ThrottleName& name : kThrottleNames) {
      if ((bits & name.nvml_bit) != 0) gpu.add_throttles(name.throttle);
    }
  }

  // It never changes, and takes the driver milliseconds.
  std::optional<int> MaxClockMhz(nvmlDevice_t device, const std::string& uuid) {
    absl::ReleasableMutexLock lock(mutex_);
    if (const auto known = max_clocks_mhz_.find(uuid); known != max_clocks_mhz_.end()) {
      return known->second;
    }
    lock.Release();
    const std::optional<int> mhz = Number("nvmlDeviceGetMaxClockInfo", device, NVML_CLOCK_SM);
    const absl::MutexLock again(mutex_);
    if (mhz) max_clocks_mhz_[uuid] = *mhz;
    return mhz;
  }

  void ReadLimits(nvmlDevice_t device, v1::Gpu& gpu) {
    if (auto mhz = MaxClockMhz(device, gpu.uuid())) gpu.set_max_sm_clock_mhz(*mhz);
    if (auto milliwatts = Number("nvmlDeviceGetEnforcedPowerLimit", device)) {
      gpu.set_power_limit_watts(*milliwatts / 1000.0);
    }
    v1::PcieLink& link = *gpu.mutable_link();
    if (auto n = Number("nvmlDeviceGetCurrPcieLinkGeneration", device)) link.set_generation(*n);
    if (auto n = Number("nvmlDeviceGetMaxPcieLinkGeneration", device)) link.set_max_generation(*n);
    if (auto n = Number("nvmlDeviceGetCurrPcieLinkWidth", device)) link.set_width(*n);
    if (auto n = Number("nvmlDeviceGetMaxPcieLinkWidth", device)) link.set_max_width(*n);
  }

  void ReadMemoryErrors(nvmlDevice_t device, v1::MemoryErrors& errors) const {
    const auto total = [&](nvmlMemoryErrorType_t type) -> std::optional<int> {
      unsigned long long count = 0;  // NOLINT(google-runtime-int): NVML's own type.
      if (NVML_CALL(nvmlDeviceGetTotalEccErrors, device, type, NVML_VOLATILE_ECC, &count) !=
          NVML_SUCCESS) {
        return std::nullopt;
      }
      return static_cast<int>(std::min<uint64_t>(count, INT32_MAX));
    };
    if (auto n = total(NVML_MEMORY_ERROR_TYPE_CORRECTED)) errors.set_corrected_count(*n);
    if (auto n = total(NVML_MEMORY_ERROR_TYPE_UNCORRECTED)) errors.set_uncorrected_count(*n);
    for (const auto cause : {NVML_PAGE_RETIREMENT_CAUSE_MULTIPLE_SINGLE_BIT_ECC_ERRORS,
                             NVML_PAGE_RETIREMENT_CAUSE_DOUBLE_BIT_ECC_ERROR}) {
      unsigned count = 0;
      const nvmlReturn_t result =
          NVML_CALL(nvmlDeviceGetRetiredPages, device, cause, &count, nullptr);
      if (result != NVML_SUCCESS && result != NVML_ERROR_INSUFFICIENT_SIZE) continue;
      errors.set_retired_page_count(errors.retired_page_count() + static_cast<int>(count));
    }
    // A card either retires pages or remaps rows.
    nvmlEnableState_t retiring = NVML_FEATURE_DISABLED;
    NVML_CALL(nvmlDeviceGetRetiredPagesPendingStatus, device, &retiring);
    unsigned rows = 0;
    unsigned remapping = 0;
    unsigned failed = 0;
    NVML_CALL(nvmlDeviceGetRemappedRows, device, &rows, &rows, &remapping, &failed);
    errors.set_repair_pending(retiring == NVML_FEATURE_ENABLED || remapping != 0);
    errors.set_repair_failed(failed != 0);
  }

  void ReadMig(nvmlDevice_t device, v1::Gpu& gpu) const {
    unsigned mode = NVML_DEVICE_MIG_DISABLE;
    unsigned pending = 0;
    NVML_CALL(nvmlDeviceGetMigMode, device, &mode, &pending);
    if (mode != NVML_DEVICE_MIG_ENABLE) return;
    gpu.set_mig_enabled(true);
    const int slot_count = Number("nvmlDeviceGetMaxMigDeviceCount", device).value_or(0);
    for (int slot = 0; slot < slot_count; ++slot) {
      nvmlDevice_t instance = nullptr;
      if (NVML_CALL(nvmlDeviceGetMigDeviceHandleByIndex, device, slot, &instance) != NVML_SUCCESS) {
        continue;
      }
      if (const auto uuid = ReadUuid(instance); uuid.ok()) gpu.add_mig_uuids(*uuid);
    }
  }

  // Adds the processes that hold this kind of context. False if the driver does not say.
  bool AddProcesses(nvmlDevice_t device, std::string_view kind, v1::Gpu& gpu) const {
    const std::string name = absl::StrCat("nvmlDeviceGet", kind, "RunningProcesses");
    nvmlReturn_t result = AddListed<nvmlProcessInfo_t>(device, name + "_v3", gpu);
    if (result == kMissing) result = AddListed<nvmlProcessInfo_v2_t>(device, name + "_v2", gpu);
    if (result == kMissing) result = AddListed<nvmlProcessInfo_v1_t>(device, name, gpu);
    return result == NVML_SUCCESS;
  }

  template <typename Info>
  nvmlReturn_t AddListed(nvmlDevice_t device, const std::string& function, v1::Gpu& gpu) const {
    std::vector<Info> infos(kMaxProcesses);
    unsigned count = kMaxProcesses;
    const nvmlReturn_t result = Call<nvmlReturn_t(nvmlDevice_t, unsigned*, Info*)>(
        function.c_str(), device, &count, infos.data());
    if (result != NVML_SUCCESS) return result;
    // A process with both kinds of context is in both lists. Within one list, an id that repeats
    // stands for several processes, as in a sandbox that gives them all the same one.
    const int earlier_count = gpu.processes_size();
    for (const Info& info : std::span(infos).first(std::min(count, kMaxProcesses))) {
      const int pid = static_cast<int>(info.pid);
      const auto earlier = gpu.processes().begin();
      if (std::ranges::count(earlier, earlier + earlier_count, pid, &v1::GpuProcess::pid) > 0) {
        continue;
      }
      v1::GpuProcess& process = *gpu.add_processes();
      process.set_pid(pid);
      process.set_name(ValidUtf8(
          absl::StripAsciiWhitespace(ReadFile(absl::StrCat("/proc/", pid, "/comm")).value_or(""))));
      if (info.usedGpuMemory != static_cast<uint64_t>(NVML_VALUE_NOT_AVAILABLE)) {
        process.set_memory_mib(WholeMib(info.usedGpuMemory));
      }
    }
    return result;
  }

  // The driver gives samples only of processes that ran kernels.
  void ReadProcessUtilization(nvmlDevice_t device, v1::Gpu& gpu) const {
    std::vector<nvmlProcessUtilizationSample_t> samples(kMaxProcesses);
    unsigned count = kMaxProcesses;
    const int64_t since = absl::ToUnixMicros(absl::Now() - absl::Seconds(1));
    if (NVML_CALL(nvmlDeviceGetProcessUtilization, device, samples.data(), &count, since) !=
        NVML_SUCCESS) {
      return;
    }
    std::map<unsigned, unsigned> percent_by_pid;
    for (const auto& sample : std::span(samples).first(std::min(count, kMaxProcesses))) {
      unsigned& percent = percent_by_pid[sample.pid];
      if (sample.smUtil <= 100) percent = std::max(percent, sample.smUtil);
    }
    for (v1::GpuProcess& process : *gpu.mutable_processes()) {
      process.set_utilization_percent(static_cast<int>(percent_by_pid[process.pid()]));
    }
  }

  void* const library_;
  absl::Mutex mutex_;
  bool started_ ABSL_GUARDED_BY(mutex_) = false;
  nvmlEventSet_t events_ ABSL_GUARDED_BY(mutex_) = nullptr;
  std::map<nvmlDevice_t, std::string> listened_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, int> max_clocks_mhz_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<GpuReader> OpenNvmlReader(const std::string& library) {
  // The library starts threads of its own, so its code must stay mapped.
  void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
  if (handle == nullptr) return nullptr;
  return std::make_unique<NvmlReader>(handle);
}

}  // namespace fleettune
