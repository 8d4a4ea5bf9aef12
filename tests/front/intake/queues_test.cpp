#include <gtest/gtest.h>

#include <memory>
#include <optional>

#include "front/intake/admission.h"
#include "front/request/mailbox.h"
#include "tests/support/results.h"

namespace relight::engine {
namespace {

TEST(Admission, AdmitsOnlyBetweenOpenAndClose) {
  Admission admission(1, 1);
  EXPECT_TRUE(fails_with(admission.admit(), "still loading"));
  admission.open();
  EXPECT_TRUE(admission.admit());
  admission.close({.message = "Draining."});
  admission.open();
  EXPECT_TRUE(fails_with(admission.admit(), "Draining."));
}

TEST(Admission, ATicketGivesBackItsPlaceAndItsTokens) {
  Admission admission(2, 100);
  admission.open();
  auto first = must(admission.admit());
  const auto second = must(admission.admit());
  EXPECT_TRUE(fails_with(admission.admit(), "--max-num-queued-reqs"));

  EXPECT_TRUE(first->queue_tokens(150)) << "A large request must get its turn.";
  first->release_tokens(60);
  EXPECT_TRUE(fails_with(second->queue_tokens(11), "--max-num-queued-tokens"));
  EXPECT_TRUE(second->queue_tokens(10));
  first.reset();
  EXPECT_TRUE(must(admission.admit())->queue_tokens(90));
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

TEST_F(Mail, DestroyingTheReplyCancels) {
  reply_.reset();
  mailbox_->put(Accepted());
  EXPECT_TRUE(mailbox_->is_abandoned());
  EXPECT_EQ(engine_wakes_, 1);
  EXPECT_EQ(reader_wakes_, 0);
}

}  // namespace
}  // namespace relight::engine
