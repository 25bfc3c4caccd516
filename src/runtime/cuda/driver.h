#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "runtime/gpu/driver_library.h"

// The part of the CUDA driver API that the runtime uses, as of CUDA 12.0. It is declared here so that
// building needs no toolkit, and a test holds it against cuda.h.

namespace kiln::runtime {

/// 90 for an H100. Throws DeviceError if there is no driver or no such device.
int cudaComputeCapability(int device);
/// The latest CUDA that the installed driver is for, as 1208 for 12.8, or 0 if there is none. This does not
/// start the driver, so the process may still fork.
int cudaDriverVersion();

}  // namespace kiln::runtime

namespace kiln::runtime::cuda {

/// A context, module, function, stream, event, graph or node.
using Handle = void*;
using Address = uint64_t;
using Result = int;

constexpr Result kSuccess = 0;
constexpr Result kOutOfMemory = 2;
constexpr Result kStubLibrary = 34;
constexpr Result kNoDevice = 100;
constexpr Result kNotFound = 500;
constexpr Result kImplicitCapture = 906;

constexpr int kClockRate = 13;
constexpr int kMultiprocessorCount = 16;
constexpr int kMemoryClockRate = 36;
constexpr int kMemoryBusWidth = 37;
constexpr int kComputeCapabilityMajor = 75;
constexpr int kComputeCapabilityMinor = 76;
constexpr int kMostSharedMemory = 97;
constexpr int kFunctionDynamicSharedBytes = 8;
constexpr int kFunctionSharedMemoryPercent = 9;
constexpr unsigned kHostMemoryMapped = 2;
constexpr unsigned kStreamNonBlocking = 1;
constexpr uintptr_t kLegacyStream = 1;
constexpr unsigned kEventWithoutTiming = 2;
constexpr int kNotCapturing = 0;
constexpr int kCapturing = 1;
constexpr int kRelaxedCaptureMode = 2;
constexpr unsigned kUserObjectWithoutSync = 1;
constexpr unsigned kMoveUserObject = 1;

/// CUlaunchAttribute, set to let a kernel start before the one ahead of it has ended.
struct OverlapAttribute {
  int id = 6;
  alignas(8) int allowed = 1;
  char rest[60] = {};
};

/// CUlaunchConfig
struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned sharedBytes;
  Handle stream;
  const OverlapAttribute* attributes;
  unsigned attributeCount;
};

/// CUDA_KERNEL_NODE_PARAMS_v2
struct KernelNode {
  Handle function;
  unsigned grid[3];
  unsigned block[3];
  unsigned sharedBytes;
  void** parameters;
  void** extra = nullptr;
  Handle kernel = nullptr;
  Handle context = nullptr;
};

/// CUgraphEdgeData, set to mean what OverlapAttribute does.
struct OverlapEdge {
  unsigned char fromPort = 1;
  unsigned char toPort = 0;
  unsigned char type = 1;
  unsigned char reserved[5] = {};
};

/// Names the function and gives the driver's explanation.
std::string explain(Result result, const char* function);
/// Throws that as a DeviceError.
[[noreturn]] void fail(Result result, const char* function);

template <typename... Parameters>
struct Function {
  using Pointer = Result (*)(Parameters...);

  Function(const SharedLibrary& library, const char* symbol)
      : name(symbol), unchecked(library.find<Pointer>(symbol)) {}
  /// For one that older drivers lack. `unchecked` is then null.
  Function(const SharedLibrary& library, const char* symbol, std::nullopt_t)
      : name(symbol), unchecked(library.tryFind<Pointer>(symbol)) {}

  void operator()(Parameters... arguments) const {
    if (const Result result = unchecked(arguments...); result != kSuccess) fail(result, name);
  }

  const char* name;
  Pointer unchecked;
};

struct Driver {
  SharedLibrary library =
      openDriver("libcuda.so.1", "this model is for CUDA, and no NVIDIA driver is installed");

  Function<unsigned> init{library, "cuInit"};
  Function<Result, const char**> getErrorString{library, "cuGetErrorString"};
  Function<int*> deviceGetCount{library, "cuDeviceGetCount"};
  Function<int*, int> deviceGet{library, "cuDeviceGet"};
  Function<char*, int, int> deviceGetName{library, "cuDeviceGetName"};
  Function<int*, int, int> deviceGetAttribute{library, "cuDeviceGetAttribute"};

  Function<Handle*, int> devicePrimaryCtxRetain{library, "cuDevicePrimaryCtxRetain"};
  Function<Handle*> ctxGetCurrent{library, "cuCtxGetCurrent"};
  Function<Handle> ctxPushCurrent{library, "cuCtxPushCurrent_v2"};
  Function<Handle*> ctxPopCurrent{library, "cuCtxPopCurrent_v2"};
  Function<> ctxSynchronize{library, "cuCtxSynchronize"};

  Function<Handle*, const void*> moduleLoadData{library, "cuModuleLoadData"};
  Function<Handle> moduleUnload{library, "cuModuleUnload"};
  Function<Handle*, Handle, const char*> moduleGetFunction{library, "cuModuleGetFunction"};
  Function<Handle, int, int> funcSetAttribute{library, "cuFuncSetAttribute"};
  Function<const LaunchConfig*, Handle, void**, void**> launchKernelEx{library, "cuLaunchKernelEx"};

  Function<size_t*, size_t*> memGetInfo{library, "cuMemGetInfo_v2"};
  Function<Address*, size_t> memAlloc{library, "cuMemAlloc_v2"};
  Function<Address> memFree{library, "cuMemFree_v2"};
  Function<void**, size_t, unsigned> memHostAlloc{library, "cuMemHostAlloc"};
  Function<void*> memFreeHost{library, "cuMemFreeHost"};
  Function<Address, const void*, size_t, Handle> memcpyHtoDAsync{library, "cuMemcpyHtoDAsync_v2"};
  Function<void*, Address, size_t, Handle> memcpyDtoHAsync{library, "cuMemcpyDtoHAsync_v2"};
  Function<Address, unsigned char, size_t, Handle> memsetD8Async{library, "cuMemsetD8Async"};

  Function<Handle*, unsigned> streamCreate{library, "cuStreamCreate"};
  Function<Handle> streamDestroy{library, "cuStreamDestroy_v2"};
  Function<Handle, unsigned long long*> streamGetId{library, "cuStreamGetId"};
  Function<Handle, int*> streamIsCapturing{library, "cuStreamIsCapturing"};
  Function<Handle, int*, uint64_t*, Handle*, const Handle**, size_t*> streamGetCaptureInfo{
      library, "cuStreamGetCaptureInfo_v2"};
  Function<int*> threadExchangeCaptureMode{library, "cuThreadExchangeStreamCaptureMode"};
  Function<Handle> streamSynchronize{library, "cuStreamSynchronize"};
  Function<Handle, Handle, unsigned> streamWaitEvent{library, "cuStreamWaitEvent"};

  Function<Handle*, unsigned> eventCreate{library, "cuEventCreate"};
  Function<Handle> eventDestroy{library, "cuEventDestroy_v2"};
  Function<Handle, Handle> eventRecord{library, "cuEventRecord"};
  Function<Handle> eventSynchronize{library, "cuEventSynchronize"};
  Function<float*, Handle, Handle> eventElapsedTime{library, "cuEventElapsedTime"};

  Function<Handle*, unsigned> graphCreate{library, "cuGraphCreate"};
  Function<Handle> graphDestroy{library, "cuGraphDestroy"};
  Function<Handle*, Handle, const Handle*, size_t, const KernelNode*> graphAddKernelNode{
      library, "cuGraphAddKernelNode_v2"};
  /// From CUDA 12.3.
  Function<Handle, const Handle*, const Handle*, const OverlapEdge*, size_t> graphAddDependencies{
      library, "cuGraphAddDependencies_v2", std::nullopt};
  Function<Handle*, Handle, unsigned long long> graphInstantiate{library, "cuGraphInstantiateWithFlags"};
  Function<Handle> graphExecDestroy{library, "cuGraphExecDestroy"};
  Function<Handle, Handle, const KernelNode*> graphExecKernelNodeSetParams{
      library, "cuGraphExecKernelNodeSetParams_v2"};
  Function<Handle, Handle> graphLaunch{library, "cuGraphLaunch"};

  Function<Handle*, void*, void (*)(void*), unsigned, unsigned> userObjectCreate{library,
                                                                                 "cuUserObjectCreate"};
  Function<Handle, unsigned> userObjectRelease{library, "cuUserObjectRelease"};
  Function<Handle, Handle, unsigned, unsigned> graphRetainUserObject{library, "cuGraphRetainUserObject"};
};

/// Opens the library on first use. Throws DeviceError if there is none, or it is too old.
const Driver& driver();

/// Starts the driver, and gives its number for a device. Throws DeviceError if there is no such device.
int findDevice(int index);
int attributeOf(int device, int attribute);
int computeCapabilityOf(int device);

}  // namespace kiln::runtime::cuda
