#include "front/text/vocabularies/sentencepiece.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "front/text/vocabularies/ranked.h"

namespace relight::text {
namespace {

// One field of a protocol buffer: a number, or bytes.
struct WireField {
  uint64_t tag = 0;
  uint64_t number = 0;
  std::string_view bytes;
};
using WireMessage = std::vector<WireField>;

Error not_sentencepiece() { return configuration_error("it is not a SentencePiece model"); }

Result<uint64_t> take_varint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(rest[0]);
    rest.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  return not_sentencepiece();
}

Result<WireMessage> read_wire_message(std::string_view rest) {
  enum WireType : uint8_t { kVarint = 0, kEightBytes = 1, kSized = 2, kFourBytes = 5 };
  WireMessage fields;
  while (!rest.empty()) {
    const uint64_t key = TRY(take_varint(rest));
    const uint64_t type = key & 7;
    WireField& added = fields.emplace_back(WireField{.tag = key >> 3});
    if (type == kVarint || type == kSized) added.number = TRY(take_varint(rest));
    if (type == kVarint) continue;
    const uint64_t size = type == kSized ? added.number : type == kFourBytes ? 4 : 8;
    if ((type != kSized && type != kFourBytes && type != kEightBytes) || size > rest.size()) {
      return not_sentencepiece();
    }
    added.bytes = rest.substr(0, size);
    rest.remove_prefix(size);
    if (type == kFourBytes) std::memcpy(&added.number, added.bytes.data(), size);
  }
  return fields;
}

WireField wire_field(const WireMessage& message, uint64_t tag, uint64_t usual = 0) {
  const auto found = std::ranges::find(message, tag, &WireField::tag);
  return found != message.end() ? *found : WireField{.number = usual};
}

// The tags and values of sentencepiece_model.proto.
namespace proto {
constexpr uint64_t kPiece = 1, kTrainer = 2, kNormalizer = 3;
constexpr uint64_t kText = 1, kScore = 2, kType = 3;
constexpr uint64_t kNormal = 1, kUnknown = 2, kControl = 3, kUserDefined = 4;
constexpr uint64_t kModelType = 3, kBpe = 2, kByteFallback = 35;
constexpr uint64_t kCharacterMap = 2, kDummyPrefix = 3, kRemovesSpaces = 4;
}  // namespace proto

Result<void> check_kind_of_model(const WireMessage& model) {
  const WireMessage trainer = TRY(read_wire_message(wire_field(model, proto::kTrainer).bytes));
  const WireMessage normalizer =
      TRY(read_wire_message(wire_field(model, proto::kNormalizer).bytes));
  if (wire_field(trainer, proto::kModelType).number != proto::kBpe ||
      wire_field(trainer, proto::kByteFallback).number == 0 ||
      !wire_field(normalizer, proto::kCharacterMap).bytes.empty() ||
      wire_field(normalizer, proto::kDummyPrefix, 1).number == 0 ||
      wire_field(normalizer, proto::kRemovesSpaces, 1).number != 0) {
    return configuration_error("it is not the kind of SentencePiece model that Mistral publishes");
  }
  return {};
}

constexpr std::string_view kSentencePieceSteps = R"({
    "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    "decoder": {"type": "Sequence", "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"}, {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0}]}})";

}  // namespace

Result<json::object> sentencepiece_tokenizer(std::string_view model) {
  const WireMessage fields = TRY(read_wire_message(model));
  TRY(check_kind_of_model(fields));
  json::object vocabulary;
  json::array added;
  std::vector<std::pair<float, std::string_view>> scored;
  for (const WireField& each : fields) {
    if (each.tag != proto::kPiece) continue;
    const WireMessage piece = TRY(read_wire_message(each.bytes));
    const std::string_view text = wire_field(piece, proto::kText).bytes;
    const uint64_t type = wire_field(piece, proto::kType, proto::kNormal).number;
    const auto score =
        std::bit_cast<float>(static_cast<uint32_t>(wire_field(piece, proto::kScore).number));
    if (std::isnan(score) || !vocabulary.emplace(text, vocabulary.size()).second)
      return not_sentencepiece();
    if (type == proto::kNormal) scored.emplace_back(score, text);
    if (type == proto::kUnknown || type == proto::kControl || type == proto::kUserDefined) {
      added.push_back(json::object{{"content", text}, {"special", type != proto::kUserDefined}});
    }
  }
  std::ranges::stable_sort(scored, std::greater(), [](const auto& piece) { return piece.first; });
  std::vector<std::string> best_first(scored.size());
  std::ranges::transform(scored, best_first.begin(),
                         [](const auto& piece) { return piece.second; });

  json::object bpe{{"type", "BPE"}, {"byte_fallback", true}};
  bpe["vocab"] = std::move(vocabulary);
  bpe["merges"] = merges_in_order(best_first);
  json::object tokenizer = parse_json(kSentencePieceSteps)->as_object();
  tokenizer["added_tokens"] = std::move(added);
  tokenizer["model"] = std::move(bpe);
  return tokenizer;
}

}  // namespace relight::text
