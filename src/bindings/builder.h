#pragma once

#include <nanobind/nanobind.h>

#include "ir/builder.h"

// The private graph builder of tensorkiln._compiler. Its types are described in _compiler.pyi.

namespace kiln::bindings {

/// Adds sizes, values and the builder itself.
void bindBuilder(nanobind::module_& module);

/// Adds the operators' declarations, and some helpers of src/ops as the builder's methods.
void bindOperators(nanobind::module_& module, nanobind::class_<ir::Builder>& builder);

/// Adds signatures, calls, function values and the assembly of a module that has functions.
void bindFunctions(nanobind::module_& module, nanobind::class_<ir::Builder>& builder);

/// Adds the copying of a whole module into a builder.
void bindInclusion(nanobind::module_& module, nanobind::class_<ir::Builder>& builder);

/// Adds nodes and blocks, and the methods that read and rewrite a module. Its class must be bound already.
void bindInspection(nanobind::module_& module);

nanobind::object attributeToPython(const ir::Attribute& attribute);

/// Adds what the ONNX exporter reads: the parts of sizes, and the definitions of nodes.
void bindDefinitions(nanobind::module_& module);

/// Moves the nodes of `from` to the end of `builder`.
inline void takeNodes(ir::Builder& builder, ir::Builder& from) {
  for (ir::Node& node : from.finish({}, {}).nodes) builder.append(std::move(node));
}

}  // namespace kiln::bindings
