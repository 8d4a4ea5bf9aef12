#include "common/options/bindings.h"
#include "common/options/table/setting_bindings.h"
#include "common/options/table/table.h"
#include "common/options/teams.h"

namespace relight::options {
namespace {

FlagGroup http_flags(HttpSettings& s) {
  return {
      "HTTP",
      {
          {"--host $RELIGHT_HOST", text(s.host, "HOST"),
           "The address to listen on. By default, all of them if there is a key, and otherwise "
           "127.0.0.1."},
          {"--port", integer(s.port, 0), "0 takes any free port."},
          {"--uds", text(s.uds, "PATH"), "Listens on this Unix socket instead."},
          {"--api-key $VLLM_API_KEY", api_keys(s.api_keys),
           "Requests must carry one of these keys. An empty one stops start-up."},
          {"--teams", teams(s.teams),
           "More keys, by team. Each name has `keys`, and may have a `share`, `tokens_per_minute` "
           "and `models`."},
          {"--root-path", text(s.root_path, "PATH"),
           "The prefix under which a proxy serves the routes."},
          {"--ssl-certfile", text(s.ssl_certfile, "FILE"),
           "Turns TLS on, with this certificate chain."},
          {"--ssl-keyfile", text(s.ssl_keyfile, "FILE"), "Its private key."},
          {"--ssl-ca-certs", text(s.ssl_ca_certs, "FILE"),
           "The authorities that sign clients' certificates."},
          {"--ssl-cert-reqs", integer(s.ssl_cert_reqs, 0, 2),
           "A client's certificate is not asked for (0), optional (1) or required (2)."},
          {"--ssl-ciphers", text(s.ssl_ciphers, "LIST"), "OpenSSL's cipher list, for TLS 1.2."},
          {"--allowed-origins", json_texts(s.allowed_origins),
           "The origins that browsers may call from."},
          {"--allowed-methods", json_texts(s.allowed_methods), "The methods that they may use."},
          {"--allowed-headers", json_texts(s.allowed_headers), "The headers that they may send."},
          {"--allow-credentials", toggle(s.allow_credentials), "Lets them send credentials."},
          {"--sse-keep-alive-interval", seconds(s.sse_keep_alive_interval),
           "Sends a comment on a stream that is idle this long. With 0, only during a recovery."},
          {"$VLLM_HTTP_TIMEOUT_KEEP_ALIVE", seconds(s.keep_alive_timeout),
           "How long a connection may idle between requests."},
          {"--client-timeout", seconds(s.client_timeout, 0.01),
           "How long a client may take to send a request, or go without reading its reply."},
          {"--max-request-bytes", integer(s.max_request_bytes, 1),
           "The largest body of a request."},
          {"--max-connections", integer(s.max_connections, 1), "The most open connections."},
          {"--enable-request-id-headers", toggle(s.enable_request_id_headers),
           "Adds `X-Request-Id` to replies."},
          {"--enable-server-load-tracking", toggle(s.enable_server_load_tracking),
           "Reports open requests at `/load`."},
          {"--enable-tokenizer-info-endpoint", toggle(s.enable_tokenizer_info_endpoint),
           "Serves `/tokenizer_info`, which shows the chat template."},
      }};
}

FlagGroup reply_flags(ReplySettings& s) {
  return {"Replies",
          {
              {"--response-role", text(s.response_role, "ROLE"), "The role of a chat reply."},
              {"--return-tokens-as-token-ids", toggle(s.return_tokens_as_token_ids),
               "Spells the tokens of logprobs as `token_id:N`."},
              {"--enable-prompt-tokens-details", toggle(s.enable_prompt_tokens_details),
               "Reports cached tokens in `usage`."},
              {"--enable-force-include-usage", toggle(s.enable_force_include_usage),
               "Reports `usage` in every stream."},
              {"--stream-interval", integer(s.stream_interval, 1),
               "How many tokens to gather in one chunk."},
              {"$VLLM_ENABLE_RESPONSES_API_STORE", toggle(s.store_responses),
               "Keeps responses in memory, for `previous_response_id` and `background`."},
              {"--responses-store-bytes", integer(s.responses_store_bytes, 1),
               "The most memory that they take."},
          }};
}

FlagGroup chat_flags(ChatSettings& s) {
  return {
      "Chat",
      {
          {"--chat-template", chat_template(s.chat_template),
           "A Jinja file, or the template itself, in place of the model's."},
          {"--chat-template-content-format",
           choice(s.content_format, {{"auto", ContentFormat::kAuto},
                                     {"string", ContentFormat::kString},
                                     {"openai", ContentFormat::kOpenAi}}),
           "Whether the template gets a message's content as text or as a list of parts."},
          {"--default-chat-template-kwargs", object(s.default_chat_template_kwargs),
           "Variables for the template, which a request's own replace."},
          {"--trust-request-chat-template", toggle(s.trust_request_chat_template),
           "Lets a request bring its own template."},
          {"--enable-auto-tool-choice", toggle(s.enable_auto_tool_choice),
           "Lets the model decide when to call a tool. It may by default, if it has a parser."},
          {"--tool-call-parser", text(s.tool_call_parser, "NAME"),
           "How the model writes tool calls, such as hermes or mistral; or `none`. By default, the "
           "model's own."},
          {"--tool-strict-level",
           choice(s.tool_strict_level, {{"auto", ToolStrictLevel::kAuto},
                                        {"function", ToolStrictLevel::kFunction},
                                        {"parameter", ToolStrictLevel::kParameter}}),
           "`function` holds every call to its format and to an offered name, and `parameter` "
           "makes every tool strict."},
          {"--exclude-tools-when-tool-choice-none", toggle(s.exclude_tools_when_tool_choice_none),
           "Leaves tools out of the prompt when `tool_choice` is `none`."},
          {"--reasoning-parser", text(s.reasoning_parser, "NAME"),
           "How the model marks its reasoning, such as deepseek_r1 or qwen3; or `none`. By "
           "default, "
           "the model's own."},
          {"--reasoning-config",
           fields({{"reasoning_parser", text(s.reasoning_parser)},
                   {"reasoning_start_str", text(s.reasoning_start)},
                   {"reasoning_end_str", text(s.reasoning_end)}}),
           "Its `reasoning_end_str` is forced when a thinking budget is spent."},
          {"--reasoning-effort-map", object(s.reasoning_effort_map),
           "What the template gets for a request's effort, as in `{\"medium\": \"low\"}`."},
          {"--anthropic-disabled-thinking-effort",
           one_of(s.anthropic_disabled_thinking_effort,
                  {"auto", "none", "low", "medium", "high", "xhigh", "max"}),
           "The effort when a Messages request disables thinking; `auto` is the template's least."},
      }};
}

FlagGroup log_flags(LogSettings& s) {
  using log::Level;
  return {
      "Logs and traces",
      {
          {"--log-level $VLLM_LOGGING_LEVEL",
           choice(s.level, {{"debug", Level::kDebug},
                            {"info", Level::kInfo},
                            {"warning", Level::kWarning},
                            {"warn", Level::kWarning},
                            {"error", Level::kError},
                            {"critical", Level::kError}}),
           "The least that is logged."},
          {"--enable-log-requests", toggle(s.log_requests), "Logs each request, with its prompt."},
          {"--enable-log-outputs", toggle(s.log_outputs), "Logs its output too."},
          {"--max-log-len", integer(s.max_log_len, 0),
           "The most characters or tokens of a prompt to log."},
          {"--disable-log-stats", inverse_toggle(s.log_stats),
           "Leaves out the periodic line of statistics."},
          {"$VLLM_LOG_STATS_INTERVAL", seconds(s.stats_interval, 0.01),
           "The time between those lines."},
          {"--disable-uvicorn-access-log", inverse_toggle(s.access_log),
           "Leaves out the line for each HTTP request."},
          {"--access-log-format", choice(s.access_log_as_json, {{"text", false}, {"json", true}}),
           "The form of that line."},
          {"--uvicorn-log-level", access_log_level(s.access_log),
           "A level above `info` does the same."},
          {"--disable-access-log-for-endpoints", comma_separated(s.access_log_excluded_paths),
           "Leaves it out for these paths."},
          {"--otlp-traces-endpoint", text(s.otlp_traces_endpoint, "URL"),
           "Sends a span for each request to this OpenTelemetry collector."},
          {"$OTEL_EXPORTER_OTLP_TRACES_PROTOCOL",
           choice(s.otlp_over_http, {{"grpc", false}, {"http/protobuf", true}}),
           "How to send them."},
          {"$OTEL_SERVICE_NAME", text(s.otlp_service_name, "NAME"), "The service that they name."},
      }};
}

}  // namespace

std::vector<FlagGroup> server_flags(Draft& draft) {
  Settings& settings = draft.settings;
  return {http_flags(settings.http), reply_flags(settings.reply), chat_flags(settings.chat),
          log_flags(settings.logs)};
}

}  // namespace relight::options
