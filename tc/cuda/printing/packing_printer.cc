#include "tc/cuda/printing/packing_printer.h"

#include <fmt/format.h>

#include <bit>

#include "tc/base/arithmetic.h"
#include "tc/program/simplify.h"

namespace tc::cuda {
namespace {

constexpr int kDeepest = 4;

/// From this number to twice as much, a 16-bit float's last place is 1.
std::int64_t first_without_fraction(Type type) { return type == Type::Half ? 1024 : 128; }

Interval exact_integers(Type type) { return {-2 * first_without_fraction(type), 2 * first_without_fraction(type)}; }

std::uint32_t bits_of(const Scalar& value, Type type) {
  std::array<char, 2> bytes{};
  store_scalar(convert(value, type), bytes.data());
  return std::bit_cast<std::uint16_t>(bytes);
}

/// The values of a sum or difference of integers, were it not to wrap.
Interval unwrapped_range(const Expr& sum) {
  const Interval a = sum[0]->range, b = sum[1]->range;
  return sum->op == Op::Add ? a + b : a + -b;
}

}  // namespace

/// The float of which `value` is the rounding, if it is one.
Expr PackingPrinter::unrounded(const Expr& value) const {
  const Expr& cast = meaning(value);
  return is_narrow_float(value->type) && cast->op == Op::Cast && cast[0]->type == Type::Float ? cast[0] : Expr();
}

auto PackingPrinter::byte_of(const Expr& value) -> Byte {
  const auto found = value->op == Op::Variable ? loaded_bytes_.find(value->id) : loaded_bytes_.end();
  return found != loaded_bytes_.end() ? found->second : Byte{code(value).text};
}

/// Looks through names, and through the casts that do not change what the value rounds to in `type`.
Expr PackingPrinter::stripped(Expr value, Type type) const {
  const auto keeps = [&](const Expr& cast) {
    const Expr& from = cast[0];
    if (from->type == Type::Index) return false;
    if (is_integer(cast->type))
      return is_integer(from->type) && from->range.bounded() && cast->range.contains(from->range);
    return cast->type == type ? from->type == Type::Float : cast->type == Type::Float && is_exact(from, type);
  };
  for (value = meaning(value); value->op == Op::Cast && keeps(value);) value = meaning(value[0]);
  return value;
}

/// Whether the 16-bit float `type` holds the value.
bool PackingPrinter::is_exact(const Expr& value, Type type) const {
  const Expr& own = meaning(value);
  if (own->type == type) return true;
  if (is_integer(own->type)) return exact_integers(type).contains(own->range);
  if (own->op == Op::Constant) return tc::cast(own->type, tc::cast(type, own)) == own;
  return own->op == Op::Cast && own->type == Type::Float && is_exact(own[0], type);
}

/// Packs values that the 16-bit float `type` holds.
auto PackingPrinter::converted(const Pair& values, Type type) -> Code {
  const Pair own{stripped(values[0], type), stripped(values[1], type)};
  if (own[0]->op == Op::Constant && own[0] == own[1])
    return {fmt::format("{:#x}u", bits_of(own[0]->value, type) * 0x10001), kPrimary, Type::UInt32};
  const auto half = [&](const Expr& value) {
    return code(value->type == type ? value : tc::cast(type, tc::cast(Type::Float, value)));
  };
  return function_call("tc_pack_pair", {half(own[0]), half(own[1])}, Type::UInt32);
}

/// Converts small integers that are not negative, and adds `offset`. Put into the last bits of a float that has no
/// fraction, they need no conversion, and one subtraction takes that float away again.
auto PackingPrinter::decoded_fields(const Pair& integers, Type type, std::int64_t offset) -> std::optional<Code> {
  const std::int64_t base = first_without_fraction(type);
  const Interval range = hull(integers[0]->range, integers[1]->range);
  if (!Interval{0, base - 1}.contains(range) || !exact_integers(type).contains({offset - base, offset - base}))
    return std::nullopt;
  const auto mask = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(range.high) + 1) - 1);
  Pair words = integers;
  for (Expr& word : words) {
    if (word->op == Op::BitAnd && integer_value(word[1]) == mask) word = meaning(word[0]);
    if (word->op == Op::ShiftRight && integer_value(word[1]) == 0) word = meaning(word[0]);
  }
  const auto text = [&](int i) { return convert(code(words[i]), Type::UInt32).in(kUnary); };
  const std::int64_t shift =
      words[1]->op == Op::ShiftRight && meaning(words[1][0]) == words[0] ? integer_value(words[1][1]).value_or(0) : 0;
  // The two fields of a byte move apart by one multiplication.
  const bool multiplies = shift > 0 && shift < 16 && Interval{0, (1 << (16 - shift)) - 1}.contains(words[0]->range);
  const std::string both = multiplies ? fmt::format("{} * {:#x}u", text(0), 1 + (1 << (16 - shift)))
                                      : fmt::format("__byte_perm({}, {}, 0x5410)", text(0), text(1));
  return function_call(
      fmt::format("tc_add_{}_pairs", type_name(type)),
      {{fmt::format("tc_mask_and_flip({}, {:#x}, {:#x})", both, mask, bits_of({Type::Int64, base}, type))},
       {fmt::format("{:#x}u", bits_of({Type::Int64, offset - base}, type) * 0x10001)}},
      Type::UInt32);
}

/// Returns the two values, rounded to a 16-bit float, if they are computed in the same way from small integers. A sum
/// or product of two such floats rounds in the same way whether or not it passes through a float.
auto PackingPrinter::decoded(const Pair& values, Type type, int depth) -> std::optional<Code> {
  const Pair own{stripped(values[0], type), stripped(values[1], type)};
  const auto operands = [&](int i) { return Pair{own[0][i], own[1][i]}; };
  if (own[0]->type != own[1]->type || depth > kDeepest) return std::nullopt;
  const bool of_integers = is_integer(own[0]->type);
  if (of_integers) {
    if (std::optional<Code> fields = decoded_fields(own, type, 0)) return fields;
    if (is_8_bit_integer(own[0]->type)) {
      const Byte low = byte_of(own[0]), high = byte_of(own[1]);
      const std::string bytes =
          fmt::format("__byte_perm({}, {}, {:#x})", low.word, high.word, low.position | (4 + high.position) << 8);
      return function_call(fmt::format("tc_bytes_to_{}_pair<{}>", type_name(type), type_name(own[0]->type)), {{bytes}},
                           Type::UInt32);
    }
  }
  const Op op = own[0]->op;
  if (op != own[1]->op || (op != Op::Add && op != Op::Subtract && op != Op::Multiply)) return std::nullopt;
  for (const Expr& one : own) {
    // The product of integers has no negative zero.
    const bool suits =
        of_integers ? op != Op::Multiply && one->range == unwrapped_range(one) : one->type == Type::Float;
    if (!suits || !is_exact(one[0], type) || !is_exact(one[1], type)) return std::nullopt;
  }
  if (const Expr& constant = own[0][1]; op != Op::Multiply && constant->op == Op::Constant && constant == own[1][1]) {
    const Expr whole = tc::cast(Type::Int32, constant);
    const Pair fields{stripped(own[0][0], type), stripped(own[1][0], type)};
    const bool is_offset =
        tc::cast(constant->type, whole) == constant && is_integer(fields[0]->type) && is_integer(fields[1]->type);
    if (auto sum =
            is_offset ? decoded_fields(fields, type, whole->value.integer * (op == Op::Add ? 1 : -1)) : std::nullopt)
      return sum;
  }
  const std::optional<Code> left = decoded(operands(0), type, depth + 1), right = decoded(operands(1), type, depth + 1);
  if (!left && !right) return std::nullopt;
  return function_call(fmt::format("tc_{}_{}_pairs",
                                   op == Op::Add        ? "add"
                                   : op == Op::Subtract ? "subtract"
                                                        : "multiply",
                                   type_name(type)),
                       {left ? *left : converted(operands(0), type), right ? *right : converted(operands(1), type)},
                       Type::UInt32);
}

auto PackingPrinter::pack_word(std::span<const Expr> values, Type word, bool stays) -> Code {
  if (values.size() == 1) return convert(code(values[0]), word);
  const Type type = values[0]->type;
  if (auto pair = is_16_bit_float(type) ? decoded({values[0], values[1]}, type) : std::nullopt) return *pair;
  // A value that has a name is rounded anyway, and keeping the float beside it would take a register.
  const auto is_rounded = [&](const Expr& value) { return static_cast<bool>(unrounded(value)); };
  if (!std::ranges::all_of(values, is_rounded) || (!stays && values[0]->op == Op::Variable))
    return function_call(size_of(type) == 1 ? "tc_pack_bytes" : "tc_pack_pair", codes(values), word);
  std::vector<Code> pairs;
  for (std::size_t i = 0; i < values.size(); i += 2) {
    pairs.push_back(
        function_call(fmt::format("tc_to_{}_pair{}", type_name(type), stays && size_of(type) == 2 ? "_here" : ""),
                      {code(unrounded(values[i])), code(unrounded(values[i + 1]))}, word));
  }
  return pairs.size() == 1 ? pairs[0] : function_call("tc_pack_pair", pairs, word);
}

std::string PackingPrinter::pack(std::span<const Expr> values, const AccessType& access) {
  const std::size_t each = values.size() / access.words;
  std::vector<std::string> words;
  for (std::size_t i = 0; i < values.size(); i += each)
    words.push_back(pack_word(values.subspan(i, each), access.word).text);
  return words.size() == 1 ? words[0] : fmt::format("{}{{{}}}", access.name(), fmt::join(words, ", "));
}

void PackingPrinter::unpack(const std::string& whole, const AccessType& access, const std::vector<Expr>& variables) {
  const int each = static_cast<int>(variables.size()) / access.words;
  for (int lane = 0; lane < std::ssize(variables); ++lane) {
    const Type type = storage_type(variables[lane]->type);
    Code word{access.member(whole, lane / each), kPrimary, access.word};
    if (size_of(type) == 1) loaded_bytes_[variables[lane]->id] = {word.text, lane % each};
    if (lane % each != 0)
      word = {fmt::format("{} >> {}", word.text, lane % each * 8 * size_of(type)), kShift, word.type};
    define(variables[lane], convert(word, type));
  }
}

}  // namespace tc::cuda
