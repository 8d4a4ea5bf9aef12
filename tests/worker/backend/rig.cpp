#include "tests/worker/backend/rig.h"

#include <cmath>
#include <numeric>

#include "tests/support/results.h"

namespace relight::backend::test {

Rig::Rig(const Target& target, RigOptions options)
    : dtype_(target.dtype), stages_(options.config.stages), device_(target.open(options.threads)) {
  options.config.dtype = dtype_;
  backend_ = must(device_->make_backend(
      options.config, {.vault = options.vault == nullptr ? own_vault_ : *options.vault,
                       .progress = progress_,
                       .host_communicator = options.communicator}));
}

Weight* Rig::load(const MatrixSource& source, WeightUse use) {
  return must(backend_->weights().load_matrix(next_name(), source, use));
}

Weight* Rig::load_experts(std::span<const MatrixSource* const> sources, WeightUse use) {
  return must(backend_->weights().load_experts(next_name(), sources, use));
}

Vector Rig::load(const Row& values) {
  if (values.empty()) return {};
  return must(backend_->weights().load_vector(
      next_name(), std::ssize(values),
      [&](std::span<float> out) { std::ranges::copy(values, out.begin()); }));
}

Norm Rig::load(const reference::Normalization& norm) {
  return {load(norm.scale), load(norm.bias), norm.epsilon, norm.subtract_mean};
}

Input Rig::input(const Table& rows) {
  const int64_t width = std::ssize(rows[0]);
  return {load(TestMatrix(rows, dtype_), WeightUse::kTable), activations(width),
          activations(width)};
}

Activations Rig::activations(int64_t width) {
  return must(backend_->allocate_activations(static_cast<int32_t>(width)));
}

bool Rig::finish(const CacheNeeds& needs, int32_t blocks) {
  must(backend_->finish_loading(std::vector(stages_, needs)));
  return must(backend_->caches().attach(blocks));
}

BatchOutput Rig::step(const Input& input, const Batch& batch, FunctionRef<void()> forward) {
  must(backend_->steps().prepare(batch));
  backend_->steps().run([&] {
    if (input.table != nullptr)
      ops().rows.embed(input.activations, input.residual, *input.table, 1);
    forward();
  });
  return must(backend_->steps().collect());
}

Table Rig::run(const Input& input, std::span<const Token> rows, Activations out,
               FunctionRef<void()> forward) {
  const std::vector<SequenceSpan> sequences = single_rows(std::ssize(rows), /*pooled=*/true);
  const auto forward_and_pool = [&] {
    forward();
    ops().outputs.pool(out, Pooling::kLast);
  };
  return step(input, {.tokens = rows, .sequences = sequences}, forward_and_pool).embeddings;
}

Table Rig::read(Activations activations, int64_t rows) {
  return run({}, std::vector<Token>(rows), activations, [] {});
}

std::vector<int32_t> count_up(int64_t count, int32_t first) {
  std::vector<int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

std::vector<SequenceSpan> single_rows(int64_t rows, bool pooled) {
  static const std::vector<int32_t> blocks = count_up(Rig::kBlocks);
  std::vector<SequenceSpan> sequences;
  sequences.reserve(rows);
  for (int32_t row = 0; row < rows; ++row) {
    sequences.push_back({.slot = row,
                         .first_row = row,
                         .count = 1,
                         .blocks = std::span(&blocks[row % Rig::kBlocks], 1),
                         .pooled = pooled});
  }
  return sequences;
}

testing::AssertionResult is_near(const Table& actual, const Table& expected, double tolerance) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " rows, not " << expected.size();
  }
  for (size_t row = 0; row < expected.size(); ++row) {
    const Row& want = expected[row];
    if (actual[row].size() != want.size()) return testing::AssertionFailure() << "wrong width";
    const double squares = std::inner_product(want.begin(), want.end(), want.begin(), 0.0);
    const double limit = tolerance * std::sqrt(squares / want.size());
    for (size_t i = 0; i < want.size(); ++i) {
      if (std::fabs(actual[row][i] - want[i]) <= limit) continue;
      return testing::AssertionFailure() << "[" << row << "][" << i << "] is " << actual[row][i]
                                         << ", not " << want[i] << " within " << limit;
    }
  }
  return testing::AssertionSuccess();
}

std::vector<Form> Operations::forms() {
  std::vector<Form> all = test::forms();
  if (!Rig(target())->weights().takes_lean_matrices()) return all;
  all.push_back({.name = "lean, of 4 bits", .encoding = Encoding::kInt4, .lean_bits = 4});
  all.push_back({.name = "lean, of 5 bits", .encoding = Encoding::kInt4, .lean_bits = 5});
  return all;
}

void PrintTo(const Target& target, std::ostream* out) { *out << target.name; }

INSTANTIATE_TEST_SUITE_P(Backend, Operations, testing::ValuesIn(targets()),
                         [](const auto& info) { return info.param.name; });

}  // namespace relight::backend::test
