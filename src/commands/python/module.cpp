// relight._native. python/relight/_native.pyi describes it, and the rest of that package gives it
// vLLM's shape.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "commands/python/doorbell.h"
#include "commands/python/request_json.h"
#include "commands/python/shared_engine.h"
#include "common/base/overloaded.h"
#include "common/base/version.h"
#include "common/options/parse.h"

namespace relight::python {
namespace {

namespace nb = nanobind;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

const char* exception_name(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kInvalidRequest:
    case ErrorKind::kNotFound:
    case ErrorKind::kTooLarge:
    case ErrorKind::kConfiguration:
      return "ValidationError";
    case ErrorKind::kOverloaded:
      return "EngineOverloadedError";
    case ErrorKind::kUnavailable:
      return "EngineDeadError";
    default:
      return "EngineGenerateError";
  }
}

nb::object to_exception(const Error& error) {
  // A message may quote a file's name, which need not be UTF-8.
  const nb::object message = nb::steal(PyUnicode_DecodeUTF8(
      error.message.data(), static_cast<Py_ssize_t>(error.message.size()), "replace"));
  return nb::module_::import_("relight.exceptions")
      .attr(exception_name(error.kind))(message, error.param);
}

// Throws the Error itself, which needs no GIL; the module's translator raises it in Python.
template <typename T>
T value_of(Result<T> result) {
  if (!result) throw Error(result.error());
  return *std::move(result);
}

void raise_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object exception = to_exception(error);
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  }
}

nb::list to_scores(const std::vector<ScoredToken>& tokens) {
  nb::list scores;
  for (const ScoredToken& token : tokens) {
    nb::list top;
    for (const TokenLogprob& other : token.top) top.append(std::pair(other.token, other.logprob));
    scores.append(nb::make_tuple(token.token, token.logprob, token.rank, top));
  }
  return scores;
}

void bind_updates(nb::module_& module) {
  using engine::Accepted;
  using engine::Delta;
  nb::class_<Accepted>(module, "Accepted")
      .def_prop_ro("text", [](const Accepted& self) { return self.prompts.at(0).text; })
      .def_ro("token_width", &Accepted::token_width)
      .def_prop_ro("token_ids", [](const Accepted& self) {
        std::vector<std::vector<Token>> all;
        all.reserve(self.prompts.size());
        for (const engine::EncodedPrompt& prompt : self.prompts) all.push_back(prompt.tokens);
        return all;
      });
  nb::class_<Delta>(module, "Delta")
      .def_ro("index", &Delta::index)
      .def_ro("text", &Delta::text)
      .def_ro("embedding", &Delta::embedding)
      .def_ro("cached_tokens", &Delta::cached_tokens)
      .def_ro("stop_reason", &Delta::stop_reason)
      .def_prop_ro("scores", [](const Delta& self) { return to_scores(self.tokens); })
      .def_prop_ro("prompt_scores", [](const Delta& self) { return to_scores(self.prompt_scores); })
      .def_prop_ro("token_ids",
                   [](const Delta& self) {
                     nb::list ids;
                     for (const ScoredToken& token : self.tokens) ids.append(token.token);
                     return ids;
                   })
      .def_prop_ro("finish_reason", [](const Delta& self) -> std::optional<std::string_view> {
        if (!self.finish) return std::nullopt;
        return *self.finish == engine::FinishReason::kStop ? "stop" : "length";
      });
}

// Closing it cancels the request.
struct OpenReply {
  std::optional<engine::Reply> reply;

  nb::list take() {
    nb::list updates;
    if (!reply) return updates;
    for (engine::Update& update : reply->take()) {
      updates.append(
          std::visit(Overloaded{[](const Error& error) { return to_exception(error); },
                                [](engine::Finished) -> nb::object { return nb::none(); },
                                [](auto news) { return nb::cast(std::move(news)); }},
                     std::move(update)));
    }
    return updates;
  }
};

void bind_replies(nb::module_& module) {
  nb::class_<Doorbell>(module, "Doorbell")
      .def("__init__",
           [](Doorbell* self) { new (self) Doorbell(value_of(Doorbell::open_event())); })
      .def("fileno", &Doorbell::descriptor)
      .def("take", &Doorbell::take);
  nb::class_<OpenReply>(module, "Reply")
      .def("take", &OpenReply::take)
      .def("close", [](OpenReply& self) { self.reply.reset(); });
}

void bind_tokenizer(nb::module_& module) {
  using text::Tokenizer;
  nb::class_<Tokenizer>(module, "Tokenizer")
      .def(
          "encode",
          [](const Tokenizer& self, std::string_view text, bool add_special_tokens) {
            return value_of(self.encode(text, add_special_tokens));
          },
          WithoutGil())
      .def(
          "decode",
          [](const Tokenizer& self, const std::vector<Token>& tokens, bool skip_special_tokens) {
            return self.decode(tokens, skip_special_tokens);
          },
          WithoutGil())
      .def("token_string", &Tokenizer::token_string)
      .def("token_text", &Tokenizer::token_text)
      .def("find", &Tokenizer::find)
      .def("is_special", &Tokenizer::is_special)
      .def("size", &Tokenizer::size)
      .def("config", [](const Tokenizer& self) { return to_json(self.config()); });
}

std::shared_ptr<engine::Engine> engine_of(const SharedEngine& shared) {
  return value_of(shared.get());
}

void start_engine(SharedEngine* self, std::string_view keywords, const std::string& programs) {
  const json::value parsed = value_of(parse_json(keywords));
  new (self) SharedEngine(value_of(options::settings_from_keywords(parsed.as_object())), programs);
}

OpenReply submit(const SharedEngine& self, std::string_view request, Doorbell& bell, int64_t key) {
  engine::Reply reply =
      engine_of(self)->submit(value_of(request_from_json(request, self.settings())));
  reply.on_update([&bell, key] { bell.ring(key); });
  return {std::move(reply)};
}

std::pair<std::string, std::vector<Token>> render(const SharedEngine& self, std::string_view json) {
  const engine::Request request = value_of(request_from_json(json, self.settings()));
  auto prompt = value_of(engine_of(self)->encode(request.prompts.at(0), request.tokenizing));
  return {std::move(prompt.text), std::move(prompt.tokens)};
}

std::string describe(const SharedEngine& self) {
  const engine::ModelInfo model = engine_of(self)->model();
  return to_json(json::object{{"model", model.root},
                              {"served_model_name", model.names.at(0)},
                              {"max_model_len", model.max_model_len},
                              {"vocab_size", model.vocabulary},
                              {"pooling_task", model.pooling.task()},
                              {"chat_template", model.chat_template}});
}

void check_health(const SharedEngine& self) {
  const engine::Health health = engine_of(self)->health();
  if (health.healthy) return;
  throw make_error(ErrorKind::kUnavailable, "The engine's state is '{}'. {}",
                   engine::name_of(health.state), health.detail);
}

void bind_engine(nb::module_& module) {
  nb::class_<SharedEngine>(module, "Engine")
      .def("__init__", start_engine)
      .def(
          "wait_until_ready",
          [](SharedEngine& self, double seconds) {
            return value_of(self.wait_until_ready(from_seconds(seconds)));
          },
          WithoutGil())
      // The reply keeps the doorbell alive.
      .def("submit", submit, WithoutGil(), nb::keep_alive<0, 3>())
      .def("render", render, WithoutGil())
      .def(
          "scores",
          [](const SharedEngine& self, int32_t queries, int32_t token_width,
             const std::vector<engine::Delta>& choices) {
            return engine::scores_of(engine_of(self)->model().pooling, queries, token_width,
                                     choices);
          },
          WithoutGil())
      .def(
          "load_adapter",
          [](const SharedEngine& self, const std::string& name, const std::string& path) {
            value_of(engine_of(self)->load_adapter({.name = name, .path = path}, /*replace=*/true));
          },
          WithoutGil())
      .def(
          "unload_adapter",
          [](const SharedEngine& self, const std::string& name) {
            value_of(engine_of(self)->unload_adapter(name));
          },
          WithoutGil())
      .def(
          "tokenizer", [](const SharedEngine& self) { return engine_of(self)->tokenizer(); },
          WithoutGil())
      .def(
          "metrics", [](const SharedEngine& self) { return engine_of(self)->metrics(); },
          WithoutGil())
      .def("describe", describe, WithoutGil())
      .def("check_health", check_health, WithoutGil())
      .def("shut_down", &SharedEngine::shut_down, WithoutGil());
}

}  // namespace
}  // namespace relight::python

NB_MODULE(_native, module) {
  using namespace relight::python;
  // A daemon thread may hold an engine or a reply until the process ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(raise_error);
  module.attr("version") = relight::version();
  bind_updates(module);
  bind_replies(module);
  bind_tokenizer(module);
  bind_engine(module);
}
