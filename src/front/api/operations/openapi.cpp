// GET /openapi.json

#include <algorithm>

#include "common/base/version.h"
#include "front/api/handlers.h"
#include "front/api/reading/fields.h"
#include "front/api/writing/json_text.h"

namespace relight::api {
namespace {

json::object body_schema(const Context& context, const Route& route) {
  json::object schema{{"type", "object"}};
  json::object empty;
  Fields recorder(empty, schema);
  std::ignore = route.handler(
      {context.engine, context.settings, context.started_at, context.responses, Call{}, recorder});
  return schema;
}

Array path_parameters(std::string_view path) {
  Array parameters;
  if (const size_t open = path.find('{'); open != std::string_view::npos) {
    parameters.add(Object()
                       .add("name", path.substr(open + 1, path.find('}') - open - 1))
                       .add("in", "path")
                       .add("required", true)
                       .add("schema", Object().add("type", "string")));
  }
  return parameters;
}

Object operation(const Context& context, const Route& route) {
  Object operation;
  operation.add("summary", route.summary).add("parameters", path_parameters(route.path));
  if (route.has(kUnguarded)) operation.add("security", Array());
  if (route.has(kReadsBody)) {
    const Object content =
        Object().add(kJsonType, Object().add("schema", body_schema(context, route)));
    operation.add("requestBody", Object().add("required", true).add("content", content));
  }
  return operation.add(
      "responses", Object()
                       .add("2XX", Object().add("description", "Success"))
                       .add("default", Object().add("description", "A failure, and its cause")));
}

Object paths(const Context& context) {
  std::vector<std::pair<std::string_view, Object>> items;
  for (const Route& route : routes()) {
    if (items.empty() || items.back().first != route.path) items.emplace_back(route.path, Object());
    items.back().second.add(route.method == "GET" ? "get" : "post", operation(context, route));
  }
  Object paths;
  for (const auto& [path, item] : items) paths.add(path, item);
  return paths;
}

}  // namespace

Result<Answer> describe_api(const Context& context) {
  const options::HttpSettings& http = context.settings.http;
  Object document;
  document.add("openapi", "3.1.0")
      .add("info", Object().add("title", "Relight").add("version", version()))
      .add("servers",
           Array().add(Object().add("url", http.root_path.empty() ? "/" : http.root_path)))
      .add("paths", paths(context));
  if (!http.api_keys.empty()) {
    const Object bearer = Object().add("type", "http").add("scheme", "bearer");
    document.add("components", Object().add("securitySchemes", Object().add("key", bearer)))
        .add("security", Array().add(Object().add("key", Array())));
  }
  return Response{.body = document.take()};
}

}  // namespace relight::api
