#pragma once

#include <optional>
#include <unordered_map>

#include "tc/cuda/printing/instructions.h"
#include "tc/cuda/printing/warpgroup_printer.h"

namespace tc::cuda {

/// The part of the CUDA printer that puts small elements into words, and takes them out. Where it can, it converts and
/// computes a word's elements together.
class PackingPrinter : public WarpgroupPrinter {
 protected:
  using WarpgroupPrinter::WarpgroupPrinter;

  /// A conversion that `stays` is not moved across other assembly, such as a wait for products.
  Code pack_word(std::span<const Expr> values, Type word, bool stays = false);
  std::string pack(std::span<const Expr> values, const AccessType& access);
  void unpack(const std::string& whole, const AccessType& access, const std::vector<Expr>& variables);

 private:
  /// One of the four bytes of a 32-bit word.
  struct Byte {
    std::string word;
    int position = 0;
  };
  using Pair = std::array<Expr, 2>;

  Expr unrounded(const Expr& value) const;
  Byte byte_of(const Expr& value);
  Expr stripped(Expr value, Type type) const;
  bool is_exact(const Expr& value, Type type) const;
  std::optional<Code> decoded(const Pair& values, Type type, int depth = 0);
  std::optional<Code> decoded_fields(const Pair& integers, Type type, std::int64_t offset);
  Code converted(const Pair& values, Type type);

  /// For each variable that is a byte of a loaded vector, this has the word in which it arrived.
  std::unordered_map<int, Byte> loaded_bytes_;
};

}  // namespace tc::cuda
