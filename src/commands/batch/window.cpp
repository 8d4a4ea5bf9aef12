#include "commands/batch/window.h"

#include <algorithm>
#include <utility>

namespace relight::batch {
namespace {

constexpr size_t kMaxSlots = 4096;
constexpr size_t kMaxBytes = size_t{64} << 20;

}  // namespace

size_t Window::Slot::bytes() const {
  return (entry.post() ? entry.post()->body.size() : 0) + (result ? result->size() : 0);
}

Window::Window(const api::Service& service, size_t max_running)
    : service_(service), max_running_(max_running), allowed_(max_running) {}

bool Window::has_room() const {
  return running_ + waiting_.size() < allowed_ && bytes_ < kMaxBytes &&
         slots_.size() < max_running_ + kMaxSlots;
}

void Window::push(Entry entry) {
  Slot& slot = slots_.emplace_back(Slot{.entry = std::move(entry)});
  bytes_ += slot.bytes();
  if (slot.entry.post()) {
    waiting_.insert(first_ + std::ssize(slots_) - 1);
  } else {
    finish(slot, slot.entry.result_of_bad_line());
  }
}

std::optional<std::string> Window::pop() {
  if (slots_.empty() || !slots_.front().result) return std::nullopt;
  bytes_ -= slots_.front().bytes();
  std::optional<std::string> result = std::move(slots_.front().result);
  slots_.pop_front();
  ++first_;
  return result;
}

Result<void> Window::advance() {
  while (!waiting_.empty() && running_ < allowed_) {
    TRY(start(waiting_.extract(waiting_.begin()).value()));
  }
  if (running_ == 0) return {};
  for (const int64_t index : wait_for_news()) TRY(read_news(index));
  return {};
}

Result<void> Window::start(int64_t index) {
  Slot& slot = slot_at(index);
  slot.alone = allowed_ == 1;
  api::Answer answer = service_.post(slot.entry.post()->url, slot.entry.post()->body);
  if (const auto* response = std::get_if<api::Response>(&answer)) return settle(index, *response);
  ++running_;
  slot.generation.emplace(std::get<api::Generation>(std::move(answer))).on_update([this, index] {
    const std::lock_guard lock(mutex_);
    news_.push_back(index);
    has_news_.notify_one();
  });
  return {};
}

std::vector<int64_t> Window::wait_for_news() {
  std::unique_lock lock(mutex_);
  has_news_.wait(lock, [&] { return !news_.empty(); });
  return std::exchange(news_, {});
}

Result<void> Window::read_news(int64_t index) {
  if (index < first_ || !slot_at(index).generation) return {};  // It ended on earlier news.
  std::optional<api::Generation>& generation = slot_at(index).generation;
  generation->collect();
  const auto output = generation->render();
  const auto* response = std::get_if<api::Response>(&output);
  if (response == nullptr) return {};
  generation.reset();
  --running_;
  return settle(index, *response);
}

Result<void> Window::settle(int64_t index, const api::Response& response) {
  Slot& slot = slot_at(index);
  if (response.status == 503) {
    const engine::Health health = service_.engine().health();
    if (!health.healthy) {
      return make_error(ErrorKind::kUnavailable,
                        "The engine has failed. {} Run the same command again to resume.",
                        health.detail);
    }
    if (!slot.alone) {
      allowed_ = std::max<size_t>(std::min(running_, allowed_ - 1), 1);
      waiting_.insert(index);
      return {};
    }
  }
  allowed_ = std::min(allowed_ + 1, max_running_);
  finish(slot, slot.entry.result_of(response));
  return {};
}

void Window::finish(Slot& slot, std::string result) {
  bytes_ += result.size();
  slot.result = std::move(result);
}

}  // namespace relight::batch
