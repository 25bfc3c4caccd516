// Memory that is dropped or reused while work on a CUDA stream may still need it.

#include "on_mock.h"

namespace kiln::test {
namespace {

using Lifetimes = OnMock;
using CallCounts = std::map<std::string, int>;

// PyTorch's record_stream does nothing for memory that came through DLPack.
TEST_F(Lifetimes, ASharedOutputOutlastsAReaderThatNobodyAnnounced) {
  const Model model(timesEight(Device::Cuda));
  const DeviceTensor first = upload({1});
  const DeviceTensor later = upload({2});
  int64_t seen = 0;
  {
    const DeviceTensor y = runOn(model, first.view());
    y.share();
    finish(stream(0));
    const auto* element = reinterpret_cast<const int64_t*>(y.view().data());
    asStranger([&] { return enqueueOnMock(stream(1), [&seen, element] { seen = *element; }); });
  }
  for (int i = 0; i < 300; ++i) {
    runOn(model, later.view()).share();
    finish(stream(0));
  }
  finish(stream(1));
  EXPECT_EQ(seen, 8);
}

TEST_F(Lifetimes, SharedOutputsGoRoundWithFewWaits) {
  const Model model(timesEight(Device::Cuda));
  const DeviceTensor x = upload({1});
  for (int i = 0; i < 128; ++i) runOn(model, x.view()).share();
  calls.clear();
  for (int i = 0; i < 4 * 128; ++i) runOn(model, x.view()).share();
  EXPECT_EQ(calls["cuMemFree_v2"], 4);
  EXPECT_EQ(calls["cuMemAlloc_v2"], 4);
  EXPECT_EQ(calls["cuCtxSynchronize"] + calls["cuStreamSynchronize"], 0);
}

TEST_F(Lifetimes, DroppingAnArrayNeitherWaitsNorFrees) {
  std::optional model = Model(timesEight(Device::Cuda));
  std::vector arrays{upload({1})};
  for (int i = 0; i < 200; ++i) arrays.push_back(runOn(*model, arrays[0].view()));
  model.reset();
  calls.clear();
  arrays.clear();
  EXPECT_EQ(calls, (CallCounts{{"cuEventDestroy_v2", 200}}));
}

TEST_F(Lifetimes, WhatWasDroppedMakesRoom) {
  mockCuda().memoryBytes = 100'000;
  for (int64_t length = 8000; length < 8004; ++length)
    EXPECT_EQ(download(upload(Values(length, 3))), Values(length, 3));
}

TEST_F(Lifetimes, ADroppedModelEndsItsWorkAndGivesAllBack) {
  const DeviceTensor x = upload({1});
  const DeviceTensor y = upload({0});
  const int64_t used = mockCuda().usedBytes;
  const std::optional<runtime::Destination> destination{{y.view(), Place::Device}};
  const Place place = Place::Device;
  Model(timesEight(Device::Cuda))
      .runOnStream({&x.view(), 1}, {&place, 1}, stream(0), {.destinations = {&destination, 1}});
  EXPECT_EQ(mockCuda().usedBytes, used);
  EXPECT_EQ(download(y), Values{8});
}

TEST_F(Lifetimes, ACopyToTheHostWaitsOnlyForTheWriter) {
  const Model model(timesEight(Device::Cuda));
  const DeviceTensor x = upload({1});
  void* own = nullptr;
  asStranger([&] { return driver().streamCreate.unchecked(&own, 1); });
  const DeviceTensor y = runOn(model, x.view(), own);
  asStranger([&] { return driver().streamDestroy.unchecked(own); });
  setFirst(y, 5, stream(1));
  EXPECT_EQ(download(y), Values{8});
  y.share();
  EXPECT_EQ(download(y), Values{5});
}

TEST_F(Lifetimes, AStreamWaitsForWhoeverWroteLast) {
  const Model model(timesEight(Device::Cuda));
  const DeviceTensor x = upload({1});
  const DeviceTensor y = runOn(model, x.view(), stream(1));
  y.useOn(stream(2));
  setFirst(y, 3, stream(2));
  y.rewrittenOn(stream(2)).useOn(stream(1));
  EXPECT_EQ(download(runOn(model, y.view(), stream(1))), Values{24});
}

TEST_F(Lifetimes, ThePackedCopyOfAnInputLastsUntilItIsRead) {
  const Model model(timesEight(Device::Cuda));
  const Tensor strided = vectorOf({1, 0, 2, 0, 3, 0}).view({3}, {2});
  EXPECT_EQ(model.run(std::vector{strided})[0].toIntegers(), (Values{8, 16, 24}));
  EXPECT_EQ(download(runOn(model, strided, stream(0), Place::Host)), (Values{8, 16, 24}));
}

TEST_F(Lifetimes, SoDoesThatOfAStatesValueAndItsZeros) {
  GpuAssembler assembler(Device::Cuda);
  const uint32_t total = assembler.input("total", DType::I64, {assembler.n});
  assembler.output("next", DType::I64, {assembler.n}, assembler.add(total, assembler.x));
  assembler.program.state.push_back(std::make_unique<StatePieceT>(StatePieceT{{}, 1, 0, {assembler.n.size}}));
  const Model model(assembler.returning(assembler.add(total, total)));
  runtime::State state = model.newState();
  const auto step = [&] {
    return model.run(std::vector{vectorOf({1, 1, 1})}, {.state = &state})[0].toIntegers();
  };
  EXPECT_EQ(step(), (Values{0, 0, 0}));
  state.set("total", vectorOf({1, 0, 2, 0, 3, 0}).view({3}, {2}));
  EXPECT_EQ(step(), (Values{2, 4, 6}));
}

TEST_F(Lifetimes, AFailedRunHasLetGoOfItsInputs) {
  GpuAssembler assembler(Device::Cuda);
  assembler.emit(RequireT{{}, assembler.size(-1), {"never"}});
  const Model model(assembler.returning(assembler.add(assembler.x, assembler.x)));
  Tensor x = vectorOf({1});
  EXPECT_THAT([&] { runOn(model, x, stream(0), Place::Host); }, fails<InputError>("never"));
  *x.mutableData() = std::byte{2};
  finish(stream(0));  // The mock aborts if a copy finds its source changed.
}

}  // namespace
}  // namespace kiln::test
