#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "loop/builder.h"
#include "schedule/choices.h"
#include "schedule/launch.h"
#include "schedule/layout.h"
#include "schedule/machine.h"

namespace kiln::schedule {

struct Backend;

/// Weights gathered into the words of a unit, by the address and the form of their source.
using Words = std::map<std::pair<const std::byte*, Tensor::Dims>, ir::Value>;

/// What a schedule works with, and where it leaves its launches.
struct Plan {
  struct Derived {
    Group group;
    bool launched = false;
  };

  /// How some weights are stored.
  struct Form {
    std::string_view unit;
    int64_t panelWidth = 0;
    /// What launches at load have made of them, by all that decides its layout.
    std::map<sym::Exprs, ir::Value> prepared;
  };

  const Machine& machine;
  const Backend& backend;
  Choices& choices;
  /// Packed matrices that have other readers too, by the address of their source.
  std::map<const std::byte*, Weights> sharedPanels;
  Layouts layouts;
  /// Values that stand for the stored form of weights.
  std::unordered_map<ir::Value, Weights> standIns;
  /// By storage. See derived.h.
  std::unordered_map<ir::Value, Derived> derived;
  Words words;
  /// Set if the weights are those stored for a wider machine: the addresses of the ones that it has encoded.
  /// Panels can be repacked at load but encodings cannot, so this machine must encode the same ones alike.
  std::optional<std::set<const std::byte*>> storedEncoded;
  /// Of the weights of the work at hand, for all its size classes to share.
  std::unordered_map<ir::Value, Form> forms;
  std::vector<Launch> launches;

  /// Has the launches from `first` on run only if `condition` is positive.
  void restrictLaunches(size_t first, const sym::Expr& condition);
};

/// A loop::Builder that also knows where tensors are, and collects the arguments of the launch.
class KernelWriter : public loop::Builder {
 public:
  struct Address {
    loop::Value pointer;
    sym::Expr offset;
  };

  explicit KernelWriter(Plan& plan) : plan_(plan) {}

  Plan& plan() const { return plan_; }
  const Machine& machine() const { return plan_.machine; }
  const Layouts& layouts() const { return plan_.layouts; }

  Address addressOf(const ir::Value& tensor, std::span<const sym::Expr> indices);
  /// Has the tensors that a Bind node looks up count as traffic only for the elements that it can fetch.
  void noteLookup(const ir::Scalar& bind);
  loop::Value addWeights(Weights weights);
  /// A symbol for a size that the caller works out. Launches that differ only in these share a kernel.
  sym::Expr addParameter(std::string name, const sym::Expr& value, sym::Range range);
  /// Puts a tensor in scratch memory, where it is private to the task.
  void addLocal(const ir::Value& tensor);
  /// Puts a tensor in memory that the schedule provides.
  void addLocal(const ir::Value& tensor, loop::Value pointer) { bases_[tensor] = {pointer, 0}; }
  /// Puts a tensor in the memory of a local one that is laid out alike.
  void reuseLocal(const ir::Value& tensor, const ir::Value& local) { bases_[tensor] = bases_.at(local); }
  loop::Value reserveScratch(DType dtype, const sym::Expr& elements);
  /// Tells the profile that the launch has products this much faster than float32's.
  void noteRate(double rate) { launch_.unitRate = std::max(launch_.unitRate, rate); }
  int64_t addFault(std::string message);

  /// Adds the launch to the plan.
  Launch& launch(std::string description, std::vector<std::string> origins, const sym::Expr& flops);

 private:
  Plan& plan_;
  Launch launch_;
  std::unordered_map<ir::Value, Address> bases_;
  std::unordered_map<ir::Value, sym::Expr> lookedUpElements_;
};

}  // namespace kiln::schedule
