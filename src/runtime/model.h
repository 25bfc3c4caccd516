#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/profile.h"
#include "runtime/signature.h"
#include "support/tensor.h"

namespace kiln::format {
class Artifact;
}

namespace kiln::runtime {

struct Options {
  /// The threads that one run uses, counting the caller. 0 means one for each available CPU.
  int threads = 0;
};

/// A compiled model, ready to run. Any number of threads may run it at once, also after fork().
class Model {
 public:
  /// Loads the artifact's code and prepares its weights. Throws ArtifactError if this machine cannot run it.
  explicit Model(const format::Artifact& artifact, const Options& options = {});
  Model(Model&&) noexcept;
  Model& operator=(Model&&) noexcept;
  ~Model();

  static Model load(const std::string& path, const Options& options = {});

  const format::Artifact& artifact() const;
  const Signature& signature() const;
  int threads() const;

  /// Takes inputs in the signature's order, with any strides and alignment, and throws InputError for a
  /// wrong one. The outputs are row-major and belong to the caller.
  /// If `profile` is given, a record of each launch is appended to it.
  std::vector<Tensor> run(std::span<const Tensor> inputs, Profile* profile = nullptr) const;
  std::vector<Tensor> run(const std::map<std::string, Tensor>& inputs, Profile* profile = nullptr) const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace kiln::runtime
