#include "front/program/front.h"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <future>
#include <memory>
#include <optional>
#include <thread>
#include <utility>

#include "common/base/logging/log.h"
#include "common/base/logging/log_output.h"
#include "common/ipc/last_words.h"
#include "common/ipc/lending/remember.h"
#include "common/ipc/process.h"
#include "common/options/parse.h"
#include "front/program/dispatcher.h"
#include "front/program/lent_estate.h"
#include "front/program/plan.h"

namespace relight::front {
namespace {

using namespace std::chrono_literals;

calls::Ended ending_of(const Result<void>& outcome) {
  log::flush(1s);
  if (outcome) return {};
  return {outcome.error().message, outcome.error().kind == ErrorKind::kConfiguration};
}

Result<calls::Plan> read_plan(const calls::MakePlan& order,
                              const std::filesystem::path& program_folder) {
  return make_plan(TRY(options::parse_served_models(options::serve_command(), order.arguments)),
                   program_folder);
}

// New weights, or a new build, serve the adapters that clients loaded into the old if they can.
void load_noted_adapters(engine::Engine& engine, Dispatcher& dispatcher) {
  for (const engine::AdapterInfo& adapter : dispatcher.noted_adapters()) {
    const Result<void> loaded = engine.load_adapter(adapter, /*replace=*/false);
    if (!loaded)
      log::warning("The adapter '{}' was not loaded again. {}", adapter.name,
                   loaded.error().message);
  }
}

// It must last as long as the dispatcher's thread.
struct Serving {
  options::Settings settings;
  std::unique_ptr<engine::Engine> engine;
  std::optional<api::Service> service;
};

Result<void> serve(const calls::Serve& order, const std::filesystem::path& program_folder,
                   UniqueFd estate_socket, Dispatcher& dispatcher, Serving& serving) {
  const options::Settings& settings = serving.settings = TRY(settings_of(order));
  log::set_level(settings.logs.level);
  const auto estate = std::make_shared<LentEstate>(std::move(estate_socket), order, dispatcher);
  const bool has_new_weights = !TRY(estate->read("has-served"));
  serving.engine = TRY(engine::Engine::start(settings, program_folder, estate));
  engine::Engine& engine = *serving.engine;
  dispatcher.attach(serving.service.emplace(engine, settings));

  const auto stopped = std::make_shared<std::promise<Result<void>>>();
  engine.on_stopped([stopped](const Result<void>& outcome) { stopped->set_value(outcome); });
  Result<bool> ready = false;
  while (ready && !*ready) ready = engine.wait_until_ready(1min);
  if (ready) {
    if (has_new_weights && settings.lora.allow_runtime_updating)
      load_noted_adapters(engine, dispatcher);
    TRY(estate->write("has-served", {}));
    dispatcher.open();
  }
  return stopped->get_future().get();
}

Result<void> obey_edge(const std::filesystem::path& program_folder) {
  ipc::Channel edge(TRY(ipc::join_parent()));
  UniqueFd estate_socket = ipc::take_bequest(calls::kEstateSocket);
  const Mapping page =
      TRY(Mapping::of(ipc::take_bequest(calls::kLastWordsPage).get(), Access::kReadWrite));
  ipc::note_fatal_signals(*reinterpret_cast<std::atomic<bool>*>(page.bytes().data()));

  // The edge is the one to complain of a difference.
  edge.send(calls::Version{});
  if (TRY(edge.await<calls::Version>()).number != calls::kVersion) {
    return make_error(ErrorKind::kUnavailable, "The edge speaks another version.");
  }
  const calls::ToFront order = TRY(edge.await<calls::ToFront>());
  Serving serving;
  Dispatcher dispatcher(std::move(edge), TRY(ipc::Poller::create()));
  std::thread listener([&] {
    dispatcher.run();
    std::_Exit(EXIT_FAILURE);
  });

  if (const auto* planning = std::get_if<calls::MakePlan>(&order)) {
    Result<calls::Plan> plan = read_plan(*planning, program_folder);
    const calls::Ended ending = ending_of(plan ? Result<void>() : plan.error());
    dispatcher.outbox().put(plan ? calls::FromFront(*std::move(plan)) : ending);
  } else {
    dispatcher.end(ending_of(serve(std::get<calls::Serve>(order), program_folder,
                                   std::move(estate_socket), dispatcher, serving)));
  }
  listener.join();
  return {};
}

}  // namespace

Error run(const std::filesystem::path& program_folder) { return obey_edge(program_folder).error(); }

}  // namespace relight::front
