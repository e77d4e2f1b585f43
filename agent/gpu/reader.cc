#include "agent/gpu/reader.h"

#include <algorithm>
#include <functional>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "agent/gpu/nvml_reader.h"
#include "agent/gpu/smi_report.h"
#include "base/process.h"
#include "base/status.h"
#include "base/text.h"

namespace fleettune {
namespace {

// A GPU with a full accounting buffer takes 1.5 MiB.
constexpr size_t kMaxSavedBytes = size_t{32} << 20;
// Without persistence mode, nvidia-smi takes seconds to wake each GPU.
constexpr absl::Duration kSmiTimeout = absl::Seconds(60);

// A reader of whole reports.
class ReportReader : public GpuReader {
 public:
  // Gives a report that covers at least these UUIDs, or every GPU if there are none.
  using Fetch = std::function<absl::StatusOr<SmiReport>(std::span<const std::string> uuids)>;

  ReportReader(std::string_view source, Fetch fetch)
      : source_(ValidUtf8(source)), fetch_(std::move(fetch)) {}

  v1::Inventory ReadAll() override {
    absl::StatusOr<SmiReport> report = fetch_({});
    v1::Inventory inventory;
    if (report.ok()) {
      inventory = std::move(report->inventory);
    } else {
      inventory.set_gpu_error(ValidUtf8(report.status().message()));
    }
    inventory.set_gpu_source(source_);
    return inventory;
  }

  absl::StatusOr<std::vector<v1::Gpu>> Sample(std::span<const std::string> uuids,
                                              CostlyReadings /*wanted*/) override {
    if (uuids.empty()) return std::vector<v1::Gpu>();
    const absl::StatusOr<SmiReport> report = fetch_(uuids);
    if (!report.ok()) return absl::UnavailableError(report.status().message());
    return report->Select(uuids);
  }

  absl::Duration sample_period() const override { return absl::Milliseconds(500); }

 private:
  const std::string source_;
  const Fetch fetch_;
};

absl::StatusOr<std::string> RunSmi(const std::vector<std::string>& argv) {
  ABSL_ASSIGN_OR_RETURN(ProcessOutput output, RunProcess({.argv = argv}, kSmiTimeout));
  // Its middle may be gone, and whole GPUs with it.
  if (output.out.size() > 2 * OutputBuffer::kKeptBytes) {
    return absl::UnavailableError(
        "nvidia-smi printed more than the limit of 1 MiB; install NVML's library, or clear the "
        "accounting records with `nvidia-smi -caa`");
  }
  if (output.exit.ok()) return std::move(output.out);
  // It prints most of its errors to stdout.
  const std::string said = Utf8Head(output.err.empty() ? output.out : output.err, 300);
  return absl::UnavailableError(
      absl::StrCat("nvidia-smi ", output.exit.Describe(), ": ",
                   absl::StrReplaceAll(absl::StripAsciiWhitespace(said), {{"\n", " "}})));
}

absl::StatusOr<SmiReport> AskSmi(const std::string& program, std::span<const std::string> uuids) {
  std::vector<std::string> argv = {program, "-q", "-x"};
  const bool wants_instance =
      std::ranges::any_of(uuids, [](const std::string& uuid) { return uuid.starts_with("MIG-"); });
  // -i takes whole GPUs only.
  if (!uuids.empty() && !wants_instance) argv.insert(argv.end(), {"-i", absl::StrJoin(uuids, ",")});
  ABSL_ASSIGN_OR_RETURN(const std::string xml, RunSmi(argv));
  const bool has_instances = absl::StrContains(xml, "<mig_device>");
  absl::StatusOr<SmiReport> report =
      ParseSmiReport(xml, has_instances ? RunSmi({program, "-L"}).value_or("") : "");
  if (!report.ok()) return WithContext(report.status(), "cannot read what nvidia-smi printed");
  return report;
}

}  // namespace

std::unique_ptr<GpuReader> OpenGpuReader(const DriverPaths& paths) {
  if (std::unique_ptr<GpuReader> nvml = OpenNvmlReader(paths.nvml_library)) return nvml;
  if (const absl::StatusOr<fs::path> smi = FindProgram(paths.smi_program); smi.ok()) {
    return std::make_unique<ReportReader>("nvidia-smi", std::bind_front(AskSmi, smi->string()));
  }
  absl::StatusOr<SmiReport> nothing = SmiReport();
  if (std::error_code error; fs::exists(paths.control_device, error)) {
    nothing = absl::UnavailableError(absl::StrCat(
        paths.control_device.string(), " exists, but neither ", paths.nvml_library,
        " nor nvidia-smi does; in a container, add `utility` to NVIDIA_DRIVER_CAPABILITIES"));
  }
  return std::make_unique<ReportReader>("", [nothing](auto) { return nothing; });
}

absl::StatusOr<std::unique_ptr<GpuReader>> OpenSavedGpuReader(const fs::path& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string xml, ReadFile(path, kMaxSavedBytes));
  absl::StatusOr<SmiReport> report = ParseSmiReport(xml);
  if (!report.ok()) return WithContext(report.status(), path.string());
  return std::make_unique<ReportReader>(path.string(), [report](auto) { return report; });
}

}  // namespace fleettune
