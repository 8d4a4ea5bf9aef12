#include "front/api/responses/tools.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "front/api/errors.h"
#include "front/api/limits.h"
#include "front/api/responses/custom_input.h"

namespace relight::api {
namespace {

using ToolKind = ClientTool::Kind;

// OpenAI runs these, or has trained its models on them: they come with no schema to show a model.
// A type may go on with a variant or a date, as web_search_preview_2025_03_11 does.
constexpr std::string_view kBuiltInTools[] = {
    "apply_patch",      "clock", "code_interpreter",  "computer", "file_search", "local_shell",
    "image_generation", "mcp",   "programmatic_tool", "shell",    "video_read",  "web_search"};

bool is_built_in(std::string_view type) {
  return std::ranges::any_of(kBuiltInTools, [&](auto name) { return type.starts_with(name); });
}

std::string function_name(std::string_view space, std::string_view name) {
  return space.empty() ? std::string(name) : fmt::format("{}__{}", space, name);
}

// A grammar is described to the model, and not enforced.
void describe_custom_input(Fields& tool, ToolDefinition& function) {
  function.parameters = custom_tool_parameters();
  tool.with("format", [&](Fields& format) {
    if (format.one_of("type", {"text", "grammar"}) != "grammar") return;
    std::string& description =
        function.description ? *function.description : function.description.emplace();
    if (!description.empty()) description += "\n\n";
    const auto syntax = format.require<std::string>("syntax");
    description += fmt::format("The `input` argument must match this {} grammar:\n{}", syntax,
                               format.require<std::string>("definition"));
  });
}

ToolDefinition read_search_function(Fields& tool) {
  ToolDefinition function{
      .name = std::string(kToolSearchName),
      .description = tool.get<std::string>("description", "Finds more tools, and loads them."),
      .parameters = tool.get<json::object>("parameters")};
  if (!function.parameters) {
    function.parameters = parse_json(R"({"type": "object", "properties": {"query":
        {"type": "string", "description": "What the tools should do."}}, "required": ["query"]})")
                              ->as_object();
  }
  return function;
}

}  // namespace

std::string read_flat_name(Fields& fields) {
  const auto name = fields.require<std::string>("name");
  return function_name(fields.get<std::string>("namespace", {}), name);
}

void ResponsesTools::read_entry(Fields& tool, Sink sink) {
  const auto read_function = [&](Fields& member, const std::string& space) {
    const bool is_custom = member.one_of("type", {"function", "custom", "namespace"}) == "custom";
    ToolDefinition function = read_tool_definition(member, "parameters");
    function.deferred = member.get("defer_loading", false);
    if (is_custom) describe_custom_input(member, function);
    ClientTool known_as{is_custom ? ToolKind::kCustom : ToolKind::kFunction, space, function.name};
    function.name = function_name(space, known_as.name);
    sink(std::move(function), std::move(known_as), member);
  };

  const auto type = tool.get<std::string>("type", {});
  if (is_built_in(type) || type == kToolSearchName) return;
  if (type != "namespace") return read_function(tool, {});
  const auto space = tool.require<std::string>("name");
  if (space.size() > kMaxNamespaceBytes) {
    return tool.fail("name", fmt::format("may have at most {} bytes", kMaxNamespaceBytes));
  }
  tool.require("tools");
  tool.each("tools", [&](Fields& member) {
    member.one_of("type", {"function", "custom"});
    read_function(member, space);
  });
}

void ResponsesTools::declare(Fields& tool) {
  const auto add = [&](ToolDefinition function, ClientTool known_as, Fields& source) {
    const bool searches = known_as.kind == ToolKind::kSearch;
    if (function.name == kToolSearchName && declared_.contains(kToolSearchName) &&
        searches != can_search_) {
      source.fail(searches ? "type" : "name", "would give two tools the name 'tool_search'");
    }
    can_search_ |= searches;
    declared_.insert(function.name);
    client_tools_.insert_or_assign(function.name, std::move(known_as));
    functions_.put(std::move(function), source);
  };
  if (tool.get<std::string>("type") == kToolSearchName &&
      tool.one_of("execution", {"client", "server"}) == "client") {
    add(read_search_function(tool), {.kind = ToolKind::kSearch}, tool);
  } else {
    read_entry(tool, add);
  }
}

void ResponsesTools::load(Fields& tool, Content& result) {
  read_entry(tool, [&](ToolDefinition function, ClientTool known_as, Fields& source) {
    result.add_tool_reference(function.name);
    if (declared_.contains(function.name)) return;
    function.deferred = true;
    client_tools_.insert_or_assign(function.name, std::move(known_as));
    functions_.put(std::move(function), source);
  });
}

std::string ResponsesTools::read_choice(Fields& choice) const {
  choice.one_of("type", {"function", "custom"});
  std::string name = read_flat_name(choice);
  if (client_tools_.contains(name)) return name;
  std::vector<std::string> matches;
  for (const auto& [function, known_as] : client_tools_) {
    if (known_as.name == name) matches.push_back(function);
  }
  if (matches.size() > 1) {
    choice.fail("name", fmt::format("fits both {} and {}", quote(matches[0]), quote(matches[1])));
  }
  return matches.empty() ? name : matches.front();
}

// With no way to search, a deferred tool would never be seen.
ToolList ResponsesTools::take_functions() {
  for (ToolDefinition& function : functions_) {
    if (!can_search_ && declared_.contains(function.name)) function.deferred = false;
  }
  return std::move(functions_);
}

}  // namespace relight::api
