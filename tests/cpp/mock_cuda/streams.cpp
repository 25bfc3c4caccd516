// The mock driver's streams, events and captures.

#include <algorithm>
#include <ranges>

#include "world.h"

int kiln::test::enqueueOnMock(void* stream, std::function<void()> work) {
  return mock::call(__func__, [&] { mock::enqueue(stream, {.work = std::move(work)}); });
}

namespace kiln::test::mock {
namespace {

constexpr uintptr_t kFirstCreatedStream = 4096;

struct Event {
  Handle context;
  bool isTimed;
  /// Null until it is recorded.
  Stream* stream = nullptr;
  uint64_t position = 0;
  std::shared_ptr<Capture> capture;
};

Stream& findStream(Handle handle) {
  const auto number = reinterpret_cast<uintptr_t>(handle);
  if (number >= kFirstCreatedStream) {
    const auto found = world().created.find(handle);
    if (found == world().created.end()) misuse("a stream that does not exist");
    return *found->second;
  }
  const bool isLegacy = number <= kLegacyStream;
  Stream*& stream = world().adopted[{currentContext(), isLegacy ? nullptr : handle}];
  if (stream == nullptr) stream = &world().streams.emplace_back(Stream{currentContext(), false, isLegacy});
  return *stream;
}

bool waitForEachOther(const Stream& a, const Stream& b) {
  return a.context == b.context && ((a.isLegacy && b.isBlocking) || (a.isBlocking && b.isLegacy));
}

/// That of a blocking stream, if this is the legacy one.
Capture* captureBehind(const Stream& stream) {
  for (const Stream& other : world().streams) {
    if (other.capture && waitForEachOther(stream, other)) return other.capture.get();
  }
  return nullptr;
}

[[noreturn]] void invalidate(Capture& capture, Result result) {
  capture.isValid = false;
  throw Refusal{result};
}

void drain(Stream& stream, uint64_t position) {
  while (stream.begun < position) {
    const std::function<void()> work = std::move(stream.pending.front());
    stream.pending.pop_front();
    ++stream.begun;
    work();
  }
}

void addWait(Stream& stream, Stream& other, uint64_t position) {
  if (other.begun >= position) return;
  stream.pending.emplace_back([&other, position] { drain(other, position); });
  ++stream.given;
}

void addImplicitWaits(Stream& stream) {
  if (!stream.isLegacy && !stream.isBlocking) return;
  for (Stream& other : world().streams) {
    if (waitForEachOther(stream, other)) addWait(stream, other, other.given);
  }
}

void waitInCapture(Stream& stream, const Event& event) {
  if (!event.capture) invalidate(*stream.capture, kCaptureIsolation);
  require(world().captures.contains(event.capture), kCapturedEvent);
  if (stream.isLegacy) invalidate(*event.capture, kImplicitCapture);
  if (stream.capture && stream.capture != event.capture) invalidate(*stream.capture, kCaptureMerge);
  stream.capture = event.capture;
  const bool joins = &stream == stream.capture->origin && event.position == event.stream->captured;
  if (joins) stream.capture->unjoined.erase(event.stream);
}

/// Asking about the legacy stream while it is unusable leaves the capture valid.
int captureStatusOf(const Stream& stream) {
  require(!stream.isLegacy || captureBehind(stream) == nullptr, kImplicitCapture);
  if (!stream.capture) return kNotCapturing;
  return stream.capture->isValid ? kCapturing : kCapturing + 1;
}

}  // namespace

Stream& streamFor(Handle handle) {
  Stream& stream = findStream(handle);
  require(stream.context == currentContext(), kInvalidHandle);
  if (Capture* behind = stream.isLegacy ? captureBehind(stream) : nullptr)
    invalidate(*behind, kImplicitCapture);
  require(!stream.capture || stream.capture->isValid, kCaptureInvalidated);
  return stream;
}

void enqueue(Handle handle, const Node& node) {
  Stream& stream = streamFor(handle);
  if (stream.capture) {
    stream.capture->graph->nodes.push_back(node);
    stream.capture->graph->nodes.back().dependencies = stream.capture->graph->nodes.size() > 1 ? 1 : 0;
    ++stream.captured;
    if (&stream != stream.capture->origin) stream.capture->unjoined.insert(&stream);
    return;
  }
  if (node.entry != nullptr)
    mockCuda().launches.push_back({node.entry->name, node.blocks, node.overlaps, handle});
  addImplicitWaits(stream);
  stream.pending.emplace_back([node] { run(node); });
  ++stream.given;
}

/// The latest stream first, which is the worst order for work that should have waited.
void drainAll() {
  for (Stream& stream : std::views::reverse(world().streams)) {
    if (stream.context == currentContext()) drain(stream, stream.given);
  }
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

Result cuStreamCreate(Handle* stream, unsigned flags) {
  return unsafeCall(__func__, [&] {
    ++mockCuda().liveObjects;
    *stream = reinterpret_cast<Handle>(kFirstCreatedStream + world().streams.size());
    world().created[*stream] =
        &world().streams.emplace_back(Stream{currentContext(), (flags & kStreamNonBlocking) == 0});
  });
}

/// Its work goes on.
Result cuStreamDestroy_v2(Handle stream) {
  return unsafeCall(__func__, [&] {
    require(world().created.erase(stream) == 1, kInvalidHandle);
    --mockCuda().liveObjects;
  });
}

Result cuStreamGetId(Handle handle, unsigned long long* identity) {
  return call(__func__, [&] {
    Stream& stream = findStream(handle);
    if (stream.capture) invalidate(*stream.capture, kUnsupportedInCapture);
    *identity = reinterpret_cast<uintptr_t>(&stream);
  });
}

Result cuStreamSynchronize(Handle handle) {
  return unsafeCall(__func__, [&] {
    Stream& stream = streamFor(handle);
    if (stream.capture) invalidate(*stream.capture, kUnsupportedInCapture);
    addImplicitWaits(stream);
    drain(stream, stream.given);
  });
}

Result cuStreamWaitEvent(Handle handle, Handle awaited, unsigned) {
  return call(__func__, [&] {
    Stream& stream = streamFor(handle);
    const Event& event = *static_cast<Event*>(awaited);
    if (event.stream == nullptr) return;
    if (stream.capture || event.capture) return waitInCapture(stream, event);
    addWait(stream, *event.stream, event.position);
  });
}

Result cuEventCreate(Handle* event, unsigned flags) {
  return call(__func__, [&] { create(event, Event{currentContext(), (flags & kEventWithoutTiming) == 0}); });
}
Result cuEventDestroy_v2(Handle event) {
  return call(__func__, [&] { destroy<Event>(event); });
}

Result cuEventRecord(Handle recorded, Handle handle) {
  return call(__func__, [&] {
    Stream& stream = streamFor(handle);
    Event& event = *static_cast<Event*>(recorded);
    require(event.context == stream.context, kInvalidHandle);
    if (!stream.capture) addImplicitWaits(stream);
    event.stream = &stream;
    event.position = stream.capture ? stream.captured : stream.given;
    event.capture = stream.capture;
  });
}

Result cuEventSynchronize(Handle awaited) {
  return unsafeCall(__func__, [&] {
    const Event& event = *static_cast<Event*>(awaited);
    if (event.capture) invalidate(*event.capture, kCapturedEvent);
    if (event.stream != nullptr) drain(*event.stream, event.position);
  });
}

Result cuEventElapsedTime(float* milliseconds, Handle start, Handle end) {
  return unsafeCall(__func__, [&] {
    for (const Event* event : {static_cast<Event*>(start), static_cast<Event*>(end)}) {
      require(event->isTimed && event->stream != nullptr, kInvalidHandle);
      require(event->stream->begun >= event->position, kNotReady);
    }
    *milliseconds = 1;
  });
}

Result cuStreamBeginCapture_v2(Handle handle, int mode) {
  return call(__func__, [&] {
    static uint64_t count = 0;
    Stream& stream = streamFor(handle);
    require(!stream.isLegacy, kUnsupportedInCapture);
    require(!stream.capture, kIllegalState);
    stream.capture = std::make_shared<Capture>(Capture{++count, mode, std::this_thread::get_id(), &stream});
    world().captures.insert(stream.capture);
  });
}

Result cuStreamEndCapture(Handle handle, Handle* graph) {
  return call(__func__, [&] {
    *graph = nullptr;
    const std::shared_ptr<Capture> capture = findStream(handle).capture;
    require(capture != nullptr, kIllegalState);
    require(capture->origin == &findStream(handle), kCaptureUnmatched);
    require(capture->mode == kRelaxedCaptureMode || capture->thread == std::this_thread::get_id(),
            kCaptureWrongThread);
    world().captures.erase(capture);
    for (Stream& stream : world().streams) {
      if (stream.capture == capture) stream.capture = nullptr;
    }
    std::unique_ptr<Graph> captured = std::move(capture->graph);
    require(capture->isValid, kCaptureInvalidated);
    require(capture->unjoined.empty(), kCaptureUnjoined);
    *graph = captured.release();
    ++mockCuda().liveObjects;
  });
}

Result cuStreamIsCapturing(Handle stream, int* status) {
  return call(__func__, [&] { *status = captureStatusOf(findStream(stream)); });
}

Result cuStreamGetCaptureInfo_v2(Handle handle, int* status, uint64_t* identity, Handle* graph,
                                 const Handle**, size_t*) {
  return call(__func__, [&] {
    const Stream& stream = findStream(handle);
    *status = captureStatusOf(stream);
    if (*status != kCapturing) return;
    *identity = stream.capture->identity;
    *graph = stream.capture->graph.get();
  });
}
}
// NOLINTEND(readability-identifier-naming)

}  // namespace kiln::test::mock
