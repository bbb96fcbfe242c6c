#include "tc/gradient/chain_rule.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "tc/lang/parser.h"
#include "tc/lang/syntax.h"

namespace tc::gradient {
namespace {

// Each rule is the gradient of the operand `x`, in the language itself: `g` is the gradient of the result `y`, and the
// operands are `a` to `d`. A rule has `g` once, so that a chain of them grows only linearly. An empty rule is 0.
using Rules = std::vector<std::string>;

/// The language has no digamma function. This reflects, shifts by 8, and sums the asymptotic series, to 2e-14.
constexpr std::string_view kDigamma = R"( where r = x < 0 ? 1 - x : x, z = r + 8, w = 1 / (z * z),
    digamma = log(z) - 0.5 / z - w * (1.0 / 12 - w * (1.0 / 120 - w * (1.0 / 252 - w * (1.0 / 240 - w * (1.0 / 132
      - w * 691 / 32760))))) - 1 / r - 1 / (r + 1) - 1 / (r + 2) - 1 / (r + 3) - 1 / (r + 4) - 1 / (r + 5) - 1 / (r + 6)
      - 1 / (r + 7) - (x < 0 ? pi * cospi(x) / sinpi(x) : 0))";

Rules rules_of(Builtin builtin) {
  switch (builtin) {
    case Builtin::Acos: return {"-g * rsqrt(1 - x * x)"};
    case Builtin::Acosh: return {"g * rsqrt(x * x - 1)"};
    case Builtin::Asin: return {"g * rsqrt(1 - x * x)"};
    case Builtin::Asinh: return {"g * rhypot(x, 1)"};
    case Builtin::Atan: return {"g / (1 + x * x)"};
    case Builtin::Atanh: return {"g / (1 - x * x)"};
    case Builtin::Cbrt: return {"g / (3 * y * y)"};
    case Builtin::Cos: return {"-g * sin(x)"};
    case Builtin::Cosh: return {"g * sinh(x)"};
    case Builtin::Cospi: return {"-g * pi * sinpi(x)"};
    case Builtin::CylBesselI0: return {"g * cyl_bessel_i1(x)"};
    case Builtin::CylBesselI1: return {"g * (x == 0 ? 0.5 : cyl_bessel_i0(x) - y / x)"};
    case Builtin::Erf: return {"g * 1.1283791670955126 * exp(-x * x)"};
    case Builtin::Erfc: return {"-g * 1.1283791670955126 * exp(-x * x)"};
    case Builtin::Erfcinv: return {"-g * 0.886226925452758 * exp(y * y)"};
    case Builtin::Erfcx: return {"g * (2 * x * y - 1.1283791670955126)"};
    case Builtin::Erfinv: return {"g * 0.886226925452758 * exp(y * y)"};
    case Builtin::Exp: return {"g * y"};
    case Builtin::Exp10: return {"g * 2.302585092994046 * y"};
    case Builtin::Exp2: return {"g * 0.6931471805599453 * y"};
    case Builtin::Expm1: return {"g * exp(x)"};
    case Builtin::Fabs: return {"g * ((x > 0) - (x < 0))"};
    case Builtin::J0: return {"-g * j1(x)"};
    case Builtin::J1: return {"g * (x == 0 ? 0.5 : j0(x) - y / x)"};
    case Builtin::Lgamma: return {"g * digamma" + std::string(kDigamma)};
    case Builtin::Log: return {"g / x"};
    case Builtin::Log10: return {"g * 0.4342944819032518 / x"};
    case Builtin::Log1p: return {"g / (1 + x)"};
    case Builtin::Log2: return {"g * 1.4426950408889634 / x"};
    case Builtin::Normcdf: return {"g * 0.3989422804014327 * exp(-0.5 * x * x)"};
    case Builtin::Normcdfinv: return {"g * 2.5066282746310002 * exp(0.5 * y * y)"};
    case Builtin::Rcbrt: return {"-g * y / (3 * x)"};
    case Builtin::Rsqrt: return {"-g * (0.5 * y * y * y)"};
    case Builtin::Sin: return {"g * cos(x)"};
    case Builtin::Sinh: return {"g * cosh(x)"};
    case Builtin::Sinpi: return {"g * pi * cospi(x)"};
    case Builtin::Sqrt: return {"g / (2 * y)"};
    case Builtin::Tan: return {"g * (1 + y * y)"};
    case Builtin::Tanh: return {"g * (1 - y * y)"};
    case Builtin::Tgamma: return {"g * y * digamma" + std::string(kDigamma)};
    case Builtin::Y0: return {"-g * y1(x)"};
    case Builtin::Y1: return {"g * (y0(x) - y / x)"};
    case Builtin::Atan2: return {"g * (b / h) / h where h = hypot(a, b)", "-g * (a / h) / h where h = hypot(a, b)"};
    case Builtin::Copysign: return {"g * (a == 0 ? 0 : y == a ? 1 : -1)", ""};
    case Builtin::Fdim: return {"g * (a > b)", "-g * (a > b)"};
    case Builtin::Fdivide: return {"g / b", "-g * y / b"};
    case Builtin::Fmax:
    case Builtin::Fmin: return Rules(2, "g * (a == b ? 0.5 : x == y ? 1 : 0)");
    case Builtin::Fmod:
    case Builtin::Remainder: return {"g", "-g * round((a - y) / b)"};
    case Builtin::Nextafter: return {"g", ""};
    case Builtin::Pow: return {"g * (b == 0 ? 0 : b * pow(a, b - 1))", "g * (a == 0 ? 0 : y * log(a))"};
    case Builtin::Fma: return {"g * b", "g * a", "g"};
    case Builtin::Hypot:
    case Builtin::Norm3d:
    case Builtin::Norm4d: return Rules(4, "g * (y == 0 ? 0 : x / y)");
    case Builtin::Rhypot:
    case Builtin::Rnorm3d:
    case Builtin::Rnorm4d: return Rules(4, "-g * (x * y * y * y)");
    case Builtin::Ceil:
    case Builtin::Floor:
    case Builtin::Logb:
    case Builtin::Round:
    case Builtin::Trunc: return {""};
    case Builtin::FastExp2:
    case Builtin::FastReciprocal:
    case Builtin::FastTanh: break;
  }
  internal_error("a builtin that the language lacks");
}

Rules rules_of(Op op) {
  switch (op) {
    case Op::Negate: return {"-g"};
    case Op::Add: return {"g", "g"};
    case Op::Subtract: return {"g", "-g"};
    case Op::Multiply: return {"g * b", "g * a"};
    case Op::Divide: return rules_of(Builtin::Fdivide);
    case Op::Modulo: return rules_of(Builtin::Fmod);
    case Op::Min: return {"g * (a > b ? 0 : a == b ? 0.5 : 1)", "g * (a < b ? 0 : a == b ? 0.5 : 1)"};
    case Op::Max: return {"g * (a < b ? 0 : a == b ? 0.5 : 1)", "g * (a > b ? 0 : a == b ? 0.5 : 1)"};
    case Op::Select: return {"", "g", "g"};
    default: internal_error("an operator without a floating result");
  }
}

using Bindings = std::map<std::string, Formula, std::less<>>;

/// What literals decide is decided here, so that `pow(x, 2)` gives `2 * x`.
Formula tidied(const lang::Term& term, const Formulas& x) {
  if (term.form == lang::Term::Form::Apply) {
    const Builtin builtin = builtin_named(term.token.text).value();
    return builtin == Builtin::Pow && number_in(x[1]) == 1 ? x[0] : call(builtin, x);
  }
  if (term.op == Op::Select && x[0]->op == Op::Equal && number_in(x[0][0]) && number_in(x[0][1])) {
    return x[number_in(x[0][0]) == number_in(x[0][1]) ? 1 : 2];
  }
  if (term.op == Op::Subtract && number_in(x[0]) && number_in(x[1])) {
    return real(number_in(x[0]).value() - number_in(x[1]).value());
  }
  if (term.op == Op::Negate) return -x[0];
  return term.op == Op::Multiply ? x[0] * x[1] : operation(term.op, x, term.mirrored);
}

Formula instantiate(const lang::Term& term, const Bindings& bindings) {
  if (term.form == lang::Term::Form::Integer) return integer(term.integer);
  if (term.form == lang::Term::Form::Real) return real(term.real);
  if (term.form == lang::Term::Form::Name) return bindings.find(term.token.text)->second;
  Formulas operands;
  for (const lang::Term* operand : term.operands) operands.push_back(instantiate(*operand, bindings));
  return tidied(term, operands);
}

Formula instantiate(const std::string& rule, Bindings bindings) {
  const auto module = lang::parse(fmt::format("def rule() -> (R) {{ R = {} }}", rule), "<rule>");
  const lang::Sentence& sentence = module->defs[0].sentences[0];
  for (const lang::Clause& clause : sentence.clauses) {
    bindings.emplace(clause.name.text, instantiate(*clause.terms[0], bindings));
  }
  return instantiate(*sentence.value, bindings);
}

/// One way in which a node is reached from the root, and the gradients that arrive by it.
struct Route {
  Formula guard;
  bool in_divisor = false;
  Formulas gradients;
};

class Puller {
 public:
  Puller(const Formula& root, const std::vector<bool>& varied, Formula result)
      : root_(root), result_(std::move(result)), nodes_(nodes_of({root})) {
    for (const Formula& node : nodes_) {
      const auto varies = [&](const Formula& operand) { return varied_.contains(operand); };
      const bool reached =
          node->kind == Kind::Read ? varied[node->tensor()] : std::ranges::any_of(node->operands, varies);
      if (reached && is_floating(node->type())) varied_.insert(node);
    }
  }

  std::vector<Share> run(const Formula& seed) {
    if (varied_.contains(root_)) send(root_, {}, false, seed);
    for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
      if ((*node)->kind == Kind::Read) continue;
      for (const Route& route : routes_[*node]) pass_on(*node, route);
    }
    std::vector<Share> shares;
    for (const Formula& node : nodes_) {
      if (node->kind != Kind::Read) continue;
      for (const Route& route : routes_[node]) {
        const Formula value = sum_of(route.gradients);
        const bool are_products = value->op == Op::Multiply && root_->op == Op::Multiply;
        shares.push_back({node, route.guard, value, are_products && std::ranges::count(root_->operands, value[1]) > 0});
      }
    }
    return shares;
  }

 private:
  void send(const Formula& node, const Formula& guard, bool in_divisor, const Formula& gradient) {
    in_divisor = in_divisor && node->kind != Kind::Read;
    std::vector<Route>& routes = routes_[node];
    auto route =
        std::ranges::find_if(routes, [&](const Route& r) { return r.guard == guard && r.in_divisor == in_divisor; });
    if (route == routes.end()) route = routes.insert(route, {guard, in_divisor});
    route->gradients.push_back(gradient);
  }

  void pass_on(const Formula& node, const Route& route) {
    const Rules rules = node->kind == Kind::Cast      ? Rules{"g"}
                        : node->kind == Kind::Builtin ? rules_of(node->builtin)
                                                      : rules_of(node->op);
    Bindings bindings{{"g", sum_of(route.gradients)}, {"y", value_of(node, route)}, {"pi", real(std::numbers::pi)}};
    Formulas operands = node->operands;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      // A rule computes with an operand by itself, where nothing would convert it.
      const Type type = arithmetic_type(node->type());
      const bool narrower = arithmetic_type(operands[i]->type()) != type && !operands[i]->typing.literal;
      if (node->kind == Kind::Builtin && narrower) operands[i] = cast(type, operands[i]);
      bindings.emplace(std::string(1, static_cast<char>('a' + i)), operands[i]);
    }
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (rules[i].empty() || !varied_.contains(node[i])) continue;
      bindings["x"] = operands[i];
      const Formula condition = !node->guards(i) ? Formula() : i == 1 ? node[0] : operation(Op::Not, {node[0]});
      const bool divides = i == 1 && (node->op == Op::Divide || is(node, Builtin::Fdivide));
      send(node[i], both(route.guard, condition), route.in_divisor || divides, instantiate(rules[i], bindings));
    }
  }

  static bool is(const Formula& node, Builtin builtin) {
    return node->kind == Kind::Builtin && node->builtin == builtin;
  }

  /// What a rule's `y` stands for.
  Formula value_of(const Formula& node, const Route& route) const {
    // These rules compare the value with an operand, and an operand that is written again may be rounded another way.
    const bool is_compared = is(node, Builtin::Fmax) || is(node, Builtin::Fmin) || is(node, Builtin::Copysign);
    if (node == root_ && result_ && !is_compared) return result_;
    // Where the power in `1 / (1 + exp(x))` overflows, the gradient that reaches it is 0, and has to stay 0.
    if (!route.in_divisor || !(is(node, Builtin::Exp) || is(node, Builtin::Exp2) || is(node, Builtin::Exp10)))
      return node;
    return call(Builtin::Fmin, {node, real(node->type() == Type::Double ? 1.7e308 : 3.4e38)});
  }

  Formula root_, result_;
  Formulas nodes_;
  std::set<Formula> varied_;
  std::map<Formula, std::vector<Route>> routes_;
};

}  // namespace

std::vector<Share> pull_back(const Formula& formula, const Formula& seed, const std::vector<bool>& varied,
                             const Formula& result) {
  return Puller(formula, varied, result).run(seed);
}

}  // namespace tc::gradient
