#pragma once

#include "schedule/attention/head.h"
#include "schedule/gpu/attention/plan.h"

// A *record* is what some of the keys leave for a row: its weighted values, and after them its highest score
// and its total weight. Records are joined into one, and that gives the results. A vector of results that is
// not finite is worked out again by the plain formula, which alone says which infinity or NaN it is.

namespace kiln::schedule::gpu {

/// One vector of a row's record.
struct RowRecord {
  loop::Value sums;
  /// It is finite for a row without keys, so that a score of minus infinity less it is not NaN.
  loop::Value highest;
  loop::Value total;
};

/// The features that a thread takes at a time.
int resultLanesOf(const AttentionPlan& plan);

/// exp(x * rate), to a few units in the last place. Without `keepsDenormals` it is a step quicker.
loop::Value exponentialOf(KernelWriter& writer, loop::Value x, double rate, bool keepsDenormals);

/// The vector at `feature`. If `exists` is false, it touches no memory and gives a record without keys.
RowRecord loadRecord(KernelWriter& writer, const AttentionPlan& plan, loop::Value record,
                     const sym::Expr& feature, loop::Value exists = {});
void storeStatistics(KernelWriter& writer, const AttentionPlan& plan, loop::Value record, loop::Value highest,
                     loop::Value total);

/// Joins those that a team of neighbouring threads holds.
RowRecord joinRecords(KernelWriter& writer, const std::vector<RowRecord>& records, int64_t team);

void storeResults(KernelWriter& writer, const AttentionPlan& plan, const Head& head, const sym::Expr& row,
                  const sym::Expr& feature, const RowRecord& record);

/// Room for a record of each piece and row. Null if there is never more than one piece.
ir::Value allocateRecords(Plan& plan, const AttentionPlan& attention);
loop::Value recordOf(KernelWriter& writer, const Head& head, const ir::Value& records, const sym::Expr& piece,
                     const sym::Expr& row);

/// Adds the launch that makes the results of the pieces' records.
void launchJoin(Plan& plan, const AttentionPlan& attention, const ir::Value& records,
                const std::string& origin);

}  // namespace kiln::schedule::gpu
