#include <algorithm>
#include <cmath>
#include <limits>

#include "tc/base/arithmetic.h"
#include "tc/program/simplify.h"
#include "test/back_ends/harness.h"

namespace tc::test {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Values edge_values(Type type) {
  if (type == Type::Bool) return {number(type, 0), number(type, 1)};
  Values values;
  if (is_floating(type)) {
    for (const double x : {0.0,   5e-324,  1e-40,   6e-8,   0.1,    0.5,    1.0,    1.00390625, 2.5,   7.0, 128.0,
                           255.5, 65519.0, 65520.0, 0x1p31, 0x1p32, 0x1p63, 0x1p64, 3.4e38,     1e300, kInf}) {
      values.insert(values.end(), {number(type, x), number(type, -x)});
    }
    values.push_back(number(type, kNan));
    return values;
  }
  // The last is a tie for a float only once it has been rounded to a double.
  for (const std::int64_t x : {0L, 1L, 2L, 3L, 7L, 100L, 257L, 46341L, 16777217L, 0x80000000L, 0x4000004000000001L}) {
    values.insert(values.end(), {convert({Type::Int64, x, 0}, type), convert({Type::Int64, -x, 0}, type)});
  }
  values.insert(values.end(), {identity_of(ReduceOp::Min, type), identity_of(ReduceOp::Max, type)});
  return values;
}

Scalar evaluate(const Expr& expr, const ExprMap<Scalar>& variables) {
  Values x;
  for (const Expr& operand : expr->operands) x.push_back(evaluate(operand, variables));
  switch (expr->op) {
    case Op::Constant: return expr->value;
    case Op::Variable: return variables.at(expr);
    case Op::Cast: return convert(x[0], expr->type);
    case Op::Select: return x[0].integer != 0 ? x[1] : x[2];
    case Op::Call: return tc::apply(expr->builtin, x);
    default: return apply(expr->op, x[0], x.back());
  }
}

bool agree(const Expr& expr, const Scalar& got, const Scalar& wanted, double tolerance) {
  if (!is_floating(got.type)) return got.integer == wanted.integer;
  if (std::isnan(wanted.real)) return std::isnan(got.real);
  const bool either_zero = expr->op == Op::Min || expr->op == Op::Max || tolerance > 0;
  if (got.real == wanted.real) return either_zero || std::signbit(got.real) == std::signbit(wanted.real);
  return std::abs(got.real - wanted.real) < tolerance * std::max(std::abs(wanted.real), 0.25);
}

using Expressions = std::function<std::vector<Expr>(const Expr& a, const Expr& b)>;

/// Compares the device with the host's arithmetic, at every pair of `values`.
void expect_agreement_in_blocks(const Device& device, std::int64_t threads, const Values& values,
                                const Expressions& expressions, double tolerance) {
  const std::int64_t count = round_up(std::ssize(values) * std::ssize(values), threads);
  Values left;
  Values right;
  for (std::int64_t i = 0; i < count; ++i) {
    left.push_back(values[i % values.size()]);
    right.push_back(values[i / values.size() % values.size()]);
  }
  TestKernel k({count / threads, 1, 1}, {threads, 1, 1});
  const Expr a = k.get(k.add_array("a", left), k.global_thread());
  const Expr b = k.get(k.add_array("b", right), k.global_thread());
  std::vector<Expr> results = expressions(a, b);
  // One output for each type, with a row for each expression.
  std::map<Type, std::vector<Expr>> by_type;
  for (Expr& result : results) {
    if (result->type == Type::Index) result = make_cast(Type::Int64, result);
    by_type[result->type].push_back(result);
  }
  std::map<Type, int> outputs;
  for (const auto& [type, rows] : by_type) {
    outputs[type] = k.add_output("out", type, std::ssize(rows) * count);
    for (std::int64_t row = 0; row < std::ssize(rows); ++row)
      k.put(outputs[type], k.global_thread() + row * count, rows[row]);
  }
  if (!k.run_on(device)) return;
  for (const auto& [type, rows] : by_type) {
    for (std::int64_t at = 0; at < std::ssize(rows) * count; ++at) {
      const Expr& expr = rows[at / count];
      const Scalar wanted = evaluate(expr, {{a, left[at % count]}, {b, right[at % count]}});
      const Scalar& got = k.array(outputs[type])[at];
      if (agree(expr, got, wanted, tolerance)) continue;
      ADD_FAILURE() << to_string(expr) << " of " << name_of(a->type) << " a = " << to_string(left[at % count])
                    << ", b = " << to_string(right[at % count]) << " is " << to_string(got) << ", not "
                    << to_string(wanted);
      at = round_up(at + 1, count) - 1;
    }
  }
}

/// A CPU has scalar code and vector code.
void expect_agreement(const Device& device, const Values& values, const Expressions& expressions,
                      double tolerance = 0) {
  const Target& target = device.target();
  if (!target.is_gpu()) expect_agreement_in_blocks(device, 1, values, expressions, tolerance);
  expect_agreement_in_blocks(device, target.is_gpu() ? kWarpSize : target.max_threads_per_block, values, expressions,
                             tolerance);
}

void add_operations(std::vector<Expr>& list, const Expr& a, const Expr& b) {
  const Type type = a->type;
  if (is_narrow_float(type)) return;
  const bool logical = type == Type::Bool, has_bits = is_integer(type) && type != Type::Index;
  list.push_back(make_operation(logical ? Op::Not : Op::Negate, {a}));
  if (has_bits) list.push_back(make_operation(Op::BitNot, {a}));
  if (type == Type::UInt32 || type == Type::UInt64) list.push_back(make_operation(Op::Popcount, {a}));
  for (int i = static_cast<int>(logical ? Op::Min : Op::Add); i <= static_cast<int>(logical ? Op::Or : Op::NotEqual);
       ++i) {
    const auto op = static_cast<Op>(i);
    if (!is_on_bits(op) || (has_bits && (!is_shift(op) || size_of(type) >= 4)))
      list.push_back(make_operation(op, {a, b}));
  }
}

TEST_P(BackEnd, OperatorsAndCastsAgreeWithTheHostAtEdgeValuesOfEveryType) {
  for (const Type type : tensor_types()) {
    expect_agreement(*device_, edge_values(type), [](const Expr& a, const Expr& b) {
      std::vector<Expr> list{make_operation(Op::Select, {make_cast(Type::Bool, a), a, b}), make_cast(Type::Index, a)};
      add_operations(list, a, b);
      for (const Type other : tensor_types()) {
        list.push_back(make_cast(other, a));
        // A compiler may take these for no conversion at all.
        for (const Type between : {Type::Float, Type::Double}) {
          if (!is_integer(other)) break;
          const Expr sign = make_operation(Op::Select, {make_cast(Type::Bool, a), make_constant(number(between, -1)),
                                                        make_constant(number(between, 0))});
          list.insert(list.end(), {make_cast(other, make_cast(between, a)), make_cast(other, sign)});
        }
      }
      for (const double divisor : {0, 1, -1, 3, 8, -8}) {
        if (!is_integer(a->type)) break;
        for (const Op op : {Op::Divide, Op::Modulo})
          list.push_back(make_operation(op, {a, make_constant(number(a->type, divisor))}));
      }
      return list;
    });
  }
}

TEST_P(BackEnd, IndicesAreExactAtEveryWidthAndWrapOnlyIfUnbounded) {
  expect_agreement(*device_, edge_values(Type::Int64), [](const Expr& a, const Expr& b) {
    const auto forms = [](const Expr& x) {
      std::vector<Expr> list{make_cast(Type::Index, x), make_index(6), make_index(std::int64_t{1} << 33)};
      for (const Type type : {Type::Int16, Type::UInt16, Type::UInt32})
        list.push_back(make_cast(Type::Index, make_cast(type, x)));
      return list;
    };
    std::vector<Expr> list;
    for (const Expr& x : forms(a)) {
      for (const Expr& y : forms(b)) {
        add_operations(list, x, y);
        const Expr choice = make_operation(Op::Select, {make_operation(Op::Less, {a, b}), x, y});
        list.push_back(make_operation(Op::Multiply, {choice, make_index(1 << 20)}));
      }
    }
    return list;
  });
}

TEST_P(BackEnd, ConstantsKeepTheirExactValues) {
  expect_agreement(*device_, {number(Type::Int32, 0)}, [](const Expr& /*a*/, const Expr& /*b*/) {
    std::vector<Expr> list;
    for (const Type type : tensor_types()) {
      for (const Scalar& value : edge_values(type)) list.push_back(make_constant(value));
    }
    return list;
  });
}

TEST_P(BackEnd, NarrowIntegersWrapBeforeTheyAreUsedAgain) {
  for (const Type type : {Type::Int8, Type::UInt8, Type::Int16, Type::UInt16}) {
    expect_agreement(*device_, edge_values(type), [](const Expr& a, const Expr& b) {
      const auto negated = [](const Expr& x) { return make_operation(Op::Negate, {x}); };
      const Expr zero = make_constant(number(a->type, 0)), minus_one = make_constant(number(a->type, -1));
      std::vector<Expr> list;
      for (const Expr& wraps :
           {negated(a), make_operation(Op::Subtract, {zero, a}), make_operation(Op::Add, {a, b}),
            make_operation(Op::Multiply, {a, minus_one}), make_operation(Op::Divide, {a, minus_one}),
            make_cast(Type::Int16, negated(make_cast(Type::Int32, a))),
            make_cast(Type::Int16, negated(make_cast(Type::UInt16, b)))}) {
        for (const Type wide : {Type::Int32, Type::Int64, Type::Float}) list.push_back(make_cast(wide, wraps));
        for (const Op op : {Op::Less, Op::Max}) list.push_back(make_operation(op, {wraps, make_cast(wraps->type, b)}));
      }
      return list;
    });
  }
}

TEST_P(BackEnd, NestedOperatorsKeepTheirGrouping) {
  for (const Type type : {Type::Int32, Type::UInt8, Type::Float}) {
    expect_agreement(
        *device_, generate(type, 6, [](std::int64_t i) { return 37.3 * i - 70; }), [](const Expr& a, const Expr& b) {
          // A constant of its own keeps each inner operation from being shared, and so from getting a name.
          std::vector<Expr> list;
          const auto inner = [&](Op op) {
            const Expr distinct = make_operation(Op::Add, {a, make_constant(number(a->type, list.size()))});
            return op == Op::Negate ? make_operation(op, {distinct})
                                    : make_operation(op, {distinct, make_constant(number(a->type, 4))});
          };
          for (const Op outer : {Op::Subtract, Op::Multiply, Op::Divide, Op::Modulo, Op::Less, Op::Equal}) {
            for (const Op op : {Op::Negate, Op::Subtract, Op::Multiply, Op::Divide, Op::Modulo}) {
              list.push_back(make_operation(outer, {b, inner(op)}));
              list.push_back(make_operation(outer, {inner(op), b}));
            }
          }
          list.push_back(make_operation(Op::Negate, {inner(Op::Negate)}));
          return list;
        });
  }
}

TEST_P(BackEnd, BuiltinsAgreeWithTheHost) {
  const std::vector<double> points{0.0, -0.0, 0.01, 0.3, -0.5, 0.75, 1, -1, 1.9, 2, -3.25, 5.5, kInf, -kInf, kNan};
  for (const Type type : {Type::Float, Type::Double}) {
    const auto builtins = [](const Expr& a, const Expr& b) {
      std::vector<Expr> list;
      for (int i = 0; i < static_cast<int>(Builtin::FastExp2); ++i) {
        std::vector<Expr> operands{a, b, a, b};
        operands.resize(operand_count(static_cast<Builtin>(i)));
        list.push_back(make_call(static_cast<Builtin>(i), operands));
      }
      return list;
    };
    expect_agreement(*device_, generate(type, std::ssize(points), [&](std::int64_t i) { return points[i]; }), builtins,
                     type == Type::Float ? 4e-6 : 1e-14);
  }
  const auto fast = [](const Expr& a, const Expr& /*b*/) {
    return std::vector{make_call(Builtin::FastExp2, {a}), make_call(Builtin::FastReciprocal, {a}),
                       make_call(Builtin::FastTanh, {a})};
  };
  expect_agreement(*device_, generate(Type::Float, std::ssize(points), [&](std::int64_t i) { return points[i]; }), fast,
                   1.0 / 2000);
}

}  // namespace
}  // namespace tc::test
