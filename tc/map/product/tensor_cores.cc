#include "tc/map/product/tensor_cores.h"

#include <fmt/core.h>

#include <bit>

#include "tc/group/expressions.h"
#include "tc/group/narrow_factors.h"
#include "tc/map/product/row_reductions.h"

namespace tc::map {
namespace {

/// Sums of 8-bit floats may be short for so many terms.
constexpr std::int64_t kLongestShortSum = 128;

bool is_exact(const Context& context) { return context.settings.exact_math.value_or(false); }

const Operand* operand_for(const Product& product, const Expr& placeholder) {
  const auto found = std::ranges::find(product.operands, placeholder, &Operand::placeholder);
  return found == product.operands.end() ? nullptr : &*found;
}

/// Whether the node combines an operand of each side.
bool joins_sides(const Product& product, const Expr& node) {
  const Operand *const a = operand_for(product, node[0]), *const b = operand_for(product, node[1]);
  return a != nullptr && b != nullptr && a->side != b->side;
}

bool sums_outer_products(const Product& product) {
  return product.pads_with_zeros && std::ranges::all_of(product.stage.reductions, [&](const Definition& sum) {
           return sum.value->type != Type::Bool && joins_sides(product, sum.value);
         });
}

void set_atom(Product& product, const MmaAtom& atom) {
  std::tie(product.operation, product.atom) = std::tuple(TileOperation::Mma, atom);
  for (Operand& operand : product.operands) operand.k_pitch = 1;
}

/// Returns the product with its terms as they are, if those count the bits of an operation on two integers.
std::optional<Product> counting_bits(Product product) {
  std::optional<MmaAtom> atom;
  for (const Definition& sum : product.stage.reductions) {
    Expr count = sum.value;
    while (count->op == Op::Cast && is_exact_in(Type::UInt8, count) && count[0]->type != Type::Bool)
      count = Expr(count[0]);
    if (sum.reducer != ReduceOp::Sum || count->op != Op::Popcount || extent_of(product.k).bound() >= 1 << 25)
      return std::nullopt;
    // A signed integer is made unsigned before it is widened.
    Expr bits = count[0];
    while (bits->op == Op::Cast && is_integer(bits[0]->type) &&
           (size_of(bits->type) == size_of(bits[0]->type) ||
            (is_unsigned(bits[0]->type) && size_of(bits->type) > size_of(bits[0]->type))))
      bits = Expr(bits[0]);
    const MmaAtom own{{bits->type, bits->type, bits->op}};
    if (!own.counts_bits() || !joins_sides(product, bits) || atom.value_or(own) != own) return std::nullopt;
    atom = own;
  }
  if (!atom) return std::nullopt;
  product.pads_with_zeros = true;
  set_atom(product, *atom);
  return product;
}

/// Returns the product without the factors that the terms of each run have in common, which go into `promotions`. Until
/// it has an atom, those are in terms of a partial sum of their own type.
std::optional<Product> with_scales_apart(Product product, std::int64_t run, const Context& context) {
  ExprMap<Expr> values;
  for (const Operand& operand : product.operands) values.emplace(operand.placeholder, operand.value);
  Rewriter as_written(std::move(values));
  for (Definition& sum : product.stage.reductions) {
    const Factors factors = factors_in_runs(as_written(sum.value), product.k, run);
    if (sum.reducer != ReduceOp::Sum || !(is_exact(context) ? factors.are_exact_in(Type::Half) : factors.are_narrow()))
      return std::nullopt;
    sum.value = factors.varying[0] * factors.varying[1];
    // One product of the scales can serve many results.
    Factors scales{.divisions = factors.divisions};
    for (const Expr& factor : factors.common)
      scales.common = {scales.common.empty() ? factor : scales.common[0] * factor};
    product.promotions.push_back(scales.scaled(make_read(product.partial_sum()->id, sum.value->type, {})));
    if (factors.has_common()) product.run = run;
  }
  product.operands.clear();
  return with_operands_found(std::move(product), context.tensors);
}

/// Returns the most terms that the atom may add by itself.
double longest_sum(const Product& product, const MmaAtom& atom) {
  if (is_8_bit_float(atom.left)) return kLongestShortSum;
  double longest = INFINITY;
  for (const Definition& sum : product.stage.reductions) {
    const Type type = sum.value->type;
    if (is_integer(atom.left) ? is_integer(type) && size_of(type) <= 4 : type == Type::Float) continue;
    const Interval terms =
        integers_of(operand_for(product, sum.value[0])->value) * integers_of(operand_for(product, sum.value[1])->value);
    const double largest = real(std::max<std::int64_t>({1, -terms.low, terms.high}));
    longest = std::min(longest, (is_integer(atom.left) ? 0x1p31 - 1 : 0x1p24) / largest);
  }
  return longest;
}

std::optional<Product> with_narrow_atom(Product product, const MmaAtom& atom) {
  const auto type_of = [&](const Operand& operand) { return operand.side == 0 ? atom.left : atom.right; };
  const auto suits = [&](const Operand& operand) { return is_exact_in(type_of(operand), operand.value); };
  if (!std::ranges::all_of(product.operands, suits)) return std::nullopt;
  if (const double longest = longest_sum(product, atom); longest < real(extent_of(product.k).bound())) {
    const auto run =
        static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(std::min(longest, real(kLongestRun)))));
    if (run == 0) return std::nullopt;
    product.run = product.run == 0 ? run : std::min(product.run, run);
  }
  if (product.run % atom.k() != 0) return std::nullopt;
  for (Operand& operand : product.operands) operand.set_value(narrowed(operand.value, type_of(operand)));
  set_atom(product, atom);
  product.promotions.resize(product.run == 0 ? 0 : product.stage.reductions.size());
  for (std::size_t r = 0; r < product.promotions.size(); ++r) {
    const Type type = product.stage.reductions[r].value->type;
    const Expr sum = cast(type, is_integer(type) ? cast(Type::Int32, product.partial_sum()) : product.partial_sum());
    Expr& promotion = product.promotions[r];
    promotion =
        promotion ? Rewriter(ExprMap<Expr>{{make_read(product.partial_sum()->id, type, {}), sum}})(promotion) : sum;
  }
  return product;
}

/// The fastest come first.
std::vector<MmaAtom> narrow_atoms(const Context& context) {
  std::vector<MmaAtom> atoms;
  const auto add_pairs = [&](Type one, Type other) {
    for (const Type left : {one, other}) {
      for (const Type right : {one, other}) atoms.push_back({{left, right}});
    }
  };
  add_pairs(Type::Int8, Type::UInt8);
  if (context.target.has_fp8_mma() && !is_exact(context)) add_pairs(Type::Float8E4M3, Type::Float8E5M2);
  atoms.insert(atoms.end(), {{{Type::BFloat16}}, {{Type::Half}}});
  return atoms;
}

}  // namespace

Expr narrowed(const Expr& value, Type type) {
  if (!is_exact_in(type, value)) return {};
  // A choice stays outermost, so that a guarded read can be copied as it is.
  if (value->op == Op::Select && is_exact_in(type, value[1]) && is_exact_in(type, value[2]))
    return select(value[0], narrowed(value[1], type), narrowed(value[2], type));
  const Expr own = is_integer(type) ? as_integer(value) : cast(Type::Float, value);
  if (own->op == Op::Cast && own[0]->op == Op::Select && own[0]->type != Type::Bool && is_exact_in(type, own[0]))
    return narrowed(own[0], type);
  return own->op == Op::Cast && own[0]->type == type ? own[0] : cast(type, own);
}

std::optional<Product> for_tensor_cores(const Product& product, const Context& context,
                                        const std::function<bool(const Product&)>& usable) {
  const auto is_usable = [&](const std::optional<Product>& form) { return form && (!usable || usable(*form)); };
  const auto narrow_form = [&](const std::optional<Product>& plain) -> std::optional<Product> {
    if (!plain || !sums_outer_products(*plain)) return std::nullopt;
    for (const MmaAtom& atom : narrow_atoms(context)) {
      if (std::optional<Product> form = with_narrow_atom(*plain, atom); is_usable(form)) return form;
    }
    return std::nullopt;
  };
  if (std::optional<Product> form = narrow_form(product)) return form;
  if (with_scales_apart(product, kShortestRun, context)) {
    for (std::int64_t run = kLongestRun; run >= kShortestRun; run /= 2) {
      if (std::optional<Product> form = narrow_form(with_scales_apart(product, run, context))) return form;
    }
  }
  std::optional<Product> form = context.target.has_bit_mma() ? counting_bits(product) : std::nullopt;
  const Type type = product.operands.empty() ? Type::Bool : product.operands[0].value->type;
  const auto has_type = [&](const Operand& operand) { return operand.value->type == type; };
  // Where a loop has only one accumulator tile of doubles in use, the assembler of CUDA 13.0 does not wait for it
  // between two iterations, and terms are lost.
  const bool takes_doubles = context.target.has_double_mma() && product.extent(1).bound() > MmaAtom::kN;
  if (!form && sums_outer_products(product) && std::ranges::all_of(product.operands, has_type) &&
      (type == Type::Double ? takes_doubles : type == Type::Float && context.settings.allow_tf32.value_or(false))) {
    form = product;
    set_atom(*form, {{type}});
  }
  return is_usable(form) ? form : std::nullopt;
}

std::string describe_atom(const Product& product) {
  if (product.operation == TileOperation::Registers) return {};
  const MmaAtom& atom = product.atom;
  std::string text = fmt::format("  tensor cores {} {} and {}{}\n", atom.counts_bits() ? "count bits of" : "multiply",
                                 name_of(atom.left), name_of(atom.right),
                                 product.run > 0 ? fmt::format(", in runs of at most {} terms", product.run) : "");
  const std::int64_t columns = columns_for_runs(product.stage);
  return columns > 1 ? text + fmt::format("  the epilogue reduces runs of {} columns\n", columns) : text;
}

void promote(Emitter& emitter, const Product& product, std::size_t reduction, std::vector<Point> points,
             std::span<const Expr> partial_sums, std::span<const Expr> totals) {
  const Expr& promotion = product.promotions[reduction];
  // Beyond the end of K a partial sum is 0, but a scale may be anything.
  const Expr counts = less(points[0].axes.at(product.k), extent_of(product.k));
  for (std::size_t p = 0; p < points.size(); ++p) {
    points[p].axes.emplace(product.partial_sum(), partial_sums[p]);
    points[p].valid = both(points[p].valid, counts);
  }
  const std::vector<Expr> terms = emitter.evaluate({&promotion, 1}, points)[0];
  kernel::Builder& builder = emitter.builder();
  const bool is_scaled = without_casts(promotion) != product.partial_sum();
  builder.when(is_scaled ? counts : make_bool(true), [&] {
    for (std::size_t p = 0; p < points.size(); ++p) {
      const Expr next = with_term(ReduceOp::Sum, totals[p], terms[p]);
      // The partial sums' registers have to be free for the next run.
      builder.assign(totals[p], next->type == Type::Float ? builder.anchored("total", next) : next);
    }
  });
}

}  // namespace tc::map
