#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/function_ref.h"
#include "common/base/result.h"
#include "common/options/settings.h"
#include "front/api/call.h"
#include "front/api/writing/json_text.h"

namespace relight::api {

// Names one stored response for ever. An id cannot, since a client may choose one twice.
using ResponseSerial = uint64_t;

// Other builds read these in an upgrade: with a new member, raise kStoreFormat.
struct StoredResponse {
  std::string id;
  std::optional<ResponseSerial> previous;
  std::string items;  // Its own input and output, as JSON with commas between and no brackets.
  std::string body;   // The response object.
  std::optional<std::string> events;  // Of a stream in the background.
  bool running = false;

  void end(const Object& response, const Array& output);
};

// The responses that clients may fetch or continue, in memory and within --responses-store-bytes.
// Each holds only its own turn, so a conversation takes space in proportion to its length. An API
// key sees only its own, and the one that holds most loses its least recently used. For any thread.
class ResponseStore {
 public:
  struct History {
    ResponseSerial last = 0;
    std::string items;  // Of every turn, as StoredResponse has them.
  };

  // Called under the store's lock when a response ends, and with no bytes when it is dropped.
  using OnChange = std::function<void(ResponseSerial, std::string bytes)>;

  explicit ResponseStore(const options::ReplySettings& settings);

  // These two copy the store to other fronts, later or running beside this one.
  void on_change(OnChange notify) { on_change_ = std::move(notify); }
  void apply_change(ResponseSerial serial, std::string_view bytes);

  ResponseSerial put(KeyNumber key, StoredResponse response);
  // False if it is gone, or has now outgrown the store.
  bool edit(KeyNumber key, ResponseSerial serial, FunctionRef<void(StoredResponse&)> change);

  Result<ResponseSerial> read(KeyNumber key, std::string_view id,
                              FunctionRef<void(const StoredResponse&)> reader);
  // The conversation that ends with that response, unless it is longer than `max_bytes`.
  Result<History> history(KeyNumber key, std::string_view id, int64_t max_bytes);

 private:
  struct Entry {
    StoredResponse response;
    int64_t bytes = 0;
    std::list<ResponseSerial>::iterator place;
  };

  struct Shelf {
    std::map<ResponseSerial, Entry> entries;
    std::map<std::string, ResponseSerial, std::less<>> by_id;
    std::list<ResponseSerial> by_use;  // The least recent first.
    int64_t bytes = 0;

    Entry* find(std::optional<ResponseSerial> serial);
    void mark_used(ResponseSerial serial);
  };

  Result<ResponseSerial> look_up(KeyNumber key, std::string_view id) const;
  bool settle(Shelf& shelf, ResponseSerial serial);
  void insert(KeyNumber key, ResponseSerial serial, StoredResponse response);
  void announce(KeyNumber key, ResponseSerial serial);
  void drop(Shelf& shelf, ResponseSerial serial);

  const options::ReplySettings& settings_;
  std::mutex mutex_;
  std::map<KeyNumber, Shelf> shelves_;
  int64_t bytes_ = 0;
  ResponseSerial next_serial_;
  OnChange on_change_;
};

}  // namespace relight::api
