// Readings of a host's NVIDIA GPUs, whatever they come from.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/file.h"
#include "fleettune/v1/inventory.pb.h"

namespace fleettune {

// Each of these takes NVML several times as long as all the rest of a sample.
struct CostlyReadings {
  bool energy = false;
  bool process_utilization = false;
};

// Thread-safe. It only reads: no call changes a GPU's settings.
class GpuReader {
 public:
  virtual ~GpuReader() = default;

  // An inventory with `gpus`, `gpu_source`, `gpu_error` and the driver's versions. A host without
  // a driver has no GPUs and no error; one whose driver does not answer has an error. It has no
  // energy counters.
  virtual v1::Inventory ReadAll() = 0;

  // The given GPUs or MIG instances, in the order given, or UNAVAILABLE if one cannot be read.
  // Cheap enough to repeat, so the link, the limits and the MIG layout may be left out.
  virtual absl::StatusOr<std::vector<v1::Gpu>> Sample(std::span<const std::string> uuids,
                                                      CostlyReadings wanted) = 0;

  // The hardware faults since the last call, by the GPU's UUID. The first call begins to listen.
  // Only NVML tells of them.
  virtual std::map<std::string, std::string> TakeFaults() { return {}; }

  // The least time to leave between samples.
  virtual absl::Duration sample_period() const = 0;
};

// Where the parts of NVIDIA's driver are looked for.
struct DriverPaths {
  std::string nvml_library = "libnvidia-ml.so.1";
  std::string smi_program = "nvidia-smi";
  fs::path control_device = "/dev/nvidiactl";
};

// This host's GPUs: through NVML, or else through nvidia-smi.
std::unique_ptr<GpuReader> OpenGpuReader(const DriverPaths& paths = {});

// The GPUs in a file that holds the output of `nvidia-smi -q -x`. Any other file is bad input.
absl::StatusOr<std::unique_ptr<GpuReader>> OpenSavedGpuReader(const fs::path& path);

}  // namespace fleettune
