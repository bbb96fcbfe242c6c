#include "tc/lang/check.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "tc/base/source.h"

namespace tc::lang {
namespace {

using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

std::shared_ptr<const CheckedDef> checked(const std::string& source) { return check(parse(source, "f.tc"), "f"); }

std::string body(std::string_view statements, std::string_view outputs = "Y") {
  return fmt::format(
      "def f(float(N) X, int32(N) I, int32 n, float s) -> ({}) {{ {} }} "
      "def g(float(M) A, int32 k, float t) -> (B) {{ B(i) = A(i) * k * t }}",
      outputs, statements);
}

std::string repeated(std::string_view text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += fmt::format(fmt::runtime(text), i, i + 1);
  return all;
}

std::string calls(int depth) {
  return "def f() -> (Y) { Y = g0() }" + repeated("def g{0}() -> (Y) {{ Y = g{1}() }}", depth - 1) +
         fmt::format("def g{}() -> (Y) {{ Y = 1 }}", depth - 1);
}

/// `marked` is one line with an '@' before the place of the error.
void expect_refusal(std::string marked, const std::string& message) {
  const std::size_t place = marked.find('@');
  marked.erase(place, 1);
  EXPECT_THAT([&] { checked(marked); },
              ThrowsMessage<SourceError>(
                  testing::AllOf(StartsWith(fmt::format("f.tc:1:{}: error: ", place + 1)), HasSubstr(message))))
      << marked.substr(0, 200);
}

using Refusals = std::vector<std::pair<std::string, std::string>>;

TEST(Parser, EachMistakeIsNamedAtItsPlace) {
  for (const auto& [source, message] : Refusals{
           {"@", "expected 'def', but found the end of the file"},
           {"def f() -> (Y) { Y = 1@", "expected a statement or '}'"},
           {"def f() -> (Y) { Y = 1 } def @f() -> (Y) { Y = 1 }", "def 'f' is defined twice"},
           {"def @where() -> (Y) {}", "'where', which is a reserved word"},
           {"def f() -> @() {}", "has no output"},
           {"def f() @(Y) {}", "expected '->'"},
           {"def f(@real X) -> (Y) {}", "unknown type 'real'"},
           {"def f(@1 X) -> (Y) {}", "expected a type"},
           {"def f(float(N @M) X) -> (Y) {}", "expected ',' or ')'"},
           {"def f(float(@1.5) X) -> (Y) {}", "must be a constant"},
           {"def f(float @inf) -> (Y) {}", "expected the input's name"},
           {"def f() -> (@float) {}", "reserved"},
           {body("Y(i) @/= 1"), "expected an assignment to 'Y'"},
           {body("Y = 1.0@f\n"), "expected an assignment to 'f'"},
           {body("Y(i) = X@[i]"), "unexpected character '['"},
           {body("Y = @\x01"), "unexpected byte 0x01"},
           {body("Y = 2 *@* 3"), "expected an expression"},
           {body("Y = @9223372036854775808"), "too large for int64"},
           {body("Y = @exp"), "index 'exp' is not on the left"},
           {body("Y = @max(1, 2, 3)"), "'max' takes 2 operands, not 3"},
           {body("Y = n > 0 ? 1 @2"), "expected ':'"},
           {body("Y = 1 <=> @2"), "expected a name"},
           {body("Y = 1 where @}"), "expected a where clause"},
           {body("for t @0:2 { Y = 1 }"), "expected 'in'"},
       }) {
    expect_refusal(source, message);
  }
}

TEST(Checker, EachMistakeIsNamedAtItsPlace) {
  for (const auto& [source, message] : Refusals{
           {"def f(float X) -> (@X) {}", "'X' is declared twice"},
           {"def f(float(N) X) -> (float @N) {}", "cannot share its name with a size"},
           {body("Y = 1", "Y, @Z"), "output 'Z' is never written"},
           {body("Y = 1", "float(@s) Y"), "a size of 'Y' must be a constant, but 's' is not one"},
           {body("Y = 1", "float(@Free + 1) Y"), "'Free' is not one"},
           {body("@X(i) = 1"), "'X' is an input"},
           {body("@N = 1"), "cannot share its name with a size"},
           {body("Y(i) = @Z(i)"), "'Z' is not a tensor, a builtin or a def"},
           {body("Y(i) += @Y(i)"), "'Y' is read before"},
           {body("Y +=! X(i) * @S  S = 1"), "'S' is read before"},
           {body("Y(i) = X(i) where exists @Y(i)"), "'Y' is read before"},
           {body("Y(i) = @N(i)"), "'N' is a size, and takes no subscripts"},
           {body("Y(i) = @X(i, i)"), "'X' has rank 1, but is read with 2 subscripts"},
           {body("Y = @X"), "to read the tensor 'X', give it subscripts"},
           {body("Y(i) = X(i)  @Y = 1"), "'Y' has rank 1, but is written with 0 subscripts"},
           {body("Y = X(@s)"), "a subscript of 'X' is float"},
           {body("Y(@0.5) = 1"), "a subscript of 'Y' is float"},
           {body("Y = @pow(2)"), "'pow' takes 2 operands, not 1"},
           {body("Y = @half()"), "'half' takes 1 operand, not 0"},
           {body("Y = @n ? 1 : 2"), "the condition of '?:' must be bool"},
           {body("Y = n > 0 && @s"), "an operand of '&&' must be bool"},
           {body("Y = !@n"), "an operand of '!' must be bool"},
           {body("Y = 4000000000 @* 4000000000"), "too large for int64"},
           {body("@Y = 1", "uint8 Y"), "'Y' is uint8, and does not accept a value of type int32"},
           {body("Y = N  @Y = 0.5"), "'Y' is int32, and does not accept a value of type float"},
           {body("Y = n > 0  @Y += n > 1"), "'+=' on bools gives int32"},
           {body("Y = 1 where i in 0:2, @i in 0:2"), "index 'i' is given a second range"},
           {body("Y +=! X(i) where @I(i)"), "a condition must be bool"},
           {body("for t in 0:@I(0) { Y = 1 }"), "a bound of the loop over 't' must be affine"},
           {body("for t in 0:@u { Y = 1 }"), "'u' is no size, scalar or index of a loop"},
           {body("for @N in 0:2 { Y = 1 }"), "a loop's index must have a new name"},
           {body("Y = 1 where a = 1, @a = 2"), "'a' is a where name"},
           {body("Y = 1 where @X = 2"), "'X' is a tensor"},
           {body("Y = 1 where @a = a + 1"), "'a' is an index"},
           {body("Y(i) = X(i + @k)"), "index 'k' is not on the left"},
           {body("@Y(i * i) = X(i)"), "range"},
           {body("@Y(I(i)) +=! X(i)", "float(Any) Y"), "dimension 0 of 'Y' has no range"},
           {body("@T += 1  Y = T"), "'T' has no values for '+=' to start from"},
           {"def f() -> (Y) { Y = g() } def g() -> (Z) { @Z max= 1 }", "write 'max=!'"},
           {body("Y, Z = @exp(1)"), "only a call has several results"},
           {body("Y = 1 + @g(X, 1, 1)"), "def 'g' cannot be called inside an expression"},
           {body("Y = @g(X, 1, 1) where a = 1"), "cannot have where clauses"},
           {body("Y = @g(X)"), "'g' takes 3 arguments (A, k, t), but is given 1"},
           {body("Y, Z = @g(X, 1, 1)"), "'g' has 1 output, but the left side names 2"},
           {body("Y = g(@X(0), 1, 1)"), "parameter 'A' of 'g' takes the bare name"},
           {body("Y = g(@I, 1, 1)"), "parameter 'A' of 'g' is float of rank 1, but 'I' is int32"},
           {body("Y = g(X, @s, 1)"), "parameter 'k' of 'g' must be a constant"},
           {body("Y = g(X, 1, X(@i))"), "parameter 't' of 'g' is a scalar, but 'i' is an index"},
           {body("Y = g(X, 1, 1)  @Y = g(X, 1, 1)"), "'Y' is already written"},
           {body("@Y = g(X, 1, 1)", "double(N) Y"), "'Y' is declared as double of rank 1, but the call gives float"},
           {"def f() -> (Y) { Y = g() } def g() -> (Y) { Y = @f() }", "the call of 'f' is recursive"},
           {"def f() -> (Y) { Y(S) = 1 where S in 0:2  @S = g() } def g() -> (Y) { Y = 1 }", "with an index"},
       }) {
    expect_refusal(source, message);
  }
}

TEST(Checker, EachLimitCanBeReachedButNotPassed) {
  struct Limit {
    std::function<std::string(int)> source;
    int most;
    std::string message;
  };
  const std::vector<Limit> limits{
      {[](int n) { return body("Y = " + repeated("(", n) + "s" + repeated(")", n)); }, 256, "nested more than 256"},
      {[](int n) { return body("Y = " + repeated("-", n) + "s"); }, 256, "nested more than 256"},
      {[](int n) { return body("Y = " + repeated("n > 0 ? 1 : ", n) + "s"); }, 256, "nested more than 256"},
      {[](int n) { return body("Y = -s" + repeated(" + s", n)); }, 9999, "more than 20000 operators"},
      {[](int n) { return body(fmt::format("Y = a{} where a0 = s{}", n, repeated(", a{1} = a{0} * a{0}", n))); }, 13,
       "more than 20000 operators"},
      {[](int n) { return body("Y(0" + repeated(", 0", n - 1) + ") = 1"); }, 16, "'Y' has rank 17"},
      {[](int n) { return body("Y +=! 1" + repeated(" * X(i{})", n)); }, 32, "with 'i32', the statement has more"},
      {[](int n) { return body(repeated("Y = 1 ", n)); }, 4096, "more than 4096 statements"},
      {[](int n) { return body(repeated("T{} = g(X, 1, 1) ", n - 1) + "Y = 1"); }, 4096, "more than 4096 statements"},
      {[](int n) {
         return body(repeated("T{} = h(s) ", n), "T0") + "def h(float x) -> (Y) { Y = x" + repeated("+x", 9999) + "}";
       },
       100, "more than 2000000 operators"},
      {[](int n) {
         return body("Y = 1") + repeated("def unused{}() -> (Y) {{ Y = x" + repeated("+x", 9999) + "}}", n);
       },
       100, "the file has more than 2000000 operators"},
      {[](int n) { return body("Y = 1 " + repeated("x", n) + " = 1"); }, 1024, "more than 1024 characters"},
      // What a call costs counts too: computed scalars, tensor arguments, and declared sizes.
      {[](int n) { return body(repeated("T{} = g(X, 1, s + 1) ", n), "T0"); }, 2048, "more than 4096 statements"},
      {[](int n) {
         return body(repeated("T{} = k(X) ", n), "T0") + "def k(float(N) X) -> (Y) { Y = h(X" + repeated(",X", 19997) +
                ") } def h(float(N) X" + repeated(",float(N) X{}", 19997) + ") -> (Y) { Y = 1 }";
       },
       100, "more than 2000000 operators"},
      {[](int n) {
         return body(repeated("T{} = h() ", n), "T0") + "def h() -> (float(1" + repeated("+0", 9998) +
                ") Y) { Y(0) = 1 }";
       },
       100, "more than 2000000 operators"},
      {calls, 64, "nested more than 64"},
  };
  for (const Limit& limit : limits) {
    EXPECT_NO_THROW(checked(limit.source(limit.most))) << limit.message;
    EXPECT_THAT([&] { checked(limit.source(limit.most + 1)); }, ThrowsMessage<SourceError>(HasSubstr(limit.message)));
  }
}

TEST(Checker, UnusualNamesAreAllowed) {
  for (const std::string& source : {
           body("half(i) = X(i)  Y(i) = half(i) + bfloat16(s)"),
           body("Y(X) = X(X)"),
           body("g = g(X, 1, 1)", "g"),
           body("Y(i) = 1 where exists Y(i)", "float(N) Y"),
           body("Y = 1  Y = -2147483648", "int32 Y"),
           std::string("def f(half half) -> (bfloat16) { bfloat16 = half } def exp() -> (Y) { Y = Missing(0) }"),
       }) {
    EXPECT_NO_THROW(checked(source)) << source;
  }
}

TEST(Checker, DescribesTheOutputs) {
  const auto def = checked(body("A(i) max= half(X(i))  B +=! I(i) > 0  C = g(X, 2, s)", "A, B, C"));
  std::string text;
  for (const Parameter& output : def->outputs) {
    text += fmt::format("{} {} {} {};", output.name, name_of(output.type), output.rank, symbol_of(output.accumulator));
  }
  EXPECT_EQ(text, "A half 1 max=;B int32 0 =;C float 1 =;");
}

TEST(Checker, AsksForAnEntryOnlyIfThereIsAChoice) {
  EXPECT_EQ(check(parse("def only() -> (Y) { Y = 1 }", "f.tc"))->name, "only");
  const auto module = parse(body("Y = 1"), "f.tc");
  EXPECT_THAT([&] { check(module); }, ThrowsMessage<Error>(HasSubstr("name the entry: one of f, g")));
  EXPECT_THAT([&] { check(module, "h"); }, ThrowsMessage<Error>(HasSubstr("no def 'h'")));
}

TEST(CanonicalText, KeepsTheMeaningAndNothingElse) {
  const std::string canonical =
      "def g(double x) -> (Y) {\n  Y = x\n}\n"
      "def f(float(N, 3) X, bool b) -> (half(N + 1) Y, Z) {\n"
      "  Y(i) +=! (1.0 - (X(i, k) - 16)) * -(1e-05 + --a) where k in 0:3, a = max(inf, 10), exists X(i, 0)\n"
      "  Z = g((b ? b : !b) ? (1 < 2) + 1 >= 3 || b && (b || b) : b ? 0.5 : nan)\n}\n";
  const std::string written =
      "def f(float32(N,3)X,bool() b)->(float16(N+1)Y,Z){ # comment\r"
      "Y(i)+=!((1.-(X(i,k)-0x10)))*-(.00001+-(-a))<=>h(1)where k in 0:3,a=max(inf,010),exists X(i,0)\u00A0"
      "Z=g((b?b:!b)?(((1<2)+1)>=3)||(b&&(b||b)):(b?5e-1:nan))}"
      "def unused()->(Y){Y=1}def g(float64 x)->(Y){Y=x}";
  EXPECT_EQ(checked(written)->canonical_text, canonical);
  EXPECT_EQ(checked(canonical)->canonical_text, canonical);
}

TEST(Signature, EachMismatchNamesTheParameter) {
  const auto def = checked("def f(float(N, 3) A, float(N) B, int8 k) -> (Y) { Y = 1 }");
  const Signature good{{{Layout::dense(Type::Float, {5, 3})},
                        {Layout::dense(Type::Float, {5})},
                        {Layout::dense(Type::Int8, {}), Scalar{Type::Int8, 1}}}};
  EXPECT_NO_THROW(check_signature(*def, good));
  const std::vector<std::tuple<int, Layout, std::string>> faults{
      {0, Layout::dense(Type::Half, {5, 3}), "'A' must have type float, but has type half"},
      {0, Layout::dense(Type::Float, {15}), "'A' must have rank 2, but has rank 1"},
      {0, Layout::dense(Type::Float, {5, 4}), "dimension 1 of input 'A' must have size 3, but has size 4"},
      {0, Layout::dense(Type::Float, {1LL << 31, 3}), "'A' has a dimension of size 2147483648"},
      {0, Layout::dense(Type::Float, {0x7fffffff, 0x7fffffff}), "'A' of shape (2147483647,2147483647) does not fit"},
      {1, Layout::dense(Type::Float, {6}), "size 'N' is 6 in dimension 0 of input 'B', but 5 in input 'A'"},
      {2, Layout::dense(Type::Int8, {}), "'k' is compiled into the kernel"},
  };
  for (const auto& [input, layout, message] : faults) {
    Signature bad = good;
    bad.inputs[input] = {layout};
    EXPECT_THAT([&] { check_signature(*def, bad); }, ThrowsMessage<Error>(HasSubstr(message)));
  }
  EXPECT_THAT([&] { check_signature(*def, {}); }, ThrowsMessage<Error>(HasSubstr("3 inputs (A, B, k)")));
}

}  // namespace
}  // namespace tc::lang
