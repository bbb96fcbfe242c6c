#include "tc/base/native_arithmetic.h"

#include "tc/base/error.h"
#include "tc/base/special_functions.h"

namespace tc::native {
namespace {

template <class T, class... Rest>
T by_width(float (*narrow)(float, Rest...), double (*wide)(double, Rest...), T x, Rest... rest) {
  if constexpr (std::same_as<T, float>) {
    return narrow(x, rest...);
  } else {
    return wide(x, rest...);
  }
}

template <class T>
T call_on(Builtin builtin, T a, T b, T c, T d) {
  int sign = 0;
  switch (builtin) {
    case Builtin::Acos: return std::acos(a);
    case Builtin::Acosh: return std::acosh(a);
    case Builtin::Asin: return std::asin(a);
    case Builtin::Asinh: return std::asinh(a);
    case Builtin::Atan: return std::atan(a);
    case Builtin::Atanh: return std::atanh(a);
    case Builtin::Cbrt: return std::cbrt(a);
    case Builtin::Ceil: return std::ceil(a);
    case Builtin::Cos: return std::cos(a);
    case Builtin::Cosh: return std::cosh(a);
    case Builtin::Erf: return std::erf(a);
    case Builtin::Erfc: return std::erfc(a);
    case Builtin::Exp: return std::exp(a);
    case Builtin::Exp2: return std::exp2(a);
    case Builtin::Expm1: return std::expm1(a);
    case Builtin::Fabs: return std::fabs(a);
    case Builtin::Floor: return std::floor(a);
    case Builtin::Log: return std::log(a);
    case Builtin::Log10: return std::log10(a);
    case Builtin::Log1p: return std::log1p(a);
    case Builtin::Log2: return std::log2(a);
    case Builtin::Logb: return std::logb(a);
    case Builtin::Rint: return std::nearbyint(a);
    case Builtin::Round: return std::round(a);
    case Builtin::Sin: return std::sin(a);
    case Builtin::Sinh: return std::sinh(a);
    case Builtin::Sqrt: return std::sqrt(a);
    case Builtin::Tan: return std::tan(a);
    case Builtin::Tanh: return std::tanh(a);
    case Builtin::Tgamma: return std::tgamma(a);
    case Builtin::Trunc: return std::trunc(a);
    case Builtin::Atan2: return std::atan2(a, b);
    case Builtin::Copysign: return std::copysign(a, b);
    case Builtin::Fdim: return std::fdim(a, b);
    case Builtin::Fmod: return std::fmod(a, b);
    case Builtin::Hypot: return std::hypot(a, b);
    case Builtin::Nextafter: return std::nextafter(a, b);
    case Builtin::Pow: return std::pow(a, b);
    case Builtin::Remainder: return std::remainder(a, b);
    case Builtin::Fma: return std::fma(a, b, c);
    case Builtin::Fmax: return a > b || std::isnan(b) ? a : b;
    case Builtin::Fmin: return a < b || std::isnan(b) ? a : b;
    case Builtin::Exp10: return by_width(::exp10f, ::exp10, a);
    case Builtin::J0: return by_width(::j0f, ::j0, a);
    case Builtin::J1: return by_width(::j1f, ::j1, a);
    case Builtin::Y0: return by_width(::y0f, ::y0, a);
    case Builtin::Y1: return by_width(::y1f, ::y1, a);
    case Builtin::Lgamma: return by_width(::lgammaf_r, ::lgamma_r, a, &sign);
    case Builtin::Cospi: return static_cast<T>(tc_cospi(a));
    case Builtin::CylBesselI0: return static_cast<T>(tc_cyl_bessel_i0(a));
    case Builtin::CylBesselI1: return static_cast<T>(tc_cyl_bessel_i1(a));
    case Builtin::Erfcinv: return static_cast<T>(tc_erfcinv(a));
    case Builtin::Erfcx: return static_cast<T>(tc_erfcx(a));
    case Builtin::Erfinv: return static_cast<T>(tc_erfinv(a));
    case Builtin::Normcdf: return static_cast<T>(tc_normcdf(a));
    case Builtin::Normcdfinv: return static_cast<T>(tc_normcdfinv(a));
    case Builtin::Rcbrt: return static_cast<T>(tc_rcbrt(a));
    case Builtin::Sinpi: return static_cast<T>(tc_sinpi(a));
    case Builtin::Rhypot: return static_cast<T>(tc_rhypot(a, b));
    case Builtin::Norm3d: return static_cast<T>(tc_norm3d(a, b, c));
    case Builtin::Rnorm3d: return static_cast<T>(tc_rnorm3d(a, b, c));
    case Builtin::Norm4d: return static_cast<T>(tc_norm4d(a, b, c, d));
    case Builtin::Rnorm4d: return static_cast<T>(tc_rnorm4d(a, b, c, d));
    case Builtin::Rsqrt: return 1 / std::sqrt(a);
    case Builtin::Fdivide: return a / b;
    case Builtin::FastExp2: return std::exp2(a);
    case Builtin::FastReciprocal: return 1 / a;
    case Builtin::FastTanh: return std::tanh(a);
    case Builtin::Sigmoid:
    case Builtin::Softplus:
    case Builtin::Random: break;
  }
  internal_error("a builtin that should have been written out");
}

}  // namespace

float call(Builtin builtin, float a, float b, float c, float d) { return call_on(builtin, a, b, c, d); }

double call(Builtin builtin, double a, double b, double c, double d) { return call_on(builtin, a, b, c, d); }

}  // namespace tc::native
