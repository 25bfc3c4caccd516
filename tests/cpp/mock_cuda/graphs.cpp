// The mock driver's graphs, and the objects that they own.

#include <algorithm>

#include "world.h"

namespace kiln::test::mock {
namespace {

struct Executable {
  const Graph* source;
  Graph copy;
};

/// The caller's one reference.
using UserObject = std::shared_ptr<void>;

void callBack(void (*function)(void*), void* argument) {
  thisThread().isInCallback = true;
  function(argument);
  thisThread().isInCallback = false;
  --mockCuda().liveObjects;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

Result cuGraphCreate(Handle* graph, unsigned) {
  return call(__func__, [&] { create(graph, Graph{}); });
}
Result cuGraphDestroy(Handle graph) {
  return unsafeCall(__func__, [&] { destroy<Graph>(graph); });
}

Result cuGraphAddKernelNode_v2(Handle* node, Handle graph, const Handle* before, size_t count,
                               const KernelNode* kernel) {
  return call(__func__, [&] {
    std::deque<Node>& nodes = static_cast<Graph*>(graph)->nodes;
    if (count > 0 && *before != &nodes.back()) misuse("the graph is no chain");
    nodes.push_back(nodeOf(*kernel));
    nodes.back().dependencies = count;
    *node = &nodes.back();
  });
}

Result cuGraphAddDependencies_v2(Handle graph, const Handle* from, const Handle* to, const OverlapEdge* edge,
                                 size_t count) {
  return call(__func__, [&] {
    std::deque<Node>& nodes = static_cast<Graph*>(graph)->nodes;
    if (*from != &nodes[nodes.size() - 2] || *to != &nodes.back()) misuse("the graph is no chain");
    nodes.back().dependencies += count;
    nodes.back().overlaps = edge != nullptr;
  });
}

Result cuGraphInstantiateWithFlags(Handle* executable, Handle handle, unsigned long long) {
  return unsafeCall(__func__, [&] {
    const Graph& graph = *static_cast<Graph*>(handle);
    if (std::ranges::count(graph.nodes, 1, &Node::dependencies) + 1 < std::ssize(graph.nodes))
      misuse("the graph is no chain");
    create(executable, Executable{&graph, graph});
  });
}
Result cuGraphExecDestroy(Handle executable) {
  return unsafeCall(__func__, [&] { destroy<Executable>(executable); });
}

Result cuGraphExecKernelNodeSetParams_v2(Handle handle, Handle node, const KernelNode* kernel) {
  return call(__func__, [&] {
    auto& [source, copy] = *static_cast<Executable*>(handle);
    const auto found = std::ranges::find_if(source->nodes, [&](const Node& other) { return &other == node; });
    require(found != source->nodes.end(), kInvalidValue);
    Node changed = nodeOf(*kernel);
    changed.overlaps = found->overlaps;
    copy.nodes[found - source->nodes.begin()] = std::move(changed);
  });
}

/// A replay holds the graph's objects until it has run.
Result cuGraphLaunch(Handle executable, Handle handle) {
  return call(__func__, [&] {
    if (const Stream& stream = streamFor(handle); stream.capture) {
      stream.capture->isValid = false;
      throw Refusal{kUnsupportedInCapture};
    }
    const Graph& graph = static_cast<Executable*>(executable)->copy;
    for (const Node& node : graph.nodes) enqueue(handle, node);
    enqueue(handle, {.work = [held = graph.userObjects] {}});
  });
}

Result cuUserObjectCreate(Handle* object, void* argument, void (*destructor)(void*), unsigned count,
                          unsigned flags) {
  return call(__func__, [&] {
    require(count == 1 && flags == kUserObjectWithoutSync, kInvalidValue);
    ++mockCuda().liveObjects;
    *object = new UserObject(argument, [destructor](void* held) { callBack(destructor, held); });
  });
}
Result cuUserObjectRelease(Handle object, unsigned) {
  return call(__func__, [&] { delete static_cast<UserObject*>(object); });
}

Result cuGraphRetainUserObject(Handle graph, Handle handle, unsigned, unsigned flags) {
  return call(__func__, [&] {
    auto* object = static_cast<UserObject*>(handle);
    static_cast<Graph*>(graph)->userObjects.push_back(*object);
    if (flags == kMoveUserObject) delete object;
  });
}
}
// NOLINTEND(readability-identifier-naming)

}  // namespace kiln::test::mock
