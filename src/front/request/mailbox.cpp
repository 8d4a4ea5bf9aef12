#include "front/request/mailbox.h"

#include <utility>

namespace relight::engine {
namespace {

// A reader that keeps up is not paused for so little, however full the budget.
constexpr int64_t kNegligibleBytes = 16 << 10;

}  // namespace

void Mailbox::put(Update update, int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (closed_) return;
  if (const auto* delta = std::get_if<Delta>(&update)) {
    unread_tokens_ += delta->tokens.size() + delta->prompt_scores.size();
  } else if (!std::holds_alternative<Accepted>(update)) {
    closed_ = true;
    notify_engine_ = nullptr;
  }
  if (abandoned_) return;
  unread_bytes_ += bytes;
  updates_charge_.force(bytes);
  updates_.push_back(std::move(update));
  if (updates_.size() > 1) return;
  if (notify_reader_) notify_reader_();
  filled_.notify_all();
}

void Mailbox::keep(Charge charge) {
  const std::scoped_lock lock(mutex_);
  if (!abandoned_) kept_.push_back(std::move(charge));
}

bool Mailbox::is_full() {
  const std::scoped_lock lock(mutex_);
  was_full_ = unread_tokens_ >= kUnreadLimit ||
              (unread_bytes_ > kNegligibleBytes && updates_charge_.is_overdrawn());
  return was_full_;
}

bool Mailbox::is_abandoned() const {
  const std::scoped_lock lock(mutex_);
  return abandoned_;
}

void Mailbox::on_reader_change(std::function<void()> notify) {
  const std::scoped_lock lock(mutex_);
  if (!closed_) notify_engine_ = std::move(notify);
}

void Mailbox::on_update(std::function<void()> notify) {
  const std::scoped_lock lock(mutex_);
  notify_reader_ = std::move(notify);
  if (notify_reader_ && !updates_.empty()) notify_reader_();
}

std::vector<Update> Mailbox::wait(Duration timeout) {
  std::unique_lock lock(mutex_);
  if (timeout > Duration::zero())
    filled_.wait_for(lock, timeout, [&] { return !updates_.empty(); });
  unread_tokens_ = 0;
  updates_charge_.release(updates_charge_.bytes() - std::exchange(unread_bytes_, 0));
  if (std::exchange(was_full_, false) && notify_engine_) notify_engine_();
  return std::exchange(updates_, {});
}

void Mailbox::abandon() {
  const std::scoped_lock lock(mutex_);
  abandoned_ = true;
  notify_reader_ = nullptr;
  updates_.clear();
  // At once, so that the reader's next request finds room.
  kept_.clear();
  updates_charge_ = {};
  if (notify_engine_) notify_engine_();
}

Reply::Reply(std::shared_ptr<Mailbox> mailbox) : mailbox_(std::move(mailbox)) {}

Reply& Reply::operator=(Reply&& other) noexcept {
  const Reply replaced(std::exchange(mailbox_, std::move(other.mailbox_)));
  return *this;
}

Reply::~Reply() {
  if (mailbox_) mailbox_->abandon();
}

void Reply::on_update(std::function<void()> notify) { mailbox_->on_update(std::move(notify)); }

std::vector<Update> Reply::take() { return mailbox_->wait({}); }

std::vector<Update> Reply::wait(Duration timeout) { return mailbox_->wait(timeout); }

}  // namespace relight::engine
