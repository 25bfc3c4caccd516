#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/gpu/driver_library.h"

// The part of OpenCL 1.2 that the runtime uses. It is declared here so that building needs no headers, and
// a test holds it against CL/cl.h.

namespace kiln::runtime::opencl {

/// A platform, device, context, queue, program, kernel, buffer or event.
using Handle = void*;
using Status = int32_t;

constexpr Status kSuccess = 0;
constexpr Status kAllocationFailure = -4;
constexpr Status kOutOfResources = -5;
constexpr Status kOutOfHostMemory = -6;
constexpr Status kInvalidWorkGroupSize = -54;
constexpr Status kInvalidBufferSize = -61;

constexpr uint64_t kDeviceTypeGpu = 1 << 2;
constexpr uint64_t kDeviceTypeAll = 0xFFFFFFFF;
constexpr uint32_t kDeviceType = 0x1000;
constexpr uint32_t kDeviceMaxWorkGroupSize = 0x1004;
constexpr uint32_t kDeviceMaxAllocation = 0x1010;
constexpr uint32_t kDeviceSingleFloatConfig = 0x101B;
constexpr uint32_t kDeviceLocalMemory = 0x1023;
constexpr uint32_t kDeviceName = 0x102B;
constexpr uint64_t kCorrectlyRoundedDivideSqrt = 1 << 7;
constexpr uint64_t kQueueProfiling = 1 << 1;
constexpr uint64_t kMemoryReadWrite = 1 << 0;
constexpr uint64_t kMemoryCopyHost = 1 << 5;
constexpr uint32_t kProgramBuildLog = 0x1183;
constexpr uint32_t kProfilingStart = 0x1282;
constexpr uint32_t kProfilingEnd = 0x1283;

/// Throws a DeviceError that names the function, unless it succeeded.
void check(Status status, const char* function);

template <typename Signature>
struct Function;

template <typename Result, typename... Parameters>
struct Function<Result(Parameters...)> {
  Function(const SharedLibrary& library, const char* symbol)
      : name(symbol), unchecked(library.find<Result (*)(Parameters...)>(symbol)) {}

  /// For a function that returns a status.
  void operator()(Parameters... arguments) const { check(unchecked(arguments...), name); }

  /// For a function that returns a new object, and its status through a last parameter.
  template <typename... Arguments>
  Handle make(Arguments... arguments) const {
    Status status = kSuccess;
    Handle made = unchecked(arguments..., &status);
    check(status, name);
    return made;
  }

  const char* name;
  Result (*unchecked)(Parameters...);
};

struct Api {
  using Release = Function<Status(Handle)>;
  using Query = Function<Status(Handle, uint32_t, size_t, void*, size_t*)>;

  SharedLibrary library =
      openDriver("libOpenCL.so.1", "this model is for OpenCL, and no OpenCL loader is installed");

  Function<Status(uint32_t, Handle*, uint32_t*)> getPlatformIds{library, "clGetPlatformIDs"};
  Function<Status(Handle, uint64_t, uint32_t, Handle*, uint32_t*)> getDeviceIds{library, "clGetDeviceIDs"};
  Query getDeviceInfo{library, "clGetDeviceInfo"};
  Function<Handle(const intptr_t*, uint32_t, const Handle*, void*, void*, Status*)> createContext{
      library, "clCreateContext"};
  Function<Handle(Handle, Handle, uint64_t, Status*)> createCommandQueue{library, "clCreateCommandQueue"};
  Release releaseCommandQueue{library, "clReleaseCommandQueue"};
  Function<Status(Handle)> finish{library, "clFinish"};

  Function<Handle(Handle, uint32_t, const char**, const size_t*, Status*)> createProgramWithSource{
      library, "clCreateProgramWithSource"};
  Function<Status(Handle, uint32_t, const Handle*, const char*, void*, void*)> buildProgram{library,
                                                                                            "clBuildProgram"};
  Function<Status(Handle, Handle, uint32_t, size_t, void*, size_t*)> getProgramBuildInfo{
      library, "clGetProgramBuildInfo"};
  Release releaseProgram{library, "clReleaseProgram"};
  Function<Handle(Handle, const char*, Status*)> createKernel{library, "clCreateKernel"};
  Function<Status(Handle, uint32_t, size_t, const void*)> setKernelArg{library, "clSetKernelArg"};
  Release releaseKernel{library, "clReleaseKernel"};

  Function<Handle(Handle, uint64_t, size_t, void*, Status*)> createBuffer{library, "clCreateBuffer"};
  Release releaseMemObject{library, "clReleaseMemObject"};

  Function<Status(Handle, Handle, uint32_t, const size_t*, const size_t*, const size_t*, uint32_t,
                  const Handle*, Handle*)>
      enqueueNdRangeKernel{library, "clEnqueueNDRangeKernel"};
  Function<Status(Handle, Handle, uint32_t, size_t, size_t, void*, uint32_t, const Handle*, Handle*)>
      enqueueReadBuffer{library, "clEnqueueReadBuffer"};
  Function<Status(Handle, Handle, uint32_t, size_t, size_t, const void*, uint32_t, const Handle*, Handle*)>
      enqueueWriteBuffer{library, "clEnqueueWriteBuffer"};
  Function<Status(Handle, Handle, Handle, size_t, size_t, size_t, uint32_t, const Handle*, Handle*)>
      enqueueCopyBuffer{library, "clEnqueueCopyBuffer"};
  Function<Status(Handle, Handle, const void*, size_t, size_t, size_t, uint32_t, const Handle*, Handle*)>
      enqueueFillBuffer{library, "clEnqueueFillBuffer"};

  Query getEventProfilingInfo{library, "clGetEventProfilingInfo"};
  Release releaseEvent{library, "clReleaseEvent"};
};

/// Opens the loader on first use. Throws DeviceError if there is none.
const Api& api();

}  // namespace kiln::runtime::opencl
