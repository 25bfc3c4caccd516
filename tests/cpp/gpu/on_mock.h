#pragma once

#include "../mock_cuda/mock.h"
#include "programs.h"
#include "runtime/cuda/context.h"

namespace kiln::test {

using runtime::Model;
using runtime::Place;
using runtime::cuda::DeviceTensor;
using runtime::cuda::driver;

inline void* stream(uintptr_t number) { return reinterpret_cast<void*>(100 + number); }

inline DeviceTensor runOn(const Model& model, const Tensor& x, void* on = stream(0),
                          Place place = Place::Device) {
  return model.runOnStream({&x, 1}, {&place, 1}, on)[0];
}

inline DeviceTensor upload(const Values& values) { return DeviceTensor::fromHost(vectorOf(values), 0); }
inline Values download(const DeviceTensor& tensor) { return tensor.toHost().toIntegers(); }

/// For the calls that another library would make. Unlike a Scope, it leaves the capture mode as it is.
template <typename Action>
int asStranger(const Action& action) {
  void* context = nullptr;
  runtime::cuda::Context::of(0);
  driver().devicePrimaryCtxRetain(&context, 0);
  driver().ctxPushCurrent(context);
  const int result = action();
  driver().ctxPopCurrent(&context);
  return result;
}

inline void finish(void* on) {
  EXPECT_EQ(asStranger([&] { return driver().streamSynchronize.unchecked(on); }), 0);
}

/// Another library's kernel, which sets the first element of a tensor.
inline void setFirst(const DeviceTensor& tensor, int64_t value, void* on) {
  auto* element = reinterpret_cast<int64_t*>(Tensor(tensor.view()).mutableData());
  EXPECT_EQ(asStranger([&] { return enqueueOnMock(on, [=] { *element = value; }); }), 0);
}

/// Tests of how the runtime drives CUDA, as the mock driver sees it. Each must leave nothing behind.
class OnMock : public testing::Test {
 protected:
  void SetUp() override {
    mockCuda() = {};
    // Poisoning adds calls to those that are counted here, and keeps launches out of graphs.
    unsetenv("KILN_POISON");
  }

  void TearDown() override {
    if (poisons) setenv("KILN_POISON", "1", 1);
    for (const int device : {0, 1}) runtime::cuda::synchronize(device);
    EXPECT_EQ(mockCuda().usedBytes, 0);
    EXPECT_EQ(mockCuda().liveObjects, 0);
    runtime::cuda::Handle current = nullptr;
    driver().ctxGetCurrent(&current);
    EXPECT_EQ(current, nullptr);
    int mode = 0;
    driver().threadExchangeCaptureMode(&mode);
    EXPECT_EQ(mode, 0);
    mockCuda() = {};
  }

  const bool poisons = getenv("KILN_POISON") != nullptr;
  std::map<std::string, int>& calls = mockCuda().calls;
};

}  // namespace kiln::test
