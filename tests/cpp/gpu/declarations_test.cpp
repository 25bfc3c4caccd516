// Holds the runtime's own declarations of CUDA and OpenCL against the real headers, where those are
// installed.

#include <gtest/gtest.h>

#include <cstddef>
#include <type_traits>

#include "runtime/cuda/driver.h"
#include "runtime/opencl/api.h"

#if __has_include(<cuda.h>)
#include <cuda.h>
#include <cudaTypedefs.h>
#endif
#if __has_include(<CL/cl.h>)
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#endif

namespace kiln::test {
namespace {

template <typename Type>
constexpr size_t pointeeSize() {
  using Pointee = std::remove_pointer_t<Type>;
  if constexpr (std::is_pointer_v<Type> && !std::is_void_v<Pointee> && !std::is_function_v<Pointee> &&
                requires { sizeof(Pointee); }) {
    return sizeof(Pointee);
  } else {
    return 0;
  }
}

/// Handles and enumerations have other names, so types are alike if they and what they point to have one
/// size.
template <typename Ours, typename Theirs>
constexpr bool kAlike =
    sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs> &&
    pointeeSize<Ours>() == pointeeSize<Theirs>();

template <typename OurResult, typename... Ours, typename TheirResult, typename... Theirs>
constexpr bool alike(OurResult (*)(Ours...), TheirResult (*)(Theirs...)) {
  return kAlike<OurResult, TheirResult> && (kAlike<Ours, Theirs> && ...);
}

#define SPELLING(symbol) #symbol
// The header's macros give a function its versioned name.
#define EXPECT_DECLARED(ours, theirs)                                        \
  static_assert(alike(decltype((ours).unchecked){}, decltype(&(theirs)){})); \
  EXPECT_STREQ((ours).name, SPELLING(theirs))

#if CUDA_VERSION >= 13000
TEST(Declarations, MatchCuda) {
  using namespace runtime::cuda;
  EXPECT_DECLARED(driver().init, cuInit);
  EXPECT_DECLARED(driver().getErrorString, cuGetErrorString);
  EXPECT_DECLARED(driver().deviceGetCount, cuDeviceGetCount);
  EXPECT_DECLARED(driver().deviceGet, cuDeviceGet);
  EXPECT_DECLARED(driver().deviceGetName, cuDeviceGetName);
  EXPECT_DECLARED(driver().deviceGetAttribute, cuDeviceGetAttribute);
  EXPECT_DECLARED(driver().devicePrimaryCtxRetain, cuDevicePrimaryCtxRetain);
  EXPECT_DECLARED(driver().ctxGetCurrent, cuCtxGetCurrent);
  EXPECT_DECLARED(driver().ctxPushCurrent, cuCtxPushCurrent);
  EXPECT_DECLARED(driver().ctxPopCurrent, cuCtxPopCurrent);
  EXPECT_DECLARED(driver().ctxSynchronize, cuCtxSynchronize);
  EXPECT_DECLARED(driver().moduleLoadData, cuModuleLoadData);
  EXPECT_DECLARED(driver().moduleUnload, cuModuleUnload);
  EXPECT_DECLARED(driver().moduleGetFunction, cuModuleGetFunction);
  EXPECT_DECLARED(driver().funcSetAttribute, cuFuncSetAttribute);
  EXPECT_DECLARED(driver().launchKernelEx, cuLaunchKernelEx);
  EXPECT_DECLARED(driver().memGetInfo, cuMemGetInfo);
  EXPECT_DECLARED(driver().memAlloc, cuMemAlloc);
  EXPECT_DECLARED(driver().memFree, cuMemFree);
  EXPECT_DECLARED(driver().memHostAlloc, cuMemHostAlloc);
  EXPECT_DECLARED(driver().memFreeHost, cuMemFreeHost);
  EXPECT_DECLARED(driver().memcpyHtoDAsync, cuMemcpyHtoDAsync);
  EXPECT_DECLARED(driver().memcpyDtoHAsync, cuMemcpyDtoHAsync);
  EXPECT_DECLARED(driver().memsetD8Async, cuMemsetD8Async);
  EXPECT_DECLARED(driver().streamCreate, cuStreamCreate);
  EXPECT_DECLARED(driver().streamDestroy, cuStreamDestroy);
  EXPECT_DECLARED(driver().streamGetId, cuStreamGetId);
  EXPECT_DECLARED(driver().streamIsCapturing, cuStreamIsCapturing);
  // The second version, which drivers before CUDA 12.3 also have. The third adds a parameter for edges.
  static_assert(
      alike(decltype(driver().streamGetCaptureInfo.unchecked){}, PFN_cuStreamGetCaptureInfo_v11030{}));
  EXPECT_DECLARED(driver().threadExchangeCaptureMode, cuThreadExchangeStreamCaptureMode);
  EXPECT_DECLARED(driver().streamSynchronize, cuStreamSynchronize);
  EXPECT_DECLARED(driver().streamWaitEvent, cuStreamWaitEvent);
  EXPECT_DECLARED(driver().eventCreate, cuEventCreate);
  EXPECT_DECLARED(driver().eventDestroy, cuEventDestroy);
  EXPECT_DECLARED(driver().eventRecord, cuEventRecord);
  EXPECT_DECLARED(driver().eventSynchronize, cuEventSynchronize);
  // The first version, which drivers before CUDA 12.8 also have.
  static_assert(alike(decltype(driver().eventElapsedTime.unchecked){}, decltype(&cuEventElapsedTime){}));
  EXPECT_DECLARED(driver().graphCreate, cuGraphCreate);
  EXPECT_DECLARED(driver().graphDestroy, cuGraphDestroy);
  EXPECT_DECLARED(driver().graphAddKernelNode, cuGraphAddKernelNode);
  EXPECT_DECLARED(driver().graphAddDependencies, cuGraphAddDependencies);
  EXPECT_DECLARED(driver().graphInstantiate, cuGraphInstantiateWithFlags);
  EXPECT_DECLARED(driver().graphExecDestroy, cuGraphExecDestroy);
  EXPECT_DECLARED(driver().graphExecKernelNodeSetParams, cuGraphExecKernelNodeSetParams);
  EXPECT_DECLARED(driver().graphLaunch, cuGraphLaunch);
  EXPECT_DECLARED(driver().userObjectCreate, cuUserObjectCreate);
  EXPECT_DECLARED(driver().userObjectRelease, cuUserObjectRelease);
  EXPECT_DECLARED(driver().graphRetainUserObject, cuGraphRetainUserObject);

  static_assert(kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY);
  static_assert(kStubLibrary == CUDA_ERROR_STUB_LIBRARY);
  static_assert(kNoDevice == CUDA_ERROR_NO_DEVICE);
  static_assert(kNotFound == CUDA_ERROR_NOT_FOUND);
  static_assert(kImplicitCapture == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  static_assert(kNotCapturing == CU_STREAM_CAPTURE_STATUS_NONE);
  static_assert(kCapturing == CU_STREAM_CAPTURE_STATUS_ACTIVE);
  static_assert(kRelaxedCaptureMode == CU_STREAM_CAPTURE_MODE_RELAXED);
  static_assert(kUserObjectWithoutSync == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  static_assert(kMoveUserObject == CU_GRAPH_USER_OBJECT_MOVE);
  static_assert(kClockRate == CU_DEVICE_ATTRIBUTE_CLOCK_RATE);
  static_assert(kMultiprocessorCount == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  static_assert(kMemoryClockRate == CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
  static_assert(kMemoryBusWidth == CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
  static_assert(kComputeCapabilityMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  static_assert(kComputeCapabilityMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  static_assert(kMostSharedMemory == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  static_assert(kFunctionDynamicSharedBytes == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  static_assert(kFunctionSharedMemoryPercent == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT);
  static_assert(kHostMemoryMapped == CU_MEMHOSTALLOC_DEVICEMAP);
  static_assert(kStreamNonBlocking == CU_STREAM_NON_BLOCKING);
  static_assert(kEventWithoutTiming == CU_EVENT_DISABLE_TIMING);
  static_assert(OverlapAttribute{}.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
  static_assert(sizeof(OverlapAttribute) == sizeof(CUlaunchAttribute));
  static_assert(offsetof(OverlapAttribute, allowed) == offsetof(CUlaunchAttribute, value));
  static_assert(OverlapEdge{}.fromPort == CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC);
  static_assert(OverlapEdge{}.type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC);
  static_assert(offsetof(OverlapEdge, type) == offsetof(CUgraphEdgeData, type));
  static_assert(offsetof(LaunchConfig, sharedBytes) == offsetof(CUlaunchConfig, sharedMemBytes));
  static_assert(offsetof(LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream));
  static_assert(offsetof(LaunchConfig, attributeCount) == offsetof(CUlaunchConfig, numAttrs));
  static_assert(offsetof(KernelNode, sharedBytes) == offsetof(CUDA_KERNEL_NODE_PARAMS, sharedMemBytes));
  static_assert(offsetof(KernelNode, parameters) == offsetof(CUDA_KERNEL_NODE_PARAMS, kernelParams));
}
#endif

#ifdef CL_VERSION_1_2
TEST(Declarations, MatchOpenCl) {
  using namespace runtime::opencl;
  EXPECT_DECLARED(api().getPlatformIds, clGetPlatformIDs);
  EXPECT_DECLARED(api().getDeviceIds, clGetDeviceIDs);
  EXPECT_DECLARED(api().getDeviceInfo, clGetDeviceInfo);
  EXPECT_DECLARED(api().createContext, clCreateContext);
  EXPECT_DECLARED(api().createCommandQueue, clCreateCommandQueue);
  EXPECT_DECLARED(api().releaseCommandQueue, clReleaseCommandQueue);
  EXPECT_DECLARED(api().finish, clFinish);
  EXPECT_DECLARED(api().createProgramWithSource, clCreateProgramWithSource);
  EXPECT_DECLARED(api().buildProgram, clBuildProgram);
  EXPECT_DECLARED(api().getProgramBuildInfo, clGetProgramBuildInfo);
  EXPECT_DECLARED(api().releaseProgram, clReleaseProgram);
  EXPECT_DECLARED(api().createKernel, clCreateKernel);
  EXPECT_DECLARED(api().setKernelArg, clSetKernelArg);
  EXPECT_DECLARED(api().releaseKernel, clReleaseKernel);
  EXPECT_DECLARED(api().createBuffer, clCreateBuffer);
  EXPECT_DECLARED(api().releaseMemObject, clReleaseMemObject);
  EXPECT_DECLARED(api().enqueueNdRangeKernel, clEnqueueNDRangeKernel);
  EXPECT_DECLARED(api().enqueueReadBuffer, clEnqueueReadBuffer);
  EXPECT_DECLARED(api().enqueueWriteBuffer, clEnqueueWriteBuffer);
  EXPECT_DECLARED(api().enqueueCopyBuffer, clEnqueueCopyBuffer);
  EXPECT_DECLARED(api().enqueueFillBuffer, clEnqueueFillBuffer);
  EXPECT_DECLARED(api().getEventProfilingInfo, clGetEventProfilingInfo);
  EXPECT_DECLARED(api().releaseEvent, clReleaseEvent);

  static_assert(kAllocationFailure == CL_MEM_OBJECT_ALLOCATION_FAILURE);
  static_assert(kOutOfResources == CL_OUT_OF_RESOURCES);
  static_assert(kOutOfHostMemory == CL_OUT_OF_HOST_MEMORY);
  static_assert(kInvalidWorkGroupSize == CL_INVALID_WORK_GROUP_SIZE);
  static_assert(kInvalidBufferSize == CL_INVALID_BUFFER_SIZE);
  static_assert(kDeviceTypeGpu == CL_DEVICE_TYPE_GPU);
  static_assert(kDeviceTypeAll == CL_DEVICE_TYPE_ALL);
  static_assert(kDeviceType == CL_DEVICE_TYPE);
  static_assert(kDeviceMaxWorkGroupSize == CL_DEVICE_MAX_WORK_GROUP_SIZE);
  static_assert(kDeviceMaxAllocation == CL_DEVICE_MAX_MEM_ALLOC_SIZE);
  static_assert(kDeviceSingleFloatConfig == CL_DEVICE_SINGLE_FP_CONFIG);
  static_assert(kDeviceLocalMemory == CL_DEVICE_LOCAL_MEM_SIZE);
  static_assert(kDeviceName == CL_DEVICE_NAME);
  static_assert(kCorrectlyRoundedDivideSqrt == CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT);
  static_assert(kQueueProfiling == CL_QUEUE_PROFILING_ENABLE);
  static_assert(kMemoryReadWrite == CL_MEM_READ_WRITE);
  static_assert(kMemoryCopyHost == CL_MEM_COPY_HOST_PTR);
  static_assert(kProgramBuildLog == CL_PROGRAM_BUILD_LOG);
  static_assert(kProfilingStart == CL_PROFILING_COMMAND_START);
  static_assert(kProfilingEnd == CL_PROFILING_COMMAND_END);
}
#endif

}  // namespace
}  // namespace kiln::test
