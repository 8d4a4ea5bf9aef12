#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/base/sampling.h"
#include "front/deployment/served_model.h"
#include "front/request/request.h"
#include "front/text/grammar.h"

namespace relight::engine {

// Which tokens one choice may produce next: free reasoning within its budget, then its grammar.
// Use it from one thread at a time.
class Guide {
 public:
  static Result<Guide> create(const ServedModel& model, std::optional<text::Matcher> matcher,
                              const std::optional<Reasoning>& reasoning);

  // A copy at the start of a reply to `prompt`.
  Guide begin(std::span<const Token> prompt) const;

  // The mask for the next token, having taken `last` unless that is kNoToken. Empty allows all.
  Result<TokenMask> next(Token last);

 private:
  enum class Stage : uint8_t {
    kOpening,  // The reply must open its reasoning or close it, so that the parser can tell.
    kReasoning,
    kClosing,  // The budget is spent.
    kAnswering,
    kEnded,  // Under ignore_eos, a finished grammar allows nothing but more end tokens.
  };

  struct Marker {
    std::string text;
    std::vector<Token> tokens;
  };

  explicit Guide(const ServedModel& model) : model_(&model) {}

  Result<void> consume(Token token);
  void consume_reasoning(Token token);
  void enter(Stage stage);
  Result<TokenMask> mask();
  std::vector<Token> next_of_markers(std::initializer_list<const Marker*> markers) const;

  const ServedModel* model_;
  std::optional<text::Matcher> matcher_;
  Marker start_;
  Marker end_;
  int64_t budget_ = std::numeric_limits<int64_t>::max();

  Stage stage_ = Stage::kAnswering;
  std::vector<Token> spelled_;  // Of a marker, while opening or closing.
  std::string tail_;            // Of the reasoning: enough to see the end marker in.
};

}  // namespace relight::engine
