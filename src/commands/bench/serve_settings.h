#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "commands/bench/load.h"
#include "commands/bench/load_report.h"
#include "commands/bench/workload.h"
#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/options/flag.h"

namespace relight::bench {

using KeysAndValues = std::vector<std::pair<std::string, std::string>>;

// The flags of `relight bench serve`, named as vLLM's are.
struct ServeSettings {
  std::string backend = "openai";
  std::string base_url;
  std::string host = "127.0.0.1";
  uint16_t port = 8000;
  std::string endpoint;
  std::string api_key;
  KeysAndValues headers;
  Duration ready_timeout{};

  std::string model;
  std::string served_model_name;
  std::string tokenizer;

  WorkloadSettings workload;
  bool apply_chat_template = true;
  std::optional<bool> ignore_eos;
  json::object sampling;
  json::object extra_body;

  Pace pace;
  int32_t warmups = 0;
  bool show_progress = true;

  LoadReportSettings report;
  std::string output_json;
  bool save_result = false;
  bool append_result = false;
  std::string result_dir;
  std::string result_filename;
  std::string label;
  KeysAndValues metadata;

  bool uses_chat() const {
    return backend == "openai-chat" || endpoint.ends_with("/chat/completions");
  }
};

options::Syntax serve_syntax(ServeSettings& settings);

}  // namespace relight::bench
