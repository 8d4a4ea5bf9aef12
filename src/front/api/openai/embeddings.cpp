// POST /v1/embeddings

#include <algorithm>
#include <array>
#include <bit>

#include "common/base/base64.h"
#include "common/base/numeric.h"
#include "common/base/tensors/small_floats.h"
#include "front/api/handlers.h"
#include "front/api/ids.h"
#include "front/api/reading/conversation.h"
#include "front/api/reading/request_fields.h"
#include "front/api/writing/json_text.h"
#include "front/api/writing/usage.h"

namespace relight::api {
namespace {

struct Encoding {
  std::string format;
  std::string dtype;
  std::string endianness;
};

Encoding read_encoding(Fields& body) {
  Encoding encoding{
      .format = body.one_of("encoding_format", {"float", "base64", "bytes", "bytes_only"}),
      .dtype = body.one_of("embed_dtype", {"float32", "float16", "bfloat16", "fp8_e4m3"}),
      .endianness = body.one_of("endianness", {"native", "little", "big"})};
  if (encoding.dtype.empty()) encoding.dtype = "float32";
  if (encoding.endianness.empty()) encoding.endianness = "native";
  return encoding;
}

template <typename Bits>
std::string pack(std::span<const float> values, Bits (*convert)(float), bool reverse) {
  std::string bytes;
  for (const float value : values) {
    auto item = std::bit_cast<std::array<char, sizeof(Bits)>>(convert(value));
    if (reverse) std::ranges::reverse(item);
    bytes.append(item.data(), item.size());
  }
  return bytes;
}

std::string pack(std::span<const float> values, const Encoding& encoding) {
  const bool reverse =
      encoding.endianness == (std::endian::native == std::endian::little ? "big" : "little");
  if (encoding.dtype == "float16") return pack(values, float_to_f16, reverse);
  if (encoding.dtype == "bfloat16") return pack(values, float_to_bf16, reverse);
  if (encoding.dtype == "fp8_e4m3") return pack(values, float_to_fp8, reverse);
  return pack<float>(values, [](float value) { return value; }, reverse);
}

class EmbeddingWriter final : public Writer {
 public:
  EmbeddingWriter(std::string id, std::string model, Encoding encoding)
      : id_(std::move(id)), model_(std::move(model)), encoding_(std::move(encoding)) {}

  void begin(engine::Accepted accepted) override { usage_ = Usage(accepted); }

  Response whole(std::span<const engine::Delta> choices) override {
    if (encoding_.format.starts_with("bytes")) return as_bytes(choices);
    Array data;
    for (const engine::Delta& choice : choices) {
      Object entry = Object().add("index", choice.index).add("object", "embedding");
      if (encoding_.format == "base64") {
        data.add(entry.add("embedding", to_base64(pack(choice.embedding, encoding_))));
      } else {
        data.add(entry.add("embedding", choice.embedding));
      }
    }
    return {.body = envelope(data)};
  }

 private:
  // The vectors end to end, and a header that says where each lies.
  Response as_bytes(std::span<const engine::Delta> choices) const {
    Response response{.content_type = "application/octet-stream"};
    Array data;
    for (const engine::Delta& choice : choices) {
      const size_t start = response.body.size();
      response.body += pack(choice.embedding, encoding_);
      data.add(Object()
                   .add("index", choice.index)
                   .add("embed_dtype", encoding_.dtype)
                   .add("endianness", encoding_.endianness)
                   .add("start", start)
                   .add("end", response.body.size())
                   .add("shape", Array().add(choice.embedding.size())));
    }
    if (encoding_.format == "bytes") response.headers.emplace_back("metadata", envelope(data));
    return response;
  }

  std::string envelope(const Array& data) const {
    Object usage;
    usage.add("prompt_tokens", usage_.prompt).add("total_tokens", usage_.prompt);
    return Object()
        .add("id", id_)
        .add("object", "list")
        .add("created", unix_time())
        .add("model", model_)
        .add("data", data)
        .add("usage", usage.add("completion_tokens", 0))
        .take();
  }

  std::string id_;
  std::string model_;
  Encoding encoding_;
  Usage usage_;
};

}  // namespace

Result<Answer> create_embedding(const Context& context) {
  Fields& body = context.body;
  engine::Request request = read_request(context, "embd-");
  request.task = engine::Task::kEmbed;
  std::optional<Conversation> conversation;
  if (body.has("messages")) {
    request.names.prompt = "messages";
    conversation = read_openai_conversation(context, /*add_generation_prompt=*/false);
  } else {
    request.names.prompt = "input";
    request.prompts = read_prompts(body, "input", EmptyText::kAllowed);
  }
  request.dimensions = body.get<int64_t>("dimensions");
  Encoding encoding = read_encoding(body);
  body.one_of("padding", {"do_not_pad"});
  for (const char* name : {"use_activation", "normalize"}) {
    if (body.has(name)) body.fail(name, "is set for the whole server, with --pooler-config");
  }
  TRY(body.check());

  if (conversation) request.prompts.emplace_back(to_prompt(context, *conversation));
  auto writer = std::make_unique<EmbeddingWriter>(
      request.id, TRY(resolve_model(context.engine, request.model)), std::move(encoding));
  return submit(context, std::move(request), std::move(writer));
}

}  // namespace relight::api
