#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/options/settings.h"
#include "front/budget/budget.h"
#include "front/request/reply.h"
#include "front/request/request.h"
#include "front/request/scores.h"
#include "front/request/status.h"
#include "front/text/reply_format.h"
#include "front/text/tokenizer.h"

namespace relight::ipc {
class Estate;
}

namespace relight::engine {

struct ModelInfo {
  std::vector<std::string> names;  // The first is the one that replies report.
  std::string root;                // What the user asked for: a folder or a hub name.
  uint64_t files_digest = 0;       // Of the weights, configs, tokenizer and start-up's adapters.
  std::string device;              // As --device spells it.
  bool is_batch_invariant = true;
  int32_t max_model_len = 0;  // Final once the engine is ready.
  int64_t host_kv_bytes = 0;  // What its caches may take of the host's memory. Likewise.
  int32_t vocabulary = 0;
  bool generates = false;
  PoolingInfo pooling;
  std::string chat_template;  // Empty if it has none.
  text::ReplyFormat reply_format;
  std::vector<AdapterInfo> adapters;
};

// The library behind the server, batch mode and Python. Every member may be called from any thread.
class Engine {
 public:
  // Finds or downloads the model, checks it and the settings, and returns while the workers load.
  // `program_folder` holds relight-keeper and the workers. Only a front under an edge has an
  // estate.
  static Result<std::unique_ptr<Engine>> start(const options::Settings& settings,
                                               const std::filesystem::path& program_folder,
                                               std::shared_ptr<ipc::Estate> estate = nullptr);

  // Fails what is still open, and leaves no process behind.
  virtual ~Engine() = default;

  // False if the time passed first. It fails with what stopped start-up.
  virtual Result<bool> wait_until_ready(Duration timeout) = 0;

  // Never blocks: checks, templates, tokenizing and grammars run on the engine's own threads, and a
  // refusal is the reply's first update.
  virtual Reply submit(Request request) = 0;

  // These block, so keep them off an I/O thread.
  virtual Result<EncodedPrompt> encode(const Prompt& prompt, const Tokenizing& tokenizing) = 0;
  virtual Result<void> load_adapter(const AdapterInfo& adapter, bool replace) = 0;
  virtual Result<void> unload_adapter(const std::string& name) = 0;

  // Refuses new requests and finishes the open ones, failing any that outlast --shutdown-timeout.
  virtual void drain() = 0;

  // `stopped` is called once, on any thread, when the engine has drained or failed and every reply
  // has its last update; at once if that is already so.
  virtual void on_stopped(std::function<void(const Result<void>&)> stopped) = 0;

  virtual ModelInfo model() const = 0;
  virtual const text::Tokenizer& tokenizer() const = 0;
  virtual Budget& budget() const = 0;
  virtual Health health() const = 0;
  virtual Status status() const = 0;
  virtual std::string metrics() const = 0;  // In Prometheus's text format.
};

}  // namespace relight::engine
