#include <fmt/format.h>
#include <gmock/gmock.h>

#include "tc/base/source.h"
#include "test/poly/random_affine.h"
#include "test/poly/specialised.h"

namespace tc {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
using Table = std::vector<std::pair<std::string, std::string>>;

std::string source_of(std::string_view statements, std::string_view outputs) {
  return fmt::format(
      "def f(float(N) X, float(K) W, int64(N) I, uint8(N) U, half(N) H, double(Z) D, int32 two) -> ({}) {{ {} }} "
      "def g(float(M) A, float(M) B, uint8 k, float t) -> (C) {{ C(i) = t * A(i - k) * B(i) }} "
      "def h(int32(M) A) -> (C) {{ C = A(0) * 0 + M * 1000000000 }}",
      outputs, statements);
}

const Shapes kShapes{{10}, {3}, {10}, {10}, {10}, {0}, {2}};

Program program_of(std::string_view statements, std::string_view outputs = "Y") {
  return specialised(source_of(statements, outputs), kShapes);
}

const Tensor& output_of(const Program& program) { return program.tensors[kShapes.size()]; }

std::string index_ranges(const Statement& statement) {
  std::vector<std::string> ranges;
  for (const Expr& axis : statement.axes) {
    const std::int64_t low = statement.origin[axis->id];
    ranges.push_back(fmt::format("{} {}:{}", axis->name, low, low + extent_of(axis).fixed()));
  }
  return fmt::to_string(fmt::join(ranges, ", "));
}

bool is_checked(const Statement& statement) {
  std::uint32_t checked = statement.checked;
  for_each_node(statement.value, [&](const Expr& node) { checked |= node->checked; });
  return checked != 0;
}

TEST(Inference, GivesTheRangesThatTheLanguageStates) {
  for (const auto& [statements, ranges] : Table{
           {"Y(i) = X(i) + W(i)", "i 0:3"},
           {"Y(i) +=! X(two * i + k) * W(k)", "i 0:4, k 0:3"},
           {"Y(i) = X(i) - (i > 0 ? X(i - 1) : 0)", "i 0:10"},
           {"Y(i) = X(i - 1) + X(i + 1)", "i 1:9"},
           {"Y(i) = X(i / 2)", "i 0:20"},
           {"Y(i) = X(i / -3)", "i -29:1"},
           {"Y(i) = X(3 - 2 * i)", "i -3:2"},
           {"Y(i) = X(i) * X(i % 3)", "i 0:10"},
           {"Y(i) = X(i + i)", "i 0:5"},
           {"Y(i) = X(i < 0 ? -i : i)", "i -9:10"},
           {"Y(i) = X(i + (i > 3))", "i 0:9"},
           {"Y(i) +=! X(i + k % 2) * W(k)", "i 0:9, k 0:3"},
           {"Y(i) +=! X(i + k - k) * W(k)", "i 0:10, k 0:3"},
           {"Y(i) +=! X(i + j + k) * X(j + k) * W(k)", "i 0:1, j 0:8, k 0:3"},
           {"Y(i) +=! X(i + k) where k in 4:2", "i -4:6, k 4:4"},
           {"Y(i) +=! X(i + k) * D(k - 1)", "i -1:9, k 1:1"},
           {"Y(i) +=! W(i + k) * X(k)", "i 0:0, k 0:10"},
           {"Y(i) +=! j <= i ? X(j) : 0 where i in 0:4", "i 0:4, j 0:10"},
           {"Y(i) = a + (i > 0 ? a : 0) + X(i) where a = W(i)", "i 0:3"},
           {"Y(i) = X(i) where unused = W(i + j)", "i 0:10"},
           {"Y(i) = 1 where exists W(k), exists X(i + k), j in 0:0", "i 0:8"},
           {"Y(i) = W(i)  Y(i + 1) = X(i)", "i 0:2"},
           {"Y(i) = X(i)  Y(U(i + 2)) += 1", "i -2:8"},
           {"T(i) = X(i - 2)  Y(i) = T(i)", "i 2:12"},
           {"T(i) = X(i - 2)  Y = g(T, X, 3, 1)", "i 3:10"},
           {"Y +=! X(i % N) where i in -2147483647:2147483648", "i -2147483647:2147483648"},
       }) {
    EXPECT_EQ(index_ranges(program_of(statements).statements.back()), ranges) << statements;
  }
}

TEST(Inference, AgreesWithEnumeration) {
  constexpr std::int64_t kFar = 2000;
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const std::string subscript = random_affine(random, "jjk", 1 + trial % 3);
    if (subscript.find('j') == std::string::npos) continue;
    const Expr position = program_of(fmt::format("Y(j, k) +=! U(0) > 0 ? X({}) : 0 where j in -{}:{}, k in 0:3",
                                                 subscript, kFar, kFar + 1))
                              .statements[0]
                              .value[1][0];
    std::vector<std::int64_t> fitting;
    for (std::int64_t i = -kFar; i <= kFar; ++i) {
      const auto fits = [&](int k) { return floor_div(value_at(position, {i + kFar, k}).integer, 10) == 0; };
      if (fits(0) && fits(1) && fits(2)) fitting.push_back(i);
    }
    const std::string statement = fmt::format("Y(j) +=! X({}) where k in 0:3", subscript);
    if (!fitting.empty() &&
        (fitting[0] == -kFar || fitting.back() == kFar || fitting.back() - fitting[0] >= std::ssize(fitting))) {
      EXPECT_THAT([&] { program_of(statement); }, ThrowsMessage<SourceError>(HasSubstr("cannot infer"))) << statement;
      continue;
    }
    const Program program = program_of(statement);
    EXPECT_EQ(output_of(program).layout.shape[0], std::ssize(fitting)) << statement;
    EXPECT_TRUE(fitting.empty() || output_of(program).origin[0] == fitting[0]) << statement;
  }
}

TEST(Shapes, AreTheSmallestThatHoldTheFirstWrite) {
  for (const auto& [statements, line] : Table{
           {"Y(2 * i + 1) = X(i)", "output float Y(1:20)"},
           {"Y(i / 4, i % 4) = H(i)", "output half Y(0:3, 0:4)"},
           {"Y(i % 7, -i) = W(i)", "output float Y(0:3, -2:1)"},
           {"Y(i - k) += X(i) * W(k)", "accumulator float Y(-2:10)"},
           {"Y(z, i) = D(z) * X(i)", "output double Y(0:0, 0:10)"},
           {"Y(5) +=! D(z)", "output double Y(5:6)"},
           {"Y = N * 1000000000", "output int64 Y()"},
           {"Y = N * 1000000000  Y = I(0)", "output int64 Y()"},
           {"Y = -2147483648", "output int32 Y()"},
       }) {
    EXPECT_THAT(describe_ranges(program_of(statements)), HasSubstr(line)) << statements;
  }
  EXPECT_THAT(describe_ranges(program_of("Y = g(X, X, 3, 1)", "float(7) Y")), HasSubstr("output float Y(0:7)"));
  EXPECT_THAT(describe_ranges(program_of("Y(i)+=!X(i-k)*W(k) # sum\n")),
              testing::EndsWith("\nY(i) +=! X(i - k) * W(k)\n  i in 2:10, k in 0:3\n"));
}

TEST(Values, HaveExplicitCastsAndFoldedConstants) {
  for (const auto& [statements, value] : Table{
           {"Y(i) = H(i)", "H(i)"},
           {"Y(i) = H(i) * (1.0 / 4) + N", "half(float(H(i)) * 0.25 + 10.0)"},
           {"Y(i) = half(D(i))", "half(float(D(i)))"},
           {"Y +=! H(i)", "float(H(i))"},
           {"Y(i) = U(i) - i", "int32(U(i)) - int32(i)"},
           {"Y(i) = X(i) * (i > 2 ? 0.5 : 1)", "X(i) * (2 < i ? 0.5 : 1.0)"},
           {"Y(i) = two == 2 ? X(i) : W(i + 9) where i in 0:N", "X(i)"},
           {"Y(i) = X(i - 1) where i in 1:5", "X(i)"},
           {"Y(i) = i * 2000000000 > 0 && U(i) > 0", "0 < i * 2000000000 && 0 < int32(U(i))"},
           {"Y(i) = X(U(i) + i)", "X(index(int32(U(i)) + int32(i)))"},
       }) {
    const Program program = program_of(statements);
    std::string text = to_string(program.statements[0].value, [&](const Expr& leaf) {
      return leaf->op == Op::Read ? program.tensors[leaf->id].name : leaf->name;
    });
    EXPECT_EQ(text, value);
  }
}

TEST(Bounds, OnlyWhatCannotBeProvenIsLeftForRunTime) {
  for (const char* proven : {
           "Y(i) = i >= 1 && i <= N ? X(i - 1) : 0 where i in 0:N + 2",
           "Y(i) = !(i > 0) || X(i - 1) > 0 where i in 0:N",
           "Y(i) = X(i) > 0 && i > 0 ? X(i - 1) : 0",
           "Y(i) = i % 2 == 0 ? X(i + 1) : X(i - 1) where i in 0:N",
           "Y(i) = i == 1 ? a : i == 2 ? a : 0 where a = W(i), i in 0:N",
           "Y(i) = X(U(i) % N) + X(max(min(I(i), 9), 0))",
           "Y(i) = X(i * i) where i in 0:4",
           "Y +=! D(z) * X(99) * X(I(0))",
       }) {
    EXPECT_FALSE(is_checked(program_of(proven).statements.back())) << proven;
  }
  for (const char* open : {
           "Y(i) = X(I(i))",
           "Y(i) = X(i) > 0 ? X(i - 1) : 0",
           "Y(i) = X(i) > 0 || i > 0 ? X(i - 1) : 0",
           "Y(i) = X(i) > 0 && i > 0 ? 0 : X(i - 1)",
           "Y(i) = i == 1 ? a : X(i) > 0 ? a : 0 where a = W(i), i in 0:N",
           "Y(i) = X(i)  Y(U(i)) += 1",
       }) {
    EXPECT_TRUE(is_checked(program_of(open).statements.back())) << open;
  }
}

TEST(Bounds, GuardsAreExactAtAnySize) {
  const auto source = [](std::string_view guard) {
    return fmt::format("def f(float(N) X) -> (Y) {{ Y(i) = {} ? X(i - 1) : 0 where i in 0:N + 2 }}", guard);
  };
  for (const std::int64_t size : {10, 1'000'000'000}) {
    for (const char* tight : {"i > 0 && i <= N", "!(i == 0 || i > N)", "i != 0 && i != N + 1", "min(i > 0, i <= N)",
                              "(i < 5 ? i > 0 : i <= N)", "(i > 0) == (i <= N)", "(i > 0) + (i <= N) == 2"}) {
      EXPECT_FALSE(is_checked(specialised(source(tight), {{size}}).statements[0])) << tight;
      EXPECT_THROW(specialised(source(fmt::format("!({})", tight)), {{size}}), SourceError) << tight;
    }
    EXPECT_THAT([&] { specialised(source("i > 0"), {{size}}); },
                ThrowsMessage<SourceError>(HasSubstr(fmt::format("past the end at i = {}", size + 1))));
  }
}

TEST(Specialise, EachMistakeIsNamedAtItsPlace) {
  struct Refusal {
    std::string statements;
    std::string message;
    std::string outputs = "Y";
  };
  for (const Refusal& refusal : std::vector<Refusal>{
           {"Y(@i) +=! X(i + k)", "cannot infer the ranges of 'i', 'k'"},
           {"Y(@i) = X(i % 3)", "cannot infer the range of 'i'"},
           {"Y(@i) = X(min(i, 3))", "cannot infer the range of 'i'"},
           {"Y +=! i where @i in 0:2147483649", "index 'i' has the range 0:2147483649"},
           {"Y +=! X(@i / 1000000000)", "index 'i' has the range 0:10000000000"},
           {"Y = N @* 1000000000000000000", "this constant is too large for int64"},
           {"Y(i) = X(i) > 0 && i @* 2000000000000000000 > 0", "can grow too large for int64"},
           {"Y(i) = 1", "dimension 0 of 'Y' would have size -7", "float(K - N) @Y"},
           {"@Y(i * 1000000000) = X(i)", "dimension 0 of 'Y' would have size 9000000001"},
           {"@Y(0, 0, 0) = 1", "'Y', of shape (2000000,2000000,2000000), does not fit",
            "float(2000000,2000000,2000000) Y"},
           {"@Y(i, k) = X(i) * W(k)", "size 'P' is 3 in dimension 1 of 'Y', but was inferred as 10", "float(P, P) Y"},
           {"@Y(i + k) = X(i) * W(k)", "'=' would write an element of 'Y' more than once"},
           {"@Y(0 * i) = X(i)", "more than once"},
           {"Y(i) = @X(i) where i in -1:3", "size 10 (range 0:10), and its subscript is before the start at i = -1"},
           {"Y(i) = i < 4 ? @W(i) : 0 where i in 0:N",
            "size 3 (range 0:3), and its subscript is past the end at i = 3"},
           {"Y(i) = (X(i) > 0 ? a : 0) + a where a = @W(i), i in 0:N", "'W' is accessed out of bounds"},
           {"Y(i) = X(i - 1)  @Y(0) = 1", "(range 1:11)"},
           {"Y = N  @Y = N * 1000000000", "'Y' is int32, and does not accept a value of type int64"},
           {"Y = g(X, @W, 1, 1)", "size 'M' is 3 in dimension 0 of input 'B', but 10 in input 'A'"},
           {"Y = g(X, X, @256, 1)", "parameter 'k' is uint8, which cannot hold 256"},
           {"Y = g(X, X, 1, @W(3))", "'W' is accessed out of bounds"},
           {"T(i) = N * 1000000000 + U(i)  Y = h(@T)", "parameter 'A' is int32, but 'T' is int64"},
           {"T(i) = U(i) + 1  @Y = h(T)", "'Y' is declared as int32, but the call gives int64", "int32 Y"},
           {"@Y = g(X, X, 1, 1)", "declared with size 10, but the call gives 9", "float(N) Y"},
       }) {
    std::string source = source_of(refusal.statements, refusal.outputs);
    const std::string place = fmt::format("f.tc:1:{}: error: ", source.find('@') + 1);
    std::erase(source, '@');
    EXPECT_THAT([&] { specialised(source, kShapes); },
                ThrowsMessage<SourceError>(testing::AllOf(testing::StartsWith(place), HasSubstr(refusal.message))));
  }
}

TEST(Specialise, GivesUpOnASubscriptThatWouldTakeYears) {
  std::string subscript = "i";
  for (int level = 0; level < 40; ++level) subscript = fmt::format("({} * 7919 + i) % {}", subscript, 100'003 + level);
  EXPECT_THAT([&] { program_of(fmt::format("Y({}) = 1 where i in 0:1000000000", subscript)); },
              ThrowsMessage<SourceError>(HasSubstr("the subscripts of 'Y' are too complex")));
  EXPECT_EQ(output_of(program_of("Y(i) = X(i + i)")).layout.shape[0], 5);
}

TEST(Specialise, ProvesAReversalOfBitsOneToOne) {
  std::string reversed = "0";
  for (int bit = 0; bit < 12; ++bit) reversed += fmt::format(" + i / {} % 2 * {}", 1 << bit, 2048 >> bit);
  EXPECT_EQ(output_of(program_of(fmt::format("Y({}) = i where i in 0:4096", reversed))).layout.shape[0], 4096);
  EXPECT_THAT([&] { program_of(fmt::format("Y({}) = i where i in 0:4097", reversed)); },
              ThrowsMessage<SourceError>(HasSubstr("more than once")));
}

TEST(Specialise, TakesTheCallersOutputLayoutsIfTheyFit) {
  const std::string source = "def f(float(N) X) -> (Y) { Y(i) = X(i) }";
  const Layout strided{Type::Float, {5}, {-2}, 4};
  EXPECT_EQ(specialised(source, {{5}}, {strided}).tensors[1].layout, strided);
  EXPECT_THAT([&] { specialised(source, {{6}}, {strided}); },
              ThrowsMessage<Error>(HasSubstr("output 'Y' must be float(6), but is float(5)")));
  EXPECT_THAT([&] { specialised(source, {{5}}, {strided, strided}); }, ThrowsMessage<Error>(HasSubstr("has 1 output")));
}

}  // namespace
}  // namespace tc
