#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>

#include "tc/base/error.h"
#include "test/gradient/differences.h"

namespace tc::test {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::Pointwise;
using testing::ThrowsMessage;

std::shared_ptr<const lang::CheckedDef> checked(const std::string& source) {
  return lang::check(lang::parse(source, "test"), "f");
}

std::string text_of(const std::string& source, const gradient::Request& request = {}) {
  return gradient::differentiate(*checked(source), request).source;
}

Values vector_of(std::vector<double> values) { return {{std::ssize(values)}, std::move(values)}; }

void expect_sound(const std::string& source, const Arrays& inputs) {
  const std::string fault = fault_in_gradients(source, inputs);
  EXPECT_TRUE(fault.empty()) << fault;
}

TEST(Gradient, OfEveryBuiltinAndOperatorIsThatOfFiniteDifferences) {
  Random random(1);
  const auto check = [&](const std::string& value, double low, double high) {
    Arrays inputs;
    for (int i = 0; i < 4; ++i) inputs.push_back(random_array(random, {3}, low, high));
    expect_sound(fmt::format("def f(double(N) A, double(N) B, double(N) C, double(N) D) -> (Y) {{ Y(i) = {} }}", value),
                 inputs);
  };
  for (int id = 0; id < static_cast<int>(Builtin::FastExp2); ++id) {
    const auto builtin = static_cast<Builtin>(id);
    const std::string operands = std::string("A(i), B(i), C(i), D(i)").substr(0, 6 * operand_count(builtin) - 2);
    const double shift = builtin == Builtin::Acosh ? 1 : 0;
    check(fmt::format("{}({})", name_of(builtin), operands), 0.1 + shift, 0.9 + shift);
  }
  for (const char* value :
       {"-A(i) % B(i)", "min(A(i), B(i))", "max(A(i), B(i))", "lgamma(4 * A(i))", "tgamma(4 * A(i))", "fabs(A(i))",
        "copysign(A(i), B(i))", "atan2(A(i), B(i))", "remainder(3 * A(i), B(i))", "cbrt(A(i)) + rcbrt(B(i))",
        "pow(A(i), 2) + pow(B(i), 3) + pow(C(i), -1) + pow(2, D(i))", "pow(A(i), i) + pow(i + 1, B(i))",
        "hypot(A(i), 50000 * (i + 1))  * 1e-5", "1 / (1 + exp(-A(i)))", "int32(3 * A(i)) * B(i)", "A(i) * -(i / 2)"}) {
    check(value, -1, 1);
  }
}

TEST(Gradient, OfStatementsThatRandomProgramsLackIsThatOfFiniteDifferences) {
  Random random(2);
  const Arrays inputs{random_array(random, {3, 4}), random_array(random, {4})};
  for (const char* rest : {
           "(Y, Z) { Y(m) += X(m,n) * W(n)  Z(n) max= X(m,n) }",
           "(Y) { Top(m) max=! X(m,n)  Z(m) +=! exp(X(m,n) - Top(m))  Y(m,n) = exp(X(m,n) - Top(m)) / Z(m) * W(n) }",
           "(Y) { Top(m) max=! X(m,n)  Y(m) +=! exp(X(m,n) - Top(m)) }",
           "(Y) { Top(m) max=! X(m,n)  Z(m) +=! exp(2 * (X(m,n) - Top(m)))  Y(m) = log(Z(m)) + Top(m) }",
           "(Y) { Top(m) max=! X(m,n)  Z(m) +=! exp(X(m,n) - Top(m))  Y(m) = log(Z(m)) + Top(M - 1 - m) }",
           "(Y) { Top(n) max=! X(m,n)  Z(m) +=! exp(X(m,n) - Top(n))  Y(m,n) = exp(X(m,n) - Top(n)) / Z(m) }",
           "(Y, Top) { Top(m) max=! X(m,n)  Z(m) +=! exp(X(m,n) - Top(m))  Y(m) = log(Z(m)) + Top(m) }",
           "(Y, Arg) { Top(m) max=! X(m,n)  Arg(m) min=! X(m,n) == Top(m) ? n : N  Y(m) = X(m, Arg(m)) * W(Arg(m)) }",
           "(double(M + 1) Y) { Y(m) max=! m < M && n > 0 ? X(m,n - 1) * W(n) : -inf }",
           "(double(N + 1) Y) { Y(i) = i > 0 ? W(i - 1) : 0 where exists Y(i) }",
           "(Y) { T(i) = W(i - 1) where i in M - 1:N + 1  Y(n) = W(n) > 0 && n > 1 ? T(int32(n)) * T(N) : 0 }",
           "(Y) { dX(m,n) = sin(X(m,n))  y(n) = W(n)  y(n) = y(n) * y(n)  Y(p) +=! dX(p,t) * y(t) }",
           "(Y) { Y(m) +=! X(m,n) + W(0) + (1 < 2 ? W(k) : 0) where k in 1:3 }",
       }) {
    expect_sound(std::string("def f(double(M,N) X, double(N) W) -> ") + rest, inputs);
  }
}

TEST(Gradient, IsSharedAmongTies) {
  const auto gradient = [](const std::string& body, std::vector<double> x) {
    return gradients_of(*checked("def f(double(N) X) -> (Y) { " + body + " }"), {vector_of(std::move(x))},
                        {{{}, {6}}})[0]
        .values;
  };
  EXPECT_THAT(gradient("Y max=! X(i)", {2, 1, 2, 2}), ElementsAre(2, 0, 2, 2));
  EXPECT_THAT(gradient("Y min=! 2 * X(i)", {1, 1, 3}), ElementsAre(6, 6, 0));
  EXPECT_THAT(gradient("Y = X(0)  Y max= X(i) where i in 1:N", {5, 5, 5}), ElementsAre(2, 2, 2));
  EXPECT_THAT(gradient("Y = max(X(0), X(1)) + fmin(X(2), X(3))", {1, 1, 2, 2}), ElementsAre(3, 3, 3, 3));
  EXPECT_THAT(gradient("Y = fmax(X(0), X(1))", {NAN, 1}), ElementsAre(0, 6));
}

TEST(Gradient, OfAProductIsExactAtZeros) {
  for (const std::vector<double>& x : std::vector<std::vector<double>>{{2, 0, 3}, {0, 4, 0}, {0, 0, 0, 1}}) {
    expect_sound("def f(double(N) X) -> (Y) { Y *=! X(i) }", {vector_of(x)});
  }
}

TEST(Gradient, IsFiniteWhereABranchNotTakenOrAPowerInADivisorIsNot) {
  const auto def = checked("def f(float(N) X) -> (Y) { Y(i) = X(i) > 0 ? sqrt(X(i)) : 1 / (1 + exp(-X(i))) }");
  EXPECT_THAT(gradients_of(*def, {vector_of({4, 0, -200})}, {vector_of({1, 1, 1})})[0].values,
              Pointwise(DoubleNear(1e-7), {0.25, 0.25, 0.0}));
}

TEST(Gradient, ReadsAsAPersonWouldWriteIt) {
  EXPECT_EQ(text_of("def f(float(N) X, float(K) W) -> (Y) { Y(i) +=! X(2 * i + k) * W(k) }"),
            R"(def f_backward(float(N) X, float(K) W, float(I) dY) -> (float(N) dX, float(K) dW) {
  dX(2 * i + k) +=! dY(i) * W(k)
  dW(k) +=! dY(i) * X(2 * i + k)
}
)");
}

TEST(Gradient, OfAPaddedConvolutionIsOne) {
  const std::string source = R"(def f(double(N,C) X, double(F,R,C) K) -> (Y) {
    Y(i,o) +=! (x >= 0 && x < N ? X(x,c) : 0) * K(o,r,c) where i in 0:N, x = i + r - 1 })";
  EXPECT_THAT(text_of(source), HasSubstr("dX(i, c) +=! ("));
  Random random(3);
  expect_sound(source, {random_array(random, {4, 2}), random_array(random, {2, 3, 2})});
}

TEST(Gradient, KeepsTheRangeOfADividendThatAnEarlierStatementNarrowed) {
  expect_sound("def f(double(N) A, double(M) B) -> (Y, Z) { Y +=! A(i / 2) * B(i)  Z max=! A(i / 2) * 2 }",
               {vector_of({1, 2, 5}), vector_of({3, -1, 4})});
}

TEST(Gradient, HasOnlyWhatIsAskedFor) {
  const std::string source = "def f(float(N) A, float(N) B) -> (Y, Z) { Y(i) = A(i) * B(i)  Z(i) = exp(B(i)) }";
  EXPECT_EQ(text_of(source, {{"B"}, {"Y"}}),
            "def f_backward(float(N) A, float(N) B, float(N) dY) -> (float(N) dB) {\n  dB(i) = dY(i) * A(i)\n}\n");
}

TEST(Gradient, SkipsAMaximumThatCancelsOut) {
  for (const char* rest : {
           "E(m,n) = exp(X(m,n) - Top(m))  Z(m) +=! E(m,n)  Y(m,n) = bfloat16(E(m,n) / Z(m))",
           "Z(m) +=! n > 0 ? exp((X(m,n) - Top(m)) / t) : 0  Y(m) = t * log(Z(m)) + Top(m)",
           "Z(m) +=! exp2(X(m,n) - Top(m))  Y(m,n) = X(m,n) - Top(m) - log2(Z(m))",
       }) {
    EXPECT_THAT(text_of(fmt::format("def f(float(M,N) X, float t) -> (Y) {{ Top(m) max=! X(m,n)  {} }}", rest)),
                Not(HasSubstr("dTop")));
  }
}

TEST(Gradient, OfOneGatherInARowIsAComparison) {
  EXPECT_THAT(text_of("def f(float(M,N) X, int64(M) L) -> (Y) { Z(m) +=! X(m,n)  Y(m) = Z(m) - X(m,L(m)) }"),
              HasSubstr("dX(m, n) = (n == L(m) ? -dY(m) : 0) + dY(m)\n"));
}

TEST(Gradient, KeepsAProductInSixteenBitsOnlyWhereNoDigitsCancel) {
  const auto text = [](const std::string& value, const std::string& more = "") {
    return text_of(
        "def f(bfloat16(M,K) X, bfloat16(N,K) W, float(N) B) -> (Y) { H(m,n) +=! float(X(m,k)) * float(W(n,k))"
        "  Y(m,n) = bfloat16(" +
            value + ") " + more + " }",
        {.save = true});
  };
  EXPECT_THAT(text("H(m,n) / (1 + exp(-H(m,n)))"), HasSubstr("bfloat16(M, N) HSaved"));
  EXPECT_THAT(text("fmax(H(m,n), 0)"), HasSubstr("bfloat16(M, N) HSaved"));
  EXPECT_THAT(text("tanh(H(m,n))", "Y(0,n) max= B(n)"), HasSubstr("float(M, N) H,"));
  EXPECT_THAT(text("sqrt(B(n) - H(m,n))"), HasSubstr("float(M, N) H,"));
  EXPECT_THAT(text("H(m,n) > 0.3 ? H(m,n) : 0"), HasSubstr("float(M, N) H,"));
}

// Another kernel may round T otherwise, and then none of its elements would equal the saved value.
TEST(Gradient, SavesNoExtremeThatItComparesWithValuesThatItComputesAgain) {
  const auto saves_best = [](std::string_view best, std::string_view result) {
    const std::string source = fmt::format(R"(
      def top(float(M,K) T) -> (Y) {{ Y(m) max=! T(m,k) }}
      def same(float(M) X) -> (Y) {{ Y(m) = X(m) }}
      def nested(float(M,K) T) -> (Y) {{ A = top(T)  Y = same(A) }}
      def total(float(M,K) T) -> (Y) {{ A = top(T)  Y(m) +=! exp(T(m,k) - A(m)) }}
      def ties(float(M,K) T, float(M) B) -> (Y) {{ Y(m,k) = T(m,k) == B(m) ? T(m,k) : 0 }}
      def times(float(M,K) T, float(M) B) -> (Y) {{ Y(m,k) = T(m,k) * B(m) }}
      def f(float(M,K) X) -> (Y, Best) {{ T(m,k) = exp(X(m,k) * 0.3) / 7  {}  {} }})",
                                           best, result);
    const std::vector<int> saved = gradient::differentiate(*checked(source), {.save = true}).saved;
    return std::ranges::count(saved, 1) > 0;
  };
  for (const char* best : {"Best = top(T)", "Best = nested(T)", "A(m) min=! T(m,k)  Best(m) = A(m)",
                           "A(m) max=! T(m,k)  Best = same(A)", "A(m) argmax=! T(m,k)  Best(m) = T(m,A(m))",
                           "A(m) = -inf where m in 0:M  for j in 0:K { A(m) = fmax(A(m), T(m,j)) }  Best(m) = A(m)"}) {
    for (const char* result : {"Y(m,k) = T(m,k) >= Best(m) ? X(m,k) : 0", "Y(m) +=! X(m,k) where T(m,k) == Best(m)",
                               "Y = ties(T, Best)", "D(m,k) = T(m,k) - Best(m)  Y(m,k) = D(m,k) == 0 ? X(m,k) : 0"})
      EXPECT_FALSE(saves_best(best, result)) << best << "  " << result;
    EXPECT_TRUE(saves_best(best, "Y = times(T, Best)")) << best;
  }
  EXPECT_TRUE(saves_best("Best = total(T)", "Y(m,k) = T(m,k) >= Best(m) ? X(m,k) : 0"));
}

TEST(Gradient, RefusalsNameTheCause) {
  const auto refused = [](const std::string& source, const gradient::Request& request, const char* words) {
    EXPECT_THAT([&] { text_of(source, request); }, ThrowsMessage<Error>(HasSubstr(words)));
  };
  const std::string source = "def f(float(N) X, int32(N) I) -> (Y) { Y(i) = X(I(i)) }";
  refused(source, {{"Q"}}, "no input 'Q'; it has X, I");
  refused(source, {{"I"}}, "'I' is int32");
  refused(source, {{"X", "X"}}, "'X' is named twice");
  refused(source, {{}, {"X"}}, "no output 'X'");
  refused("def f(float(N) X) -> (Y) { Y(i) = X(i) > 0 }", {}, "no floating output");
  std::string product = "sin(X(i))";
  for (int i = 0; i < 200; ++i) product += fmt::format(" * sin(X(i) + {})", i);
  refused("def f(float(N) X) -> (Y) { Y(i) = " + product + " }", {}, "beyond the language's limits");
}

}  // namespace
}  // namespace tc::test
