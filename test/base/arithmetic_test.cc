#include "tc/base/arithmetic.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace tc {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr std::int64_t kLowest = std::numeric_limits<std::int64_t>::min();

Scalar number(Type type, double value) { return convert({Type::Double, 0, value}, type); }

double call(std::string_view name, const std::vector<double>& operands) {
  std::vector<Scalar> values;
  for (const double operand : operands) values.push_back(number(Type::Double, operand));
  return tc::apply(*builtin_named(name), values).real;
}

TEST(Arithmetic, OperatorsFollowTheLanguage) {
  const std::vector<std::tuple<Type, double, Op, double, std::string>> cases{
      {Type::Int32, -7, Op::Divide, 2, "-4"},
      {Type::Int32, -7, Op::Modulo, 2, "1"},
      {Type::Int32, 7, Op::Modulo, -2, "-1"},
      {Type::Int32, 7, Op::Divide, 0, "0"},
      {Type::UInt8, 7, Op::Modulo, 0, "0"},
      {Type::Int32, -0x1p31, Op::Divide, -1, "-2147483648"},
      {Type::Int64, -0x1p63, Op::Divide, -1, "-9223372036854775808"},
      {Type::Int64, -0x1p63, Op::Modulo, -1, "0"},
      {Type::Int8, 100, Op::Add, 100, "-56"},
      {Type::UInt16, 65535, Op::Multiply, 65535, "1"},
      {Type::UInt64, 0, Op::Subtract, 1, "18446744073709551615"},
      {Type::UInt64, 1, Op::Less, 0x1p63, "1"},
      {Type::Float, -7.5, Op::Modulo, 2, "0.5"},
      {Type::Float, 4, Op::Modulo, -2, "-0.0"},
      {Type::Float, 0x1p24, Op::Add, 1, "16777216.0"},
      {Type::Double, 1, Op::Min, kNan, "nan"},
      {Type::Double, kNan, Op::Max, 1, "nan"},
      {Type::Double, kNan, Op::NotEqual, kNan, "1"},
  };
  for (const auto& [type, a, op, b, result] : cases) {
    EXPECT_EQ(to_string(apply(op, number(type, a), number(type, b))), result) << a << ' ' << symbol_of(op) << ' ' << b;
  }
}

TEST(Arithmetic, CastsOfFloatsSaturateAndCastsOfIntegersWrap) {
  EXPECT_EQ(number(Type::Int8, -2.9).integer, -2);
  EXPECT_EQ(number(Type::Int8, 300).integer, 127);
  EXPECT_EQ(number(Type::UInt32, -1).integer, 0);
  EXPECT_EQ(number(Type::Int64, kNan).integer, 0);
  EXPECT_EQ(number(Type::Int64, -kInf).integer, kLowest);
  EXPECT_EQ(number(Type::Bool, kNan).integer, 1);
  EXPECT_EQ(convert({Type::Int32, 300, 0}, Type::Int8).integer, 44);
  EXPECT_EQ(convert({Type::Int32, 256, 0}, Type::Bool).integer, 1);
  EXPECT_EQ(convert({Type::UInt64, kLowest, 0}, Type::Float).real, 0x1p63);
  EXPECT_EQ(convert({Type::Int64, 0x4000004000000001, 0}, Type::Float).real, 0x1.000002p62);
}

TEST(Arithmetic, SixteenBitFloatsRoundToNearestWithTiesToEven) {
  for (const auto& [type, one, smallest] :
       {std::tuple{Type::Half, 0x3c00, 0x1p-24}, {Type::BFloat16, 0x3f80, 0x1p-133}}) {
    const auto value_of = [type = type](std::uint16_t bits) { return load_scalar(type, &bits).real; };
    ASSERT_EQ(value_of(one), 1);
    ASSERT_EQ(value_of(0x8001), -smallest);
    std::uint16_t bits = 0;
    for (; std::isfinite(value_of(bits)); ++bits) {
      const double low = value_of(bits);
      const double high = value_of(bits + 1);
      const auto middle = static_cast<float>(low + (std::isinf(high) ? low - value_of(bits - 1) : high - low) / 2);
      ASSERT_EQ(number(type, low).real, low);
      ASSERT_EQ(number(type, std::nextafter(middle, 0.0F)).real, low);
      ASSERT_EQ(number(type, -middle).real, bits % 2 == 0 ? -low : -high);
      ASSERT_EQ(number(type, std::nextafter(middle, INFINITY)).real, high);
    }
    EXPECT_TRUE(std::isnan(value_of(bits + 1)));
    EXPECT_TRUE(std::isnan(number(type, kNan).real));
  }
}

TEST(Arithmetic, ReductionsStartFromTheirIdentities) {
  EXPECT_EQ(to_string(identity_of(ReduceOp::Min, Type::UInt64)), "18446744073709551615");
  EXPECT_EQ(to_string(identity_of(ReduceOp::Max, Type::Int16)), "-32768");
  EXPECT_EQ(to_string(identity_of(ReduceOp::Max, Type::Half)), "-inf");
  EXPECT_EQ(to_string(identity_of(ReduceOp::Max, Type::Bool)), "0");
  EXPECT_EQ(to_string(identity_of(ReduceOp::Min, Type::Bool)), "1");
  EXPECT_EQ(to_string(identity_of(ReduceOp::Product, Type::Float)), "1.0");
}

TEST(Arithmetic, TextIsTheShortestForTheType) {
  for (const Type type : {Type::Half, Type::BFloat16, Type::Float, Type::Double})
    EXPECT_EQ(to_string(number(type, 0.1)), "0.1");
}

using Case = std::tuple<std::string_view, std::vector<double>, double>;

TEST(SpecialFunctions, AreGoodToFourUnitsInTheLastPlace) {
  // Computed with 40 digits.
  const std::vector<Case> cases{
      {"sinpi", {1e15 + 0.25}, 0.7071067811865476},
      {"sinpi", {0.1}, 0.30901699437494745},
      {"cospi", {0.4999999}, 3.14159265368008e-07},
      {"cospi", {-7.3}, -0.5877852522924736},
      {"erfcx", {-26.0}, 7.657724931490568e+293},
      {"erfcx", {19.9}, 0.028315573983185766},
      {"erfcx", {20.1}, 0.028034523526966875},
      {"erfinv", {1e-10}, 8.862269254527581e-11},
      {"erfinv", {-0.5}, -0.4769362762044699},
      {"erfinv", {0.51}, 0.4881220505159588},
      {"erfinv", {0.9999999999999999}, 5.8635847487551676},
      {"erfcinv", {5e-324}, 27.21329321081295},
      {"erfcinv", {1e-100}, 15.065574702592645},
      {"erfcinv", {1.9}, -1.1630871536766738},
      {"normcdf", {-37.0}, 5.725571222524577e-300},
      {"normcdf", {0.3}, 0.6179114221889527},
      {"normcdfinv", {1e-300}, -37.0470962993612},
      {"normcdfinv", {0.975}, 1.9599639845400538},
      {"cyl_bessel_i0", {24.9}, 5235629675.804422},
      {"cyl_bessel_i0", {25.0}, 5774560606.4663105},
      {"cyl_bessel_i0", {713.0}, 6.705128263670996e+307},
      {"cyl_bessel_i1", {-0.5}, -0.2578943053908963},
      {"cyl_bessel_i1", {25.0}, 5657865129.878701},
      {"rcbrt", {5e-324}, 5.871356456934583e+107},
      {"rhypot", {3e-300, 4e-300}, 2e299},
      {"norm3d", {2e300, 3e300, 6e300}, 7e300},
      {"rnorm4d", {1, 1, 1, 1}, 0.5},
  };
  for (const auto& [name, operands, result] : cases)
    EXPECT_DOUBLE_EQ(call(name, operands), result) << name << ' ' << operands[0];
}

TEST(SpecialFunctions, HaveTheRightSpecialValues) {
  const std::vector<Case> cases{
      {"sinpi", {-1}, -0.0},     {"sinpi", {1e300}, 0.0},         {"sinpi", {kInf}, kNan},
      {"cospi", {1.5}, 0.0},     {"erfcx", {kInf}, 0.0},          {"erfcx", {-kInf}, kInf},
      {"erfinv", {-0.0}, -0.0},  {"erfinv", {-1}, -kInf},         {"erfinv", {1.5}, kNan},
      {"erfcinv", {0}, kInf},    {"erfcinv", {2}, -kInf},         {"erfcinv", {-1}, kNan},
      {"normcdf", {-kInf}, 0.0}, {"normcdf", {kNan}, kNan},       {"normcdfinv", {0.5}, 0.0},
      {"normcdfinv", {1}, kInf}, {"cyl_bessel_i0", {kNan}, kNan}, {"cyl_bessel_i1", {-kInf}, -kInf},
      {"rcbrt", {-0.0}, -kInf},  {"rhypot", {kNan, kInf}, 0.0},   {"norm3d", {1, kNan, -kInf}, kInf},
      {"fmax", {kNan, 1}, 1},
  };
  for (const auto& [name, operands, result] : cases) {
    EXPECT_EQ(to_string(number(Type::Double, call(name, operands))), to_string(number(Type::Double, result)))
        << name << ' ' << operands[0];
  }
}

}  // namespace
}  // namespace tc
