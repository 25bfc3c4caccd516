#include "runtime/cuda/device_tensor.h"

#include "runtime/cuda/capture.h"
#include "runtime/cuda/device.h"
#include "support/padding.h"

namespace kiln::runtime::cuda {
namespace {

const Block& blockOf(const Tensor& view) { return *static_cast<const Block*>(view.owner().get()); }

}  // namespace

DeviceTensor::Mark DeviceTensor::Mark::after(int device, const Stream& stream) {
  const Context& context = Context::of(device);
  const Context::Scope scope(context);
  Mark mark{stream.handle, stream.identity, context.createEvent(kEventWithoutTiming)};
  if (stream.capture) mark.capture = stream.capture->identity();
  driver().eventRecord(mark.event.get(), mark.stream);
  return mark;
}

DeviceTensor::DeviceTensor(Tensor view, int device, Mark written)
    : view_(std::move(view)), device_(device), written_(std::move(written)) {}

DeviceTensor DeviceTensor::fromHost(const Tensor& host, int device) {
  const Tensor packed = host.contiguous();
  const Context& context = Context::of(device);
  const Context::Scope scope(context);
  const Owned memory = context.upload({packed.data(), static_cast<size_t>(packed.byteCount())}, kSlackBytes);
  const auto block = std::make_shared<Block>(memory, packed.byteCount() + kSlackBytes);
  return {Tensor(packed.dtype(), packed.shape(), block->start().address(), block), device, {}};
}

void DeviceTensor::share() const { blockOf(view_).reusable = false; }

bool DeviceTensor::isBeingCaptured() const {
  return written_.capture && Capture::isUnderWay(*written_.capture, written_.stream);
}

void DeviceTensor::useOn(void* stream) const {
  const Context& context = Context::of(device_);
  const Context::Scope scope(context);
  const Stream user = identifyStream(device_, stream);
  if (isBeingCaptured()) {
    if (user.handle == written_.stream) return;
    share();
    driver().streamWaitEvent(user.handle, written_.event.get(), 0);  // The stream joins the capture.
    return;
  }
  if (written_.event && !isCaptured() && !user.capture && user.identity == written_.streamIdentity) return;
  share();
  if (user.capture) user.capture->keep(blockOf(view_).memory);
  if (!written_.event) return;
  if (isCaptured()) {
    context.waitForDevice();  // A replay may be on any stream.
  } else if (user.capture) {
    driver().eventSynchronize(written_.event.get());  // A graph cannot wait for work outside it.
  } else {
    driver().streamWaitEvent(user.handle, written_.event.get(), 0);
  }
}

DeviceTensor DeviceTensor::rewrittenOn(void* stream) const {
  return {view_, device_, Mark::after(device_, identifyStream(device_, stream))};
}

Tensor DeviceTensor::toHost() const {
  Tensor host = Tensor::allocate(view_.dtype(), view_.shape());
  if (host.byteCount() == 0) return host;
  const Context& context = Context::of(device_);
  const Context::Scope scope(context);
  if (isBeingCaptured()) refuseCapture("the array has no value to copy to the host before a replay");
  if (written_.event && !isCaptured()) driver().eventSynchronize(written_.event.get());
  if (isCaptured() || !blockOf(view_).reusable) context.waitForDevice();
  const Owned stream = context.createStream();
  driver().memcpyDtoHAsync(host.mutableData(), reinterpret_cast<Address>(view_.data()), host.byteCount(),
                           stream.get());
  driver().streamSynchronize(stream.get());
  return host;
}

void synchronize(int device) {
  const Context& context = Context::of(device);
  const Context::Scope scope(context);
  context.synchronize();
}

}  // namespace kiln::runtime::cuda
