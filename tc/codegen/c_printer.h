#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "tc/codegen/c_expression_printer.h"
#include "tc/kernel/kernel.h"

namespace tc {

/// Prints a kernel's statements in what C and CUDA share. A dialect adds the function around them, and what differs.
class CPrinter : public CExpressionPrinter {
 protected:
  /// An index as a sum. `base` is null if the index is constant.
  struct SplitIndex {
    Expr base;
    std::int64_t offset = 0;
  };

  /// Where an element lies in its buffer, as a sum. There is no `base` if that is constant.
  struct Place {
    std::optional<Code> base;
    std::int64_t offset = 0;
  };

  CPrinter(const kernel::Kernel& kernel, std::string_view qualifiers);

  /// Of an element in memory, where any byte but 0 is a true bool.
  static Type storage_type(Type type) { return type == Type::Bool ? Type::UInt8 : type; }
  static bool always(const Expr& predicate) { return !predicate || is_true(predicate); }

  /// The declarations of the buffers outside shared memory, and of `tc_status`.
  std::vector<std::string> parameters(std::string_view restrict_keyword) const;
  /// Names a variable of the launch; `launch_values` then defines it if the body has used it.
  void bind_launch_variable(const Expr& variable);
  /// Lines that define each used one of `variables` as "<prefix>x", "<prefix>y" or "<prefix>z".
  std::string launch_values(const std::array<Expr, 3>& variables, std::string_view prefix);
  /// The lines of the body, after those that place the shared buffers in `tc_shared`.
  std::string body();

  void line(std::string_view text);
  /// A statement that runs where `predicate` holds.
  void line_if(const Expr& predicate, std::string_view statement);
  void define(const Expr& variable, const Code& value, bool assignable = false);
  /// The value that a variable was defined as, if that would still come out the same; otherwise `expr` itself.
  const Expr& meaning(const Expr& expr) const;

  SplitIndex split(const Expr& index) const;
  virtual Place place(int buffer, const Expr& index);
  const std::string& buffer_name(int buffer) const { return buffer_names_[buffer]; }
  /// A pointer to an element, and the element itself. A constant term is added last and at the width of the pointer,
  /// so that it can become the immediate offset of an instruction.
  Code address(int buffer, const Expr& index, int lane = 0);
  Code element(int buffer, const Expr& index, int lane = 0);
  /// What `load` gives that lane where its predicate is false.
  static Expr fallback(const kernel::Load& load, std::size_t lane);
  /// `tc_old` combined with `value`.
  std::string combined(ReduceOp reducer, const Expr& value);

  /// The loop, between these bounds in place of its own.
  void print_loop(const kernel::For& loop, const Code& begin, const Code& end);

  /// These two access each lane by itself.
  virtual void print(const kernel::Load& load);
  virtual void print(const kernel::Store& store);
  virtual void print(const kernel::Let& let);
  virtual void print(const kernel::For& loop);
  virtual void print(const kernel::Atomic& atomic) = 0;
  virtual void print(const kernel::AsyncCopy& copy) = 0;
  virtual void print(const kernel::AsyncCommit& commit) = 0;
  virtual void print(const kernel::AsyncWait& wait) = 0;
  virtual void print(const kernel::Barrier& barrier) = 0;
  virtual void print(const kernel::Assign& assign);
  virtual void print(const kernel::If& choice);
  virtual void print(const kernel::ReduceLanes& reduce);
  void print(const kernel::Fail& fail);
  void print(const kernel::Comment& comment);
  /// Any statement that has no function here: those that only a GPU has.
  virtual void print_for_gpu(const kernel::Stmt& stmt) = 0;

  const kernel::Kernel& kernel_;

 private:
  bool is_stable(const Expr& expr) const;
  void forget_fleeting();
  void print_nested(const kernel::Block& block);

  std::vector<std::string> buffer_names_;
  std::unordered_set<int> assignable_;
  std::unordered_map<int, Expr> meanings_;
  /// Those of `meanings_` that depend on an assignable variable, and so hold only until the next statement that is no
  /// let.
  std::vector<int> fleeting_;
  std::string text_;
  int depth_ = 0;
};

}  // namespace tc
