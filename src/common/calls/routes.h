#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace relight::calls {

// What the pattern's "{name}" stands for, if the path fits.
inline std::optional<std::string_view> match_path(std::string_view pattern, std::string_view path) {
  const size_t open = pattern.find('{');
  if (open == std::string_view::npos) {
    return pattern == path ? std::optional(std::string_view()) : std::nullopt;
  }
  const std::string_view suffix = pattern.substr(pattern.find('}') + 1);
  if (path.size() <= open + suffix.size() || !path.starts_with(pattern.substr(0, open)) ||
      !path.ends_with(suffix)) {
    return std::nullopt;
  }
  return path.substr(open, path.size() - open - suffix.size());
}

template <typename Route>
struct Match {
  const Route* route = nullptr;
  std::string parameter;
  // If there is no route: those that the path does take, as "GET, POST".
  std::string other_methods;
};

template <typename Route>
Match<Route> find_route(std::span<const Route> routes, std::string_view method,
                        std::string_view path) {
  Match<Route> found;
  for (const Route& route : routes) {
    const std::optional<std::string_view> parameter = match_path(route.path, path);
    if (!parameter) continue;
    if (route.method == method) return {.route = &route, .parameter = std::string(*parameter)};
    if (!found.other_methods.empty()) found.other_methods += ", ";
    found.other_methods += route.method;
  }
  return found;
}

}  // namespace relight::calls
