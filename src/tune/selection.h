#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "runtime/profile.h"
#include "schedule/choices.h"
#include "tune/records.h"

// What to measure, and what to make of the timings. Nothing here compiles or reads a clock.

namespace kiln::tune {

/// All the places at which one build met a key.
struct Question {
  /// The cost model's favourite comes first.
  std::vector<std::string> candidates;
  std::set<std::string> nodes;
};
using Questions = std::map<std::string, Question>;

Questions groupByKey(const std::vector<schedule::Decision>& decisions);

/// "chain" for the key "chain [1, 96, 56, 56] ...".
std::string kindOf(const std::string& key);

/// The candidates that are neither the cost model's favourite nor tried yet.
size_t countUntried(const Questions& questions, const Records& records);

/// The next untried candidate of as many keys as can be timed at once: they are of one kind, and no two
/// share a launch of `run`. Empty when all have been tried.
Picks nextTrial(const Questions& questions, const Records& records, const runtime::Profile& run);

/// The seconds of two builds for the same work. Equal positions were measured one after the other.
struct Timings {
  std::vector<double> incumbent;
  std::vector<double> challenger;

  /// The median of incumbent / challenger, or 1 if nothing was measured.
  double speedUp() const;
  /// By a margin, and in most of the pairs.
  bool challengerWins() const;
  bool challengerLoses() const { return Timings{challenger, incumbent}.challengerWins(); }
};

struct Measurement {
  /// Of whole runs.
  Timings whole;
  /// Of the launches that share a node with each key.
  std::map<std::string, Timings> byKey;
};

/// The time of the launches that share a node with the question.
double secondsFor(const Question& question, const runtime::Profile& run);

/// The picks that win twice: in the trial, and again in a build that has only the first winners.
/// `measure` compares the best build so far with one that has the given picks too.
Picks selectWinners(const Picks& trial, const std::function<Measurement(const Picks&)>& measure);

}  // namespace kiln::tune
