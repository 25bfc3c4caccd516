// How the runtime drives CUDA, as the mock driver sees it.

#include "kiln/runtime.h"
#include "on_mock.h"
#include "runtime/dlpack.h"

namespace kiln::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::vector<bool> overlaps() {
  std::vector<bool> flags;
  for (const MockLaunch& launch : std::exchange(mockCuda().launches, {})) flags.push_back(launch.overlaps);
  return flags;
}

using Cuda = OnMock;

TEST_F(Cuda, ReplaysOneGraphWithoutWaitingOrAllocating) {
  const Model model(timesEight(Device::Cuda));
  const DeviceTensor x = upload({1, 2});
  for (int i = 0; i < 6; ++i) runOn(model, x.view());
  calls.clear();
  const DeviceTensor y = runOn(model, x.view());
  EXPECT_EQ(calls, (std::map<std::string, int>{{"cuEventCreate", 1},
                                               {"cuEventRecord", 1},
                                               {"cuGraphLaunch", 1},
                                               {"cuStreamGetId", 1},
                                               {"cuStreamIsCapturing", 1}}));
  EXPECT_EQ(y.toHost().toIntegers(), (Values{8, 16}));
}

TEST_F(Cuda, WritesIntoTheCallersTensorsWithinTheGraph) {
  const Model model(timesEight(Device::Cuda));
  const DeviceTensor x = upload({1, 2});
  const DeviceTensor memory = upload({0, 0, 0, 0});
  const auto launchesInto = [&](const Tensor& tensor, Place place = Place::Device) {
    const std::optional<runtime::Destination> destination{{tensor, place}};
    const Place onDevice = Place::Device;
    mockCuda().launches.clear();
    model.runOnStream({&x.view(), 1}, {&onDevice, 1}, stream(0), {.destinations = {&destination, 1}});
    finish(stream(0));
    return mockCuda().launches.size();
  };
  EXPECT_EQ(launchesInto(memory.view().view({2}, {1})), 3);
  EXPECT_EQ(memory.toHost().toIntegers(), (Values{8, 16, 0, 0}));
  EXPECT_EQ(launchesInto(memory.view().view({2}, {1}, 1)), 4);
  EXPECT_EQ(memory.toHost().toIntegers(), (Values{8, 8, 16, 0}));
  EXPECT_THAT([&] { launchesInto(memory.view().view({2}, {2})); },
              ThrowsMessage<InputError>(HasSubstr("must be contiguous")));

  const Tensor onHost = vectorOf({0, 0});
  for (int i = 0; i < 6; ++i) launchesInto(onHost, Place::Host);
  calls.clear();
  launchesInto(onHost, Place::Host);
  EXPECT_EQ(calls["cuGraphLaunch"], 1);
  EXPECT_EQ(onHost.toIntegers(), (Values{8, 16}));
  EXPECT_EQ(launchesInto(x.view()), 4);
  EXPECT_EQ(x.toHost().toIntegers(), (Values{8, 16}));
}

TEST_F(Cuda, ChangesOnlyTheNodesWhoseAddressesChange) {
  GpuAssembler assembler(Device::Cuda);
  assembler.program.arena_bytes = 32;
  assembler.launchOnGpu("add", {{kArena, 0}, {assembler.x, 0}, {assembler.x, 0}}, {}, assembler.n.size);
  assembler.launchOnGpu("add", {{kArena, 16}, {kArena, 0}, {kArena, 0}}, {}, assembler.n.size);
  const Model model(assembler.returning(assembler.add(kArena, kArena)));
  std::vector<DeviceTensor> inputs;
  std::vector<DeviceTensor> outputs;
  for (int64_t i = 0; i < 10; ++i) inputs.push_back(upload({i}));
  for (const DeviceTensor& x : inputs) outputs.push_back(runOn(model, x.view()));
  for (int64_t i = 0; i < 10; ++i) EXPECT_EQ(outputs[i].toHost().toIntegers(), Values{4 * i});
  EXPECT_EQ(calls["cuGraphLaunch"], 9);
  EXPECT_EQ(calls["cuGraphExecKernelNodeSetParams_v2"], 2 * (9 - calls["cuGraphInstantiateWithFlags"]));
  EXPECT_LT(calls["cuGraphInstantiateWithFlags"], 9);
}

TEST_F(Cuda, OverlapsAllButTheFirstLaunchUnlessSwitchedOff) {
  const Model model(timesEight(Device::Cuda));
  for (int i = 0; i < 2; ++i) {
    run(model, {1});
    EXPECT_THAT(overlaps(), ElementsAre(false, true, true));
  }
  setenv("KILN_CUDA_OVERLAP", "0", 1);
  setenv("KILN_CUDA_GRAPHS", "0", 1);
  const Model plain(timesEight(Device::Cuda));
  for (int i = 0; i < 2; ++i) {
    run(plain, {1});
    EXPECT_THAT(overlaps(), ElementsAre(false, false, false));
  }
  unsetenv("KILN_CUDA_OVERLAP");
  unsetenv("KILN_CUDA_GRAPHS");
  EXPECT_EQ(calls["cuGraphLaunch"], 1);
}

TEST_F(Cuda, GathersStridedAndUnalignedInputs) {
  GpuAssembler assembler(Device::Cuda);
  assembler.program.inputs[0]->shape.push_back(
      std::make_unique<DimensionT>(DimensionT{{}, assembler.size(2)}));
  const uint32_t copy = assembler.allocate(assembler.size(48));
  assembler.copy({copy, 0}, {assembler.x, 0}, assembler.size(48));
  assembler.output("y", DType::I64, {{assembler.size(6)}}, copy);
  const Model model(assembler.link());
  const Values values{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  const DeviceTensor x = upload(values);
  for (const auto& [strides, offset] :
       {std::pair<Values, int>{{2, 1}, 1}, {{1, 3}, 0}, {{4, 1}, 0}, {{-2, -1}, 8}, {{0, 5}, 2}}) {
    EXPECT_EQ(runOn(model, x.view().view({3, 2}, strides, offset)).toHost().toIntegers(),
              vectorOf(values).view({3, 2}, strides, offset).toIntegers());
  }
}

TEST_F(Cuda, KeepsEachStreamsMemoryApart) {
  const Model model(timesEight(Device::Cuda));
  const DeviceTensor x = upload({1});
  const std::byte* first = runOn(model, x.view(), stream(1)).view().data();
  for (uintptr_t other = 2; other < 10; ++other)
    EXPECT_NE(runOn(model, x.view(), stream(other)).view().data(), first);
  const int64_t used = mockCuda().usedBytes;
  for (uintptr_t other = 10; other < 300; ++other) runOn(model, x.view(), stream(other));
  // That of 9 streams has become that of 16, and what is dropped or spare.
  EXPECT_LT(mockCuda().usedBytes, 10 * used);
}

TEST_F(Cuda, OrdersAnotherStreamAfterAnOutput) {
  const Model model(timesEight(Device::Cuda));
  const DeviceTensor x = upload({1});
  std::optional y = runOn(model, x.view(), stream(1));
  y->useOn(stream(1));
  EXPECT_EQ(calls["cuStreamWaitEvent"], 0);
  y->useOn(stream(2));
  const DeviceTensor z = runOn(model, y->view(), stream(2));
  y.reset();
  for (int i = 0; i < 4; ++i) runOn(model, x.view(), stream(1));
  EXPECT_EQ(z.toHost().toIntegers(), Values{64});
}

TEST_F(Cuda, SplitsALaunchPastTheGridLimit) {
  GpuAssembler assembler(Device::Cuda);
  assembler.launchOnGpu("idle", {}, {}, assembler.size(int64_t{INT32_MAX} + 5));
  assembler.program.kernels[0]->shared_bytes = 100'000;
  Model(assembler.link()).run(std::vector{vectorOf({})});
  ASSERT_EQ(mockCuda().launches.size(), 2);
  EXPECT_EQ(mockCuda().launches[1].blocks, 5);
}

TEST_F(Cuda, ChoosesCubinOrPtxByTheCard) {
  const Artifact artifact = timesEight(Device::Cuda);
  for (const int capability : {90, 100}) {
    mockCuda().computeCapability = capability;
    const Model model(artifact);
  }
  EXPECT_THAT(mockCuda().images, ElementsAre(kCubin, kPtx));
  mockCuda().computeCapability = 86;
  EXPECT_EQ(runtime::cudaComputeCapability(1), 86);
  EXPECT_THROW(runtime::cudaComputeCapability(2), DeviceError);
  EXPECT_THAT([&] { Model{artifact}; },
              ThrowsMessage<DeviceError>(HasSubstr("is sm_86, and the model was compiled for sm_90")));
}

TEST_F(Cuda, TriesThePtxIfTheCubinIsRefused) {
  mockCuda().refusesCubins = true;
  EXPECT_EQ(run(Model(timesEight(Device::Cuda)), {1}), Values{8});
  EXPECT_THAT(mockCuda().images, ElementsAre(kPtx));
}

TEST_F(Cuda, SaysWhichDriverTheCodeNeeds) {
  const auto load = [] { Model{timesEight(Device::Cuda)}; };
  mockCuda().version = 12020;
  load();
  mockCuda().computeCapability = 100;
  EXPECT_THAT(load, fails<DeviceError>("and its PTX one for 12.4. This one is for 12.2"));
  mockCuda().version = 12040;
  load();
  EXPECT_EQ(runtime::cudaDriverVersion(), 1204);
}

TEST_F(Cuda, GivesUpIdleBlocksWhenMemoryIsShort) {
  const Model model(timesEight(Device::Cuda));
  mockCuda().memoryBytes = 150'000;
  run(model, Values(1024, 1));
  EXPECT_EQ(run(model, Values(4096, 1)), Values(4096, 8));
  EXPECT_THAT([&] { run(model, Values(8192, 1)); },
              ThrowsMessage<DeviceError>(HasSubstr("on CUDA device 0 (Mock)")));
}

TEST_F(Cuda, RunsOnAStreamFromC) {
  const std::string path = testing::TempDir() + "times_eight_" + std::to_string(getpid()) + ".so";
  timesEight(Device::Cuda).save(path);
  kiln_model* model = nullptr;
  ASSERT_EQ(kiln_model_load_on_device(path.c_str(), 0, 1, &model), KILN_OK);
  std::remove(path.c_str());
  EXPECT_EQ(kiln_model_device(model).device_type, kDLCUDA);

  const runtime::OwnedDlpack x = runtime::toDlpack(vectorOf({1, 2}));
  DLManagedTensor* y = nullptr;
  DLManagedTensor* z = nullptr;
  ASSERT_EQ(kiln_model_run_on_stream(model, &x->dl_tensor, 1, &y, 1, nullptr), KILN_OK);
  EXPECT_EQ(y->dl_tensor.device.device_id, 1);
  ASSERT_EQ(kiln_model_run_on_stream(model, &y->dl_tensor, 1, &z, 1, nullptr), KILN_OK);
  const runtime::OwnedDlpack first(y);
  const runtime::OwnedDlpack second(z);
  y->dl_tensor.device.device_id = 0;
  EXPECT_EQ(kiln_model_run_on_stream(model, &y->dl_tensor, 1, &z, 1, nullptr), KILN_INPUT_ERROR);
  EXPECT_THAT(kiln_last_error(), HasSubstr("is on CUDA device 0, and the model on device 1"));
  kiln_model_free(model);
  EXPECT_EQ(static_cast<int64_t*>(second->dl_tensor.data)[1], 128);
}

}  // namespace
}  // namespace kiln::test
