#include "tc/cuda/printing/tensor_cores.h"

#include <fmt/format.h>

#include <vector>

#include "tc/cuda/printing/instructions.h"

namespace tc::cuda {
namespace {

using Operands = std::vector<std::string>;

std::string_view ptx_name(Type type) {
  switch (type) {
    case Type::Int8: return "s8";
    case Type::UInt8: return "u8";
    case Type::Float8E4M3: return "e4m3";
    case Type::Float8E5M2: return "e5m2";
    case Type::Half: return "f16";
    case Type::BFloat16: return "bf16";
    case Type::Float: return "tf32";
    default: return "f64";
  }
}

std::string_view sum_name(Type sum) { return sum == Type::Int32 ? "s32" : sum == Type::Float ? "f32" : "f64"; }
std::string_view c_name(Type type) { return type == Type::Int32 ? "int" : name_of(type); }
char constraint_of(Type type) { return type == Type::Float ? 'f' : type == Type::Double ? 'd' : 'r'; }

/// One `mma.sync`, which adds to the accumulators from `first_sum` on.
std::string mma(std::string_view shape, std::string_view factors, Type sum, const Operands& a, const Operands& b,
                std::string_view suffix = "", int first_sum = 0) {
  const int sums = a.size() == 1 ? 2 : 4, in_a = static_cast<int>(a.size()), in_b = static_cast<int>(b.size());
  Operands inputs;
  for (const Operands* own : {&a, &b}) {
    for (const std::string& operand : *own)
      inputs.push_back(fmt::format("\"{}\"({})", sum == Type::Double ? 'd' : 'r', operand));
  }
  return fmt::format(
      "  asm volatile(\"mma.sync.aligned.{0}.row.col.{1}.{2}.{1}{3}\"\n"
      "               \" {{{4}}}, {{{5}}}, {{{6}}}, {{{4}}};\"\n"
      "               : {7}\n"
      "               : {8});\n",
      shape, sum_name(sum), factors, suffix, numbered("%{}", sums), numbered("%{}", in_a, sums),
      numbered("%{}", in_b, sums + in_a), numbered(fmt::format("\"+{}\"(c{{}})", constraint_of(sum)), sums, first_sum),
      fmt::join(inputs, ", "));
}

/// The first `count` fragments, each put into `pattern`.
Operands fragments(std::string_view pattern, int count) {
  Operands all;
  for (int i = 0; i < count; ++i) all.push_back(fmt::format(fmt::runtime(pattern), i));
  return all;
}

/// Only `and` is an instruction on all GPUs. The other two are sums of two of those.
std::string counting_bits(const kernel::Factors& factors) {
  std::string text;
  for (int shift = 0; shift < 8 * size_of(factors.fragment()); shift += 32) {
    const auto count = [&](std::string_view a, std::string_view b) {
      const auto word = [&](std::string_view pattern) {
        return size_of(factors.left) == 8 ? fmt::format("(uint32)({} >> {})", pattern, shift) : std::string(pattern);
      };
      text += mma("m16n8k256", "b1.b1", Type::Int32, fragments(word(a), 4), fragments(word(b), 2), ".and.popc");
    };
    count("a{}", factors.op == Op::BitAnd ? "b{}" : "~b{}");
    if (factors.op != Op::BitAnd) count(factors.op == Op::BitXor ? "~a{}" : "(a{0} | ~a{0})", "b{}");
  }
  return text;
}

/// Before sm_90 an instruction has 8 rows, and a K of 4.
std::string doubles_in_quarters() {
  std::string text;
  for (int i = 0; i < 4; ++i)
    text += mma("m8n8k4", "f64.f64", Type::Double, {fmt::format("a{}", i)}, {fmt::format("b{}", i / 2)}, "", i % 2 * 2);
  return text;
}

/// An older compiler multiplies 8-bit floats as halves.
std::string as_halves(const kernel::Factors& factors) {
  const auto pair = [](Type type, char side, int fragment, int shift) {
    return fmt::format("tc_to_half_pair(tc_from_{0}({1}{2} >> {3}), tc_from_{0}({1}{2} >> {4}))", name_of(type), side,
                       fragment, shift, shift + 8);
  };
  std::string text;
  for (const int shift : {0, 16}) {
    Operands a;
    for (int i = 0; i < 4; ++i) a.push_back(pair(factors.left, 'a', i, shift));
    text += mma("m16n8k16", "f16.f16", Type::Float, a,
                {pair(factors.right, 'b', 0, shift), pair(factors.right, 'b', 1, shift)});
  }
  return text;
}

std::string product_body(const kernel::Factors& factors) {
  if (factors.counts_bits()) return counting_bits(factors);
  std::string usual =
      mma(fmt::format("m16n8k{}", factors.k()), fmt::format("{}.{}", ptx_name(factors.left), ptx_name(factors.right)),
          factors.sum(), fragments("a{}", 4), fragments("b{}", 2));
  if (factors.left == Type::Double)
    return fmt::format("#if __CUDA_ARCH__ >= 900\n{}#else\n{}#endif\n", usual, doubles_in_quarters());
  if (!is_8_bit_float(factors.left)) return usual;
  return fmt::format("#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204\n{}#else\n{}#endif\n", usual,
                     as_halves(factors));
}

}  // namespace

std::string matrix_product(const std::string& name, const kernel::Factors& factors) {
  const std::string_view fragment = factors.fragment() == Type::Int64 ? "uint64" : name_of(factors.fragment());
  return fmt::format("{} void {}(\n    {}, {}, {}) {{\n{}}}", kQualifiers, name,
                     numbered(fmt::format("{}& c{{}}", c_name(factors.sum())), 4),
                     numbered(fmt::format("{} a{{}}", fragment), 4), numbered(fmt::format("{} b{{}}", fragment), 2),
                     product_body(factors));
}

std::string ProductShape::name() const {
  return fmt::format("tc_{}_product_64x{}_{}_{}_{}", accumulates ? "add" : "set", n, factors.name(),
                     a_in_registers ? "registers"
                     : a_transposed ? "at"
                                    : "a",
                     b_transposed ? "bt" : "b");
}

std::string warpgroup_product(const ProductShape& shape) {
  const kernel::Factors& factors = shape.factors;
  const int sums = shape.n / 2;
  const bool held = shape.a_in_registers;
  const std::string operands =
      held ? fmt::format("{{{}}}, %{}", numbered("%{}", 4, sums), sums + 4) : numbered("%{}", 2, sums);
  // Floats can be negated, and those of 16 bits transposed.
  std::string modifiers = is_floating(factors.left) ? ", 1, 1" : "";
  if (is_16_bit_float(factors.left)) {
    if (!held) modifiers += shape.a_transposed ? ", 1" : ", 0";
    modifiers += shape.b_transposed ? ", 1" : ", 0";
  }
  return fmt::format(
      "{0} void {1}(\n    {2}, uint64 b, {3}) {{\n"
      "  asm volatile(\"{{ .reg .pred p; setp.ne.b32 p, {4:d}, 0; "
      "wgmma.mma_async.sync.aligned.m64n{5}k{6}.{7}\"\n"
      "               \" {{{8}}},\"\n"
      "               \" {9}, p{10}; }}\"\n"
      "               : {11}\n"
      "               : {12}, \"l\"(b));\n}}",
      kQualifiers, shape.name(), held ? numbered("uint32 a{}", 4) : "uint64 a",
      numbered(fmt::format("{}& c{{}}", c_name(factors.sum())), sums), shape.accumulates, shape.n, factors.k(),
      fmt::format("{}.{}.{}", sum_name(factors.sum()), ptx_name(factors.left), ptx_name(factors.right)),
      numbered("%{}", sums), operands, modifiers,
      numbered(fmt::format("\"{}{}\"(c{{}})", shape.accumulates ? '+' : '=', constraint_of(factors.sum())), sums),
      held ? numbered("\"r\"(a{})", 4) : "\"l\"(a)");
}

}  // namespace tc::cuda
