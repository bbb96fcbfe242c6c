#include "tc/cpu/printer.h"

#include <fmt/format.h>

#include <algorithm>

#include "tc/base/error.h"
#include "tc/cpu/long_runs.h"
#include "tc/cpu/polling.h"
#include "tc/cpu/vector_printer.h"
#include "tc/kernel/walk.h"

namespace tc::cpu {
namespace {

using kernel::Space;

constexpr std::string_view kMacros = R"(#define tc_inf __builtin_inff()

#define tc_nan __builtin_nanf("")

// Left to itself, GCC loads a shared vector again for each use, and reorders a register tile until it spills.
#ifdef __clang__
#define tc_pin(x, how)
#elif !defined __x86_64__ || (tc_vector_bytes == 32 && !defined __AVX__) || (tc_vector_bytes == 64 && !defined __AVX512F__)
#define tc_pin(x, how)
#else
#define tc_pin(x, how) __asm__ how("" : "+v"(x))
#endif

#define tc_atomic_update(type, address, combined)                                                          \
  do {                                                                                                     \
    type *const tc_at = address, tc_old, tc_new;                                                           \
    __atomic_load(tc_at, &tc_old, __ATOMIC_RELAXED);                                                       \
    do tc_new = combined;                                                                                  \
    while (__builtin_memcmp(&tc_old, &tc_new, sizeof(type)) != 0 &&                                        \
           !__atomic_compare_exchange(tc_at, &tc_old, &tc_new, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED));    \
  } while (0))";

/// Interleaves the long chains of neighbouring vectors, of which a core's own window holds too few.
constexpr std::string_view kScheduling = R"(#if __GNUC__ >= 12 && !defined __clang__
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

)";

constexpr std::string_view kEntry =
    R"(int64 {name}(void** tc_parameters, int64 tc_first, int64 tc_end, uint8* tc_scratch, int (*tc_poll)(void)) {{
  for (int64 tc_i = tc_first; tc_i < tc_end; ++tc_i)
    tc_block({arguments}tc_scratch, {position});
  return {work};  // about so many operations are in a block
}}
)";

bool is_short(const Expr& expr) {
  return (expr->op != Op::Call || expr->builtin == Builtin::Fma || expr->builtin == Builtin::Fabs) &&
         std::ranges::all_of(expr->operands, is_short);
}

class Printer final : public VectorPrinter {
 public:
  Printer(const kernel::Kernel& kernel, const Target& target)
      : VectorPrinter(kernel),
        blocks_(product_of(kernel.grid).bound()),
        vector_bytes_(4 * target.max_threads_per_block),
        uses_(kernel.variable_count),
        polling_(plan_polling(kernel)) {
    for_each_statement(kernel.body, [&](const kernel::Stmt& stmt) {
      for (const Expr& operand : operands_of(stmt)) count_uses(operand);
    });
    ensure(kernel.block == kernel::Extents{1, 1, 1} || kernel.block == kernel::Extents{width_, 1, 1},
           "the threads of a block for a CPU make no vector");
    helpers_.define_paragraphs(kMacros);
    helpers_.define("tc_vector_bytes", fmt::format("#define tc_vector_bytes {}", vector_bytes_));
    helpers_.define("bool", "typedef _Bool bool;");
    helpers_.define("true", "#define true 1");
    helpers_.define("false", "#define false 0");
  }

  std::string source() {
    for (const Expr& thread : kernel_.thread_index) {
      if (thread && thread->op == Op::Variable) bind(thread, {"0", kPrimary, Type::Int32});
    }
    for (const Expr& block : kernel_.block_index) bind_launch_variable(block);
    const std::string statements = body();
    std::vector<std::string> list = parameters("restrict");
    if (!polling_.strips.empty()) list.emplace_back("int (*tc_poll)(void)");
    list.emplace_back("uint8* restrict tc_shared, int64 tc_x, int64 tc_y, int64 tc_z");
    // Inlined into the loop over blocks, it would lose registers to that loop's variables.
    std::string text =
        fmt::format("static __attribute__((noinline)) void tc_block(\n    {}) {{\n", fmt::join(list, ",\n    "));
    text += launch_values(kernel_.block_index, "tc_");
    text += statements + "}\n\n" + entry();
    text.insert(0, helpers_.needed_by(text));
    return kernel_.block[0] > 1 && text.find("tc_exp_parts") != std::string::npos ? std::string(kScheduling) + text
                                                                                  : text;
  }

 private:
  std::string entry() const {
    std::string arguments;
    int count = 0;
    const auto pass = [&](const std::string& type) {
      arguments += fmt::format("*({}*)tc_parameters[{}], ", type, count++);
    };
    for (const kernel::Buffer& buffer : kernel_.buffers) {
      if (buffer.space == Space::Global) pass("void*");
      if (buffer.space == Space::Value) pass(type_name(storage_type(buffer.type)));
    }
    if (kernel_.can_fail) pass("void*");
    if (!polling_.strips.empty()) arguments += "tc_poll, ";
    const auto& [x, y, z] = kernel_.grid;
    const std::string position =
        blocks_ <= 1 ? "0, 0, 0"
        : y * z == 1 ? "tc_i, 0, 0"
                     : fmt::format("tc_i % {0}, tc_i / {0} % {1}, tc_i / {2}", x.fixed(), y.fixed(), (x * y).fixed());
    return fmt::format(kEntry, fmt::arg("name", kernel_.name), fmt::arg("arguments", arguments),
                       fmt::arg("position", position), fmt::arg("work", polling_.work_of_block));
  }

  void count_uses(const Expr& expr) {
    if (expr->op == Op::Variable) ++uses_[expr->id];
    for (const Expr& operand : expr->operands) count_uses(operand);
  }

  bool fills_register(Type type) const {
    return is_floating(type) && size_of(type) >= 4 && size_of(type) * width_ <= vector_bytes_;
  }

  bool any_varies(const Expr& index, const Expr& predicate, const std::vector<Expr>& values) const {
    return varies(index) || varies(predicate) ||
           std::ranges::any_of(values, [&](const Expr& value) { return varies(value); });
  }

  void define_vector(const Expr& variable, const Code& value, bool assignable = false) {
    const Code& name = bind(variable, held_type_of(variable));
    line(fmt::format("{}{} {} = {};", assignable ? "" : "const ", vector_type(name.type), name.text,
                     converted(value, name.type).text));
  }

  void print(const kernel::Let& let) override {
    print_definition(let);
    if (let.anchored) line(fmt::format("__asm__ goto(\"\" :::: tc_cut_{0}); tc_cut_{0}:;", let.variable->id));
  }

  void print_definition(const kernel::Let& let) {
    if (lanes_.stride_of(let.variable)) return CPrinter::print(let);
    define_vector(let.variable, vector(let.value), let.assignable);
  }

  void print(const kernel::Assign& assign) override {
    if (!varies(assign.variable)) return CPrinter::print(assign);
    const Code name = code(assign.variable);
    const Expr& value = assign.value;
    const bool pins = fills_register(name.type) && is_short(value);
    if (pins && value->op == Op::Call && value->builtin == Builtin::Fma && value[2] == assign.variable) {
      const std::vector<Code> operands{vector(value[0]), vector(value[1]), name};
      const std::string function = fmt::format("tc_accumulate_{}s", type_name(name.type));
      return line(fmt::format("{} = {};", name.text, function_call(function, operands, name.type).text));
    }
    line(fmt::format("{} = {};", name.text, converted(vector(value), name.type).text));
    if (pins) line(fmt::format("tc_pin({}, volatile);", name.text));
  }

  void print(const kernel::For& loop) override {
    ensure(!varies(loop.begin) && !varies(loop.end), "the lanes of a CPU disagree on a loop");
    const auto strip = polling_.strips.find(&loop);
    if (strip == polling_.strips.end()) return CPrinter::print(loop);
    // A loop around it polls, so that the loop itself stays as tight as it is.
    const std::string from = fmt::format("tc_from{}", loop.variable->id), end = code(loop.end).in(kSum);
    const std::int64_t length = strip->second * loop.step;
    line(fmt::format("for (int64 {0} = {1}; {0} < {2}; {0} += {3}) {{", from, code(loop.begin).text, end, length));
    line("if (tc_poll && tc_poll()) return;");
    line(fmt::format("const int64 {0}_end = {0} + {1} < {2} ? {0} + {1} : {2};", from, length, end));
    print_loop(loop, {from}, {from + "_end"});
    line("}");
  }

  void print(const kernel::If& choice) override {
    if (!varies(choice.condition)) return CPrinter::print(choice);
    const auto* fail = choice.then.size() == 1 ? std::get_if<kernel::Fail>(&choice.then[0].form) : nullptr;
    ensure(fail != nullptr && choice.otherwise.empty(), "the lanes of a CPU disagree on a branch");
    line(fmt::format("if (tc_any({})) *tc_status = {};", vector(choice.condition).text, fail->tensor + 1));
  }

  void print(const kernel::ReduceLanes& reduce) override {
    if (kernel_.block[0] == 1) return define(reduce.variable, code(reduce.value));
    Code all = named(vector(reduce.value));
    for (int distance = width_ / 2; distance > 0; distance /= 2) {
      const Code other = listed(all.type, [&](int lane) { return fmt::format("{}[{}]", all.text, lane ^ distance); });
      all = named(vector(make_operation(operation_of(reduce.reducer),
                                        {as_expression(all, reduce.value), as_expression(other, reduce.value)})));
    }
    define(reduce.variable, {all.text + "[0]"});
  }

  /// The address of lane 0's element, and the distance to the next lane's, if there is one.
  std::optional<std::pair<Code, std::int64_t>> strided(int buffer, const Expr& index, int offset) {
    const auto stride = lanes_.stride_of(index);
    if (!stride || kernel_.buffers[buffer].space == Space::Value) return std::nullopt;
    return std::pair(address(buffer, index, offset), *stride);
  }

  /// What a load gives, as it is in memory, and zeros where its predicate is false.
  Code loaded(int buffer, const Expr& index, const Expr& predicate, int offset) {
    const Type type = storage_type(kernel_.buffers[buffer].type);
    const auto place = strided(buffer, index, offset);
    if (place && place->second == 1 && varies(predicate))
      return function_call("tc_load_" + type_name(type), {place->first, vector(predicate)}, type);
    if (place && !varies(predicate)) {
      const auto at = [&](int lane) { return fmt::format("{}[{}]", place->first.in(kPrimary), lane * place->second); };
      Code all = listed(type, at);
      if (place->second == 1) all.text = fmt::format("*(const {}__u*){}", type_name(type), place->first.in(kUnary));
      if (always(predicate)) return all;
      return {fmt::format("{} ? {} : ({}){{0}}", code(predicate).in(kOr), all.text, vector_type(type)), kChoice, type};
    }
    const Expr lane_index = in_lane(index), lane_predicate = in_lane(predicate);
    const std::string guard = always(predicate) ? "" : fmt::format("!{} ? 0 : ", code(lane_predicate).in(kUnary));
    const std::string value = guard + element(buffer, lane_index, offset).text;
    return listed(type, [&](int lane) { return fmt::format("({{ const int tc_l = {}; {}; }})", lane, value); });
  }

  void print(const kernel::Load& load) override {
    if (!any_varies(load.index, load.predicate, load.otherwise)) return CPrinter::print(load);
    for (int i = 0; i < std::ssize(load.variables); ++i) {
      Code value = loaded(load.buffer, load.index, load.predicate, i);
      if (load.variables[i]->type == Type::Bool)
        value = converted({value.in(kUnary) + " != 0", kComparison, Type::Int8}, Type::Bool);
      if (!load.otherwise.empty()) value = select(vector(load.predicate), value, vector(load.otherwise[i]));
      const bool pins = fills_register(value.type) && uses_[load.variables[i]->id] > 1;
      define_vector(load.variables[i], value, pins);
      if (pins) line(fmt::format("tc_pin({}, );", code(load.variables[i]).text));
    }
  }

  void store_lanes(int buffer, const Expr& index, const Expr& predicate, int offset, const Expr& value) {
    const Type type = storage_type(value->type);
    const auto place = strided(buffer, index, offset);
    if (!place || (place->second != 1 && varies(predicate))) {
      const Expr lane_index = in_lane(index), lane_predicate = in_lane(predicate), lane_value = in_lane(value);
      return for_each_lane(fmt::format("if ({}) {} = {};", code(lane_predicate).text,
                                       element(buffer, lane_index, offset).text, code(lane_value).text));
    }
    const auto& [pointer, stride] = *place;
    const Code all = converted(vector(value->type == type ? value : make_cast(type, value)), held_type(type, {}));
    if (varies(predicate))
      return line(
          fmt::format("tc_store_{}({}, {}, {});", type_name(type), pointer.text, vector(predicate).text, all.text));
    if (stride == 1)
      return line_if(predicate, fmt::format("*({}__u*){} = {};", type_name(type), pointer.in(kUnary), all.text));
    const std::string name = named(all).text;
    std::string stores = fmt::format("{{ {}* const tc_to = {};", type_name(type), pointer.text);
    for (int lane = 0; lane < width_; ++lane) stores += fmt::format(" tc_to[{}] = {}[{}];", lane * stride, name, lane);
    line_if(predicate, stores + " }");
  }

  void print(const kernel::Store& store) override {
    if (!any_varies(store.index, store.predicate, store.values)) return CPrinter::print(store);
    for (int i = 0; i < std::ssize(store.values); ++i)
      store_lanes(store.buffer, store.index, store.predicate, i, store.values[i]);
  }

  void print(const kernel::Atomic& atomic) override {
    const bool alone = blocks_ == 1 || kernel_.buffers[atomic.buffer].exclusive;
    for (int i = 0; i < std::ssize(atomic.values); ++i) {
      const Expr& value = atomic.values[i];
      if (kernel_.block[0] == 1) {
        line_if(atomic.predicate, update(atomic, atomic.index, i, value, alone));
      } else if (alone && lanes_.stride_of(atomic.index).value_or(0) != 0 && value->type != Type::Bool) {
        const Expr old = as_expression(loaded(atomic.buffer, atomic.index, atomic.predicate, i), value);
        store_lanes(atomic.buffer, atomic.index, atomic.predicate, i,
                    make_operation(operation_of(atomic.reducer), {old, value}));
      } else {
        const Expr index = in_lane(atomic.index), predicate = in_lane(atomic.predicate), term = in_lane(value);
        for_each_lane(fmt::format("if ({}) {}", code(predicate).text, update(atomic, index, i, term, alone)));
      }
    }
  }

  std::string update(const kernel::Atomic& atomic, const Expr& index, int offset, const Expr& value, bool alone) {
    const std::string type = type_name(storage_type(value->type));
    if (alone) {
      const std::string target = element(atomic.buffer, index, offset).text;
      return fmt::format("{{ const {0} tc_old = {1}; {1} = {2}; }}", type, target, combined(atomic.reducer, value));
    }
    const std::string pointer = address(atomic.buffer, index, offset).text;
    if (atomic.reducer == ReduceOp::Sum && is_integer(value->type)) {
      return fmt::format("__atomic_fetch_add({}, {}, __ATOMIC_RELAXED);", pointer, code(value).text);
    }
    return fmt::format("tc_atomic_update({}, {}, {});", type, pointer, combined(atomic.reducer, value));
  }

  void print(const kernel::AsyncCopy& copy) override {
    const std::string guard = always(copy.predicate) ? "" : fmt::format("!{} ? 0 : ", code(copy.predicate).in(kUnary));
    for (int lane = 0; lane < copy.lanes; ++lane) {
      const Code to = element(copy.to, copy.to_index, lane);
      line(fmt::format("{} = {}{};", to.text, guard, element(copy.from, copy.from_index, lane).text));
    }
  }

  // Lanes are always in step.
  void print(const kernel::AsyncCommit& /*commit*/) override {}
  void print(const kernel::AsyncWait& /*wait*/) override {}
  void print(const kernel::Barrier& /*barrier*/) override {}
  void print_for_gpu(const kernel::Stmt& /*stmt*/) override {
    internal_error("a kernel for a CPU has a statement for a GPU");
  }

  std::int64_t blocks_;
  int vector_bytes_;
  /// For each variable.
  std::vector<int> uses_;
  Polling polling_;
};

}  // namespace

std::string print(const kernel::Kernel& kernel, const Target& target) {
  return Printer(with_long_runs_cut(kernel), target).source();
}

}  // namespace tc::cpu
