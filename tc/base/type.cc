#include "tc/base/type.h"

#include <array>
#include <bit>

namespace tc {
namespace {

struct TypeFacts {
  std::string_view name;
  std::string_view alias;
  int bytes;
};

constexpr std::array<TypeFacts, 16> kTypes{{
    {"bool", "bool", 1},
    {"int8", "int8", 1},
    {"int16", "int16", 2},
    {"int32", "int32", 4},
    {"int64", "int64", 8},
    {"uint8", "uint8", 1},
    {"uint16", "uint16", 2},
    {"uint32", "uint32", 4},
    {"uint64", "uint64", 8},
    {"float8_e4m3", "float8_e4m3fn", 1},
    {"float8_e5m2", "float8_e5m2", 1},
    {"half", "float16", 2},
    {"bfloat16", "bfloat16", 2},
    {"float", "float32", 4},
    {"double", "float64", 8},
    {"index", "index", 8},
}};

}  // namespace

int size_of(Type type) { return kTypes[static_cast<int>(type)].bytes; }

Type unsigned_like(Type type) {
  return std::array{Type::UInt8, Type::UInt16, Type::UInt32, Type::UInt64}[std::countr_zero<unsigned>(size_of(type))];
}

std::string_view name_of(Type type) { return kTypes[static_cast<int>(type)].name; }

std::string_view alias_of(Type type) { return kTypes[static_cast<int>(type)].alias; }

std::optional<Type> type_named(std::string_view name) {
  for (int i = 0; i < static_cast<int>(Type::Index); ++i) {
    if (kTypes[i].name == name || kTypes[i].alias == name) return static_cast<Type>(i);
  }
  return std::nullopt;
}

}  // namespace tc
