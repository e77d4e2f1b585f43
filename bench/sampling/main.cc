// Measures what a trial's watch and the agent's heartbeats take from a real llama-server's speed.
// Whole answers differ by several percent, which would hide 1%. So within each answer, the rate of
// tokens overall is set against the rate away from any reading.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <numeric>

#include "absl/strings/str_format.h"
#include "agent/host/inventory.h"
#include "agent/watch/trial_watch.h"
#include "base/status.h"
#include "base/time.h"
#include "base/wait.h"
#include "engines/client/load.h"

namespace fleettune {
namespace {

constexpr int kAnswerCount = 20;
constexpr double kStudentT = 2.093;  // For 95%, at that count.
constexpr absl::Duration kAnswerTime = absl::Milliseconds(2500);
constexpr absl::Duration kHeartbeatPeriod = absl::Seconds(10);
// After the GPUs, a sample and a heartbeat go on to read /proc.
constexpr absl::Duration kProcTime = absl::Milliseconds(5);
// A reading may delay the token in the making, and the next ones.
constexpr int kNearTokenCount = 2;

struct Interval {
  absl::Duration start;
  absl::Duration end;
};

// Notes when the GPUs are read.
class TimedReader : public GpuReader {
 public:
  v1::Inventory ReadAll() override {
    return Timed([&] { return gpus_->ReadAll(); });
  }
  absl::StatusOr<std::vector<v1::Gpu>> Sample(std::span<const std::string> uuids,
                                              CostlyReadings wanted) override {
    return Timed([&] { return gpus_->Sample(uuids, wanted); });
  }
  absl::Duration sample_period() const override { return gpus_->sample_period(); }

  // In the order of their starts.
  std::vector<Interval> TakeReadings() {
    const absl::MutexLock lock(mutex_);
    std::ranges::sort(readings_, {}, &Interval::start);
    return std::exchange(readings_, {});
  }

 private:
  template <typename Read>
  std::invoke_result_t<Read> Timed(Read read) {
    const absl::Duration start = SteadyNow();
    auto result = read();
    const absl::MutexLock lock(mutex_);
    readings_.push_back({start, SteadyNow()});
    return result;
  }

  const std::unique_ptr<GpuReader> gpus_ = OpenGpuReader();
  absl::Mutex mutex_;
  std::vector<Interval> readings_ ABSL_GUARDED_BY(mutex_);
};

// With a part of the token in the making. `time` lies within the tokens' times.
double TokensBy(std::span<const absl::Duration> token_times, absl::Duration time) {
  const auto next = std::ranges::upper_bound(token_times, time);
  const auto whole = static_cast<double>(next - token_times.begin() - 1);
  if (next == token_times.end()) return whole;
  return whole + absl::FDivDuration(time - next[-1], *next - next[-1]);
}

// How much longer the answer took than it would have at the rate between the readings.
absl::StatusOr<double> AddedShare(const StreamedAnswer& answer,
                                  std::span<const Interval> readings) {
  const std::vector<absl::Duration>& times = answer.token_times;
  const double token_count = TokensBy(times, times.back());
  const absl::Duration margin = kNearTokenCount * answer.Generation() / token_count;
  double quiet_token_count = 0;
  absl::Duration quiet_time;
  absl::Duration from = times.front();
  const auto count_until = [&](absl::Duration time) {
    time = std::min(time, times.back());
    if (time <= from) return;
    quiet_token_count += TokensBy(times, time) - TokensBy(times, from);
    quiet_time += time - from;
  };
  for (const Interval& reading : readings) {
    count_until(reading.start - margin);
    from = std::max(from, reading.end + kProcTime + margin);
  }
  count_until(times.back());
  if (quiet_time < answer.Generation() / 4) {
    return absl::FailedPreconditionError("too few tokens fit between samples; use a faster model");
  }
  return quiet_token_count / token_count * absl::FDivDuration(answer.Generation(), quiet_time) - 1;
}

class SamplingBench {
 public:
  absl::Status Start(std::vector<std::string> argv) {
    const v1::Inventory host = ReadInventory(gpus_, OwnEnvironment());
    if (!host.gpu_error().empty()) return absl::UnavailableError(host.gpu_error());
    std::cout << "Watching " << host.visible_size() << " GPUs and the host's memory.\n";
    ABSL_ASSIGN_OR_RETURN(
        watch_,
        TrialWatch::Start(gpus_, {host.visible().begin(), host.visible().end()}, [](auto&) {}));
    ABSL_ASSIGN_OR_RETURN(endpoint_.port, FreePort());
    argv.insert(argv.end(), {"--host", kLoopback, "--port", absl::StrCat(endpoint_.port)});
    ABSL_ASSIGN_OR_RETURN(server_, Process::Start({.argv = std::move(argv)}));
    watch_->Follow(server_->keeper_pid());
    heartbeats_ = std::jthread([this](const std::stop_token& stop) {
      while (SleepUnlessStopped(kHeartbeatPeriod, stop)) ReadInventory(gpus_, OwnEnvironment());
    });
    while (Fetch(endpoint_.Call("/health"), absl::Seconds(5), {}).value_or(HttpReply()).status !=
           200) {
      if (server_->Wait(absl::Milliseconds(100))) return absl::AbortedError(server_->Stderr());
    }
    for (int round = 0; round < 2; ++round) {
      ABSL_ASSIGN_OR_RETURN(const StreamedAnswer answer, Ask());
      int& count = request_.generated_token_count;
      count = std::max(
          2, static_cast<int>(count * absl::FDivDuration(kAnswerTime, answer.Generation())));
    }
    return absl::OkStatus();
  }

  absl::Status Print() {
    gpus_.TakeReadings();
    const absl::Duration start = SteadyNow();
    std::vector<StreamedAnswer> answers(kAnswerCount);
    for (StreamedAnswer& answer : answers) {
      ABSL_ASSIGN_OR_RETURN(answer, Ask());
    }
    const double seconds = absl::ToDoubleSeconds(SteadyNow() - start);
    const std::vector<Interval> readings = gpus_.TakeReadings();
    std::vector<double> shares;
    for (const StreamedAnswer& answer : answers) {
      ABSL_ASSIGN_OR_RETURN(shares.emplace_back(), AddedShare(answer, readings));
    }
    const double mean = std::reduce(shares.begin(), shares.end()) / kAnswerCount;
    double squares = 0;
    for (const double share : shares) squares += (share - mean) * (share - mean);
    const double margin = kStudentT * std::sqrt(squares / (kAnswerCount - 1) / kAnswerCount);
    absl::Duration reading_time;
    for (const Interval& reading : readings) reading_time += reading.end - reading.start;
    const auto reading_count = static_cast<double>(readings.size());
    absl::PrintF(
        "Sampling adds %.2f%% (95%% interval %.2f%% to %.2f%%) at %.0f tokens a second, with %.1f "
        "readings a second of %.2f ms each.\n",
        100 * mean, 100 * (mean - margin), 100 * (mean + margin),
        kAnswerCount * request_.generated_token_count / seconds, reading_count / seconds,
        absl::ToDoubleMilliseconds(reading_time) / reading_count);
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<StreamedAnswer> Ask() const {
    ABSL_ASSIGN_OR_RETURN(const std::vector<StreamedAnswer> answers,
                          RunLoad(endpoint_, {&request_, 1}, {}, absl::Minutes(1), {}));
    if (answers.front().Generation() > absl::ZeroDuration()) return answers.front();
    return absl::FailedPreconditionError("the server does not stream its tokens one by one");
  }

  TimedReader gpus_;
  Endpoint endpoint_;
  std::unique_ptr<Process> server_;
  std::unique_ptr<TrialWatch> watch_;
  std::jthread heartbeats_;
  LoadRequest request_ = {.addition = "Once upon a time", .generated_token_count = 64};
};

}  // namespace
}  // namespace fleettune

int main(int argc, char** argv) {
  if (argc < 2 || argv[1][0] == '-') {
    std::cerr << "usage: sampling-cost LLAMA_SERVER --model MODEL.gguf [ARGUMENT...]\n";
    return 2;
  }
  fleettune::SamplingBench bench;
  absl::Status status = bench.Start({argv + 1, argv + argc});
  if (status.ok()) status = bench.Print();
  if (!status.ok()) std::cerr << "sampling-cost: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
