#pragma once

// All that passes between the edge and a front. After an upgrade the two are different builds, so
// any change to these types, or to HttpSettings, needs a new kVersion. A test pins their bytes.
//
//   Version, both ways, and then one of:
//   MakePlan  ->  Plan or Ended
//   Serve     ->  Prepared;  Note..., Turn  ->  Bulletin...;  Drain or Yield  ->  Ended
//
// Once a Bulletin has come:
//   Call      ->  Piece..., or Whole; and at last Closed
//
// The front's messages come in Batches, at least every 100 ms.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/base/clock.h"
#include "common/calls/response.h"
#include "common/options/settings.h"

namespace relight::calls {

inline constexpr uint32_t kVersion = 1;

// A front's bequests: see ipc::take_bequest.
inline constexpr int kEstateSocket = 0;
inline constexpr int kLastWordsPage = 1;  // One flag: a fatal signal came from outside.

// A front stops writing a stream with this much that the edge has not Taken.
inline constexpr int64_t kWindowBytes = 64 << 10;

using CallId = uint64_t;

struct Version {
  uint32_t number = kVersion;
};

struct Route {
  std::string method;
  std::string path;
  bool reads_body = false;
  bool is_unguarded = false;
  bool serves_while_starting = false;
  bool is_anthropic = false;

  api::ErrorStyle errors() const {
    return is_anthropic ? api::ErrorStyle::kAnthropic : api::ErrorStyle::kOpenAi;
  }
};

struct PlannedModel {
  std::string name;
  std::string settings;  // Which only the build that made the plan can read.
  // Of the programs, and of the settings that open requests or the weights in memory depend on.
  uint64_t engine_digest = 0;
  std::optional<double> device_share;
  Duration hang_timeout{};
  Duration recovery_timeout{};
  Duration shutdown_timeout{};
};

struct AccessLog {
  bool is_on = true;
  bool as_json = false;
  std::vector<std::string> excluded_paths;
};

// What the flags and the config file ask for, as far as the edge must know.
struct Plan {
  std::string version;  // Relight's.
  options::HttpSettings http;
  int32_t log_level = 0;
  AccessLog access_log;
  std::string crash_report_dir;  // The first model's.
  std::vector<Route> routes;
  std::vector<PlannedModel> models;
};

// To a front.

struct MakePlan {
  std::vector<std::string> arguments;  // Of `relight serve`.
};

// See ipc::Estate::Terms.
struct Serve {
  std::string settings;
  uint32_t earlier_fronts = 0;
  int64_t promised_bytes = 0;
  std::optional<double> device_share;
};

struct Turn {
  bool has_keeper = false;
};

struct Call {
  CallId id = 0;
  std::string method;  // These two are the route's.
  std::string path;
  std::string parameter;
  std::string query;
  api::Headers headers;  // In lower case, and without the key.
  std::string body;
  uint64_t tenant = 0;  // Its identity, or 0 for the edge itself.

  std::string secret;  // From which its ids are drawn.
  int64_t unix_time = 0;
  int32_t earlier_fronts = 0;  // That were sent it.
  int32_t fronts_lost = 0;     // Those of them that failed.
  std::string journal;         // Their entries, end to end.
};

struct Taken {
  CallId id = 0;
  int64_t bytes = 0;
};

// Its client has gone.
struct Cancel {
  CallId id = 0;
};

// Something that all of a model's fronts know, now and later. It goes both ways, and an empty value
// erases it.
struct Note {
  std::string key;
  std::string value;
};

struct Drain {};
// Stop at once, and leave the keeper and the open calls to the next.
struct Yield {};

using ToFront = std::variant<MakePlan, Serve, Turn, Call, Taken, Cancel, Note, Drain, Yield>;

// From a front.

// It has read the model, and awaits its Turn.
struct Prepared {
  uint64_t files_digest = 0;
};

struct Health {
  std::string state = "starting";
  bool healthy = false;
  bool ready = false;
  bool degraded = false;
  std::string detail;

  bool operator==(const Health&) const = default;
};

// It precedes any answer that was given after it changed.
struct Bulletin {
  Health health;
  bool is_stuck = false;           // Its engine's thread is.
  std::vector<std::string> names;  // Of the model, and of its adapters.
  int64_t host_kv_bytes = 0;
  int64_t request_memory_bytes = 0;

  bool operator==(const Bulletin&) const = default;
};

// Entries and bytes come together, so the journal holds exactly what the client will have had.
struct Piece {
  CallId id = 0;
  std::string entries;
  std::string opens_as;  // The content type, if a stream begins here.
  std::string bytes;
  bool has_tokens = false;
  bool is_last = false;
};

struct Whole {
  CallId id = 0;
  int32_t status = 0;
  std::string content_type;
  api::Headers headers;
  std::string body;
};

// The call goes on without its client until it is Closed.
struct Detached {
  CallId id = 0;
};

struct Closed {
  CallId id = 0;
  std::string work;  // A JSON object for its line in the log, if it asked for the model's work.
};

// The front then waits to be killed.
struct Ended {
  std::string failure;  // Empty if it drained or yielded.
  bool is_configuration = false;
};

using FromFront =
    std::variant<Plan, Prepared, Bulletin, Piece, Whole, Detached, Closed, Note, Ended>;

struct Batch {
  std::vector<FromFront> messages;
};

// On the estate's socket, each with one EstateAnswer: see ipc::Estate.

struct Find {
  std::string name;
};
struct Keep {
  std::string name;
};
struct Discard {
  std::string prefix;
};
// With it come the socket, the image, the bequests that are there, and the libraries.
struct StartKeeper {
  std::string program;
  std::vector<std::string> arguments;
  std::vector<std::string> variables;
  std::vector<uint8_t> bequests;  // 1 for each that is there, and else 0.
};
struct ReapKeeper {};

using EstateRequest = std::variant<Find, Keep, Discard, StartKeeper, ReapKeeper>;

struct EstateAnswer {
  std::string failure;
  bool has_keeper = false;
};

}  // namespace relight::calls
