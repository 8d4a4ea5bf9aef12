#include "front/api/reading/tool_list.h"

#include <utility>

#include "front/api/limits.h"

namespace relight::api {

ToolDefinition read_tool_definition(Fields& tool, std::string_view schema_field) {
  ToolDefinition definition{.name = tool.require<std::string>("name"),
                            .description = tool.get<std::string>("description"),
                            .parameters = tool.get<json::object>(schema_field),
                            .strict = tool.get("strict", false)};
  if (definition.name.empty()) tool.fail("name", "must not be empty");
  return definition;
}

void ToolList::put(ToolDefinition tool, Fields& source) {
  if (ToolDefinition* earlier = find(tool.name)) {
    *earlier = std::move(tool);
  } else if (tools_.size() == kMaxTools) {
    source.fail("name", fmt::format("is one tool more than the limit of {}", kMaxTools));
  } else {
    const auto added = tools_.insert(tools_.end(), std::move(tool));
    by_name_.emplace(added->name, added);
  }
}

void ToolList::remove(std::string_view name) {
  const auto found = by_name_.find(name);
  if (found == by_name_.end()) return;
  tools_.erase(found->second);
  by_name_.erase(found);
}

ToolDefinition* ToolList::find(std::string_view name) {
  const auto found = by_name_.find(name);
  return found != by_name_.end() ? &*found->second : nullptr;
}

}  // namespace relight::api
