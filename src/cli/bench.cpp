#include <algorithm>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/launch_times.h"
#include "cli/model_files.h"
#include "cli/report.h"
#include "runtime/model.h"
#include "support/protected_files.h"

namespace kiln::cli {
namespace {

constexpr int kWarmUpRuns = 2;
constexpr size_t kFewestRuns = 5;
constexpr size_t kMostRuns = 10'000;
/// A GPU's profiled run repeats each launch many times.
constexpr size_t kProfiledGpuRuns = 3;
constexpr double kBudgetMilliseconds = 2000;

double timeOneRun(const runtime::Model& model, const std::vector<Tensor>& inputs) {
  const Stopwatch stopwatch;
  model.run(inputs);
  return stopwatch.milliseconds();
}

std::vector<double> timeRuns(const runtime::Model& model, const std::vector<Tensor>& inputs, size_t runs) {
  for (int run = 0; run < kWarmUpRuns; ++run) model.run(inputs);
  std::vector<double> times;
  const Stopwatch stopwatch;
  const auto isEnough = [&] {
    if (runs > 0) return times.size() == runs;
    return times.size() == kMostRuns ||
           (times.size() >= kFewestRuns && stopwatch.milliseconds() > kBudgetMilliseconds);
  };
  while (!isEnough()) times.push_back(timeOneRun(model, inputs));
  return times;
}

runtime::Profile profileOneRun(const runtime::Model& model, const std::vector<Tensor>& inputs) {
  runtime::Profile profile;
  model.run(inputs, &profile);
  return profile;
}

Roofline rooflineOf(const runtime::Model& model) {
  const runtime::DeviceFacts& device = model.device();
  if (device.kind == runtime::DeviceKind::Cpu) return measureRoofline(model.threads());
  return {device.flopsPerSecond, device.bytesPerSecond, false};
}

}  // namespace

void bench(const BenchArguments& arguments) {
  ProtectedFiles::add(arguments.artifact);
  const Stopwatch stopwatch;
  const runtime::Model model = runtime::Model::load(arguments.artifact, runtimeOptionsOf(arguments));
  const double load = stopwatch.milliseconds();
  const std::vector<Tensor> inputs = gatherInputs(model.signature(), arguments);
  refuseToReplaceSources(arguments.trace, "--trace");
  const double firstRun = timeOneRun(model, inputs);
  const std::vector<double> times = timeRuns(model, inputs, arguments.runs);

  // Profiled runs are separate, so that reading the clock does not add to the latency.
  LaunchTimes launches;
  const bool onGpu = model.device().kind != runtime::DeviceKind::Cpu;
  for (size_t run = 0; arguments.profile && run < (onGpu ? kProfiledGpuRuns : times.size()); ++run)
    launches.add(profileOneRun(model, inputs));
  if (!arguments.trace.empty()) writeTrace(arguments.trace, profileOneRun(model, inputs));
  const Roofline roofline = arguments.profile ? rooflineOf(model) : Roofline{};

  if (arguments.json) {
    Json report{{"threads", model.threads()},        {"runs", times.size()},
                {"median_ms", quantile(times, 0.5)}, {"min_ms", quantile(times, 0)},
                {"p90_ms", quantile(times, 0.9)},    {"load_ms", load},
                {"first_run_ms", firstRun}};
    if (onGpu) report["device"] = model.device().name;
    if (arguments.profile) {
      if (roofline.isKnown())
        report["roofline"] = {{"gflops_per_s", roofline.flops / 1e9}, {"gb_per_s", roofline.bytes / 1e9}};
      report["launches"] = launches.toJson(roofline);
    }
    printJson(report);
    return;
  }
  if (arguments.profile) launches.print(roofline);
  for (size_t i = 0; i < inputs.size(); ++i) {
    fmt::print("input    {}: {}\n", printable(model.signature().inputs[i].name), inputs[i].typeString());
  }
  fmt::print("start    load {:.3f} ms, first run {:.3f} ms\n", load, firstRun);
  if (onGpu)
    fmt::print("device   {}; the latency includes copies from and to the host\n",
               printable(model.device().name));
  fmt::print("latency  median {:.3f} ms, min {:.3f} ms, p90 {:.3f} ms (runs: {}{})\n", quantile(times, 0.5),
             quantile(times, 0), quantile(times, 0.9), times.size(),
             onGpu ? "" : fmt::format(", threads: {}", model.threads()));
}

}  // namespace kiln::cli
