#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "common/base/result.h"
#include "common/base/sampling.h"
#include "front/deployment/served_model.h"
#include "front/request/request.h"
#include "front/text/grammar.h"
#include "front/text/parsers/reasoning.h"

namespace relight::engine {

// Which tokens one choice may produce next: free reasoning within its budget, then its grammar.
// Use it from one thread at a time.
class Guide {
 public:
  static Result<Guide> create(const ServedModel& model, std::optional<text::Matcher> matcher,
                              const std::optional<Reasoning>& reasoning);

  // A copy at the start of a reply to `prompt`.
  Guide begin(std::span<const Token> prompt) const;
  // A copy at the same place.
  Guide clone() const;

  // The mask for the next token, having taken `last` unless that is kNoToken. Empty allows all.
  Result<TokenMask> next(Token last);
  // Takes a token that was sampled under an earlier front's mask. Call `next(kNoToken)` afterwards.
  Result<void> skip(Token token);

 private:
  enum class Stage : uint8_t {
    kChoosing,  // The reply may open its reasoning, or begin its answer.
    kOpening,   // It must open its reasoning or close it, so that the parser can tell.
    kReasoning,
    kClosing,  // The budget is spent.
    kAnswering,
    kEnded,  // Under ignore_eos, a finished grammar allows nothing but more end tokens.
  };

  // What the choices of a request share.
  struct Rules {
    const ServedModel& model;
    std::optional<text::Matcher> grammar;  // At its start.
    std::optional<text::ReasoningFormat> reasoning;
    int64_t budget = std::numeric_limits<int64_t>::max();
    std::vector<Token> start;
    std::vector<Token> end;
    std::vector<Token> forced_end;
    std::vector<Token> implicit_end;
  };

  explicit Guide(std::shared_ptr<const Rules> rules) : rules_(std::move(rules)) {}

  Result<void> consume(Token token);
  Result<void> consume_choice(Token token);
  Result<void> consume_reasoning(Token token);
  void enter(Stage stage);
  Result<TokenMask> mask();
  void allow_next_of(std::span<const Token> marker, TokenMask& mask) const;

  std::shared_ptr<const Rules> rules_;
  Stage stage_ = Stage::kAnswering;
  int64_t spent_ = 0;
  std::optional<text::ReasoningScanner> scanner_;
  std::optional<text::Matcher> matcher_;  // While choosing, only if the tokens so far suit it.
  TokenMask answer_mask_;                 // While choosing, the matcher's last.
  std::vector<Token> spelled_;            // Of a marker.
};

}  // namespace relight::engine
