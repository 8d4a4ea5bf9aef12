#pragma once

// Responses has several kinds of tool, and groups them in namespaces. A model knows only functions.

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "front/api/reading/content.h"
#include "front/api/reading/fields.h"
#include "front/api/reading/tool_list.h"

namespace relight::api {

inline constexpr std::string_view kToolSearchName = "tool_search";

// What the client knows a function as.
struct ClientTool {
  enum class Kind : uint8_t { kFunction, kCustom, kSearch };

  Kind kind = Kind::kFunction;
  std::string space;  // Its namespace, or empty.
  std::string name;
};

// By the names of their functions.
using ClientTools = std::map<std::string, ClientTool, std::less<>>;

// From the `namespace` and `name` of a call or a choice: "notes__add".
std::string read_flat_name(Fields& fields);

class ResponsesTools {
 public:
  // An entry of `tools`. One that OpenAI's servers would run is not offered to the model.
  void declare(Fields& tool);
  // An entry of a search's output, which is shown to the model in `result`.
  void load(Fields& tool, Content& result);

  // The function that a tool_choice object names. The namespace may be left out if that is clear.
  std::string read_choice(Fields& choice) const;

  ToolList take_functions();
  ClientTools take_client_tools() { return std::move(client_tools_); }

 private:
  using Sink = FunctionRef<void(ToolDefinition, ClientTool, Fields&)>;

  static void read_entry(Fields& tool, Sink sink);

  ToolList functions_;
  ClientTools client_tools_;
  std::set<std::string, std::less<>> declared_;
  bool can_search_ = false;
};

}  // namespace relight::api
