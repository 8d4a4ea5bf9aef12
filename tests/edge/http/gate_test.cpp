#include "edge/http/gate.h"

#include <gtest/gtest.h>

#include <set>

#include "front/api/routes.h"
#include "front/program/plan.h"
#include "tests/support/results.h"

namespace relight::http {
namespace {

Gate gate_with(options::HttpSettings settings) {
  const options::Settings model{.model = {.model = "m"}};
  return {std::move(settings), must(front::make_plan({model}, "/nowhere")).routes};
}

// 0 if the request is admitted.
int status_of(const Gate& gate, const Request& request) {
  const auto verdict = gate.admit(request);
  const auto* response = std::get_if<api::Response>(&verdict);
  return response == nullptr ? 0 : response->status;
}

std::string header_for(const Gate& gate, api::Headers sent, std::string_view name) {
  const Request received{.headers = gate.response_headers({.headers = std::move(sent)})};
  return std::string(received.header(name));
}

TEST(Gate, TheKeyGuardsAllButTheDocumentedProbes) {
  const Gate gate = gate_with({.api_keys = {"one", "two"}});
  std::set<std::string_view> open;
  for (const api::Route& route : api::routes()) {
    Request request{.method = std::string(route.method), .path = std::string(route.path)};
    if (status_of(gate, request) != 401) open.insert(route.path);
    request.headers = {{"authorization", "bearer  two"}};
    EXPECT_EQ(status_of(gate, request), 0) << route.path;
  }
  EXPECT_EQ(open, (std::set<std::string_view>{"/", "/health", "/load", "/metrics", "/ping",
                                              "/ready", "/readyz", "/version"}));
  EXPECT_EQ(status_of(gate, {"GET", "/v1/models", "", {{"x-api-key", "one"}}}), 0);
  for (const char* wrong : {"Bearer on", "Bearer one1", "Bearer ", "Basic one", "one"}) {
    EXPECT_EQ(status_of(gate, {"GET", "/v1/models", "", {{"authorization", wrong}}}), 401) << wrong;
  }
  EXPECT_EQ(status_of(gate, {"GET", "/health/../v1/models"}), 401);
}

TEST(Gate, RoutesAreFoundWithAndWithoutTheRootPath) {
  const Gate gate = gate_with({.root_path = "v1/"});
  EXPECT_EQ(status_of(gate, {"GET", "/v1/v1/models"}), 0);
  EXPECT_EQ(status_of(gate, {"GET", "/v1/models"}), 0);
  EXPECT_EQ(status_of(gate, {"HEAD", "/v1/health/"}), 0);
  EXPECT_EQ(status_of(gate, {"GET", "/v1/completions"}), 405);
  EXPECT_EQ(status_of(gate, {"GET", "/v2/models"}), 404);
}

TEST(Gate, OnlyAllowedOriginsPassAPreflightWhichNeedsNoKey) {
  const Gate gate = gate_with(
      {.api_keys = {"key"}, .allowed_origins = {"https://a"}, .allowed_headers = {"X-Good"}});
  const auto preflight = [&](const char* origin, const char* headers) {
    return status_of(gate, {"OPTIONS",
                            "/v1/completions",
                            "",
                            {{"origin", origin},
                             {"access-control-request-method", "POST"},
                             {"access-control-request-headers", headers}}});
  };
  EXPECT_EQ(preflight("https://a", "content-type, x-good"), 200);
  EXPECT_EQ(preflight("https://a", "x-good,x-bad"), 400);
  EXPECT_EQ(preflight("https://b", ""), 400);
  EXPECT_EQ(header_for(gate, {{"origin", "https://a"}}, "Access-Control-Allow-Origin"),
            "https://a");
  EXPECT_EQ(header_for(gate, {{"origin", "https://b"}}, "Access-Control-Allow-Origin"), "");
}

TEST(Gate, AFormPostedByAWebPageAndACompressedBodyAreRefused) {
  const Gate gate = gate_with({});
  EXPECT_EQ(status_of(gate, {"POST", "/generate", "", {{"content-type", "text/plain"}}}), 0);
  EXPECT_EQ(status_of(gate, {"POST", "/generate", "", {{"origin", "https://a"}}}), 415);
  EXPECT_EQ(status_of(gate, {"POST", "/generate", "", {{"content-encoding", "gzip"}}}), 415);
}

TEST(Gate, RequestIdsAreEchoedOrInvented) {
  const Gate gate = gate_with({.enable_request_id_headers = true});
  EXPECT_EQ(header_for(gate, {{"x-request-id", "mine"}}, "X-Request-Id"), "mine");
  EXPECT_EQ(header_for(gate, {}, "X-Request-Id").size(), 32);
  EXPECT_EQ(header_for(gate_with({}), {{"x-request-id", "mine"}}, "X-Request-Id"), "");
}

}  // namespace
}  // namespace relight::http
