#include <gtest/gtest.h>

#include <algorithm>

#include "tests/front/core/sim/simulator.h"

namespace relight::core::sim {
namespace {

using namespace std::chrono_literals;

// Adds sequences with prompts of their own, and returns the last.
Request& add_many(Scenario& scenario, int count, int32_t prompt, int32_t max_tokens,
                  TenantId tenant = 0) {
  for (int i = 0; i < count; ++i) {
    scenario.add(text(100 + scenario.requests.size(), prompt), max_tokens).spec.tenant = tenant;
  }
  return scenario.requests.back();
}

void make_one_request(Scenario& scenario) {
  for (Request& request : scenario.requests) request.spec.request = 0;
}

// How long a request for one token takes if it comes when the others are well under way.
Duration wait_of_light_request(Scenario scenario, TenantId tenant = 0) {
  add_many(scenario, 1, 4, 1, tenant).arrives = 300ms;
  return simulate(scenario).clients.back().ended_at - Time(300ms);
}

TEST(Fairness, ARequestWithManyChoicesGivesUpASlot) {
  for (const bool overlaps : {false, true}) {
    Scenario scenario = plain_scenario();
    scenario.workers.overlaps_steps = overlaps;
    add_many(scenario, 32, 4, 200);
    make_one_request(scenario);
    EXPECT_LE(wait_of_light_request(scenario), (overlaps ? 4 : 3) * scenario.step_time);
  }
}

TEST(Fairness, AHeavyTenantGivesUpASlotThoughAWorkerDies) {
  Scenario scenario = plain_scenario();
  add_many(scenario, 32, 4, 200, 1);
  EXPECT_LE(wait_of_light_request(scenario, 2), 3 * scenario.step_time);
  for (int32_t step = 20; step < 30; ++step) {
    scenario.faults.accidents = {{step, Mishap::kKill}};
    EXPECT_LE(wait_of_light_request(scenario, 2), 200ms) << step;
  }
}

TEST(Fairness, AHeavyTenantGivesUpBlocks) {
  Scenario scenario = plain_scenario();
  scenario.workers.blocks = 200;
  add_many(scenario, 30, 100, 200, 1);
  add_many(scenario, 1, 150, 1, 2).arrives = 500ms;
  EXPECT_LT(simulate(scenario).clients.back().ended_at, Time(600ms));
}

TEST(Fairness, EqualRequestsKeepTheirSlotsAndTheirOrder) {
  Scenario scenario = plain_scenario();
  add_many(scenario, 40, 100, 30);
  const Outcome outcome = simulate(scenario);
  EXPECT_EQ(outcome.stats.preemptions, 0);
  EXPECT_TRUE(std::ranges::is_sorted(outcome.clients, {}, &Client::ended_at));
}

TEST(Fairness, AShortPromptPassesLongOnesInAShortStep) {
  Scenario scenario = plain_scenario();
  add_many(scenario, 12, 1000, 1);
  EXPECT_LE(wait_of_light_request(scenario), 3 * scenario.step_time);

  add_many(scenario, 1, 4, 1).arrives = 300ms;
  const auto is_short = [](const protocol::StepPlan& plan) {
    return plan.rows.size() == 2 && plan.rows[0].count == 4 && plan.rows[1].count == 4;
  };
  EXPECT_EQ(std::ranges::count_if(simulate(scenario).plans, is_short), 1);
}

TEST(Fairness, AShortPromptPassesOneThatLacksBlocks) {
  Scenario scenario = plain_scenario();
  scenario.workers.blocks = 150;
  add_many(scenario, 3, 300, 200);
  EXPECT_LE(wait_of_light_request(scenario), 3 * scenario.step_time);
}

TEST(Fairness, AStreamOfShortRequestsStarvesNoLongOne) {
  Scenario scenario = plain_scenario();
  scenario.workers.blocks = 100;
  for (int i = 0; i < 400; ++i) add_many(scenario, 1, i == 20 ? 320 : 8, 20).arrives = i * 15ms;
  EXPECT_LT(simulate(scenario).clients[20].ended_at, Time(2s));
}

TEST(Fairness, TenantsShareSlotsAndPromptTokensByWeight) {
  for (const auto& [prompt, max_tokens] : {std::pair(4, 50), std::pair(500, 1)}) {
    Scenario scenario = plain_scenario();
    add_many(scenario, 96, prompt, max_tokens, 1);
    for (Request& request : scenario.requests) request.spec.weight = 3;
    add_many(scenario, 96, prompt, max_tokens, 2);
    const std::vector<Client> clients = simulate(scenario).clients;
    const auto ended_first = [&](const Client& it) { return it.ended_at <= clients[95].ended_at; };
    EXPECT_NEAR(std::count_if(clients.begin() + 96, clients.end(), ended_first), 32, 5) << prompt;
  }
}

TEST(Fairness, PriorityOrdersOnlyItsOwnTenant) {
  Scenario scenario = plain_scenario();
  scenario.config.priority_policy = true;
  add_many(scenario, 32, 200, 200, 1);
  for (Request& request : scenario.requests) request.spec.priority = -1000;
  EXPECT_LE(wait_of_light_request(scenario, 2), 3 * scenario.step_time);
}

TEST(Fairness, TenantsTakeTurnsAtOneAdapterSlot) {
  Scenario scenario = plain_scenario();
  scenario.config.max_loras = 1;
  add_many(scenario, 1, 4, 500, 1).spec.adapter = 1;
  Request& light = add_many(scenario, 1, 4, 5, 2);
  light.spec.adapter = 2;
  light.arrives = 300ms;
  EXPECT_LT(simulate(scenario).clients[1].ended_at, Time(500ms));
}

}  // namespace
}  // namespace relight::core::sim
