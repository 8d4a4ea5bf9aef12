#include "front/text/grammar.h"

#include <algorithm>
#include <future>
#include <list>
#include <mutex>
#include <tuple>

#include "common/base/numeric.h"
#include "front/text/bridge/bridge.h"
#include "front/text/grammars/gbnf.h"
#include "front/text/grammars/lark.h"
#include "front/text/grammars/lower.h"
#include "front/text/grammars/reasons.h"
#include "front/text/grammars/trial.h"

namespace relight::text {
namespace {

constexpr size_t kMaxConstraintBytes = kMiB;
constexpr TrialLimits kTrialLimits{std::chrono::seconds(3), 256 * kMiB};
constexpr size_t kCachedGrammars = 256;
constexpr size_t kCacheBytes = 64 * kMiB;
constexpr size_t kKeptErrorBytes = 4096;

Error failure_midway(const std::string& param, std::string_view reason) {
  return invalid_request(param, "'{}' cannot be followed any further: {}.", param,
                         plain_reason(reason, false));
}

size_t size_of(const Constraint& constraint) {
  size_t size = constraint.source.size() + constraint.whitespace_pattern.value_or("").size();
  for (const std::string& choice : constraint.choices) size += choice.size() + 1;
  return size;
}

}  // namespace

void Matcher::Free::operator()(bridge::Matcher* matcher) const {
  bridge::relight_matcher_free(matcher);
}

Matcher::Matcher(bridge::Matcher* handle, std::string param)
    : handle_(handle), param_(std::move(param)) {}

Matcher Matcher::clone() const {
  Matcher copy(bridge::relight_matcher_clone(handle_.get()), param_);
  copy.bytes_ = bytes_;
  return copy;
}

Result<TokenMask> Matcher::mask() {
  TokenMask mask;
  std::string reason;
  if (!bridge::relight_matcher_mask(handle_.get(), bridge::into(mask), bridge::into(reason))) {
    return failure_midway(param_, reason);
  }
  return mask;
}

Result<void> Matcher::consume(Token token) {
  std::string reason;
  if (bridge::relight_matcher_consume(handle_.get(), token, bridge::into(reason))) return {};
  return failure_midway(param_, reason);
}

struct GrammarCompiler::State {
  // Deferred: the first to wait compiles it, and others who want the same grammar wait for them.
  using Compiled = std::shared_future<Result<Matcher>>;
  struct Key {
    uint64_t owner = 0;
    std::string lark;
    bool operator==(const Key&) const = default;
  };
  struct Entry {
    Key key;
    Compiled compiled;
    size_t bytes = 0;  // Known once it has compiled.
  };

  Result<Matcher> compile(const Constraint& constraint, uint64_t owner) {
    if (size_of(constraint) > kMaxConstraintBytes) {
      return invalid_request("", "it is longer than the limit of {} bytes", kMaxConstraintBytes);
    }
    std::string lark = TRY(to_lark(constraint));
    const Compiled compiled = find_or_add({owner, std::move(lark)});
    const Result<Matcher>& original = compiled.get();
    if (!original) return original.error();
    Matcher matcher = original->clone();
    matcher.param_ = constraint.param;
    return matcher;
  }

  Compiled find_or_add(const Key& key) {
    const std::lock_guard lock(mutex);
    const auto found = std::ranges::find(recent, key, &Entry::key);
    if (found != recent.end()) {
      recent.splice(recent.begin(), recent, found);
    } else {
      const auto build_it = [this, key] { return build(key); };
      recent.push_front({.key = key, .compiled = std::async(std::launch::deferred, build_it)});
    }
    return recent.front().compiled;
  }

  Result<Matcher> build(const Key& key) {
    const std::string& lark = key.lark;
    std::call_once(indexed, [&] { index_vocabulary(); });
    std::optional<Result<Matcher>> weighed;
    const Result<size_t> cost = run_trial(kTrialLimits, [&] { weighed = start(lark); });
    const bool is_lasting = cost || cost.error().kind == ErrorKind::kInvalidRequest;
    account(key, is_lasting ? std::optional(2 * lark.size() + (cost ? *cost : 0)) : std::nullopt);
    if (!cost) return cost.error();
    Matcher matcher = TRY(start(lark));
    matcher.bytes_ = *cost;
    return matcher;
  }

  // Without `bytes`, the grammar is forgotten.
  void account(const Key& key, std::optional<size_t> bytes) {
    std::list<Entry> evicted;  // Freed after the lock is released.
    const std::lock_guard lock(mutex);
    const auto found = std::ranges::find(recent, key, &Entry::key);
    if (found != recent.end()) found->bytes = bytes.value_or(0);
    if (found != recent.end() && !bytes) evicted.splice(evicted.end(), recent, found);
    size_t total = 0;
    for (const Entry& entry : recent) total += entry.bytes;
    while (recent.size() > kCachedGrammars || (total > kCacheBytes && recent.size() > 1)) {
      total -= recent.back().bytes;
      evicted.splice(evicted.end(), recent, std::prev(recent.end()));
    }
  }

  void index_vocabulary() {
    vocabulary.reset(bridge::relight_vocabulary_new(&tokenizer.handle(), size,
                                                    {end_of_text.data(), end_of_text.size()},
                                                    bridge::into(vocabulary_failure)));
    // Fills lazy tables once, where every trial would otherwise do so again.
    std::ignore = start(R"(start: %json {"format": "date"})");
  }

  Result<Matcher> start(const std::string& lark) const {
    if (!vocabulary) return invalid_request("", "{}", vocabulary_failure);
    const std::string lowered = TRY(lower_lark(lark));
    std::string reason;
    bridge::Matcher* handle =
        bridge::relight_matcher_new(vocabulary.get(), bridge::text(lowered), bridge::into(reason));
    if (handle == nullptr) return invalid_request("", "{}", reason.substr(0, kKeptErrorBytes));
    return Matcher(handle, "");
  }

  Tokenizer tokenizer;
  int32_t size;
  std::vector<Token> end_of_text;

  std::once_flag indexed;
  bridge::Handle<bridge::Vocabulary> vocabulary;
  std::string vocabulary_failure;

  std::mutex mutex;
  std::list<Entry> recent;  // The latest first.
};

GrammarCompiler::GrammarCompiler(Tokenizer tokenizer, int32_t vocabulary,
                                 std::vector<Token> end_of_text)
    : state_(new State{.tokenizer = std::move(tokenizer),
                       .size = vocabulary,
                       .end_of_text = std::move(end_of_text)}) {}

GrammarCompiler::~GrammarCompiler() = default;

Result<Matcher> GrammarCompiler::compile(const Constraint& constraint, uint64_t owner) const {
  Result<Matcher> matcher = state_->compile(constraint, owner);
  if (matcher || matcher.error().kind != ErrorKind::kInvalidRequest) return matcher;
  const bool wrote_lark =
      constraint.kind == Constraint::Kind::kGrammar && !is_gbnf(constraint.source);
  return invalid_request(constraint.param, "'{}' cannot be enforced: {}.", constraint.param,
                         plain_reason(matcher.error().message, wrote_lark));
}

}  // namespace relight::text
