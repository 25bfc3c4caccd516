#include "tune/selection.h"

#include <algorithm>
#include <array>

namespace kiln::tune {
namespace {

/// Each kind changes which decisions of the later kinds there are. Any other kind comes last.
constexpr std::array<std::string_view, 4> kKindsInOrder{"chain", "winograd", "unit", "contraction"};
constexpr double kLeastSpeedUp = 1.03;
constexpr double kLeastShareOfPairsWon = 0.75;

ptrdiff_t stageOf(const std::string& key) {
  return std::ranges::find(kKindsInOrder, kindOf(key)) - kKindsInOrder.begin();
}

std::vector<std::string> untried(const std::string& key, const Question& question, const Records& records) {
  std::vector<std::string> left(question.candidates.begin() + 1, question.candidates.end());
  if (const auto tried = records.tried.find(key); tried != records.tried.end())
    std::erase_if(left, [&](const std::string& candidate) { return tried->second.contains(candidate); });
  return left;
}

bool affects(const Question& question, const runtime::LaunchRecord& launch) {
  return std::ranges::any_of(launch.nodes,
                             [&](const std::string& node) { return question.nodes.contains(node); });
}

/// Adds the question's launches to `taken`, unless one of them is there already.
bool claimLaunches(const Question& question, const runtime::Profile& run, std::set<size_t>& taken) {
  std::set<size_t> wanted;
  for (const runtime::LaunchRecord& launch : run) {
    if (!affects(question, launch)) continue;
    if (taken.contains(launch.instruction)) return false;
    wanted.insert(launch.instruction);
  }
  taken.merge(wanted);
  return true;
}

Picks winnersIn(const Measurement& measurement, Picks picks) {
  std::erase_if(picks, [&](const auto& pick) { return !measurement.byKey.at(pick.first).challengerWins(); });
  return picks;
}

}  // namespace

Questions groupByKey(const std::vector<schedule::Decision>& decisions) {
  Questions questions;
  for (const schedule::Decision& decision : decisions) {
    Question& question = questions[decision.key];
    question.nodes.insert(decision.nodes.begin(), decision.nodes.end());
    for (const std::string& candidate : decision.candidates) {
      if (std::ranges::count(question.candidates, candidate) == 0) question.candidates.push_back(candidate);
    }
  }
  return questions;
}

std::string kindOf(const std::string& key) { return key.substr(0, key.find(' ')); }

size_t countUntried(const Questions& questions, const Records& records) {
  size_t count = 0;
  for (const auto& [key, question] : questions) count += untried(key, question, records).size();
  return count;
}

Picks nextTrial(const Questions& questions, const Records& records, const runtime::Profile& run) {
  struct Open {
    std::string key;
    std::string candidate;
    double worth;
  };
  std::vector<Open> open;
  for (const auto& [key, question] : questions) {
    const std::vector<std::string> left = untried(key, question, records);
    // Keys that share a launch take turns, because the cost model's later candidates promise less.
    const auto round = static_cast<double>(question.candidates.size() - left.size());
    if (!left.empty()) open.push_back({key, left.front(), secondsFor(question, run) / round});
  }
  std::ranges::stable_sort(open, {}, [](const Open& one) { return std::pair(stageOf(one.key), -one.worth); });

  Picks trial;
  std::set<size_t> taken;
  for (const Open& one : open) {
    if (stageOf(one.key) != stageOf(open.front().key)) break;
    if (claimLaunches(questions.at(one.key), run, taken)) trial[one.key] = one.candidate;
  }
  return trial;
}

double Timings::speedUp() const {
  std::vector<double> ratios;
  for (size_t i = 0; i < incumbent.size(); ++i) {
    if (incumbent[i] > 0 && challenger[i] > 0) ratios.push_back(incumbent[i] / challenger[i]);
  }
  if (ratios.empty()) return 1;
  std::ranges::sort(ratios);
  return ratios[(ratios.size() - 1) / 2];
}

bool Timings::challengerWins() const {
  double won = 0;
  for (size_t i = 0; i < incumbent.size(); ++i) won += challenger[i] < incumbent[i] ? 1 : 0;
  return speedUp() >= kLeastSpeedUp && won >= kLeastShareOfPairsWon * static_cast<double>(incumbent.size());
}

double secondsFor(const Question& question, const runtime::Profile& run) {
  std::chrono::duration<double> total{};
  for (const runtime::LaunchRecord& launch : run) {
    if (affects(question, launch)) total += launch.duration;
  }
  return total.count();
}

Picks selectWinners(const Picks& trial, const std::function<Measurement(const Picks&)>& measure) {
  const Picks hopefuls = winnersIn(measure(trial), trial);
  if (hopefuls.empty()) return {};
  const Measurement again = measure(hopefuls);
  // A pick can move work into launches that it is not credited with.
  return again.whole.challengerLoses() ? Picks{} : winnersIn(again, hopefuls);
}

}  // namespace kiln::tune
