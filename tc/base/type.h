#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tc {

/// The language's scalar types, and `Index`: an exact integer that never wraps and is never stored in a tensor.
enum class Type : std::uint8_t {
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float8E4M3,
  Float8E5M2,
  Half,
  BFloat16,
  Float,
  Double,
  Index,
};

constexpr bool is_floating(Type type) { return type >= Type::Float8E4M3 && type <= Type::Double; }
constexpr bool is_8_bit_float(Type type) { return type == Type::Float8E4M3 || type == Type::Float8E5M2; }
constexpr bool is_8_bit_integer(Type type) { return type == Type::Int8 || type == Type::UInt8; }
constexpr bool is_16_bit_float(Type type) { return type == Type::Half || type == Type::BFloat16; }
/// These are only stored, cast and selected.
constexpr bool is_narrow_float(Type type) { return is_8_bit_float(type) || is_16_bit_float(type); }
constexpr bool is_unsigned(Type type) { return type >= Type::UInt8 && type <= Type::UInt64; }
constexpr bool is_signed(Type type) { return (type >= Type::Int8 && type <= Type::Int64) || type == Type::Index; }
constexpr bool is_integer(Type type) { return is_signed(type) || is_unsigned(type); }

/// The type in which arithmetic on values of `type` is done.
constexpr Type arithmetic_type(Type type) { return is_narrow_float(type) ? Type::Float : type; }

/// Bytes in an element.
int size_of(Type type);

/// The unsigned integer type of the same size.
Type unsigned_like(Type type);

/// The name in the language: "float", "bfloat16", "uint8"; and "index".
std::string_view name_of(Type type);

/// As NumPy and torch call it: "float32", "bfloat16".
std::string_view alias_of(Type type);

/// The language's type of that name or alias ("float32").
std::optional<Type> type_named(std::string_view name);

}  // namespace tc
