// The Engine that callers see. It prepares requests on threads of its own and posts them to the
// Driver.

#include <chrono>
#include <exception>
#include <future>
#include <thread>
#include <utility>

#include "common/base/logging/log.h"
#include "common/protocol/serial.h"
#include "front/engine/driver.h"
#include "front/engine/engine.h"
#include "front/intake/cost.h"
#include "front/intake/intake.h"
#include "front/telemetry/tenant_metrics.h"
#include "front/threads/task_pool.h"

namespace relight::engine {
namespace {

constexpr int kIntakeThreads = 4;
constexpr size_t kBucketsBytes = 65536 * sizeof(Tenant::Bucket);
constexpr int kFetchThreads = 8;
// Decoding one takes about as long as tokenizing so many bytes.
constexpr int64_t kEffortOfPicture = 256 << 10;

class Service final : public Engine {
 public:
  Service(const options::Settings& settings, ServedModel model, Deployment deployment)
      : commons_(settings, std::move(model), std::move(deployment)),
        intake_(commons_.settings, commons_.model, commons_.deployment, commons_.adapters,
                *commons_.budget) {}

  ~Service() override {
    abandoning_ = true;
    tell_driver([](Driver& driver) { driver.stop(shutting_down()); });
    if (thread_.joinable()) thread_.join();
  }

  Result<void> launch(uint64_t digest_of_folders) {
    ipc::Estate& estate = *commons_.deployment.cluster.estate;
    commons_.budget->share_buckets(TRY(estate.memory("server/buckets-v1", kBucketsBytes)));
    const bool has_past = TRY(commons_.adapters.has_past());
    std::vector<AdapterRef> adapters;
    for (const options::LoraModule& module : commons_.settings.lora.modules) {
      if (has_past) break;
      const AdapterInfo info{.name = module.name, .path = module.path};
      adapters.push_back(TRY(commons_.adapters.prepare(info, false)));
      commons_.adapters.publish(adapters.back());
    }
    files_digest_ = digest_of(commons_.model, adapters);
    TRY(estate.await_turn(digest_bytes(protocol::encode_own(commons_.model.generation),
                                       files_digest_ ^ digest_of_folders)));
    TRY(commons_.adapters.take_over());
    std::promise<Result<void>> launched;
    std::future<Result<void>> outcome = launched.get_future();
    thread_ = std::thread([this, launched = std::move(launched)]() mutable { drive(launched); });
    return outcome.get();
  }

  Result<bool> wait_until_ready(Duration timeout) override {
    return commons_.board.wait_until_ready(timeout);
  }

  Reply submit(Request request) override {
    if (!request.account) request.account = commons_.budget->open(Tenant::kLocal);
    const auto mailbox = std::make_shared<Mailbox>(request.account);
    if (const Result<void> queued = queue(std::move(request), mailbox); !queued) {
      mailbox->put(queued.error());
    }
    return Reply(mailbox);
  }

  Result<EncodedPrompt> encode(const Prompt& prompt, const Tokenizing& tokenizing) override {
    Request request{.prompts = {prompt}, .tokenizing = tokenizing, .names = {.prompt = "messages"}};
    TRY(intake_.pictures().gather(request));
    if (request.pictures.empty()) return intake_.encoder().encode(prompt, tokenizing);
    request.account = commons_.budget->open(Tenant::kLocal);
    Charge charge(request.account);
    TRY(intake_.pictures().fetch(request, charge, [] { return true; }));
    return TRY(intake_.pictures().show(request, nullptr)).prompt;
  }

  Result<void> load_adapter(const AdapterInfo& info, bool replace) override {
    const AdapterRef adapter = TRY(commons_.adapters.prepare(info, replace));
    const auto loaded = std::make_shared<std::promise<Result<void>>>();
    const bool told = tell_driver([adapter, loaded](Driver& driver) {
      driver.load_adapter(adapter, [loaded](Result<void> it) { loaded->set_value(std::move(it)); });
    });
    if (!told) return shutting_down();
    TRY(loaded->get_future().get());
    commons_.adapters.publish(adapter);
    log::info("Loaded the adapter '{}'.", info.name);
    return {};
  }

  Result<void> unload_adapter(const std::string& name) override {
    return commons_.adapters.remove(name);
  }

  void drain() override {
    commons_.admission.close(shutting_down());
    tell_driver([](Driver& driver) { driver.drain(); });
  }

  void on_stopped(std::function<void(const Result<void>&)> stopped) override {
    commons_.board.on_stopped(std::move(stopped));
  }

  ModelInfo model() const override {
    const ipc::DeviceFacts& device = ipc::facts_of(commons_.deployment.cluster.device);
    const ServedModel& model = commons_.model;
    return {.names = model.names,
            .root = commons_.settings.model.model,
            .files_digest = files_digest_,
            .device = std::string(device.name),
            .is_batch_invariant = device.is_always_batch_invariant ||
                                  commons_.deployment.cluster.worker.batch_invariant,
            .max_model_len = commons_.context,
            .host_kv_bytes = commons_.host_kv_bytes,
            .vocabulary = model.config.vocabulary,
            .generates = model.generates,
            .pooling = {.labels = model.config.pooler.labels,
                        .for_each_token = model.config.pooler.is_for_each_token(),
                        .similarity = model.config.pooler.similarity},
            .chat_template = model.chat_template.source(),
            .reply_format = model.reply_format,
            .adapters = commons_.adapters.list()};
  }

  const text::Tokenizer& tokenizer() const override { return commons_.model.tokenizer; }

  Budget& budget() const override { return *commons_.budget; }

  Health health() const override { return commons_.board.health(); }

  Status status() const override {
    Status status = commons_.board.status();
    status.open_requests = commons_.admission.open_requests();
    commons_.metrics.add_totals_to(status);
    return status;
  }

  std::string metrics() const override {
    return commons_.metrics.text() + tenant_metrics(*commons_.budget, commons_.model.names.front());
  }

 private:
  struct Arrival {
    Request request;
    Time time;
    std::shared_ptr<Mailbox> mailbox;
    std::unique_ptr<Admission::Ticket> ticket;
    Charge charge;
    Result<void> fetched;
  };

  // Children die with the thread that spawned them, so the cluster lives on this one.
  void drive(std::promise<Result<void>>& launched) {
    Result<std::unique_ptr<ipc::Cluster>> cluster =
        ipc::Cluster::create(commons_.deployment.cluster);
    if (!cluster) return launched.set_value(cluster.error());
    driver_.emplace(commons_, *std::move(cluster));
    launched.set_value({});
    const Result<void> outcome = driver_->run();
    driver_.reset();
    commons_.board.announce_stopped(outcome);
  }

  bool tell_driver(std::function<void(Driver&)> message) {
    return commons_.loop.post([this, message = std::move(message)] { message(*driver_); });
  }

  Result<void> queue(Request request, const std::shared_ptr<Mailbox>& mailbox) {
    const Tenant& tenant = request.account->tenant();
    Result<std::unique_ptr<Admission::Ticket>> ticket =
        commons_.admission.admit(tenant, request.account->was_accepted);
    if (!ticket) {
      count_rejection(ticket.error(), Admission::kTooManyRequests);
      return ticket.error();
    }
    TRY(intake_.pictures().gather(request));
    Charge charge(request.account);
    TRY(charge.add(bytes_of(request), "its fields"));
    const Effort effort{.tenant = tenant.id(),
                        .weight = tenant.weight(),
                        .size = charge.bytes() + intake_.effort_of_grammar(request) +
                                kEffortOfPicture * std::ssize(request.pictures)};
    auto arrival = std::make_shared<Arrival>(Arrival{.request = std::move(request),
                                                     .time = std::chrono::steady_clock::now(),
                                                     .mailbox = mailbox,
                                                     .ticket = *std::move(ticket),
                                                     .charge = std::move(charge)});
    if (PictureIntake::needs_fetching(arrival->request)) {
      fetch_threads_->post([this, arrival, effort]() mutable { fetch(std::move(arrival), effort); },
                           effort);
    } else {
      post_intake(std::move(arrival), effort);
    }
    return {};
  }

  void post_intake(std::shared_ptr<Arrival> arrival, const Effort& effort) {
    intake_threads_.post([this, arrival = std::move(arrival)] { take_in(*arrival); }, effort);
  }

  // On threads of its own, so that a slow host holds up no request that has nothing to fetch.
  void fetch(std::shared_ptr<Arrival> arrival, const Effort& effort) {
    const auto is_wanted = [&] { return !abandoning_ && !arrival->mailbox->is_abandoned(); };
    arrival->fetched = intake_.pictures().fetch(arrival->request, arrival->charge, is_wanted);
    post_intake(std::move(arrival), effort);
  }

  void take_in(Arrival& arrival) {
    Result<Job> prepared = prepare(arrival);
    // First, so that a client's next request finds room.
    arrival.request = {};
    arrival.charge = {};
    if (!prepared) {
      arrival.ticket.reset();
      return arrival.mailbox->put(prepared.error());
    }
    const auto job = std::make_shared<Job>(*std::move(prepared));
    job->arrived = arrival.time;
    job->mailbox = std::move(arrival.mailbox);
    job->ticket = std::move(arrival.ticket);
    commons_.request_log.on_received(*job);
    // The driver runs for as long as any ticket is out.
    tell_driver([job](Driver& driver) { driver.start(std::move(*job)); });
  }

  Result<Job> prepare(Arrival& arrival) try {
    if (abandoning_ || arrival.mailbox->is_abandoned()) return shutting_down();
    TRY(arrival.fetched);
    Job job = TRY(intake_.prepare(arrival.request, commons_.context));
    int64_t tokens = 0;
    for (const JobPrompt& prompt : job.prompts) tokens += std::ssize(prompt.tokens);
    if (const Result<void> queued = arrival.ticket->queue_tokens(tokens, job.account->was_accepted);
        !queued) {
      count_rejection(queued.error(), Admission::kTooManyTokens);
      return queued.error();
    }
    return job;
  } catch (const std::exception& exception) {
    // One request's trouble, such as a failed allocation, must not end the others.
    log::error("Request {} could not be prepared: {}", arrival.request.id, exception.what());
    return make_error(ErrorKind::kInternal, "The request could not be prepared.");
  }

  void count_rejection(const Error& error, std::string_view reason) {
    if (error.kind == ErrorKind::kOverloaded) commons_.metrics.on_rejected(reason);
  }

  Commons commons_;
  Intake intake_;
  uint64_t files_digest_ = 0;
  std::optional<Driver> driver_;  // Only `thread_` touches it.
  std::thread thread_;
  std::atomic<bool> abandoning_ = false;
  TaskPool intake_threads_{kIntakeThreads, kIntakeThreads};
  std::unique_ptr<TaskPool> fetch_threads_ =
      commons_.model.processor ? std::make_unique<TaskPool>(kFetchThreads, kFetchThreads) : nullptr;
};

}  // namespace

Result<std::unique_ptr<Engine>> Engine::start(const options::Settings& settings,
                                              const std::filesystem::path& program_folder,
                                              std::shared_ptr<ipc::Estate> estate) {
  Pins pins(estate ? std::move(estate) : std::make_shared<ipc::Estate>());
  ServedModel model = TRY(load_served_model(settings, pins));
  Deployment deployment = TRY(plan_deployment(settings, model, program_folder, pins.estate()));
  TRY(pins.bequeath());
  auto service = std::make_unique<Service>(settings, std::move(model), std::move(deployment));
  TRY(service->launch(pins.digest()));
  return service;
}

}  // namespace relight::engine
