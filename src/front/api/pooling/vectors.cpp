// POST /v1/embeddings and /pooling

#include <algorithm>
#include <array>
#include <bit>

#include "common/base/base64.h"
#include "common/base/numeric.h"
#include "common/base/tensors/small_floats.h"
#include "front/api/handlers.h"
#include "front/api/pooling/inputs.h"
#include "front/api/reading/request_fields.h"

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

// What the two routes call an entry, and its vector.
struct VectorNames {
  std::string_view id_prefix;
  std::string_view object;
  std::string_view key;
};

class VectorWriter final : public ListWriter {
 public:
  VectorWriter(std::string id, std::string model, Encoding encoding, VectorNames names)
      : ListWriter(std::move(id), std::move(model)),
        encoding_(std::move(encoding)),
        names_(names) {}

  Response whole(std::span<const engine::Delta> choices) override {
    if (encoding_.format.starts_with("bytes")) return as_bytes(choices);
    Array data;
    for (const engine::Delta& choice : choices) {
      Object entry = Object().add("index", choice.index).add("object", names_.object);
      if (encoding_.format == "base64") {
        data.add(entry.add(names_.key, to_base64(pack(choice.embedding, encoding_))));
      } else if (token_width_ > 0) {
        data.add(entry.add(names_.key, by_token(choice.embedding)));
      } else {
        data.add(entry.add(names_.key, choice.embedding));
      }
    }
    return {.body = envelope(data)};
  }

 private:
  Array by_token(const std::vector<float>& values) const {
    Array rows;
    for (auto row = values.begin(); row != values.end(); row += token_width_) {
      rows.add(std::vector(row, row + token_width_));
    }
    return rows;
  }

  Array shape_of(const std::vector<float>& values) const {
    if (token_width_ == 0) return Array().add(values.size());
    return Array().add(values.size() / token_width_).add(token_width_);
  }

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
                   .add("shape", shape_of(choice.embedding)));
    }
    if (encoding_.format == "bytes") response.headers.emplace_back("metadata", envelope(data));
    return response;
  }

  Encoding encoding_;
  VectorNames names_;
};

Result<Answer> answer_with_vectors(const Context& context, engine::Task task, VectorNames names) {
  Encoding encoding = read_encoding(context.body);
  engine::Request request = TRY(read_texts_to_pool(context, names.id_prefix, task));
  auto writer = std::make_unique<VectorWriter>(
      request.id, TRY(resolve_model(context.engine, request.model)), std::move(encoding), names);
  return submit(context, std::move(request), std::move(writer));
}

}  // namespace

Result<Answer> create_embedding(const Context& context) {
  return answer_with_vectors(context, engine::Task::kEmbed, {"embd-", "embedding", "embedding"});
}

Result<Answer> create_pooling(const Context& context) {
  check_pooling_task(context.body, context.engine.model().pooling);
  return answer_with_vectors(context, engine::Task::kPool, {"pooling-", "pooling", "data"});
}

}  // namespace relight::api
