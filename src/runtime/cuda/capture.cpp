#include "runtime/cuda/capture.h"

#include "support/error.h"

namespace kiln::runtime::cuda {
namespace {

struct CaptureInfo {
  int status = kNotCapturing;
  uint64_t identity = 0;
  Handle graph = nullptr;
};

CaptureInfo captureInfoOf(Handle stream) {
  CaptureInfo info;
  driver().streamGetCaptureInfo(stream, &info.status, &info.identity, &info.graph, nullptr, nullptr);
  return info;
}

/// The driver lets go of it on a thread of its own, which must not call the driver.
void tieToGraph(Owned deferred, Handle graph) {
  auto reference = std::make_unique<Owned>(std::move(deferred));
  Handle object = nullptr;
  const auto drop = [](void* held) { delete static_cast<Owned*>(held); };
  driver().userObjectCreate(&object, reference.get(), drop, 1, kUserObjectWithoutSync);
  std::ignore = reference.release();
  const Result result = driver().graphRetainUserObject.unchecked(graph, object, 1, kMoveUserObject);
  if (result == kSuccess) return;
  driver().userObjectRelease.unchecked(object, 1);
  fail(result, driver().graphRetainUserObject.name);
}

}  // namespace

std::shared_ptr<Capture> Capture::of(const Context& context, Handle stream) {
  const CaptureInfo info = captureInfoOf(stream);
  if (info.status != kCapturing) refuseCapture("an earlier error has ended the capture");
  static std::mutex mutex;
  static auto& captures = *new std::map<uint64_t, std::weak_ptr<Capture>>;
  const std::lock_guard lock(mutex);
  if (std::shared_ptr<Capture> known = captures[info.identity].lock()) return known;
  std::erase_if(captures, [](const auto& entry) { return entry.second.expired(); });
  auto capture = std::make_shared<Capture>(info.identity);
  tieToGraph(context.deferLarge(capture), info.graph);
  captures[info.identity] = capture;
  return capture;
}

bool Capture::isUnderWay(uint64_t identity, Handle stream) {
  const CaptureInfo info = captureInfoOf(stream);
  return info.status == kCapturing && info.identity == identity;
}

Capture::~Capture() {
  while (!kept_.empty()) kept_.pop_back();
}

void Capture::keep(std::shared_ptr<const void> object) {
  const std::lock_guard lock(mutex_);
  kept_.push_back(std::move(object));
}

void* Capture::takeIdle(User user) {
  const std::lock_guard lock(mutex_);
  return std::exchange(idle_[user], nullptr);
}

void Capture::giveBack(User user, void* object) {
  const std::lock_guard lock(mutex_);
  idle_[user] = object;
}

void refuseCapture(std::string_view reason) {
  throw DeviceError("this cannot be captured into a CUDA graph: {}", reason);
}

}  // namespace kiln::runtime::cuda
