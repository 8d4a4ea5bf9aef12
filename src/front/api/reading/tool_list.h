#pragma once

#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/json.h"
#include "front/api/reading/fields.h"

namespace relight::api {

// A tool of any dialect, as the function that the model is offered.
struct ToolDefinition {
  std::string name;
  std::optional<std::string> description;
  std::optional<json::object> parameters;
  bool strict = false;
  bool deferred = false;  // It can be called, but is shown only where a message refers to it.
};

// From an object with its `name`, `description`, `strict` and, under `schema_field`, a schema.
ToolDefinition read_tool_definition(Fields& tool, std::string_view schema_field);

// A request's tools, in order and each under a name of its own, as its conversation changes them.
class ToolList {
 public:
  // It takes the place of one with the same name. `source` is blamed if there are too many.
  void put(ToolDefinition tool, Fields& source);
  void remove(std::string_view name);
  ToolDefinition* find(std::string_view name);

  auto begin() { return tools_.begin(); }
  auto end() { return tools_.end(); }

 private:
  std::list<ToolDefinition> tools_;
  std::map<std::string, std::list<ToolDefinition>::iterator, std::less<>> by_name_;
};

}  // namespace relight::api
