#pragma once

#include "schedule/gpu/routines/routines.h"
#include "schedule/gpu/team.h"

namespace kiln::schedule::gpu {

/// A team takes a chunk of its row at a time, with `own` elements for each member.
struct Chunking {
  Team team;
  int64_t own = 1;

  int64_t length() const { return team.size * own; }
};

/// How rows are cut. All pieces but the last have the same number of chunks.
struct Pieces {
  sym::Expr count;
  sym::Expr chunks;
  /// For each part of a total: [rows, count]. Empty if rows are never cut.
  ir::Values totals;
};

/// One launch, after another for the totals of the pieces if there are several.
void launchTeams(Plan& plan, const ir::Node& node, const ops::Scan& scan, const Chunking& chunking,
                 const Pieces& pieces);

}  // namespace kiln::schedule::gpu
