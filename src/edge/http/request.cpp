#include "edge/http/request.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>

#include "common/base/text.h"

namespace relight::http {
namespace {

namespace beast = boost::beast;
using beast::error_code;
using beast::string_view;

std::string path_of(std::string_view target) {
  target = target.substr(0, target.find('?'));
  if (const size_t scheme = target.find("://"); !target.starts_with('/') && scheme != target.npos) {
    const size_t slash = target.find('/', scheme + 3);  // A proxy may send the whole URL.
    target = slash == target.npos ? "/" : target.substr(slash);
  }
  return percent_decode(target);
}

api::Response head_too_large() {
  return api::error_response(
      431, fmt::format("The request's headers pass the limit of {} bytes.", kMaxHeadBytes));
}

}  // namespace

class RequestParser::Parser final : public beast::http::basic_parser<true> {
 public:
  explicit Parser(uint64_t max_body_bytes) : max_body_bytes_(max_body_bytes) {
    header_limit(kMaxHeadBytes);
    body_limit(max_body_bytes);
  }

  std::optional<api::Response> feed(std::string& input) {
    // Some clients follow a body with an empty line.
    size_t used = got_some() ? 0 : std::min(input.find_first_not_of("\r\n"), input.size());
    const bool had_head = is_header_done();
    error_code failure;
    while (!failure && used < input.size() && !is_done() && is_header_done() == had_head) {
      used += put(boost::asio::buffer(input) + used, failure);
    }
    input.erase(0, used);
    if (!had_head) head_bytes_ += used;
    if (head_bytes_ > kMaxHeadBytes) return head_too_large();
    if (!failure) return std::nullopt;
    if (failure != beast::http::error::need_more) return refusal(failure);
    // A chunk's size line, or the trailers, may not go on for ever either.
    if (input.size() > kMaxHeadBytes) return head_too_large();
    return std::nullopt;
  }

  Request request;

 private:
  api::Response refusal(const error_code& failure) const {
    if (failure == beast::http::error::header_limit) return head_too_large();
    if (failure == beast::http::error::body_limit) {
      return api::error_response(
          413, fmt::format("The request's body passes the limit of {} bytes (--max-request-bytes).",
                           max_body_bytes_));
    }
    return api::error_response(
        400, fmt::format("The request is not valid HTTP/1.1: {}.", failure.message()));
  }

  void on_request_impl(beast::http::verb /*verb*/, string_view method, string_view target,
                       int version, error_code& /*failure*/) override {
    request.method = method;
    request.path = path_of(target);
    if (const size_t mark = target.find('?'); mark != target.npos)
      request.query = target.substr(mark + 1);
    request.is_http_1_0 = version == 10;
  }

  void on_field_impl(beast::http::field field, string_view name, string_view value,
                     error_code& failure) override {
    if (is_header_done()) return;  // A trailer.
    // With any other coding, a proxy and this server could disagree on where the body ends.
    if (field == beast::http::field::transfer_encoding && lower_case(value) != "chunked") {
      failure = beast::http::error::bad_transfer_encoding;
    }
    request.headers.emplace_back(lower_case(name), value);
  }

  void on_header_impl(error_code& /*failure*/) override {
    request.keep_alive = keep_alive() && !request.is_http_1_0;
  }

  size_t on_body_impl(string_view bytes, error_code& /*failure*/) override {
    request.body.append(bytes.data(), bytes.size());
    return bytes.size();
  }

  size_t on_chunk_body_impl(uint64_t /*left*/, string_view bytes, error_code& failure) override {
    return on_body_impl(bytes, failure);
  }

  void on_response_impl(int, string_view, int, error_code&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, error_code&) override {}
  void on_chunk_header_impl(uint64_t, string_view, error_code&) override {}
  void on_finish_impl(error_code&) override {}

  uint64_t max_body_bytes_;
  size_t head_bytes_ = 0;
};

RequestParser::RequestParser(uint64_t max_body_bytes)
    : parser_(std::make_unique<Parser>(max_body_bytes)) {}
RequestParser::~RequestParser() = default;

std::optional<api::Response> RequestParser::feed(std::string& input) {
  return parser_->feed(input);
}

bool RequestParser::has_head() const { return parser_->is_header_done(); }
bool RequestParser::is_done() const { return parser_->is_done(); }
Request& RequestParser::request() { return parser_->request; }

std::string_view Request::header(std::string_view lower_case_name) const {
  for (const auto& [name, value] : headers) {
    if (name == lower_case_name) return value;
  }
  return {};
}

std::string_view reason_phrase(int status) {
  return beast::http::obsolete_reason(beast::http::int_to_status(status));
}

}  // namespace relight::http
