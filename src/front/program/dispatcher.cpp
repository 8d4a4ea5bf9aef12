#include "front/program/dispatcher.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <exception>
#include <utility>

#include "common/base/json.h"
#include "common/base/logging/log.h"
#include "common/base/logging/log_output.h"
#include "common/base/text.h"
#include "front/api/journal.h"
#include "front/api/responses/background.h"
#include "front/api/routes.h"

namespace relight::front {
namespace {

constexpr int kHelperThreads = 4;
// Work up to these sizes takes well under a millisecond, and less than handing it to a helper.
constexpr int64_t kSmallWorkBytes = 32 << 10;
constexpr int64_t kBytesPerValue = 64;
// So that the edge writes to some clients while the rest are rendered.
constexpr int64_t kBatchBytes = 32 << 10;
constexpr int kMessagesAtOnce = 64;
constexpr size_t kLoggedNameBytes = 200;

constexpr std::string_view kResponseNote = "response/";
constexpr std::string_view kAdapterNote = "adapter/";

json::value to_milliseconds(std::optional<Duration> time) {
  if (!time) return nullptr;
  return std::round(to_seconds(*time) * 1e4) / 10;
}

std::string describe_work(const engine::Account& account, int32_t fronts_lost) {
  const engine::Receipt& receipt = account.receipt;
  if (receipt.id.empty()) return {};
  return to_json(json::object{{"id", receipt.id},
                              {"tenant", account.tenant().name()},
                              {"model", receipt.model.substr(0, kLoggedNameBytes)},
                              {"outcome", receipt.outcome},
                              {"prompt_tokens", receipt.prompt_tokens},
                              {"cached_tokens", receipt.cached_tokens},
                              {"generated_tokens", receipt.generated_tokens},
                              {"queued_ms", to_milliseconds(receipt.queued)},
                              {"first_token_ms", to_milliseconds(receipt.first_token)},
                              {"faults_survived", receipt.faults_survived + fronts_lost}});
}

const api::Route* route_of(const calls::Call& call) {
  const auto found = std::ranges::find_if(api::routes(), [&](const api::Route& route) {
    return route.method == call.method && route.path == call.path;
  });
  return found == api::routes().end() ? nullptr : &*found;
}

std::string header_of(const calls::Call& call, std::string_view name) {
  const auto found = std::ranges::find(call.headers, name, &api::Headers::value_type::first);
  return found == call.headers.end() ? std::string() : found->second;
}

}  // namespace

struct Dispatcher::OpenCall {
  calls::CallId id = 0;
  const api::Route* route = nullptr;
  std::shared_ptr<engine::Account> account;
  engine::Charge body;  // It stands to the end, for the edge's copy and for what a writer keeps.
  std::optional<api::Generation> generation;

  int64_t untaken_bytes = 0;
  bool has_news = false;
  bool is_with_helper = false;
  bool has_opened = false;
};

Dispatcher::Dispatcher(ipc::Channel edge, ipc::Poller poller)
    : poller_(std::move(poller)), edge_(std::move(edge)), helpers_(kHelperThreads, kHelperThreads) {
  edge_.watch(poller_);
}

Dispatcher::~Dispatcher() = default;

void Dispatcher::run() {
  while (hear()) {
    send_batch();
    if (ending_ && calls_.empty() && !has_ended_) {
      outbox_.put(*ending_);
      send_batch();
      has_ended_ = true;
    }
    loop_.run_once(poller_.fd(), engine::kTick);
  }
}

calls::Turn Dispatcher::await_turn(uint64_t files_digest) {
  outbox_.put(calls::Prepared{files_digest});
  return turn_.get_future().get();
}

void Dispatcher::attach(const api::Service& service) {
  service.responses().store.on_change([this](api::ResponseSerial serial, std::string bytes) {
    outbox_.put(calls::Note{fmt::format("{}{:020}", kResponseNote, serial), std::move(bytes)});
  });
  loop_.post([this, &service] {
    service_ = &service;
    for (calls::Note& note : std::exchange(early_notes_, {})) obey(note);
    refresh_model();
  });
}

std::vector<engine::AdapterInfo> Dispatcher::noted_adapters() {
  const auto noted = std::make_shared<std::promise<std::vector<engine::AdapterInfo>>>();
  loop_.post([this, noted] {
    std::vector<engine::AdapterInfo> adapters;
    adapters.reserve(noted_adapters_.size());
    for (const auto& [name, path] : noted_adapters_) adapters.push_back({name, path});
    noted->set_value(std::move(adapters));
  });
  return noted->get_future().get();
}

void Dispatcher::open() {
  loop_.post([this] {
    is_open_ = true;
    refresh_model();
  });
}

void Dispatcher::end(calls::Ended ending) {
  loop_.post([this, ending = std::move(ending)] {
    ending_ = ending;
    for (const auto& [id, call] : decltype(calls_)(calls_)) pump(call);
  });
}

// Whether the edge is still there.
bool Dispatcher::hear() {
  for (int count = 0; count < kMessagesAtOnce; ++count) {
    Result<std::optional<calls::ToFront>> message = edge_.receive<calls::ToFront>();
    if (!message || !*message) break;
    if (!has_ended_) std::visit([this](auto& each) { obey(each); }, **message);
  }
  return edge_.is_open();
}

void Dispatcher::obey(calls::Call& message) {
  engine::Budget& budget = service_->engine().budget();
  const std::optional<size_t> tenant = budget.find_tenant(message.tenant);
  const auto call = std::make_shared<OpenCall>(
      OpenCall{.id = message.id,
               .route = route_of(message),
               .account = budget.open(tenant.value_or(engine::Tenant::kLocal))});
  call->account->on_closed = [this, id = call->id,
                              lost = message.fronts_lost](const engine::Account& account) {
    outbox_.put(calls::Closed{id, describe_work(account, lost)});
  };
  // A model that is on its way out may be of an older build.
  if (call->route == nullptr)
    return answer(*call, api::error_response(404, "There is no such route."));

  calls_[call->id] = call;
  const int64_t size = std::ssize(message.body) + std::ssize(message.journal) +
                       (call->route->has(api::kSlow) ? kSmallWorkBytes + 1 : 0);
  const bool is_known = tenant || message.tenant == 0;
  const auto held = std::make_shared<calls::Call>(std::move(message));
  perform<api::Answer>(
      call, size, [this, call, held, is_known] { return begin(*call, std::move(*held), is_known); },
      &Dispatcher::on_begun);
}

api::Answer Dispatcher::begin(OpenCall& call, calls::Call message, bool is_known_tenant) {
  const api::ErrorStyle style = call.route->errors();
  const auto append = [this, id = call.id](std::string entries) {
    outbox_.put(calls::Piece{.id = id, .entries = std::move(entries)});
  };
  const auto detach = [this, id = call.id] { outbox_.put(calls::Detached{id}); };
  const Result<std::shared_ptr<api::Journal>> journal = api::Journal::open(
      {message.secret, message.unix_time, message.earlier_fronts > 0, append, detach},
      message.journal);
  if (!journal) return api::error_response(journal.error(), style);
  call.account->keepsakes = *journal;
  call.account->was_accepted = (*journal)->resumption() != nullptr;
  if (!is_known_tenant && !call.account->was_accepted) {
    return api::error_response(401, "The API key was withdrawn by a reload.", style);
  }
  call.body = engine::Charge(call.account);
  if (const Result<void> charged = call.body.add(std::ssize(message.body), "its body"); !charged) {
    return api::error_response(charged.error(), style);
  }
  const api::Journal::Scope scope(journal->get());
  return service_->answer(*call.route, {.body = std::move(message.body),
                                        .parameter = std::move(message.parameter),
                                        .query = std::move(message.query),
                                        .key = message.tenant,
                                        .account = call.account,
                                        .request_id = header_of(message, "x-request-id"),
                                        .priority = header_of(message, "x-vllm-priority"),
                                        .traceparent = header_of(message, "traceparent")});
}

void Dispatcher::on_begun(const CallRef& call, api::Answer answer) {
  if (before_drain_.erase(call->id) > 0 && before_drain_.empty()) service_->engine().drain();
  if (auto* response = std::get_if<api::Response>(&answer)) {
    if (call->route->has(api::kSlow) && call->route->has(api::kReadsBody)) refresh_model();
    return this->answer(*call, std::move(*response));
  }
  if (!calls_.contains(call->id)) return;
  call->generation.emplace(std::get<api::Generation>(std::move(answer)));
  call->generation->on_update([this, id = call->id] {
    loop_.post([this, id] {
      const auto found = calls_.find(id);
      if (found == calls_.end()) return;
      found->second->has_news = true;
      pump(CallRef(found->second));
    });
  });
}

// Nothing is taken from the engine while the window is full, so a slow reader pauses its request.
void Dispatcher::pump(const CallRef& call) {
  const bool has_room = call->untaken_bytes < calls::kWindowBytes || ending_;
  if (call->is_with_helper || !has_room || !std::exchange(call->has_news, false)) return;
  perform<std::variant<api::Piece, api::Response>>(
      call, call->generation->collect() * kBytesPerValue,
      [call] { return call->generation->render(); }, &Dispatcher::on_rendered);
}

void Dispatcher::on_rendered(const CallRef& call, std::variant<api::Piece, api::Response> output) {
  if (!calls_.contains(call->id)) return;
  if (auto* response = std::get_if<api::Response>(&output))
    return answer(*call, std::move(*response));
  auto& piece = std::get<api::Piece>(output);
  const bool opens = call->generation->stream_is_open() && !std::exchange(call->has_opened, true);
  call->untaken_bytes += std::ssize(piece.bytes);
  unsent_bytes_ += std::ssize(piece.bytes);
  outbox_.put(calls::Piece{.id = call->id,
                           .entries = std::move(piece.entries),
                           .opens_as = std::string(opens ? call->generation->stream_type() : ""),
                           .bytes = std::move(piece.bytes),
                           .has_tokens = piece.has_tokens,
                           .is_last = piece.last});
  if (unsent_bytes_ >= kBatchBytes) send_batch();
  if (piece.last) {
    calls_.erase(call->id);
  } else {
    pump(call);
  }
}

void Dispatcher::answer(const OpenCall& call, api::Response response) {
  outbox_.put(calls::Whole{call.id, response.status, std::string(response.content_type),
                           std::move(response.headers), std::move(response.body)});
  calls_.erase(call.id);
}

// `size` is in bytes to read or write. Small work is done here.
template <typename Output>
void Dispatcher::perform(const CallRef& call, int64_t size, std::function<Output()> work,
                         void (Dispatcher::*then)(const CallRef&, Output)) {
  // One call's trouble, such as a failed allocation, must not end the others.
  auto attempt = [style = call->route->errors(), work = std::move(work)]() -> Output {
    try {
      return work();
    } catch (const std::exception& exception) {
      log::error("A call could not be answered: {}.", exception.what());
      return api::error_response(500, "The server could not answer this request.", style);
    }
  };
  if (size <= kSmallWorkBytes) return (this->*then)(call, attempt());

  call->is_with_helper = true;
  const engine::Tenant& tenant = call->account->tenant();
  helpers_.post(
      [this, call, then, attempt = std::move(attempt)] {
        loop_.post([this, call, then, output = std::make_shared<Output>(attempt())] {
          call->is_with_helper = false;
          (this->*then)(call, std::move(*output));
        });
      },
      {.tenant = tenant.id(), .weight = tenant.weight(), .size = size});
}

void Dispatcher::obey(const calls::Taken& taken) {
  const auto found = calls_.find(taken.id);
  if (found == calls_.end()) return;
  found->second->untaken_bytes -= taken.bytes;
  pump(CallRef(found->second));
}

void Dispatcher::obey(const calls::Cancel& cancel) { calls_.erase(cancel.id); }

void Dispatcher::obey(calls::Note& note) {
  if (service_ == nullptr) return early_notes_.push_back(std::move(note));
  if (note.key.starts_with(kResponseNote)) {
    const auto serial = parse_whole<uint64_t>(note.key.substr(kResponseNote.size()));
    if (serial) service_->responses().store.apply_change(*serial, note.value);
  } else if (note.key.starts_with(kAdapterNote)) {
    const std::string name = note.key.substr(kAdapterNote.size());
    noted_adapters_[name] = note.value;
    if (note.value.empty()) noted_adapters_.erase(name);
  }
}

void Dispatcher::obey(const calls::Drain&) {
  for (const auto& [id, call] : calls_) {
    if (call->is_with_helper && !call->generation) before_drain_.insert(id);
  }
  if (before_drain_.empty()) service_->engine().drain();
}

void Dispatcher::obey(const calls::Yield&) {
  log::flush(engine::kTick);
  outbox_.put(calls::Ended{});
  send_batch();
  has_ended_ = true;
}

void Dispatcher::refresh_model() {
  const engine::ModelInfo model = service_->engine().model();
  model_ = {.names = model.names,
            .host_kv_bytes = model.host_kv_bytes,
            .request_memory_bytes = service_->engine().budget().usage().limit};
  std::map<std::string, std::string> loaded_by_clients;
  for (const engine::AdapterInfo& adapter : model.adapters) {
    model_.names.push_back(adapter.name);
    const options::LoraModule module{adapter.name, adapter.path};
    if (std::ranges::count(service_->settings().lora.modules, module) > 0) continue;
    loaded_by_clients[adapter.name] = adapter.path;
  }
  if (loaded_by_clients == own_adapters_) return;
  for (const auto& [name, path] : own_adapters_) {
    if (!loaded_by_clients.contains(name))
      outbox_.put(calls::Note{std::string(kAdapterNote) + name, {}});
  }
  for (const auto& [name, path] : loaded_by_clients)
    outbox_.put(calls::Note{std::string(kAdapterNote) + name, path});
  own_adapters_ = std::move(loaded_by_clients);
}

calls::Bulletin Dispatcher::bulletin() const {
  using enum engine::State;
  calls::Bulletin now = model_;
  engine::Health health = service_->engine().health();
  if (!is_open_ && health.state != kFailed) return now;
  // An engine that has drained may take long to put its caches away.
  now.is_stuck = !health.healthy && (health.state == kServing || health.state == kRecovering ||
                                     (health.state == kDraining && !calls_.empty()));
  now.health = {std::string(name_of(health.state)), health.healthy, health.ready, health.degraded,
                std::move(health.detail)};
  return now;
}

void Dispatcher::send_batch() {
  calls::Batch batch = outbox_.take();
  unsent_bytes_ = 0;
  if (has_ended_) return;
  if (service_ != nullptr) {
    if (calls::Bulletin now = bulletin(); now != last_bulletin_) {
      last_bulletin_ = now;
      batch.messages.insert(batch.messages.begin(), std::move(now));
    }
  }
  const Time now = Time::clock::now();
  if (batch.messages.empty() && now < beat_due_) return;
  beat_due_ = now + engine::kTick / 2;
  edge_.send(batch);
}

}  // namespace relight::front
