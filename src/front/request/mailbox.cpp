#include "front/request/mailbox.h"

#include <utility>

namespace relight::engine {

void Mailbox::put(Update update) {
  const std::scoped_lock lock(mutex_);
  if (closed_) return;
  if (const auto* delta = std::get_if<Delta>(&update)) {
    unread_tokens_ += delta->tokens.size() + delta->prompt_scores.size();
  } else if (!std::holds_alternative<Accepted>(update)) {
    closed_ = true;
    notify_engine_ = nullptr;
  }
  if (abandoned_) return;
  updates_.push_back(std::move(update));
  if (updates_.size() > 1) return;
  if (notify_reader_) notify_reader_();
  filled_.notify_all();
}

bool Mailbox::is_full() const {
  const std::scoped_lock lock(mutex_);
  return unread_tokens_ >= kUnreadLimit;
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
  if (std::exchange(unread_tokens_, 0) >= kUnreadLimit && notify_engine_) notify_engine_();
  return std::exchange(updates_, {});
}

void Mailbox::abandon() {
  const std::scoped_lock lock(mutex_);
  abandoned_ = true;
  notify_reader_ = nullptr;
  updates_.clear();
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
