// A stand-in for libnvidia-ml.so.1. At each call it reads the file that FAKE_NVML_HOST names, which
// holds what `fleettune gpus --json` prints. A reading that is absent is not supported,
// `gpu_error` fails every call, and an old `driver_version` lacks the newer functions. A GPU
// named "lost" has fallen off the bus, and one named "denied" is outside our cgroup. Each line of
// the file with ".xids" appended to that name, such as "0 79", raises an XID on the GPU of an
// index.
#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <mutex>
#include <set>
#include <sstream>
#include <string>

#include "nlohmann/json.hpp"

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include "nvml.h"

// NVML's own names and types.
// NOLINTBEGIN(readability-*,google-runtime-int,performance-no-int-to-ptr)
namespace {

using Json = nlohmann::json;

constexpr unsigned kMigSlots = 7;
constexpr unsigned long long kMib = 1 << 20;

// Null where the driver is broken.
const Json& Host() {
  thread_local std::string last_text;
  thread_local Json host;
  const char* path = std::getenv("FAKE_NVML_HOST");
  std::ostringstream text;
  text << std::ifstream(path != nullptr ? path : "").rdbuf();
  if (text.str() != last_text) {
    last_text = text.str();
    host = Json::parse(last_text, nullptr, false);
    if (!host.is_object() || !host.value("gpu_error", "").empty()) host = nullptr;
  }
  return host;
}

// A handle holds a GPU's index, and one more than the slot of a MIG instance.
nvmlDevice_t Handle(uintptr_t index, uintptr_t instance = 0) {
  return reinterpret_cast<nvmlDevice_t>(index << 8 | instance << 4 | 1);
}
uintptr_t IndexOf(nvmlDevice_t device) { return reinterpret_cast<uintptr_t>(device) >> 8; }
uintptr_t InstanceOf(nvmlDevice_t device) { return reinterpret_cast<uintptr_t>(device) >> 4 & 15; }

// Answers from the host, for a function that drivers have had since `since_driver`.
template <typename Answer>
nvmlReturn_t FromHost(Answer answer, int since_driver = 0) {
  const Json& host = Host();
  if (host.is_null()) return NVML_ERROR_LIB_RM_VERSION_MISMATCH;
  const std::string driver = host.value("driver_version", "");
  if (!driver.empty() && std::stoi(driver) < since_driver) return NVML_ERROR_FUNCTION_NOT_FOUND;
  try {
    return answer(host);
  } catch (const Json::out_of_range&) {
    return NVML_ERROR_NOT_SUPPORTED;
  }
}

template <typename Answer>
nvmlReturn_t FromGpu(nvmlDevice_t device, Answer answer, int since_driver = 0) {
  return FromHost(
      [&](const Json& host) {
        const Json& gpu = host.at("gpus").at(IndexOf(device));
        if (gpu.value("name", "") == "lost") return NVML_ERROR_GPU_IS_LOST;
        if (gpu.value("name", "") == "denied") return NVML_ERROR_NO_PERMISSION;
        return answer(gpu);
      },
      since_driver);
}

template <typename Value>
nvmlReturn_t Give(Value* out, auto value) {
  *out = static_cast<Value>(value);
  return NVML_SUCCESS;
}

nvmlReturn_t GiveText(char* out, unsigned length, const std::string& text) {
  const int size = std::snprintf(out, length, "%s", text.c_str());
  return size < static_cast<int>(length) ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

template <typename Value>
nvmlReturn_t GiveNumber(nvmlDevice_t device, const char* pointer, Value* out, double scale = 1,
                        int since_driver = 0) {
  return FromGpu(
      device,
      [&](const Json& gpu) {
        return Give(out, std::lround(gpu.at(Json::json_pointer(pointer)).get<double>() * scale));
      },
      since_driver);
}

// Gives the two numbers of "7.5".
nvmlReturn_t GiveVersion(const std::string& text, int* major, int* minor) {
  char dot = 0;
  return std::istringstream(text) >> *major >> dot >> *minor ? NVML_SUCCESS
                                                             : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t GiveThrottles(nvmlDevice_t device, unsigned long long* bits, int since_driver) {
  static const std::map<std::string, unsigned long long> kBits = {
      {"THROTTLE_IDLE", nvmlClocksEventReasonGpuIdle},
      {"THROTTLE_APPLICATION_CLOCKS", nvmlClocksEventReasonApplicationsClocksSetting},
      {"THROTTLE_POWER_CAP", nvmlClocksEventReasonSwPowerCap},
      {"THROTTLE_HARDWARE_SLOWDOWN", nvmlClocksThrottleReasonHwSlowdown},
      {"THROTTLE_SYNC_BOOST", nvmlClocksEventReasonSyncBoost},
      {"THROTTLE_SOFTWARE_THERMAL", nvmlClocksEventReasonSwThermalSlowdown},
      {"THROTTLE_HARDWARE_THERMAL", nvmlClocksThrottleReasonHwThermalSlowdown},
      {"THROTTLE_POWER_BRAKE", nvmlClocksThrottleReasonHwPowerBrakeSlowdown},
      {"THROTTLE_DISPLAY_CLOCKS", nvmlClocksEventReasonDisplayClockSetting}};
  const auto answer = [&](const Json& gpu) {
    if (!gpu.value("throttles_known", false)) return NVML_ERROR_NOT_SUPPORTED;
    *bits = 0;
    for (const Json& name : gpu.value("throttles", Json::array())) *bits |= kBits.at(name);
    return NVML_SUCCESS;
  };
  return FromGpu(device, answer, since_driver);
}

template <typename Memory>
nvmlReturn_t GiveMemory(const Json& gpu, Memory* memory) {
  memory->total = gpu.at("memory_total_mib").get<unsigned>() * kMib;
  memory->free = gpu.at("memory_free_mib").get<unsigned>() * kMib;
  return Give(&memory->used, gpu.at("memory_used_mib").get<unsigned>() * kMib);
}

template <typename Info>
nvmlReturn_t GiveProcesses(nvmlDevice_t device, unsigned* count, Info* infos, int since_driver) {
  const auto answer = [&](const Json& gpu) {
    if (!gpu.value("processes_known", false)) return NVML_ERROR_NOT_SUPPORTED;
    const Json processes = gpu.value("processes", Json::array());
    if (std::exchange(*count, processes.size()) < processes.size()) {
      return NVML_ERROR_INSUFFICIENT_SIZE;
    }
    for (const Json& process : processes) {
      *infos++ = {.pid = process.at("pid"),
                  .usedGpuMemory = process.contains("memory_mib")
                                       ? process.at("memory_mib").get<unsigned>() * kMib
                                       : ~0ULL};
    }
    return NVML_SUCCESS;
  };
  return FromGpu(device, answer, since_driver);
}

}  // namespace

const char* nvmlErrorString(nvmlReturn_t result) {
  if (result == NVML_ERROR_LIB_RM_VERSION_MISMATCH) return "Driver/library version mismatch";
  if (result == NVML_ERROR_GPU_IS_LOST) return "GPU is lost";
  return result == NVML_ERROR_NOT_FOUND ? "Not Found" : "Unknown Error";
}

// Like the real library, it clears large tables when it starts, and then uses a little of them.
std::array<char, 13 * kMib> fake_nvml_tables;

nvmlReturn_t nvmlInit_v2() {
  static std::once_flag once;
  std::call_once(once, [] {
    fake_nvml_tables.fill(0);
    fake_nvml_tables[fake_nvml_tables.size() / 2] = 1;
  });
  return FromHost([](const Json&) { return NVML_SUCCESS; });
}

nvmlReturn_t nvmlShutdown() { return NVML_SUCCESS; }

nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned length) {
  return FromHost(
      [&](const Json& host) { return GiveText(version, length, host.at("driver_version")); });
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion(int* version) {
  return FromHost([&](const Json& host) {
    int major = 0;
    int minor = 0;
    const nvmlReturn_t result = GiveVersion(host.at("cuda_version"), &major, &minor);
    *version = major * 1000 + minor * 10;
    return result;
  });
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  return FromHost([&](const Json& host) { return Give(count, host.at("gpus").size()); });
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  return FromGpu(Handle(index), [&](const Json&) { return Give(device, Handle(index)); });
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  return FromHost([&](const Json& host) {
    for (size_t index = 0; index < host.at("gpus").size(); ++index) {
      if (host.at("gpus").at(index).at("uuid") == uuid) return Give(device, Handle(index));
    }
    return NVML_ERROR_NOT_FOUND;
  });
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  return FromGpu(device, [&](const Json& gpu) {
    const uintptr_t instance = InstanceOf(device);
    return GiveText(uuid, length,
                    instance > 0 ? gpu.at("mig_uuids").at(instance - 1) : gpu.at("uuid"));
  });
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned length) {
  return FromGpu(device, [&](const Json& gpu) { return GiveText(name, length, gpu.at("name")); });
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  return FromGpu(device, [&](const Json& gpu) {
    return GiveText(pci->busId, sizeof pci->busId, gpu.at("pci_bus_id"));
  });
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int* major, int* minor) {
  return FromGpu(device, [&](const Json& gpu) {
    return GiveVersion(gpu.at("compute_capability"), major, minor);
  });
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  return FromGpu(device, [&](const Json& gpu) { return GiveMemory(gpu, memory); });
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  const auto answer = [&](const Json& gpu) {
    GiveMemory(gpu, memory);
    return Give(&memory->reserved, memory->total - memory->free - memory->used);
  };
  return FromGpu(device, answer, 510);
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* rates) {
  return GiveNumber(device, "/utilization_percent", &rates->gpu);
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned* mhz) {
  return GiveNumber(device, type == NVML_CLOCK_MEM ? "/memory_clock_mhz" : "/sm_clock_mhz", mhz);
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t, unsigned* mhz) {
  return GiveNumber(device, "/max_sm_clock_mhz", mhz);
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* milliwatts) {
  return GiveNumber(device, "/power_watts", milliwatts, 1000);
}

// NOLINTNEXTLINE(google-runtime-int): NVML's own type.
nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long* energy) {
  return GiveNumber(device, "/energy_joules", energy, 1000);
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned* milliwatts) {
  return GiveNumber(device, "/power_limit_watts", milliwatts, 1000);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t,
                                      unsigned* celsius) {
  return GiveNumber(device, "/temperature_celsius", celsius);
}

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t* heat) {
  if (heat->version != nvmlTemperature_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  return GiveNumber(device, "/temperature_celsius", &heat->temperature, 1, 565);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device,
                                                       unsigned long long* bits) {
  return GiveThrottles(device, bits, 0);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long* bits) {
  return GiveThrottles(device, bits, 535);
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t device, unsigned* generation) {
  return GiveNumber(device, "/link/generation", generation);
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkGeneration(nvmlDevice_t device, unsigned* generation) {
  return GiveNumber(device, "/link/max_generation", generation);
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned* width) {
  return GiveNumber(device, "/link/width", width);
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_t device, unsigned* width) {
  return GiveNumber(device, "/link/max_width", width);
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t, unsigned long long* count) {
  return GiveNumber(device,
                    type == NVML_MEMORY_ERROR_TYPE_CORRECTED ? "/memory_errors/corrected_count"
                                                             : "/memory_errors/uncorrected_count",
                    count);
}

nvmlReturn_t nvmlDeviceGetRetiredPages(nvmlDevice_t device, nvmlPageRetirementCause_t cause,
                                       unsigned* count, unsigned long long*) {
  const nvmlReturn_t result = GiveNumber(device, "/memory_errors/retired_page_count", count,
                                         cause == NVML_PAGE_RETIREMENT_CAUSE_DOUBLE_BIT_ECC_ERROR);
  return result == NVML_SUCCESS && *count > 0 ? NVML_ERROR_INSUFFICIENT_SIZE : result;
}

nvmlReturn_t nvmlDeviceGetRetiredPagesPendingStatus(nvmlDevice_t device,
                                                    nvmlEnableState_t* pending) {
  return FromGpu(device, [&](const Json& gpu) {
    return Give(pending, gpu.at("memory_errors").value("repair_pending", false));
  });
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* mode, unsigned*) {
  return FromGpu(device,
                 [&](const Json& gpu) { return Give(mode, gpu.value("mig_enabled", false)); });
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t, unsigned* count) {
  return Give(count, kMigSlots);
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned slot,
                                                 nvmlDevice_t* instance) {
  return FromGpu(device, [&](const Json& gpu) {
    if (slot >= gpu.at("mig_uuids").size()) return NVML_ERROR_NOT_FOUND;
    return Give(instance, Handle(IndexOf(device), slot + 1));
  });
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned* count,
                                                  nvmlProcessInfo_v1_t* infos) {
  return GiveProcesses(device, count, infos, 0);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v2(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_v2_t* infos) {
  return GiveProcesses(device, count, infos, 460);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_t* infos) {
  return GiveProcesses(device, count, infos, 510);
}

// Every process holds both kinds of context.
nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                      nvmlProcessInfo_t* infos) {
  return GiveProcesses(device, count, infos, 510);
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device,
                                             nvmlProcessUtilizationSample_t* samples,
                                             unsigned* count, unsigned long long since) {
  return FromGpu(device, [&](const Json& gpu) {
    const unsigned room = std::exchange(*count, 0);
    for (const Json& process : gpu.at("processes")) {
      const unsigned percent = process.value("utilization_percent", 0);
      if (percent == 0) continue;
      if (*count == room) return NVML_ERROR_INSUFFICIENT_SIZE;
      samples[(*count)++] = {.pid = process.at("pid"), .timeStamp = since + 1, .smUtil = percent};
    }
    return *count > 0 ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
  });
}

struct nvmlEventSet_st {
  std::ifstream xids;
  std::set<uintptr_t> indexes;
};

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* set) {
  return FromHost([&](const Json&) {
    *set = new nvmlEventSet_st{
        .xids{std::string(std::getenv("FAKE_NVML_HOST")) + ".xids", std::ios::ate}};
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
  delete set;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t set) {
  if ((types & nvmlEventTypeXidCriticalError) != 0) set->indexes.insert(IndexOf(device));
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t* event, unsigned) {
  set->xids.clear();
  for (uintptr_t index = 0, xid = 0; set->xids >> index >> xid;) {
    if (!set->indexes.contains(index)) continue;
    *event = {
        .device = Handle(index), .eventType = nvmlEventTypeXidCriticalError, .eventData = xid};
    return NVML_SUCCESS;
  }
  return NVML_ERROR_TIMEOUT;
}
// NOLINTEND(readability-*,google-runtime-int,performance-no-int-to-ptr)
