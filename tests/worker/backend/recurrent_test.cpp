#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "tests/support/results.h"
#include "tests/worker/backend/rig.h"

namespace relight::backend::test {
namespace {

constexpr int32_t kPositions = 21;

double plain_sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

Table plain_convolution(const Table& in, const Convolution& settings, const Row& weights,
                        const Row& bias) {
  const int32_t channels = settings.channels;
  Table out(in.size(), Row(channels));
  for (int32_t position = 0; position < std::ssize(in); ++position) {
    for (int32_t i = 0; i < channels; ++i) {
      double sum = bias.empty() ? 0 : bias[i];
      for (int32_t back = 0; back < std::min(settings.taps, position + 1); ++back) {
        const Row& row = in[position - back];
        sum += double{weights[(settings.taps - 1 - back) * channels + i]} * row[i] *
               (settings.gated ? row[channels + i] : 1);
      }
      out[position][i] =
          sum * (settings.gated ? in[position][2 * channels + i] : plain_sigmoid(sum));
    }
  }
  return out;
}

struct HeadNumbers {
  Row step_bias;
  Row rates;
  Row skips;
};

// The controls are in the same rows as the queries, keys and values.
Table plain_scan(const Table& in, const Recurrence& settings, const HeadNumbers& numbers) {
  const bool is_delta = settings.rule == Recurrence::kDelta;
  const auto vector_at = [&](const Row& row, int32_t first) {
    std::vector<double> values(row.begin() + first, row.begin() + first + settings.key_size);
    const double square = std::inner_product(values.begin(), values.end(), values.begin(), 1e-6);
    for (double& value : values) value /= is_delta ? std::sqrt(square) : 1;
    return values;
  };
  Table out(in.size());
  for (int32_t head = 0; head < settings.heads; ++head) {
    std::vector columns(settings.value_size, std::vector<double>(settings.key_size));
    for (size_t position = 0; position < in.size(); ++position) {
      const Row& row = in[position];
      const std::vector<double> query = vector_at(row, settings.query_at(head));
      const std::vector<double> key = vector_at(row, settings.key_at(head));
      const double a = row[settings.first_control + head] + numbers.step_bias[head];
      const double step =
          std::clamp<double>(std::log(1 + std::exp(a)), settings.least_step, settings.most_step);
      const double beta = plain_sigmoid(row[settings.first_control + settings.heads + head]);
      for (int32_t i = 0; i < settings.value_size; ++i) {
        std::vector<double>& column = columns[i];
        const auto times = [&](const std::vector<double>& other) {
          return std::inner_product(column.begin(), column.end(), other.begin(), 0.0);
        };
        for (double& number : column) number *= std::exp(-numbers.rates[head] * step);
        const double value = row[settings.value_at(head) + i];
        const double written = is_delta ? beta * (value - times(key)) : step * value;
        for (int32_t k = 0; k < settings.key_size; ++k) column[k] += key[k] * written;
        out[position].push_back(is_delta ? times(query) / std::sqrt(settings.key_size)
                                         : times(query) + numbers.skips[head] * value);
      }
    }
  }
  return out;
}

// Takes one sequence through an operation that has a state, whole and then in pieces.
class StatefulRig {
 public:
  using Operation = std::function<void(Activations out, const Input& in)>;

  Rig rig;

  StatefulRig(const Target& target, const Table& rows, int32_t outputs)
      : rig(target), in_(rig.input(rows)), out_(rig.activations(outputs)) {}

  void check(StateShape shape, Operation operation, const Table& expected, double tolerance) {
    operation_ = std::move(operation);
    CacheNeeds needs = Rig::one_small_layer();
    needs.states = {shape};
    must(rig->finish_loading(std::vector{needs}));
    must(rig->caches().attach(kFirstStateBlock + kStates * rig->caches().shape().state_blocks));

    const Table whole = run({{0, {}, {save(kPositions, 0)}}});
    EXPECT_TRUE(is_near(whole, expected, tolerance));
    const auto rows = [&](int32_t first, int32_t end) {
      return Table(whole.begin() + first, whole.begin() + end);
    };

    // Saves within a span, as for a snapshot or for drafts.
    EXPECT_EQ(run({{0, {}, {save(1, 1), save(7, 2), save(8, 3), save(13, 4)}}}), rows(0, 13));
    // Two sequences go on from saves that are not the last, one of them by a single position.
    Table both = rows(1, 2);
    std::ranges::copy(rows(7, kPositions), std::back_inserter(both));
    for (int attempt = 0; attempt < 2;
         ++attempt) {  // A step that is repeated reads the same state.
      EXPECT_EQ(run({{1, blocks_of(1), {save(2, 5)}}, {7, blocks_of(2), {save(kPositions, 6)}}}),
                both);
    }
    EXPECT_EQ(run({{2, blocks_of(5), {save(5, 7)}}}), rows(2, 5));

    std::vector<BlockCheck> checks;
    for (const int32_t block : blocks_of(7)) {
      checks.push_back({.block = block, .part = static_cast<int32_t>(checks.size()) + 1});
    }
    EXPECT_EQ(must(rig->caches().find_damaged(checks)), std::vector<int32_t>());
    must(rig->caches().damage(checks[0].block));
    EXPECT_EQ(must(rig->caches().find_damaged(checks)), std::vector{checks[0].block});
  }

 private:
  static constexpr int32_t kFirstStateBlock = Rig::kBlocks;
  static constexpr int32_t kStates = 8;

  struct Piece {
    int32_t first;
    std::vector<int32_t> state;
    std::vector<StateSave> saves;
  };

  std::vector<int32_t> blocks_of(int32_t state) const {
    const int32_t count = rig->caches().shape().state_blocks;
    return count_up(count, kFirstStateBlock + state * count);
  }
  StateSave save(int32_t position, int32_t state) const { return {position, blocks_of(state)}; }

  Table run(const std::vector<Piece>& pieces) {
    const std::vector<int32_t> table = count_up(4);
    std::vector<Token> tokens;
    std::vector<SequenceSpan> spans;
    for (const Piece& piece : pieces) {
      const int32_t count = piece.saves.back().position - piece.first;
      spans.push_back({.slot = static_cast<int32_t>(spans.size()),
                       .first_row = static_cast<int32_t>(tokens.size()),
                       .count = count,
                       .first_position = piece.first,
                       .blocks = table,
                       .state = piece.state,
                       .saves = piece.saves});
      std::ranges::copy(count_up(count, piece.first), std::back_inserter(tokens));
    }
    rig.step(in_, {.tokens = tokens, .sequences = spans}, [&] { operation_(out_, in_); });
    return rig.read(out_, std::ssize(tokens));
  }

  Input in_;
  Activations out_;
  Operation operation_;
};

TEST_P(Operations, ConvolutionsGiveTheSameBitsInAnyPieces) {
  for (Convolution settings : {Convolution{.channels = 293, .taps = 4},
                               {.channels = 21, .taps = 2},
                               {.channels = 270, .taps = 3, .gated = true}}) {
    SCOPED_TRACE(settings.channels);
    const Table in = random.table(kPositions, int64_t{3} * settings.channels);
    const Row weights = random.row(int64_t{settings.taps} * settings.channels, 0.5F);
    const Row bias = settings.taps == 2 ? Row() : random.row(settings.channels);
    StatefulRig test(target(), in, settings.channels);
    settings.weights = test.rig.load(weights);
    settings.bias = test.rig.load(bias);
    const auto convolve = [&](Activations out, const Input& rows) {
      test.rig.ops().recurrent.convolve(out, rows.activations, settings);
    };
    test.check(settings.state_shape(), convolve, plain_convolution(in, settings, weights, bias),
               tolerance());
  }
}

TEST_P(Operations, ScansGiveTheSameBitsInAnyPieces) {
  constexpr float kNoLimit = std::numeric_limits<float>::infinity();
  for (const Recurrence::Rule rule : {Recurrence::kDelta, Recurrence::kMamba}) {
    for (Recurrence settings :
         {Recurrence{.heads = 1, .key_heads = 1, .key_size = 136, .value_size = 32},
          {.heads = 4, .key_heads = 2, .key_size = 10, .value_size = 37, .least_step = 0.5F}}) {
      SCOPED_TRACE(testing::Message() << "rule " << int{rule} << ", keys of " << settings.key_size);
      settings.rule = rule;
      settings.most_step = settings.least_step == 0 ? kNoLimit : 1;
      settings.first_control = settings.value_at(settings.heads);
      const Table in = random.table(kPositions, settings.first_control + 2 * settings.heads);
      HeadNumbers numbers{random.row(settings.heads), {0.05F, 1, 0.2F, 200}, random.row(4)};
      StatefulRig test(target(), in, settings.heads * settings.value_size);
      settings.step_bias = test.rig.load(numbers.step_bias);
      settings.rates = test.rig.load(numbers.rates);
      settings.skips = test.rig.load(numbers.skips);
      const auto scan = [&](Activations out, const Input& rows) {
        test.rig.ops().recurrent.scan(out, rows.activations, rows.activations, settings);
      };
      test.check(settings.state_shape(), scan, plain_scan(in, settings, numbers), tolerance());
    }
  }
}

TEST_P(Operations, GatedNormsGateBeforeOrAfter) {
  constexpr int32_t kWidth = 111;
  constexpr int32_t kFirstGate = 5;
  const Table values = random.table(3, kWidth);
  const Table gates = random.table(3, kFirstGate + kWidth);
  const Row scale = random.row(kWidth);
  Rig rig(target());
  const Input in = rig.input(values);
  const Input gating = rig.input(gates);
  GatedNorm norm{.scale = rig.load(scale), .epsilon = 0.01F, .first_gate = kFirstGate};
  rig.finish();
  for (const auto& [gate_first, size] : {std::pair(false, 37), {true, 37}, {true, kWidth}}) {
    norm.gate_first = gate_first;
    norm.group_size = size;
    Table expected = values;
    for (size_t row = 0; row < values.size(); ++row) {
      std::vector<double> squares(kWidth / size);
      for (int32_t i = 0; i < kWidth; ++i) {
        const double gate = gates[row][kFirstGate + i];
        expected[row][i] *= gate * plain_sigmoid(gate);
        squares[i / size] += std::pow(gate_first ? expected[row][i] : values[row][i], 2) / size;
      }
      for (int32_t i = 0; i < kWidth; ++i) {
        expected[row][i] *= scale[i] / std::sqrt(squares[i / size] + norm.epsilon);
      }
    }
    const Table actual = rig.run(in, count_up(3), in.activations, [&] {
      rig.ops().rows.embed(gating.activations, gating.residual, *gating.table, 1);
      rig.ops().recurrent.gated_norm(in.activations, gating.activations, norm);
    });
    EXPECT_TRUE(is_near(actual, expected, tolerance())) << gate_first << " " << size;
  }
}

}  // namespace
}  // namespace relight::backend::test
