#include "edge/status_page/chronicle.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "common/base/files/file.h"
#include "tests/support/results.h"
#include "tests/support/temp_folder.h"

namespace relight::status_page {
namespace {

class ChronicleTest : public testing::Test {
 protected:
  // Samples what a front says at `time`; process 0 is no front. Returns the completed document.
  json::object tick(double time, int pid, json::object said = {}) {
    said["model"] = "m";
    if (pid != 0) {
      said["front_pid"] = pid;
      said.emplace("workers", json::array{json::object{{"device", "a card"}}});
    }
    json::array documents;
    documents.emplace_back(std::move(said));
    chronicle.complete(documents, time);
    chronicle.sample(documents, time);
    return documents[0].as_object();
  }

  std::string column(std::string_view name, double since = 0) const {
    json::array documents;
    documents.emplace_back(json::object{{"model", "m"}});
    chronicle.add_histories(documents, since);
    const json::value& history = documents[0].at("history");
    const json::array& names = history.at("columns").as_array();
    const auto place = std::ranges::find(names, json::value(name)) - names.begin();
    json::array values;
    for (const json::value& row : history.at("rows").as_array()) values.push_back(row.at(place));
    return to_json(values);
  }

  // As a front lists the latest 32 of `total`, which came a second apart from `first`.
  static json::object with_faults(int first, int total) {
    json::array faults;
    for (int time = first + std::max(total - 32, 0); time < first + total; ++time) {
      faults.push_back(
          json::object{{"id", std::to_string(time)}, {"time", time}, {"has_report", true}});
    }
    return {{"faults_total", total}, {"faults", faults}};
  }

  Chronicle chronicle{0, ""};
};

TEST_F(ChronicleTest, TotalsGoOnAcrossFrontsAndNoSampleIsNegative) {
  tick(1, 7, {{"generated_tokens", 10}, {"running", 2}});
  tick(2, 7, {{"generated_tokens", 30}, {"running", 2}});
  const json::object between = tick(3, 0);
  EXPECT_EQ(between.at("generated_tokens"), 30);
  EXPECT_EQ(to_json(between.at("devices")), R"(["a card"])");
  EXPECT_EQ(tick(4, 8, {{"generated_tokens", 5}, {"running", 1}}).at("generated_tokens"), 35);
  EXPECT_EQ(tick(5, 7, {{"generated_tokens", 31}}).at("generated_tokens"), 35) << "a late answer";
  EXPECT_EQ(tick(6, 8, {{"generated_tokens", 6}, {"running", 0}}).at("generated_tokens"), 36);
  EXPECT_EQ(column("generated_tokens"), "[20,0,5,0,1]");
  EXPECT_EQ(column("running"), "[2,null,1,null,0]");
  EXPECT_EQ(column("generated_tokens", 4), "[0,1]");
}

TEST_F(ChronicleTest, SilenceCountsOnlyWhileRequestsWaitEvenWithNoFront) {
  for (int time = 1; time <= 5; ++time) tick(time, 7, {{"running", 0}});
  tick(6, 7, {{"running", 0}, {"waiting", 1}});
  for (int time = 7; time <= 9; ++time) tick(time, 0);
  tick(10, 8, {{"running", 1}, {"generated_tokens", 1}});
  EXPECT_EQ(column("silent_seconds"), "[0,0,0,0,0,0,3,4,0]");
}

TEST_F(ChronicleTest, AnHourIsKeptInOrderWhateverTheClockDoes) {
  for (int time = 1; time <= 3700; ++time) tick(time, 0);
  EXPECT_EQ(must(parse_json(column("time"))).as_array().size(), Samples::kKept);
  tick(103, 0);
  tick(104, 0);
  EXPECT_EQ(column("seconds"), "[1,1,1]");
}

TEST_F(ChronicleTest, FaultsAndTheirReportsOutliveTheFrontThatSawThem) {
  tick(50, 7, with_faults(0, 37));
  for (const Chronicle::WantedReport& wanted : chronicle.take_reports_to_fetch()) {
    chronicle.keep_report(wanted, "report " + wanted.id);
  }
  EXPECT_TRUE(chronicle.take_reports_to_fetch().empty());

  json::object next = with_faults(60, 1);
  next["front_faults"] = json::array{json::object{{"time", 55}, {"pause_seconds", 0.5}}};
  next["front_faults_total"] = 1;
  const json::object document = tick(61, 8, next);
  const json::array& faults = document.at("faults").as_array();
  EXPECT_EQ(document.at("faults_total"), 39);
  ASSERT_EQ(faults.size(), FaultList::kKept);
  EXPECT_EQ(faults[29].at("pause_seconds"), 25.0) << "it was open when its front went";
  EXPECT_EQ(faults[30].at("process"), "front");
  EXPECT_EQ(faults[31].at("process"), "worker");
  EXPECT_EQ(chronicle.report("36"), "report 36");
  EXPECT_EQ(chronicle.report("5"), std::nullopt);
}

TEST_F(ChronicleTest, OldReportsMakeRoomForNew) {
  tick(5, 7, with_faults(0, 3));
  for (const Chronicle::WantedReport& wanted : chronicle.take_reports_to_fetch()) {
    chronicle.keep_report(wanted, std::string(FaultList::kReportBytes / 2, 'x'));
  }
  EXPECT_FALSE(chronicle.report("0"));
  EXPECT_TRUE(chronicle.report("1") && chronicle.report("2"));
}

TEST(EarlierFaults, AreTheLatestReportsThatCanBeRead) {
  const TempFolder folder;
  for (int i = 10; i < 20; ++i) {
    folder.write(fmt::format("relight-crash-{}.json", i),
                 fmt::format(R"({{"unix_time": {}, "fault": {{"cause": "hang"}}}})", i));
  }
  folder.write("relight-crash-20.json", R"({"unix_time": 20, "fault")");
  folder.write("relight-crash-21.json", R"({"unix_time": "now", "fault": []})");
  folder.write("other.json", R"({"unix_time": 30, "fault": {"cause": "hang"}})");
  const EarlierFaults faults(folder.path());
  ASSERT_EQ(faults.listed().size(), EarlierFaults::kRead - 2);
  EXPECT_EQ(faults.listed().back().at("time"), 19);
  EXPECT_EQ(faults.report("19"), must(read_file(folder.path() / "relight-crash-19.json")));
  EXPECT_FALSE(faults.report("../other"));
}

}  // namespace
}  // namespace relight::status_page
