#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <variant>

#include "common/options/settings.h"
#include "front/api/call.h"
#include "front/api/writing/generation.h"
#include "front/engine/engine.h"

namespace relight::api {

struct KeptResponses;
struct Route;

using Answer = std::variant<Response, Generation>;

// Answers calls to the routes of api/routes.h, on any thread. The engine and the settings must
// outlive it and its generations.
class Service {
 public:
  // Fails on a parser that does not exist, or a bad map of efforts. Call it first; it needs no
  // model.
  static Result<void> check(const options::Settings& settings);

  Service(engine::Engine& engine, const options::Settings& settings);
  ~Service();

  // Takes time in proportion to the body, and longer if the route is marked kSlow.
  Answer answer(const Route& route, Call call) const;

  // For batches: never streams, so a Generation's answer is one Response. See `wait`.
  Answer post(std::string_view path, std::string body) const;

  engine::Engine& engine() const { return engine_; }
  const options::Settings& settings() const { return settings_; }
  int64_t started_at() const { return started_at_; }  // In Unix time.
  KeptResponses& responses() const { return *responses_; }

 private:
  engine::Engine& engine_;
  const options::Settings& settings_;
  int64_t started_at_;
  std::unique_ptr<KeptResponses> responses_;
};

// Blocks until an answer from `Service::post` is complete.
Response wait(Answer answer);

}  // namespace relight::api
