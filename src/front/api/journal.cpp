#include "front/api/journal.h"

#include <openssl/sha.h>

#include <utility>
#include <variant>

#include "common/protocol/serial.h"

namespace relight::api {
namespace {

// An entry is its kind, and then what the codec makes of the rest. Only this build reads it.
enum class EntryKind : uint8_t { kKeepsake, kAccepted, kDelta };

thread_local Journal* current_journal = nullptr;

template <typename... Parts>
void write_entry(std::string& entries, const Parts&... parts) {
  (protocol::codec::write(entries, parts), ...);
}

template <typename... Parts>
Result<void> read_entry(protocol::codec::OwnBytes& entries, Parts&... parts) {
  if ((protocol::codec::read(entries, parts) && ...)) return {};
  return make_error(ErrorKind::kInternal, "The request's journal is damaged.");
}

}  // namespace

Journal::Scope::Scope(Journal* journal) : outer_(std::exchange(current_journal, journal)) {}
Journal::Scope::~Scope() { current_journal = outer_; }

Journal* Journal::current() { return current_journal; }

std::shared_ptr<Journal> Journal::share_current() {
  return current_journal != nullptr ? current_journal->shared_from_this() : nullptr;
}

Result<std::shared_ptr<Journal>> Journal::open(Link link, std::string_view earlier_entries) {
  auto journal = std::make_shared<Journal>(std::move(link));
  // The engine's reader begins first. A later one only relays what that one writes.
  std::optional<Track> engines;
  for (protocol::codec::OwnBytes entries{earlier_entries}; !entries.empty();) {
    EntryKind kind{};
    Track track{};
    TRY(read_entry(entries, kind));
    if (kind == EntryKind::kKeepsake) {
      std::string key;
      std::string value;
      TRY(read_entry(entries, key, value));
      journal->keepsakes_[key].push_back(std::move(value));
    } else if (kind == EntryKind::kAccepted) {
      engine::Accepted accepted;
      TRY(read_entry(entries, track, accepted.seeds, accepted.adapter));
      journal->past(track).emplace();
      if (engines) continue;
      engines = track;
      journal->resumption_ = std::make_shared<engine::Resumption>(accepted);
    } else {
      engine::Delta delta;
      TRY(read_entry(entries, track, delta));
      if (track == engines) journal->resumption_->add(delta);
      journal->past(track).value().push_back(std::move(delta));
    }
  }
  return journal;
}

std::string Journal::draw(size_t bytes) {
  std::string drawn;
  while (drawn.size() < bytes) {
    const std::string input = fmt::format("{} {}", link_.secret, draws_++);
    std::array<uint8_t, SHA256_DIGEST_LENGTH> digest{};
    SHA256(reinterpret_cast<const uint8_t*>(input.data()), input.size(), digest.data());
    drawn.append(digest.begin(), digest.end());
  }
  drawn.resize(bytes);
  return drawn;
}

std::optional<std::vector<engine::Delta>>& Journal::past(Track track) {
  return past_.at(static_cast<size_t>(track));
}

void Journal::write(std::string& entries, Track track, const engine::Update& update) {
  if (const auto* delta = std::get_if<engine::Delta>(&update)) {
    write_entry(entries, EntryKind::kDelta, track, *delta);
  } else if (const auto* accepted = std::get_if<engine::Accepted>(&update)) {
    write_entry(entries, EntryKind::kAccepted, track, accepted->seeds, accepted->adapter);
  }
}

std::optional<std::string> Journal::recall(std::string_view key) {
  const std::scoped_lock lock(mutex_);
  const auto found = keepsakes_.find(key);
  if (found == keepsakes_.end() || found->second.empty()) return std::nullopt;
  std::string value = std::move(found->second.front());
  found->second.pop_front();
  return value;
}

void Journal::keep(std::string_view key, std::string_view value) {
  std::string entry;
  write_entry(entry, EntryKind::kKeepsake, std::string(key), std::string(value));
  link_.append(std::move(entry));
}

}  // namespace relight::api
