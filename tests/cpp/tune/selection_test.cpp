#include "tune/selection.h"

#include <gtest/gtest.h>

#include <deque>

namespace kiln::tune {
namespace {

using Names = std::vector<std::string>;

class Selection : public testing::Test {
 protected:
  void addLaunch(Names nodes, int milliseconds) {
    run.push_back({.instruction = run.size(),
                   .nodes = names.emplace_back(std::move(nodes)),
                   .duration = std::chrono::milliseconds(milliseconds)});
  }

  std::vector<Picks> allTrials(const Questions& questions) {
    std::vector<Picks> trials;
    while (countUntried(questions, records) > 0 && trials.size() < 100) {
      trials.push_back(nextTrial(questions, records, run));
      for (const auto& [key, candidate] : trials.back()) records.tried[key].insert(candidate);
    }
    EXPECT_TRUE(nextTrial(questions, records, run).empty());
    return trials;
  }

  std::deque<Names> names;
  runtime::Profile run;
  Records records;
};

Timings fasterBy(double factor) { return {std::vector(9, factor), std::vector(9, 1.0)}; }

TEST_F(Selection, TriesEachKindBeforeThoseThatItChanges) {
  const Questions questions = groupByKey({{"contraction a", {"0", "1", "2"}, {"a"}},
                                          {"contraction b", {"0", "1"}, {"b"}},
                                          {"novel c", {"0", "1"}, {"c"}},
                                          {"winograd a", {"0", "1"}, {"a"}},
                                          {"chain a", {"0", "1"}, {"a"}}});
  EXPECT_EQ(countUntried(questions, records), 6U);
  const std::vector<Picks> expected{{{"chain a", "1"}},
                                    {{"winograd a", "1"}},
                                    {{"contraction a", "1"}, {"contraction b", "1"}},
                                    {{"contraction a", "2"}},
                                    {{"novel c", "1"}}};
  EXPECT_EQ(allTrials(questions), expected);
}

TEST_F(Selection, KeysThatShareALaunchTakeTurns) {
  addLaunch({"a", "b"}, 5);
  const Questions questions = groupByKey({{"k a", {"0", "1", "2"}, {"a"}}, {"k b", {"0", "1"}, {"b"}}});
  const std::vector<Picks> expected{{{"k a", "1"}}, {{"k b", "1"}}, {{"k a", "2"}}};
  EXPECT_EQ(allTrials(questions), expected);
}

TEST_F(Selection, CreditsAKeyWithTheLaunchesOfAllItsPlaces) {
  addLaunch({"a", "relu"}, 1);
  addLaunch({"a"}, 2);
  addLaunch({"other"}, 4);
  addLaunch({"b"}, 8);
  const Question question = groupByKey({{"k", {"0", "1"}, {"a", "relu"}}, {"k", {"0", "2"}, {"b"}}}).at("k");
  EXPECT_EQ(question.candidates, (Names{"0", "1", "2"}));
  EXPECT_NEAR(secondsFor(question, run), 0.011, 1e-12);
}

TEST(Timings, AWinIsLargeAndSteady) {
  EXPECT_TRUE(fasterBy(1.1).challengerWins());
  EXPECT_FALSE(fasterBy(1.01).challengerWins());
  EXPECT_TRUE(fasterBy(0.9).challengerLoses());
  const Timings unsteady{{2, 2, 2, 1, 1}, {1, 1, 1, 2, 2}};
  EXPECT_FALSE(unsteady.challengerWins());
  const Timings disturbedOnce{{2, 2, 2, 2, 2}, {1, 1, 90, 1, 1}};
  EXPECT_TRUE(disturbedOnce.challengerWins());
}

TEST(Timings, WorkThatNeverRanWinsNothing) {
  EXPECT_FALSE(Timings{}.challengerWins());
  EXPECT_FALSE((Timings{{0, 0}, {0, 0}}.challengerWins()));
  EXPECT_FALSE((Timings{{1, 1}, {0, 0}}.challengerWins()));
}

TEST(Winners, MustWinTwice) {
  const Picks trial{{"fast", "1"}, {"lucky", "1"}, {"slow", "1"}};
  std::vector<Picks> measured;
  const Picks winners = selectWinners(trial, [&](const Picks& picks) {
    measured.push_back(picks);
    const double luck = measured.size() == 1 ? 1.5 : 1;
    return Measurement{fasterBy(1),
                       {{"fast", fasterBy(1.2)}, {"lucky", fasterBy(luck)}, {"slow", fasterBy(0.8)}}};
  });
  EXPECT_EQ(winners, (Picks{{"fast", "1"}}));
  EXPECT_EQ(measured, (std::vector<Picks>{trial, {{"fast", "1"}, {"lucky", "1"}}}));
}

TEST(Winners, MustNotSlowTheWholeModel) {
  const auto measure = [](const Picks&) { return Measurement{fasterBy(0.9), {{"k", fasterBy(2)}}}; };
  EXPECT_TRUE(selectWinners({{"k", "1"}}, measure).empty());
}

}  // namespace
}  // namespace kiln::tune
