// POST /classify

#include <algorithm>

#include "front/api/handlers.h"
#include "front/api/pooling/inputs.h"
#include "front/api/reading/request_fields.h"

namespace relight::api {
namespace {

class ClassWriter final : public ListWriter {
 public:
  ClassWriter(std::string id, std::string model, std::vector<std::string> labels)
      : ListWriter(std::move(id), std::move(model)), labels_(std::move(labels)) {}

  Response whole(std::span<const engine::Delta> choices) override {
    Array data;
    for (const engine::Delta& choice : choices) {
      const std::vector<float>& probs = choice.embedding;
      data.add(Object()
                   .add("index", choice.index)
                   .add("label", labels_[std::ranges::max_element(probs) - probs.begin()])
                   .add("probs", probs)
                   .add("num_classes", probs.size()));
    }
    return {.body = envelope(data)};
  }

 private:
  std::vector<std::string> labels_;
};

}  // namespace

Result<Answer> classify(const Context& context) {
  engine::Request request = TRY(read_texts_to_pool(context, "classify-", engine::Task::kClassify));
  auto writer =
      std::make_unique<ClassWriter>(request.id, TRY(resolve_model(context.engine, request.model)),
                                    context.engine.model().pooling.labels);
  return submit(context, std::move(request), std::move(writer));
}

}  // namespace relight::api
