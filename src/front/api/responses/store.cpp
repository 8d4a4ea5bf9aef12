#include "front/api/responses/store.h"

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include "common/protocol/serial.h"
#include "front/api/errors.h"

namespace relight::api {
namespace {

constexpr uint32_t kStoreFormat = 1;

struct StoreRecord {
  uint32_t format = 0;
  KeyNumber key = 0;
  StoredResponse response;
};

int64_t bytes_held_by(const StoredResponse& response) {
  constexpr size_t kBookkeepingBytes = 512;
  return kBookkeepingBytes + 2 * response.id.size() + response.items.capacity() +
         response.body.capacity() + (response.events ? response.events->capacity() : 0);
}

void append_items(std::string& items, std::string_view more) {
  if (!items.empty() && !more.empty()) items += ',';
  items += more;
}

}  // namespace

void StoredResponse::end(const Object& response, const Array& output) {
  append_items(items, std::string_view(output.text()).substr(1, output.text().size() - 2));
  items.shrink_to_fit();
  body = response.text();
  running = false;
}

// The time in nanoseconds, so that no other front has dealt the same.
ResponseStore::ResponseStore(const options::ReplySettings& settings)
    : settings_(settings),
      next_serial_(Duration(std::chrono::system_clock::now().time_since_epoch()).count()) {}

ResponseSerial ResponseStore::put(KeyNumber key, StoredResponse response) {
  const std::scoped_lock lock(mutex_);
  const ResponseSerial serial = next_serial_++;
  insert(key, serial, std::move(response));
  announce(key, serial);
  return serial;
}

void ResponseStore::insert(KeyNumber key, ResponseSerial serial, StoredResponse response) {
  Shelf& shelf = shelves_[key];
  shelf.by_id[response.id] = serial;
  shelf.entries[serial] = {.response = std::move(response),
                           .place = shelf.by_use.insert(shelf.by_use.end(), serial)};
  shelf.mark_used(serial);
  settle(shelf, serial);
}

// One that is running is made again from its call's journal.
void ResponseStore::announce(KeyNumber key, ResponseSerial serial) {
  const Entry* entry = shelves_[key].find(serial);
  if (!on_change_ || entry == nullptr || entry->response.running) return;
  on_change_(serial, protocol::encode_own(StoreRecord{kStoreFormat, key, entry->response}));
}

void ResponseStore::apply_change(ResponseSerial serial, std::string_view bytes) {
  const std::scoped_lock lock(mutex_);
  for (auto& [key, shelf] : shelves_) {
    if (!shelf.entries.contains(serial)) continue;
    const OnChange notify = std::exchange(on_change_, nullptr);  // The others know.
    drop(shelf, serial);
    on_change_ = notify;
  }
  if (bytes.empty()) return;
  Result<StoreRecord> record = protocol::decode_own<StoreRecord>(bytes);
  if (record && record->format == kStoreFormat) {
    insert(record->key, serial, std::move(record->response));
  } else if (on_change_) {
    on_change_(serial, {});
  }
}

bool ResponseStore::edit(KeyNumber key, ResponseSerial serial,
                         FunctionRef<void(StoredResponse&)> change) {
  const std::scoped_lock lock(mutex_);
  Shelf& shelf = shelves_[key];
  Entry* entry = shelf.find(serial);
  if (entry == nullptr) return false;
  change(entry->response);
  shelf.mark_used(serial);
  if (!settle(shelf, serial)) return false;
  announce(key, serial);
  return true;
}

Result<ResponseSerial> ResponseStore::read(KeyNumber key, std::string_view id,
                                           FunctionRef<void(const StoredResponse&)> reader) {
  const std::scoped_lock lock(mutex_);
  const ResponseSerial serial = TRY(look_up(key, id));
  reader(shelves_[key].find(serial)->response);
  return serial;
}

Result<ResponseStore::History> ResponseStore::history(KeyNumber key, std::string_view id,
                                                      int64_t max_bytes) {
  const std::scoped_lock lock(mutex_);
  History history{.last = TRY(look_up(key, id))};
  Shelf& shelf = shelves_[key];
  std::vector<std::string_view> turns;
  for (std::optional<ResponseSerial> serial = history.last; serial;) {
    const Entry* entry = shelf.find(serial);
    if (entry == nullptr) {
      return make_error(ErrorKind::kNotFound, "The turns before {} are no longer stored.",
                        quote(id));
    }
    if (entry->response.running) return invalid_request("", "{} is still running.", quote(id));
    max_bytes -= std::ssize(entry->response.items);
    if (max_bytes < 0) {
      return make_error(ErrorKind::kTooLarge,
                        "With the turns up to {}, the request passes --max-request-bytes.",
                        quote(id));
    }
    turns.push_back(entry->response.items);
    serial = entry->response.previous;
  }
  shelf.mark_used(history.last);
  std::for_each(turns.rbegin(), turns.rend(),
                [&](auto turn) { append_items(history.items, turn); });
  return history;
}

ResponseStore::Entry* ResponseStore::Shelf::find(std::optional<ResponseSerial> serial) {
  const auto found = serial ? entries.find(*serial) : entries.end();
  return found != entries.end() ? &found->second : nullptr;
}

// Earlier turns count as used later, so that none is dropped before those that need it.
void ResponseStore::Shelf::mark_used(ResponseSerial serial) {
  for (Entry* entry = find(serial); entry != nullptr; entry = find(entry->response.previous)) {
    by_use.splice(by_use.end(), by_use, entry->place);
  }
}

Result<ResponseSerial> ResponseStore::look_up(KeyNumber key, std::string_view id) const {
  if (const auto shelf = shelves_.find(key); shelf != shelves_.end()) {
    const auto found = shelf->second.by_id.find(id);
    if (found != shelf->second.by_id.end()) return found->second;
  }
  return make_error(ErrorKind::kNotFound, "There is no response {}. {}", quote(id),
                    settings_.store_responses
                        ? "It was not stored, or has been dropped to make room."
                        : "None is stored unless the server has VLLM_ENABLE_RESPONSES_API_STORE=1; "
                          "send the whole conversation as 'input'.");
}

// Counts an entry anew, makes room for it, and says whether it is still there.
bool ResponseStore::settle(Shelf& shelf, ResponseSerial serial) {
  Entry& entry = *shelf.find(serial);
  const int64_t growth = bytes_held_by(entry.response) - entry.bytes;
  entry.bytes += growth;
  shelf.bytes += growth;
  bytes_ += growth;
  if (entry.bytes > settings_.responses_store_bytes) drop(shelf, serial);
  while (bytes_ > settings_.responses_store_bytes) {
    Shelf& fullest = std::ranges::max_element(shelves_, {}, [](const auto& named) {
                       return named.second.bytes;
                     })->second;
    drop(fullest, fullest.by_use.front());
  }
  return shelf.entries.contains(serial);
}

void ResponseStore::drop(Shelf& shelf, ResponseSerial serial) {
  const Entry& entry = *shelf.find(serial);
  shelf.bytes -= entry.bytes;
  bytes_ -= entry.bytes;
  shelf.by_use.erase(entry.place);
  const auto named = shelf.by_id.find(entry.response.id);
  if (named != shelf.by_id.end() && named->second == serial) shelf.by_id.erase(named);
  shelf.entries.erase(serial);
  if (on_change_) on_change_(serial, {});
}

}  // namespace relight::api
