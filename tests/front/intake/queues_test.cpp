#include <gtest/gtest.h>

#include <memory>
#include <optional>
#include <vector>

#include "front/intake/admission.h"
#include "front/request/mailbox.h"
#include "tests/support/results.h"

namespace relight::engine {
namespace {

const Tenant kHeavy(1, {});
const Tenant kLight(2, {});

TEST(Admission, AdmitsOnlyBetweenOpenAndClose) {
  Admission admission(1, 1, false);
  EXPECT_TRUE(fails_with(admission.admit(kHeavy), "still loading"));
  admission.open();
  EXPECT_TRUE(admission.admit(kHeavy));
  admission.close({.message = "Draining."});
  admission.open();
  EXPECT_TRUE(fails_with(admission.admit(kHeavy), "Draining."));
}

TEST(Admission, ATicketGivesBackItsPlaceAndItsTokens) {
  Admission admission(2, 100, false);
  admission.open();
  auto first = must(admission.admit(kHeavy));
  const auto second = must(admission.admit(kHeavy));
  EXPECT_TRUE(fails_with(admission.admit(kHeavy), "--max-num-queued-reqs"));

  EXPECT_TRUE(first->queue_tokens(150)) << "A large request must get its turn.";
  first->release_tokens(65);
  EXPECT_TRUE(fails_with(second->queue_tokens(11), "--max-num-queued-tokens"))
      << "It must leave room for a smaller one.";
  EXPECT_TRUE(second->queue_tokens(10));
  first.reset();
  EXPECT_TRUE(must(admission.admit(kHeavy))->queue_tokens(60));
}

TEST(Admission, AHeavyTenantLeavesPlacesForALightOne) {
  Admission admission(36, 100, true);
  admission.open();
  std::vector<std::unique_ptr<Admission::Ticket>> tickets;
  while (auto ticket = admission.admit(kHeavy)) tickets.push_back(*std::move(ticket));
  EXPECT_EQ(tickets.size(), 32);
  EXPECT_TRUE(admission.admit(kLight));
}

class Mail : public testing::Test {
 protected:
  Mail() {
    mailbox_->on_reader_change([this] { ++engine_wakes_; });
    reply_->on_update([this] { ++reader_wakes_; });
  }

  int engine_wakes_ = 0;
  int reader_wakes_ = 0;
  std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  std::optional<Reply> reply_{mailbox_};
};

TEST_F(Mail, WakesTheReaderOnceAndDropsWhatFollowsTheEnd) {
  mailbox_->put(Accepted());
  mailbox_->put(Finished());
  mailbox_->put(Error());
  EXPECT_EQ(reader_wakes_, 1);
  EXPECT_EQ(reply_->take().size(), 2);
}

TEST_F(Mail, WakesTheEngineWhenASlowReaderCatchesUp) {
  mailbox_->put(Delta{.tokens = std::vector<ScoredToken>(Mailbox::kUnreadLimit - 1)});
  EXPECT_FALSE(mailbox_->is_full());
  mailbox_->put(Delta{.tokens = std::vector<ScoredToken>(1)});
  EXPECT_TRUE(mailbox_->is_full());
  reply_->take();
  EXPECT_FALSE(mailbox_->is_full());
  EXPECT_EQ(engine_wakes_, 1);
}

TEST(Mailbox, IsFullOnceWhatIsUnreadPassesItsBudget) {
  options::Settings settings;
  settings.memory.request_memory_bytes = 4 << 20;
  const auto budget = std::make_shared<Budget>(settings);
  const auto mailbox = std::make_shared<Mailbox>(budget->open(1));
  int engine_wakes = 0;
  mailbox->on_reader_change([&] { ++engine_wakes; });
  mailbox->put(Delta(), 1 << 19);
  EXPECT_FALSE(mailbox->is_full());
  mailbox->put(Delta(), 1 << 20);
  EXPECT_TRUE(mailbox->is_full());

  // What was taken is being written, until the reader comes back.
  mailbox->wait({});
  EXPECT_EQ(engine_wakes, 1);
  EXPECT_EQ(budget->usage().bytes, 3 << 19);
  mailbox->wait({});
  EXPECT_EQ(budget->usage().bytes, 0);
}

TEST_F(Mail, DestroyingTheReplyCancels) {
  reply_.reset();
  mailbox_->put(Accepted());
  EXPECT_TRUE(mailbox_->is_abandoned());
  EXPECT_EQ(engine_wakes_, 1);
  EXPECT_EQ(reader_wakes_, 0);
}

}  // namespace
}  // namespace relight::engine
