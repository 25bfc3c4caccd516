#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/cuda/context.h"

namespace kiln::runtime::cuda {

/// Launches that the driver has not seen yet. Noting one takes nanoseconds, and giving it to the driver
/// microseconds, so a run is noted in full and then, if it has been seen before, replayed as a graph.
class Batch {
 public:
  struct Launch {
    const Kernel* kernel;
    uint32_t blocks;
    uint32_t overlaps;
    /// Its parameters lie in `words` up to here, from where those of the launch before end.
    uint64_t endWord;
    /// Differs between launches whose sizes do.
    uint64_t sizesHash;

    bool operator==(const Launch&) const = default;
  };

  /// Gives them to the driver one by one.
  void launchEach(Handle stream) const;
  /// `parameters` is room that the result points into.
  KernelNode nodeFor(size_t index, std::vector<void*>& parameters) const;

  void clear();

  std::vector<Launch> launches;
  /// One for each parameter. A narrower one takes the low bytes, and a last, wider one takes several words.
  std::vector<uint64_t> words;
};

/// A batch as a CUDA graph.
class Graph {
 public:
  Graph(const Context& context, const Batch& batch);

  /// Changes the nodes whose parameters differ between two batches of the same launches.
  void update(const Batch& current, const Batch& wanted);
  void launch(Handle stream) const { driver().graphLaunch(executable_.get(), stream); }

 private:
  Owned graph_;
  Owned executable_;
  std::vector<Handle> nodes_;
};

/// The graphs of the batches that a queue has met lately.
class GraphCache {
 public:
  /// Null the first time that these launches are met, since a graph pays only if they come again.
  const Graph* find(const Context& context, const Batch& batch);

 private:
  struct Entry {
    Batch batch;
    std::optional<Graph> graph;
  };

  Entry& add(const Batch& batch);
  Entry& promote(size_t index);

  /// The one used last is last.
  std::vector<Entry> entries_;
};

}  // namespace kiln::runtime::cuda
