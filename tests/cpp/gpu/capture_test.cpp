// The runtime beside the caller's captures of CUDA streams, and within them.

#include <cstdlib>
#include <thread>

#include "on_mock.h"

namespace kiln::test {
namespace {

enum CaptureMode : int { kGlobal, kThreadLocal, kRelaxed };

int beginCapture(void* on, int mode) {
  return driver().library.find<int (*)(void*, int)>("cuStreamBeginCapture_v2")(on, mode);
}

int endCapture(void* on, void** graph) {
  return driver().library.find<int (*)(void*, void**)>("cuStreamEndCapture")(on, graph);
}

/// The caller's graph. As in PyTorch, only its executable form is kept.
class CallersGraph {
 public:
  explicit CallersGraph(const std::function<void()>& work, void* on = stream(9), int mode = kGlobal) {
    EXPECT_EQ(asStranger([&] { return beginCapture(on, mode); }), 0);
    work();
    result = asStranger([&] {
      void* graph = nullptr;
      if (const int failure = endCapture(on, &graph)) return failure;
      driver().graphInstantiate(&executable_, graph, 0);
      return driver().graphDestroy.unchecked(graph);
    });
  }
  CallersGraph(const CallersGraph&) = delete;
  ~CallersGraph() {
    if (executable_ != nullptr) asStranger([&] { return driver().graphExecDestroy.unchecked(executable_); });
  }

  void replay(void* on = stream(0)) const {
    ASSERT_EQ(result, 0);
    EXPECT_EQ(asStranger([&] { return driver().graphLaunch.unchecked(executable_, on); }), 0);
  }

  int result = 0;

 private:
  void* executable_ = nullptr;
};

/// y = table[x], for a table of three.
Artifact lookUp() {
  GpuAssembler assembler(Device::Cuda);
  const uint32_t found = assembler.allocate(assembler.bytes);
  assembler
      .launchOnGpu("look_up", {{found, 0}, {kWeights, 0}, {assembler.x, 0}}, {assembler.size(3)},
                   assembler.n.size)
      .faults = {"negative", "too large"};
  return assembler.returning(found, {10, 20, 30});
}

using Captures = OnMock;

TEST_F(Captures, TheMockForbidsWhatTheManualDoes) {
  const auto allocates = [] {
    return asStranger([] {
      runtime::cuda::Address address = 0;
      const int result = driver().memAlloc.unchecked(&address, 8);
      return result != 0 ? result : driver().memFree.unchecked(address);
    });
  };
  const auto waits = [] { return asStranger(driver().ctxSynchronize.unchecked); };
  for (const int mode : {kGlobal, kThreadLocal, kRelaxed}) {
    const auto survives = [&](const std::function<void()>& work) {
      return CallersGraph(work, stream(9), mode).result == 0;
    };
    EXPECT_EQ(survives(allocates), mode == kRelaxed);
    EXPECT_EQ(survives([&] { std::jthread{allocates}; }), mode != kGlobal);
    EXPECT_FALSE(survives([&] { std::jthread{waits}; }));
  }
}

TEST_F(Captures, NothingThatWeDoElsewhereEndsOne) {
  const auto everything = [] {
    const Model model(lookUp());
    EXPECT_EQ(run(model, {1}), Values{20});
    EXPECT_THAT([&] { run(model, {3}); }, fails<InputError>("too large"));
    const Model graphs(timesEight(Device::Cuda));
    const DeviceTensor x = upload({1});
    for (uintptr_t other = 10; other < 30; ++other) runOn(graphs, x.view(), stream(other));
    for (int i = 0; i < 130; ++i) runOn(graphs, x.view()).useOn(stream(1));
    const DeviceTensor y = runOn(graphs, x.view());
    y.share();
    EXPECT_EQ(download(y), Values{8});
  };
  void* blocking = nullptr;
  asStranger([&] { return driver().streamCreate.unchecked(&blocking, 0); });
  for (const int mode : {kGlobal, kThreadLocal, kRelaxed}) {
    EXPECT_EQ(CallersGraph(everything, blocking, mode).result, 0);
    EXPECT_EQ(CallersGraph([&] { std::jthread{everything}; }, blocking, mode).result, 0);
  }

  const Model model(timesEight(Device::Cuda));
  const DeviceTensor y = runOn(model, upload({1}).view(), nullptr);
  const auto onLegacyStream = [&] {
    EXPECT_EQ(download(y), Values{8});
    EXPECT_THAT([&] { runOn(model, y.view(), nullptr); },
                fails<DeviceError>("default stream cannot be used"));
  };
  EXPECT_EQ(CallersGraph(onLegacyStream, blocking).result, 0);
  asStranger([&] { return driver().streamDestroy.unchecked(blocking); });
}

TEST_F(Captures, AGraphKeepsAllThatItsReplaysNeed) {
  mockCuda().version = 12000;
  const DeviceTensor x = upload({1, 2});
  const int64_t used = mockCuda().usedBytes;
  {
    GpuAssembler assembler(Device::Cuda);
    assembler.program.arena_bytes = 16;
    assembler.launchOnGpu("add", {{kArena, 0}, {assembler.x, 0}, {kWeights, 0}}, {}, assembler.n.size);
    const uint32_t temporary = assembler.add(kArena, kArena);
    std::optional model = Model(assembler.returning(assembler.add(temporary, temporary), {10, 20}));
    std::optional<DeviceTensor> y;
    runOn(*model, x.view(), stream(9));
    const CallersGraph graph([&] { y = runOn(*model, x.view(), stream(9)); });
    for (int64_t i = 0; i < 4; ++i) {
      setFirst(x, i, stream(0));
      graph.replay();
      EXPECT_EQ(download(*y), (Values{4 * (i + 10), 88}));
      if (model) runOn(*model, upload({7, 7}).view(), stream(9));
      EXPECT_EQ(download(*y), (Values{4 * (i + 10), 88}));
      if (i == 1) model.reset();
      runtime::cuda::synchronize(0);
    }
    y.reset();
    runtime::cuda::synchronize(0);
    graph.replay();
  }
  finish(stream(0));
  runtime::cuda::synchronize(0);
  EXPECT_EQ(mockCuda().usedBytes, used);
}

TEST_F(Captures, RunsInOneShareTheirWorkingMemory) {
  const Model model(timesEight(Device::Cuda));
  const DeviceTensor x = upload({1});
  DeviceTensor y = x;
  int allocations = 0;
  const CallersGraph graph([&] {
    for (int i = 0; i < 6; ++i) {
      if (i == 2) allocations = calls["cuMemAlloc_v2"];
      y = runOn(model, y.view(), stream(9));
    }
  });
  EXPECT_EQ(calls["cuMemAlloc_v2"], allocations);
  graph.replay();
  EXPECT_EQ(download(y), Values{1 << 18});
}

TEST_F(Captures, ArraysPassIntoOneAndOutOfIt) {
  const Model model(timesEight(Device::Cuda));
  const DeviceTensor x = upload({1});
  std::optional y = runOn(model, x.view(), stream(1));
  std::optional<DeviceTensor> z;
  const CallersGraph graph([&] {
    y->useOn(stream(9));
    const DeviceTensor before = runOn(model, y->view(), stream(9));
    y.reset();
    before.useOn(stream(8));
    z = runOn(model, before.view(), stream(8));
    z->useOn(stream(9));
    EXPECT_THAT([&] { download(*z); }, fails<DeviceError>("before a replay"));
  });
  runtime::cuda::synchronize(0);
  for (int i = 0; i < 4; ++i) runOn(model, upload({2}).view(), stream(1));
  graph.replay(stream(2));
  z->useOn(stream(3));
  EXPECT_EQ(download(runOn(model, z->view(), stream(3))), Values{1 << 12});
}

TEST_F(Captures, AScalarOnTheHostAndASeedAreKeptByValue) {
  GpuAssembler assembler(Device::Cuda);
  const uint32_t number = assembler.input("number", DType::I64, {});
  const uint32_t seed = assembler.input("seed", DType::I64, {});
  assembler.program.seed = 2;
  const Model model(assembler.returning(assembler.add(assembler.add(assembler.x, number), seed)));
  const DeviceTensor x = upload({1});
  std::optional<DeviceTensor> y;
  const CallersGraph graph([&] {
    const std::vector inputs{x.view(), Tensor::fromIntegers(DType::I64, {}, Values{20})};
    const std::array places{Place::Device, Place::Host};
    EXPECT_THAT([&] { model.runOnStream(inputs, places, stream(9)); },
                fails<DeviceError>("same random numbers"));
    y = model.runOnStream(inputs, places, stream(9), {.seed = 300})[0];
  });
  graph.replay();
  EXPECT_EQ(download(*y), Values{321});
}

TEST_F(Captures, WhatCannotBeCapturedIsRefusedAndTheCaptureGoesOn) {
  GpuAssembler reading(Device::Cuda);
  reading.readSize({reading.add(reading.x, reading.x), 0});
  const Model reads(reading.link());
  GpuAssembler remembering(Device::Cuda);
  const uint32_t total = remembering.input("total", DType::I64, {remembering.n});
  remembering.output("next", DType::I64, {remembering.n}, remembering.add(total, remembering.x));
  remembering.program.state.push_back(
      std::make_unique<StatePieceT>(StatePieceT{{}, 1, 0, {remembering.n.size}}));
  const Model remembers(remembering.link());
  const Model model(timesEight(Device::Cuda));

  const DeviceTensor x = upload({1});
  std::optional<DeviceTensor> y;
  const CallersGraph graph([&] {
    const auto refused = fails<DeviceError>;
    EXPECT_THAT([&] { runOn(reads, x.view(), stream(9)); }, refused("depends on data"));
    EXPECT_THAT([&] { runOn(remembers, x.view(), stream(9)); }, refused("keeps state"));
    EXPECT_THAT([&] { runOn(model, vectorOf({1}), stream(9), Place::Host); },
                refused("input \"x\" is on the host"));
    const std::optional<runtime::Destination> out{{vectorOf({0}), Place::Host}};
    const Place place = Place::Device;
    EXPECT_THAT(
        [&] { model.runOnStream({&x.view(), 1}, {&place, 1}, stream(9), {.destinations = {&out, 1}}); },
        refused("output \"y\" is on the host"));
    y = runOn(model, x.view(), stream(9));
  });
  mockCuda().launches.clear();
  graph.replay();
  EXPECT_EQ(mockCuda().launches.size(), 3);
  EXPECT_EQ(download(*y), Values{8});
}

TEST_F(Captures, AnIndexOutOfRangeFailsTheReplay) {
  const Model model(lookUp());
  const DeviceTensor x = upload({2});
  std::optional<DeviceTensor> y;
  const CallersGraph graph([&] { y = runOn(model, x.view(), stream(9)); });
  graph.replay();
  EXPECT_EQ(download(*y), Values{30});
  setFirst(x, 3, stream(0));
  graph.replay();
  EXPECT_THAT([&] { download(*y); }, fails<DeviceError>("CUDA error 710"));
  mockCuda().stickyError = 0;
}

// NOLINTBEGIN(bugprone-command-processor): the commands hold only the test's own paths.
TEST_F(Captures, TheRuntimesOwnKernelsAssemble) {
  if (std::system("command -v ptxas >/dev/null") != 0) GTEST_SKIP() << "ptxas is not installed";
  // No other test has loaded them on this device.
  const Model model(lookUp(), {.device = 1});
  const DeviceTensor x = DeviceTensor::fromHost(vectorOf({0, 1}), 1);
  {
    const runtime::cuda::Context::Scope scope(runtime::cuda::Context::of(1));
    mockCuda().images.clear();
    void* graph = nullptr;
    beginCapture(stream(9), kGlobal);
    runOn(model, x.view().view({1}, {1}, 1), stream(9));
    ASSERT_EQ(endCapture(stream(9), &graph), 0);
    driver().graphDestroy(graph);
  }
  ASSERT_EQ(mockCuda().images.size(), 2);
  const TemporaryFolder folder;
  for (const std::string& ptx : mockCuda().images) {
    const std::string command =
        "ptxas -arch sm_90 -o " + folder / "own.cubin " + folder.write("own.ptx", ptx);
    EXPECT_EQ(std::system(command.c_str()), 0);
  }
}
// NOLINTEND(bugprone-command-processor)

}  // namespace
}  // namespace kiln::test
