#include "agent/gpu/reader.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include "absl/strings/str_replace.h"
#include "agent/gpu/smi_report.h"
#include "tests/support/fake_gpus.h"

namespace fleettune {
namespace {

// One host, as each source tells of it: a busy T4, and before it on the bus a card that says
// little.
constexpr std::string_view kHostXml = R"(<?xml version="1.0" ?>
<nvidia_smi_log><driver_version>580.65.06</driver_version><cuda_version>13.0</cuda_version>
<gpu id="00000000:3B:00.0">
  <product_name>Tesla T4</product_name><uuid>GPU-b</uuid>
  <pci><pci_gpu_link_info>
    <pcie_gen><max_link_gen>3</max_link_gen><current_link_gen>2</current_link_gen></pcie_gen>
    <link_widths><max_link_width>16x</max_link_width><current_link_width>8x</current_link_width></link_widths>
  </pci_gpu_link_info></pci>
  <clocks_event_reasons>
    <clocks_event_reason_gpu_idle>Not Active</clocks_event_reason_gpu_idle>
    <clocks_event_reason_sw_power_cap>Active</clocks_event_reason_sw_power_cap>
    <clocks_event_reason_sw_thermal_slowdown>Active</clocks_event_reason_sw_thermal_slowdown>
  </clocks_event_reasons>
  <fb_memory_usage><total>15360 MiB</total><used>1000 MiB</used><free>13972 MiB</free></fb_memory_usage>
  <ecc_errors><volatile>
    <single_bit><total>7</total></single_bit><double_bit><total>1</total></double_bit>
  </volatile></ecc_errors>
  <retired_pages>
    <double_bit_retirement><retired_count>2</retired_count></double_bit_retirement>
    <pending_retirement>Yes</pending_retirement>
  </retired_pages>
  <utilization><gpu_util>97 %</gpu_util></utilization>
  <temperature><gpu_temp>84 C</gpu_temp></temperature>
  <gpu_power_readings><power_draw>68.50 W</power_draw><current_power_limit>70.00 W</current_power_limit></gpu_power_readings>
  <clocks><sm_clock>900 MHz</sm_clock><mem_clock>5000 MHz</mem_clock></clocks>
  <max_clocks><sm_clock>1590 MHz</sm_clock></max_clocks>
  <processes>
    <process_info><pid>9000001</pid><used_memory>1000 MiB</used_memory></process_info>
    <process_info><pid>9000001</pid><used_memory>N/A</used_memory></process_info>
  </processes>
</gpu>
<gpu id="00000000:1A:00.0">
  <product_name>Mystery</product_name><uuid>GPU-a</uuid>
  <fb_memory_usage><total>Insufficient Permissions</total><used>N/A</used><free>nan</free></fb_memory_usage>
  <clocks_event_reasons>N/A</clocks_event_reasons><processes>N/A</processes>
</gpu>
</nvidia_smi_log>)";

v1::Inventory ContractHost() {
  return HostOf({Proto<v1::Gpu>(R"pb(
                   uuid: "GPU-b"
                   name: "Tesla T4"
                   pci_bus_id: "00000000:3B:00.0"
                   compute_capability: "7.5"
                   memory_total_mib: 15360
                   memory_free_mib: 13972
                   memory_used_mib: 1000
                   utilization_percent: 97
                   sm_clock_mhz: 900
                   max_sm_clock_mhz: 1590
                   memory_clock_mhz: 5000
                   throttles: [ THROTTLE_POWER_CAP, THROTTLE_SOFTWARE_THERMAL ]
                   throttles_known: true
                   power_watts: 68.5
                   power_limit_watts: 70
                   temperature_celsius: 84
                   link { generation: 2 max_generation: 3 width: 8 max_width: 16 }
                   processes { pid: 9000001 memory_mib: 1000 }
                   processes { pid: 9000001 }
                   processes_known: true
                   memory_errors {
                     corrected_count: 7
                     uncorrected_count: 1
                     retired_page_count: 2
                     repair_pending: true
                   }
                 )pb"),
                 Proto<v1::Gpu>(R"pb(
                   uuid: "GPU-a"
                   name: "Mystery"
                   pci_bus_id: "00000000:1A:00.0"
                   link {}
                   memory_errors {}
                 )pb")});
}

std::unique_ptr<GpuReader> OpenFakeNvml() { return OpenGpuReader({FakeGpus::Library()}); }

std::unique_ptr<GpuReader> OpenScript(const TempFolder& folder, std::string_view script) {
  return OpenGpuReader({folder / "no-library", folder.WriteScript("nvidia-smi", script)});
}

// The parameter is a source, or the driver version that NVML has.
class ReaderContract : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    const fs::path xml = folder_.Write("smi.xml", kHostXml);
    if (GetParam() == "file") {
      reader_ = Must(OpenSavedGpuReader(xml));
    } else if (GetParam() == "smi") {
      reader_ = OpenScript(folder_, "cat " + xml.string());
    } else {
      host_.set_driver_version(GetParam());
      fake_.Set(host_);
      reader_ = OpenFakeNvml();
    }
  }

  TempFolder folder_;
  v1::Inventory host_ = ContractHost();
  FakeGpus fake_{host_};
  std::unique_ptr<GpuReader> reader_;
};

INSTANTIATE_TEST_SUITE_P(Sources, ReaderContract,
                         testing::Values("file", "smi", "580", "515", "470", "450"));

TEST_P(ReaderContract, ReadsEveryGpuInBusOrderAndLeavesUnknownsAbsent) {
  v1::Inventory read = reader_->ReadAll();
  EXPECT_NE(read.gpu_source(), "");
  read.clear_gpu_source();
  host_.mutable_gpus()->SwapElements(0, 1);
  EXPECT_EQ(read.DebugString(), host_.DebugString());
}

TEST_P(ReaderContract, SamplesInTheOrderAsked) {
  const auto gpus = Must(reader_->Sample(std::vector<std::string>{"GPU-b", "GPU-a"}, {}));
  ASSERT_EQ(gpus.size(), 2);
  EXPECT_EQ(gpus[0].compute_capability(), "7.5");
  EXPECT_EQ(gpus[0].memory_free_mib(), 13972);
  EXPECT_EQ(gpus[0].processes_size(), 2);
  EXPECT_EQ(gpus[0].throttles_size(), 2);
  EXPECT_FALSE(gpus[1].has_memory_free_mib());
  EXPECT_TRUE(Must(reader_->Sample({}, {})).empty());
}

TEST_P(ReaderContract, AMissingGpuIsAnError) {
  EXPECT_THAT(reader_->Sample(std::vector<std::string>{"GPU-z"}, {}).status(),
              StatusIs(absl::StatusCode::kUnavailable, HasSubstr("GPU-z")));
}

TEST(NvmlReader, ABrokenDriverIsAnErrorUntilItIsMended) {
  const FakeGpus fake(Proto<v1::Inventory>("gpu_error: 'broken'"));
  const auto reader = OpenFakeNvml();
  EXPECT_EQ(reader->ReadAll().gpu_error(), "NVML cannot start: Driver/library version mismatch");
  fake.Set(HostOf({FakeT4()}));
  EXPECT_EQ(reader->ReadAll().gpu_error(), "");
  EXPECT_EQ(reader->ReadAll().gpus_size(), 1);
}

TEST(NvmlReader, ALostGpuIsAnErrorButADeniedOneIsNotOurs) {
  const FakeGpus fake(HostOf({With(FakeT4(0), "name: 'denied'"), FakeT4(1)}));
  const auto reader = OpenFakeNvml();
  EXPECT_EQ(reader->ReadAll().gpu_error(), "");
  EXPECT_EQ(reader->ReadAll().gpus_size(), 1);
  fake.Set(HostOf({With(FakeT4(0), "name: 'lost'"), FakeT4(1)}));
  EXPECT_EQ(reader->ReadAll().gpu_error(), "NVML cannot open GPU 0: GPU is lost");
  EXPECT_EQ(reader->ReadAll().gpus_size(), 1);
  EXPECT_FALSE(reader->Sample(std::vector{FakeT4(0).uuid()}, {}).ok());
}

TEST(NvmlReader, ReadsMigInstancesAndWhatEachProcessDoes) {
  const v1::Gpu busy = WithProcess(WithProcess(FakeT4(), getpid(), 100, 60), 9000001, 200);
  const FakeGpus fake(HostOf({With(busy, "mig_enabled: true mig_uuids: ['MIG-a', 'MIG-b']")}));
  const v1::Gpu gpu = OpenFakeNvml()->ReadAll().gpus(0);
  EXPECT_THAT(gpu.mig_uuids(), ElementsAre("MIG-a", "MIG-b"));
  ASSERT_EQ(gpu.processes_size(), 2);
  EXPECT_EQ(gpu.processes(0).name(), "agent_gpu_test");
  EXPECT_EQ(gpu.processes(0).utilization_percent(), 60);
  EXPECT_TRUE(gpu.processes(1).has_utilization_percent());
  EXPECT_EQ(gpu.processes(1).utilization_percent(), 0);
}

TEST(OpenGpuReader, OnlyAHostWithNoPartOfTheDriverHasNoGpus) {
  const TempFolder folder;
  const DriverPaths paths = {folder / "library", folder / "smi", folder / "nvidiactl"};
  EXPECT_EQ(OpenGpuReader(paths)->ReadAll().ByteSizeLong(), 0);
  folder.Write("nvidiactl", "");
  EXPECT_THAT(OpenGpuReader(paths)->ReadAll().gpu_error(), HasSubstr("NVIDIA_DRIVER_CAPABILITIES"));
  EXPECT_EQ(OpenScript(folder, "echo Failed to initialize NVML; exit 18")->ReadAll().gpu_error(),
            "nvidia-smi exited with code 18: Failed to initialize NVML");
  EXPECT_THAT(OpenScript(folder, "echo hello")->ReadAll().gpu_error(), HasSubstr("cannot read"));
}

TEST(SmiReader, GivesAMigInstanceItsOwnMemoryAndProcesses) {
  const TempFolder folder;
  const fs::path xml =
      folder.Write("smi.xml", R"(<nvidia_smi_log><gpu><uuid>GPU-a</uuid><mig_devices>
    <mig_device><gpu_instance_id>3</gpu_instance_id><fb_memory_usage><free>10 MiB</free></fb_memory_usage></mig_device>
    <mig_device><gpu_instance_id>4</gpu_instance_id><fb_memory_usage><free>20 MiB</free></fb_memory_usage></mig_device>
    </mig_devices><processes><process_info><gpu_instance_id>3</gpu_instance_id><pid>7</pid>
    <process_name>serve --api-key secret</process_name></process_info></processes></gpu></nvidia_smi_log>)");
  const auto reader = OpenScript(
      folder, "[ $1 = -L ] && printf '(UUID: %s)\\n' GPU-a MIG-x MIG-y || cat " + xml.string());
  const auto instances = Must(reader->Sample(std::vector<std::string>{"MIG-y", "MIG-x"}, {}));
  EXPECT_EQ(instances[0].memory_free_mib(), 20);
  EXPECT_EQ(instances[0].processes_size(), 0);
  ASSERT_EQ(instances[1].processes_size(), 1);
  EXPECT_EQ(instances[1].processes(0).name(), "serve");
}

TEST(SavedReader, TakesAFileAsPeopleSaveIt) {
  const TempFolder folder;
  std::string utf16 = "\xff\xfe";
  for (const char byte : kHostXml) utf16 += {byte, '\0'};
  for (const std::string& text : {absl::StrCat("\xef\xbb\xbf", kHostXml), utf16,
                                  absl::StrReplaceAll(kHostXml, {{"\n", "\r\n"}}),
                                  absl::StrCat("$ nvidia-smi -q -x\n", kHostXml, "\n$ ")}) {
    const v1::Inventory read = Must(OpenSavedGpuReader(folder.Write("smi.xml", text)))->ReadAll();
    ASSERT_EQ(read.gpus_size(), 2);
    EXPECT_EQ(read.gpus(1).DebugString(), ContractHost().gpus(0).DebugString());
  }
}

TEST(SavedReader, NamesWhatIsWrongWithAFile) {
  const TempFolder folder;
  const std::pair<std::string, std::string> cases[] = {
      {"", "not the output of `nvidia-smi -q -x`"},
      {"==============NVSMI LOG==============", "not the output of `nvidia-smi -q -x`"},
      {std::string(kHostXml.substr(0, 900)), "cut short"},
      {absl::StrCat(kHostXml, kHostXml), "several reports"}};
  for (const auto& [text, cause] : cases) {
    EXPECT_THAT(OpenSavedGpuReader(folder.Write("smi.xml", text)).status(),
                IsBadInputWith("smi.xml", cause));
  }
}

TEST(NvmlReader, ReadsAnEnergyCounterPastThirtyTwoBits) {
  const FakeGpus gpus(HostOf({With(FakeT4(), "energy_joules: 12345678.5")}));
  const auto read = Must(OpenFakeNvml()->Sample(std::vector{FakeT4().uuid()}, {.energy = true}));
  EXPECT_EQ(read[0].energy_joules(), 12345678.5);
}

TEST(NvmlReader, TakesCostlyReadingsOnlyWhenAsked) {
  const FakeGpus gpus(HostOf({With(WithProcess(FakeT4(), 7, 100, 60), "energy_joules: 5")}));
  const auto reader = OpenFakeNvml();
  const std::vector uuids = {FakeT4().uuid()};
  const v1::Gpu cheap = Must(reader->Sample(uuids, {}))[0];
  EXPECT_FALSE(cheap.has_energy_joules());
  EXPECT_FALSE(cheap.processes(0).has_utilization_percent());
  const v1::Gpu costly = Must(reader->Sample(uuids, {.process_utilization = true}))[0];
  EXPECT_EQ(costly.processes(0).utilization_percent(), 60);

  const v1::Gpu first = reader->ReadAll().gpus(0);
  EXPECT_FALSE(first.has_energy_joules());
  gpus.Set(HostOf({With(FakeT4(), "max_sm_clock_mhz: 1")}));
  EXPECT_EQ(reader->ReadAll().gpus(0).max_sm_clock_mhz(), FakeT4().max_sm_clock_mhz());
}

TEST(NvmlReader, FreesWhatTheLibraryOnlyClearedAndKeepsTheRest) {
  const FakeGpus gpus(HostOf({FakeT4()}));
  ASSERT_EQ(OpenFakeNvml()->ReadAll().gpu_error(), "");
  void* library = dlopen(FakeGpus::Library().c_str(), RTLD_LAZY | RTLD_NOLOAD);
  const std::span tables(static_cast<char*>(dlsym(library, "fake_nvml_tables")), 13 << 20);
  const uintptr_t page_bytes = getpagesize();
  char* first_page = tables.data() - reinterpret_cast<uintptr_t>(tables.data()) % page_bytes;
  std::vector<unsigned char> resident(tables.size() / page_bytes);
  ASSERT_EQ(mincore(first_page, tables.size(), resident.data()), 0);
  // The page that it uses, and the first, which it shares with other data.
  EXPECT_LE(std::ranges::count(resident, 1), 2);
  EXPECT_EQ(tables[tables.size() / 2], 1);
  dlclose(library);
}

TEST(SmiOutput, PastItsLimitIsAnErrorAndNotFewerGpus) {
  const TempFolder folder;
  const std::string padding(1 << 20, ' ');
  const fs::path xml =
      folder.Write("smi.xml", absl::StrCat("<nvidia_smi_log><gpu><uuid>GPU-a</uuid></gpu>", padding,
                                           "<gpu><uuid>GPU-b</uuid></gpu>", padding, padding,
                                           "</nvidia_smi_log>"));
  EXPECT_THAT(OpenScript(folder, "cat " + xml.string())->ReadAll().gpu_error(),
              HasSubstr("limit of 1 MiB"));
}

TEST(SmiOutput, MeansTheSameUnderTheNamesBeforeDriver535) {
  const std::string older =
      absl::StrReplaceAll(kHostXml, {{"clocks_event_reason", "clocks_throttle_reason"},
                                     {"gpu_power_readings", "power_readings"},
                                     {"current_power_limit", "enforced_power_limit"}});
  for (const std::string_view xml : {kHostXml, std::string_view(older)}) {
    const v1::Gpu t4 = Must(ParseSmiReport(xml)).inventory.gpus(1);
    EXPECT_EQ(t4.power_watts(), 68.5);
    EXPECT_EQ(t4.power_limit_watts(), 70);
    EXPECT_THAT(t4.throttles(),
                ElementsAre(v1::Gpu::THROTTLE_POWER_CAP, v1::Gpu::THROTTLE_SOFTWARE_THERMAL));
  }
}

}  // namespace
}  // namespace fleettune
