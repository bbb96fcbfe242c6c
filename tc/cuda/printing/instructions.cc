#include "tc/cuda/printing/instructions.h"

#include <fmt/format.h>

#include <vector>

#include "tc/base/arithmetic.h"

namespace tc::cuda {

std::string numbered(std::string_view pattern, int count, int first) {
  std::string text;
  for (int i = 0; i < count; ++i) text += (i == 0 ? "" : ", ") + fmt::format(fmt::runtime(pattern), first + i);
  return text;
}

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

}  // namespace tc::cuda
