// POST /score and /rerank

#include <algorithm>
#include <functional>
#include <numeric>

#include "front/api/handlers.h"
#include "front/api/pooling/inputs.h"
#include "front/api/reading/request_fields.h"

namespace relight::api {
namespace {

class ScoreWriter : public ListWriter {
 public:
  ScoreWriter(const engine::Request& request, std::string model, engine::PoolingInfo pooling)
      : ListWriter(request.id, std::move(model)),
        pooling_(std::move(pooling)),
        queries_(request.pooling.queries) {}

  Response whole(std::span<const engine::Delta> choices) final {
    return {.body = write(engine::scores_of(pooling_, queries_, token_width_, choices))};
  }

 private:
  virtual std::string write(const std::vector<float>& scores) const {
    Array data;
    for (size_t i = 0; i < scores.size(); ++i) {
      data.add(Object().add("index", i).add("object", "score").add("score", scores[i]));
    }
    return envelope(data);
  }

  engine::PoolingInfo pooling_;
  int32_t queries_;
};

struct Ranking {
  size_t top_n = 0;                    // 0 is all.
  std::vector<std::string> documents;  // Empty if they are not to be repeated.
  engine::Charge charge;
};

class RankWriter final : public ScoreWriter {
 public:
  RankWriter(const engine::Request& request, std::string model, engine::PoolingInfo pooling,
             Ranking ranking)
      : ScoreWriter(request, std::move(model), std::move(pooling)), ranking_(std::move(ranking)) {}

 private:
  std::string write(const std::vector<float>& scores) const override {
    std::vector<size_t> order(scores.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return scores[i]; });
    if (ranking_.top_n > 0) order.resize(std::min(ranking_.top_n, order.size()));
    Array results;
    for (const size_t index : order) {
      Object result = Object().add("index", index);
      if (!ranking_.documents.empty()) {
        result.add("document",
                   Object().add("text", ranking_.documents[index]).add("multi_modal", nullptr));
      }
      results.add(result.add("relevance_score", scores[index]));
    }
    return Object()
        .add("id", id_)
        .add("model", model_)
        .add("usage", usage())
        .add("results", results)
        .take();
  }

  Ranking ranking_;
};

// vLLM has had four spellings.
std::pair<std::string_view, std::string_view> names_of_pairs(const Fields& body) {
  if (body.has("text_1") || body.has("text_2")) return {"text_1", "text_2"};
  if (body.has("data_1") || body.has("data_2")) return {"data_1", "data_2"};
  return {"queries", body.has("items") ? "items" : "documents"};
}

}  // namespace

Result<Answer> score_pairs(const Context& context) {
  engine::Request request = read_request(context, "score-");
  const auto [queries, documents] = names_of_pairs(context.body);
  read_pairs(context.body, queries, documents, request);
  TRY(context.body.check());
  auto writer = std::make_unique<ScoreWriter>(
      request, TRY(resolve_model(context.engine, request.model)), context.engine.model().pooling);
  return submit(context, std::move(request), std::move(writer));
}

Result<Answer> rerank(const Context& context) {
  Fields& body = context.body;
  engine::Request request = read_request(context, "score-");
  if (body.has("query") && body.peek("query")->is_array()) body.fail("query", "must be one text");
  read_pairs(body, "query", "documents", request);
  const auto top_n = body.get<int64_t>("top_n", 0);
  if (top_n < 0) body.fail("top_n", "cannot be negative");
  const bool repeats = body.get("return_documents", true);
  // Cohere's: it would score other fields of a document, or each of its chunks.
  const std::vector<std::string> fields = body.get<Strings>("rank_fields", {}).items;
  if (std::ranges::count(fields, "text") != std::ssize(fields)) {
    body.fail("rank_fields", "may name only \"text\"");
  }
  body.refuse({"max_chunks_per_doc"});
  TRY(body.check());

  Ranking ranking{.top_n = static_cast<size_t>(top_n),
                  .charge = engine::Charge(context.call.account)};
  for (size_t i = 1; repeats && i < request.prompts.size(); ++i) {
    // This copy, and the reply's, which is put together from parts.
    const auto& document = std::get<std::string>(request.prompts[i]);
    TRY(ranking.charge.add(3 * std::ssize(document), "the documents that its reply repeats"));
    ranking.documents.push_back(document);
  }
  auto writer =
      std::make_unique<RankWriter>(request, TRY(resolve_model(context.engine, request.model)),
                                   context.engine.model().pooling, std::move(ranking));
  return submit(context, std::move(request), std::move(writer));
}

}  // namespace relight::api
