// Matrix products in every form: plain, gated, with adapters, and as experts.

#include <cmath>
#include <deque>
#include <functional>
#include <map>

#include "tests/support/results.h"
#include "tests/worker/backend/rig.h"

namespace relight::backend::test {
namespace {

using reference::multiply;

// None is a multiple of a block, a panel or a tile.
constexpr int kInputs = 168;
constexpr int kOutputs = 72;
constexpr int kRows = 29;

struct TestMixture {
  static constexpr int kExperts = 6;
  static constexpr int kWide = 40;

  TestMixture(Rig& rig, Random& random, DType dtype, const Form& form, bool shared,
              WeightUse first_use = WeightUse::kGated) {
    const int parts = first_use == WeightUse::kGated ? 2 : 1;
    std::deque<TestMatrix> matrices;
    const auto make = [&](int rows, int inputs, const Form& its_form) -> const TestMatrix& {
      return matrices.emplace_back(random, rows, inputs, dtype, its_form);
    };
    const auto load = [&](const TestMatrix& matrix, reference::Matrix& copy, WeightUse use) {
      copy = matrix.plain();
      return rig.load(matrix, use);
    };
    // Expert i's logit is input i, so rounding cannot change a row's experts.
    Table router(kExperts, Row(kInputs));
    for (int i = 0; i < kExperts; ++i) router[i][i] = 1;
    experts.router.weight = load(TestMatrix(router, dtype), plain.router, WeightUse::kLinear);

    std::vector<const MatrixSource*> ups;
    std::vector<const MatrixSource*> downs;
    for (int i = 0; i < kExperts; ++i) {
      ups.push_back(&make(parts * kWide, kInputs, form));
      plain.gate_up.push_back(matrices.back().plain());
      downs.push_back(&make(kInputs, kWide, form));
      plain.down.push_back(matrices.back().plain());
    }
    experts.gate_up = rig.load_experts(ups, first_use);
    experts.down = rig.load_experts(downs, WeightUse::kLinear);
    experts.router.top_k = 3;
    experts.router.renormalize = !shared;
    if (!shared) return;
    experts.shared_gate_up = load(make(parts * 48, kInputs, form), plain.shared_gate_up, first_use);
    experts.shared_wide = rig.activations(48);
    experts.shared_down = load(make(kInputs, 48, form), plain.shared_down, WeightUse::kLinear);
    experts.shared_gate = load(make(1, kInputs, {}), plain.shared_gate, WeightUse::kLinear);
  }

  reference::Mixture plain;
  Experts experts;
};

TEST_P(Operations, LinearMatchesTheReferenceInEveryForm) {
  const Table rows = random.table(kRows, kInputs);
  for (const Form& form : forms()) {
    SCOPED_TRACE(form.name);
    Rig rig(target());
    const TestMatrix matrix(random, kOutputs, kInputs, dtype(), form, /*has_bias=*/true);
    const Weight* weight = rig.load(matrix);
    const Input in = rig.input(rows);
    const Activations out = rig.activations(kOutputs);
    rig.finish();
    const Table expected =
        map_rows(rows, [&](const Row& row) { return multiply(matrix.plain(), row); });
    for (const int count : {1, kRows}) {
      const Table actual = rig.run(in, count_up(count), out, [&] {
        rig.ops().products.linear(out, in.activations, *weight, Activation::kNone);
      });
      EXPECT_TRUE(is_near(actual, {expected.begin(), expected.begin() + count}, tolerance(form)));
    }
  }
}

// Tall tiles unpack a long panel in stretches, and take their rows in groups.
TEST_P(Operations, LongRowsGetTheSameBitsAloneAsAmongMany) {
  if (!target().is_invariant || dtype() != DType::kBF16) GTEST_SKIP();
  constexpr int kMany = 170;
  constexpr int kLong = 650;
  const Table rows = random.table(kMany, kLong);
  RigOptions options{.threads = 1};
  options.config.max_rows = options.config.max_sequences = kMany;
  for (const Form& form : forms()) {
    SCOPED_TRACE(form.name);
    Rig rig(target(), options);
    const TestMatrix matrix(random, 130, kLong, dtype(), form);
    const Weight* weight = rig.load(matrix);
    const Input in = rig.input(rows);
    const Activations out = rig.activations(130);
    rig.finish();
    const auto run = [&](int first_row, int count) {
      return rig.run(in, count_up(count, first_row), out, [&] {
        rig.ops().products.linear(out, in.activations, *weight, Activation::kNone);
      });
    };
    const Table all = run(0, kMany);
    EXPECT_TRUE(is_near({all.back()}, {multiply(matrix.plain(), rows.back())}, tolerance(form)));
    for (const auto& [first, count] :
         {std::pair(0, 1), {80, 2}, {90, 4}, {100, 23}, {kMany - 7, 7}}) {
      EXPECT_TRUE(run(first, count) == Table(&all[first], &all[first] + count)) << count << " rows";
    }
  }
}

TEST_P(Operations, Fp4AndLeanCodesLoseNothingOfInputsThatEightBitsHold) {
  // Every block has the largest code, and the first two rows have no other.
  Table codes = {Row(kInputs, 127), Row(kInputs, -127), Row(kInputs)};
  for (int i = 0; i < kInputs; ++i) codes[2][i] = i % 32 == 0 ? 127 : random.below(255) - 127;
  for (const Form& form : forms()) {
    if (!is_fp4(form.encoding) && form.lean_bits == 0) continue;
    SCOPED_TRACE(form.name);
    Rig rig(target());
    const TestMatrix matrix(random, kOutputs, kInputs, dtype(), form);
    Table rows = codes;
    for (Row& row : rows) {
      std::ranges::transform(row, matrix.column_scales(), row.begin(), std::divides());
    }
    const Weight* weight = rig.load(matrix);
    const Input in = rig.input(rows);
    const Activations out = rig.activations(kOutputs);
    rig.finish();
    const Table actual = rig.run(in, count_up(3), out, [&] {
      rig.ops().products.linear(out, in.activations, *weight, Activation::kNone);
    });
    const Table expected =
        map_rows(rows, [&](const Row& row) { return multiply(matrix.plain(), row); });
    EXPECT_TRUE(is_near(actual, expected, std::max(tolerance(), 1e-4)));
  }
}

TEST_P(Operations, EveryActivationWorksPlainAndGated) {
  const Table rows = random.table(5, kInputs, 2);
  Rig rig(target());
  const TestMatrix matrix(random, 2 * kOutputs, kInputs, dtype(), {}, /*has_bias=*/true);
  const Weight* plain = rig.load(matrix);
  const Weight* gated = rig.load(matrix, WeightUse::kGated);
  const Input in = rig.input(rows);
  const Activations wide = rig.activations(2 * kOutputs);
  const Activations narrow = rig.activations(kOutputs);
  rig.finish();
  const Table sums = map_rows(rows, [&](const Row& row) { return multiply(matrix.plain(), row); });
  for (const Activation kind : {Activation::kSilu, Activation::kGelu, Activation::kGeluTanh,
                                Activation::kSigmoid, Activation::kReluSquared}) {
    SCOPED_TRACE(static_cast<int>(kind.kind));
    EXPECT_TRUE(
        is_near(rig.run(in, count_up(5), wide,
                        [&] { rig.ops().products.linear(wide, in.activations, *plain, kind); }),
                map_rows(sums, [&](const Row& row) { return reference::activate(row, kind); }),
                tolerance()));
    EXPECT_TRUE(is_near(
        rig.run(in, count_up(5), narrow,
                [&] { rig.ops().products.gated_linear(narrow, in.activations, *gated, kind); }),
        map_rows(sums, [&](const Row& row) { return reference::gate(row, kind); }), tolerance()));
  }
}

TEST_P(Operations, EachRowGetsTheUpdatesOfItsOwnAdapter) {
  const Table rows = random.table(kRows, kInputs);
  RigOptions options;
  options.config.max_loras = 2;
  options.config.max_lora_rank = 16;
  for (const WeightUse use : {WeightUse::kLinear, WeightUse::kGated}) {
    Rig rig(target(), options);
    const TestMatrix base(random, 2 * kOutputs, kInputs, dtype());
    Weight* weight = rig.load(base, use);
    const Input in = rig.input(rows);
    const Activations out = rig.activations(use == WeightUse::kGated ? kOutputs : 2 * kOutputs);
    rig.finish();

    // Adapter 1 updates both halves, adapter 2 the second, and adapter 3 other matrices.
    const auto adapter_of = [](int row) { return row / 3 % 4; };
    Table sums = map_rows(rows, [&](const Row& row) { return multiply(base.plain(), row); });
    std::map<int, AdapterParts> adapters;
    for (const auto [adapter, first, rank] :
         {std::array{1, 0, 8}, std::array{1, kOutputs, 8}, std::array{2, kOutputs, 16}}) {
      LoraUpdate& added = adapters[adapter].updates.emplace_back(
          LoraUpdate{.target = {weight},
                     .first_row = first,
                     .a = std::make_unique<TestMatrix>(random, rank, kInputs, dtype()),
                     .b = std::make_unique<TestMatrix>(random, kOutputs, rank, dtype()),
                     .scale = 0.75F});
      const auto& a = static_cast<const TestMatrix&>(*added.a);
      const auto& b = static_cast<const TestMatrix&>(*added.b);
      for (int row = 0; row < kRows; ++row) {
        if (adapter_of(row) != adapter) continue;
        const Row update = multiply(b.plain(), multiply(a.plain(), rows[row]));
        for (int i = 0; i < kOutputs; ++i) sums[row][first + i] += 0.75F * update[i];
      }
    }
    for (const auto& [id, parts] : adapters)
      must(rig->adapters().load(id, fmt::format("a{}", id), parts));
    must(rig->finish_loading(std::vector{Rig::one_small_layer()}));

    // At most max_loras adapters are in a batch.
    for (const int absent : {2, 3}) {
      std::vector<Token> tokens = count_up(kRows);
      std::erase_if(tokens, [&](Token row) { return adapter_of(row) == absent; });
      std::vector<SequenceSpan> sequences = single_rows(std::ssize(tokens), /*pooled=*/true);
      Table expected;
      for (SequenceSpan& sequence : sequences) {
        const Token row = tokens[sequence.first_row];
        sequence.adapter = adapter_of(row);
        expected.push_back(use == WeightUse::kGated ? reference::gate(sums[row], Activation::kSilu)
                                                    : sums[row]);
      }
      const BatchOutput output = rig.step(in, {.tokens = tokens, .sequences = sequences}, [&] {
        if (use == WeightUse::kGated) {
          rig.ops().products.gated_linear(out, in.activations, *weight, Activation::kSilu);
        } else {
          rig.ops().products.linear(out, in.activations, *weight, Activation::kNone);
        }
        rig.ops().outputs.pool(out, Pooling::kLast);
      });
      EXPECT_TRUE(is_near(output.embeddings, expected, 2 * tolerance()));
    }
  }
}

TEST_P(Operations, ExpertsMatchTheReferenceInEveryForm) {
  Table rows = random.table(kRows, kInputs);
  std::fill_n(rows[0].begin(), TestMixture::kExperts, 0.5F);  // A tie.
  bool shared = false;
  for (const Form& form : forms()) {
    SCOPED_TRACE(form.name);
    Rig rig(target());
    const TestMixture mixture(rig, random, dtype(), form, shared = !shared);
    const Input in = rig.input(rows);
    rig.finish();
    const Table actual = rig.run(in, count_up(kRows), in.activations, [&] {
      rig.ops().experts.mix(in.activations, in.activations, mixture.experts);
    });
    const Table expected = map_rows(
        rows, [&](const Row& row) { return reference::mix(mixture.plain, mixture.experts, row); });
    EXPECT_TRUE(is_near(actual, expected, 2 * tolerance(form)));
  }
}

TEST_P(Operations, EveryOptionOfExpertsMatchesTheReference) {
  const Table rows = random.table(kRows, kInputs);
  for (const WeightUse use : {WeightUse::kGated, WeightUse::kLinear}) {
    Rig rig(target());
    TestMixture mixture(rig, random, dtype(), {}, /*shared=*/true, use);
    auto& [plain, experts] = mixture;
    experts.activation = Activation(Activation::kClampedSwiglu, 1.7F, 0.8F);
    if (use == WeightUse::kLinear) {
      experts.activation = Activation::kReluSquared;
      experts.router.scoring = Scoring::kSigmoid;
      experts.router.renormalize = true;
      experts.router.epsilon = 0.1F;
      experts.shared_gate = nullptr;
      plain.shared_gate = {};
    }
    experts.router.groups = 3;
    experts.router.top_groups = 2;
    experts.router.scale = 2.5F;
    experts.router.choice_bias =
        rig.load(plain.choice_bias = {0.1F, -0.2F, 0, 0.15F, -0.1F, 0.05F});
    experts.router.expert_scales = rig.load(plain.expert_scales = {1, 2, 0.5F, -1, 1.5F, 0.7F});
    const Input in = rig.input(rows);
    rig.finish();
    const Table actual = rig.run(in, count_up(kRows), in.activations, [&] {
      rig.ops().experts.mix(in.activations, in.activations, mixture.experts);
    });
    const Table expected = map_rows(
        rows, [&](const Row& row) { return reference::mix(mixture.plain, mixture.experts, row); });
    EXPECT_TRUE(is_near(actual, expected, 4 * tolerance()));
  }
}

TEST_P(Operations, ARowThatIsNotFiniteStaysSoAndSparesItsNeighbours) {
  Table rows = random.table(3, kInputs);
  rows[1][40] = std::nanf("");
  for (const Form& form : {forms()[0], forms()[4], forms()[6]}) {
    SCOPED_TRACE(form.name);
    Rig rig(target());
    const TestMixture mixture(rig, random, dtype(), form, /*shared=*/false);
    const Input in = rig.input(rows);
    rig.finish();
    const Table actual = rig.run(in, count_up(3), in.activations, [&] {
      rig.ops().experts.mix(in.activations, in.activations, mixture.experts);
    });
    EXPECT_FALSE(std::isfinite(actual[1][0]));
    for (const int row : {0, 2}) {
      EXPECT_TRUE(is_near({actual[row]},
                          {reference::mix(mixture.plain, mixture.experts, rows[row])},
                          2 * tolerance(form)));
    }
  }
}

TEST_P(Operations, ProductsDoNotDependOnTheBatchOrTheThreads) {
  if (!target().is_invariant) GTEST_SKIP();
  // Enough for several passes over the experts.
  constexpr int kMany = 150;
  const Table rows = random.table(kMany, kInputs);
  for (const Form& form : forms()) {
    SCOPED_TRACE(form.name);
    Table first;
    for (const int threads : {1, 3}) {
      RigOptions options{.threads = threads};
      options.config.max_rows = options.config.max_sequences = kMany;
      Rig rig(target(), options);
      Random same(2);
      const TestMixture mixture(rig, same, dtype(), form, /*shared=*/true);
      const Input in = rig.input(rows);
      rig.finish();
      const auto run = [&](int first_row, int count) {
        return rig.run(in, count_up(count, first_row), in.activations, [&] {
          rig.ops().experts.mix(in.activations, in.activations, mixture.experts);
        });
      };
      if (first.empty()) first = run(0, kMany);
      // Every shape of tile.
      for (int count = 1, row = 0; row + count <= kMany; row += count++) {
        ASSERT_TRUE(run(row, count) == Table(&first[row], &first[row] + count)) << count << " rows";
      }
      ASSERT_TRUE(run(0, kMany) == first);
    }
  }
}

}  // namespace
}  // namespace relight::backend::test
