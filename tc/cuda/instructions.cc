#include "tc/cuda/instructions.h"

#include <fmt/format.h>

#include <vector>

#include "tc/base/arithmetic.h"

namespace tc::cuda {
namespace {

/// Formats `pattern` for each of `count` numbers from `first` on, with commas between.
std::string numbered(std::string_view pattern, int count, int first = 0) {
  std::string text;
  for (int i = 0; i < count; ++i) text += (i == 0 ? "" : ", ") + fmt::format(fmt::runtime(pattern), first + i);
  return text;
}

std::string_view factor_name(Type type) {
  return type == Type::Half ? "f16" : type == Type::BFloat16 ? "bf16" : "tf32";
}

/// One tensor-core instruction covers 32 bytes along K, which is this many elements.
int instruction_k(Type type) { return 32 / size_of(type); }

}  // namespace

std::string AccessType::name() const {
  if (bytes < 4) return bytes == 1 ? "uint8" : "uint16";
  if (words == 1) return std::string(name_of(word));
  return fmt::format("{}{}", word == Type::UInt32 ? "uint" : word == Type::UInt64 ? "ulonglong" : name_of(word), words);
}

std::string saturating_conversion(Type from, Type to) {
  // The instruction saturates. But it makes 0 of NaN only where neither side has 64 bits, and the assembler converts a
  // choice between -1 and 0 to an unsigned type without saturating.
  const int bits = std::max(32, 8 * size_of(to));
  const bool needs_test = is_signed(to) && (bits == 64 || from == Type::Double);
  const char* const operand = is_signed(to) ? "x" : from == Type::Double ? "fmax(x, 0.0)" : "fmaxf(x, 0.0f)";
  std::string result = "y";
  if (size_of(to) < 4) {
    result = fmt::format("min(y, {}{})", identity_of(ReduceOp::Min, to).integer, is_unsigned(to) ? "u" : "");
    if (is_signed(to)) result = fmt::format("max({}, {})", result, identity_of(ReduceOp::Max, to).integer);
  }
  return fmt::format("{} y;\n  asm(\"cvt.rzi.{}{}.f{} %0, %1;\" : \"={}\"(y) : \"{}\"({}));\n{}  return {};",
                     is_unsigned(to) ? bits == 64 ? "uint64" : "uint32"
                     : bits == 64    ? "int64"
                                     : "int",
                     is_unsigned(to) ? 'u' : 's', bits, 8 * size_of(from), bits == 64 ? 'l' : 'r',
                     from == Type::Double ? 'd' : 'f', operand, needs_test ? "  y = x != x ? 0 : y;\n" : "", result);
}

std::string predicated_load(const std::string& name, const AccessType& access, bool read_only) {
  const bool wide = size_of(access.word) == 8;
  const char constraint = is_floating(access.word) ? (wide ? 'd' : 'f') : (wide ? 'l' : 'r');
  std::vector<std::string> places;
  std::vector<std::string> outputs;
  for (int i = 0; i < access.words; ++i) {
    places.push_back(fmt::format("%{}", i));
    outputs.push_back(fmt::format("\"+{}\"({})", constraint, access.member("value", i)));
  }
  const std::string load = fmt::format(
      "ld.global{}{}.{}{} {{{}}}", read_only ? ".nc" : "", access.words > 1 ? fmt::format(".v{}", access.words) : "",
      is_floating(access.word) ? 'f' : 'u', 8 * access.bytes / access.words, fmt::join(places, ", "));
  return fmt::format(
      "{0} {1} {2}(bool wanted, const void* address, {1} value) {{\n"
      "  asm volatile(\"{{ .reg .pred p; setp.ne.u32 p, %{3}, 0; @p {4}, [%{5}]; }}\"\n"
      "               : {6}\n"
      "               : \"r\"((uint32)wanted), \"l\"(__cvta_generic_to_global(address)){7});\n"
      "  return value;\n}}",
      kQualifiers, access.register_name(), name, access.words, load, access.words + 1, fmt::join(outputs, ", "),
      read_only ? "" : " : \"memory\"");
}

std::string matrix_load(const std::string& name, const AccessType& access, bool transposed) {
  std::vector<std::string> places;
  std::vector<std::string> outputs;
  for (int i = 0; i < access.words; ++i) {
    places.push_back(fmt::format("%{}", i));
    outputs.push_back(fmt::format("\"=r\"({})", access.member("value", i)));
  }
  return fmt::format(
      "template <int kOffset, class T>\n"
      "{0} {1} {2}(const T* buffer, uint32 index) {{\n"
      "  {1} value;\n"
      "  asm volatile(\"ldmatrix.sync.aligned.m8n8.x{3}{4}.shared.b16 {{{5}}}, [%{3} + %{6}];\"\n"
      "               : {7}\n"
      "               : \"r\"((uint32)__cvta_generic_to_shared(buffer) + (uint32)sizeof(T) * index),\n"
      "                 \"n\"((int)sizeof(T) * kOffset) : \"memory\");\n"
      "  return value;\n}}",
      kQualifiers, access.name(), name, access.words, transposed ? ".trans" : "", fmt::join(places, ", "),
      access.words + 1, fmt::join(outputs, ", "));
}

std::string matrix_product(const std::string& name, Type type) {
  return fmt::format(
      "{0} void {1}(\n"
      "    float& c0, float& c1, float& c2, float& c3, uint32 a0, uint32 a1, uint32 a2, uint32 a3, uint32 b0, uint32 "
      "b1) {{\n"
      "  asm volatile(\"mma.sync.aligned.m16n8k{3}.row.col.f32.{2}.{2}.f32\"\n"
      "               \" {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};\"\n"
      "               : \"+f\"(c0), \"+f\"(c1), \"+f\"(c2), \"+f\"(c3)\n"
      "               : \"r\"(a0), \"r\"(a1), \"r\"(a2), \"r\"(a3), \"r\"(b0), \"r\"(b1));\n}}",
      kQualifiers, name, factor_name(type), instruction_k(type));
}

std::string tma_load(const std::string& name, int rank, std::int64_t blocks) {
  const bool multicast = blocks > 1;
  return fmt::format(
      "{0} void {1}(uint32 to, uint32 mbarrier, const tc_tensor_map& map, {2}) {{\n"
      "  asm volatile(\"cp.async.bulk.tensor.{3}d.shared::cluster.global.mbarrier::complete_tx::bytes{4}\"\n"
      "               \" [%0], [%2, {{{5}}}], [%1]{6};\"\n"
      "               :: \"r\"(to), \"r\"(mbarrier), \"l\"(&map), {7}{8} : \"memory\");\n}}",
      kQualifiers, name, numbered("int x{}", rank), rank, multicast ? ".multicast::cluster" : "",
      numbered("%{}", rank, 3), multicast ? fmt::format(", %{}", 3 + rank) : "", numbered("\"r\"(x{})", rank),
      multicast ? fmt::format(", \"h\"((uint16){:#x})", (1 << blocks) - 1) : "");
}

std::string tma_store(const std::string& name, int rank) {
  return fmt::format(
      "{0} void {1}(uint32 from, const tc_tensor_map& map, {2}) {{\n"
      "  asm volatile(\"cp.async.bulk.tensor.{3}d.global.shared::cta.bulk_group [%1, {{{4}}}], [%0];\"\n"
      "               \" cp.async.bulk.commit_group;\"\n"
      "               :: \"r\"(from), \"l\"(&map), {5} : \"memory\");\n}}",
      kQualifiers, name, numbered("int x{}", rank), rank, numbered("%{}", rank, 2), numbered("\"r\"(x{})", rank));
}

std::string ProductShape::name() const {
  return fmt::format("tc_{}_product_64x{}_{}_{}_{}", accumulates ? "add" : "set", n, name_of(type),
                     a_in_registers ? "registers"
                     : a_transposed ? "at"
                                    : "a",
                     b_transposed ? "bt" : "b");
}

std::string warpgroup_product(const ProductShape& shape) {
  const int sums = shape.n / 2;
  const bool held = shape.a_in_registers;
  const std::string operands =
      held ? fmt::format("{{{}}}, %{}", numbered("%{}", 4, sums), sums + 4) : numbered("%{}", 2, sums);
  std::string transpositions;
  if (shape.type != Type::Float) {
    if (!held) transpositions = shape.a_transposed ? ", 1" : ", 0";
    transpositions += shape.b_transposed ? ", 1" : ", 0";
  }
  return fmt::format(
      "{0} void {1}(\n    {2}, uint64 b, {3}) {{\n"
      "  asm volatile(\"{{ .reg .pred p; setp.ne.b32 p, {4:d}, 0; "
      "wgmma.mma_async.sync.aligned.m64n{5}k{6}.f32.{7}.{7}\"\n"
      "               \" {{{8}}},\"\n"
      "               \" {9}, p, 1, 1{10}; }}\"\n"
      "               : {11}\n"
      "               : {12}, \"l\"(b));\n}}",
      kQualifiers, shape.name(), held ? numbered("uint32 a{}", 4) : "uint64 a", numbered("float& c{}", sums),
      shape.accumulates, shape.n, instruction_k(shape.type), factor_name(shape.type), numbered("%{}", sums), operands,
      transpositions, numbered(shape.accumulates ? "\"+f\"(c{})" : "\"=f\"(c{})", sums),
      held ? numbered("\"r\"(a{})", 4) : "\"l\"(a)");
}

}  // namespace tc::cuda
