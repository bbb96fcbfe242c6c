#include "tc/cuda/printer.h"

#include <fmt/format.h>

#include "tc/cuda/printing/instructions.h"
#include "tc/cuda/printing/packing_printer.h"
#include "tc/cuda/printing/routines.h"
#include "tc/cuda/printing/tensor_cores.h"
#include "tc/kernel/walk.h"

namespace tc::cuda {
namespace {

using kernel::Buffer;
using kernel::Space;

constexpr std::string_view kHelpers =
#include "tc/cuda/helpers.cuh.inc"
    ;

constexpr std::string_view kOutOfLine = "static __device__ __noinline__";

class Printer final : public PackingPrinter {
 public:
  explicit Printer(const kernel::Kernel& kernel) : PackingPrinter(kernel), called_(routines_to_call(kernel)) {
    helpers_.define_paragraphs(kHelpers);
    kernel::for_each_statement(kernel.body, [this](const kernel::Stmt& stmt) { note_assembly_operand(stmt); });
  }

  std::string source() {
    for (const Expr& variable : kernel_.block_index) bind_launch_variable(variable);
    for (const Expr& variable : kernel_.thread_index) bind_launch_variable(variable);
    const std::string statements = body();
    std::string bounds = std::to_string(kernel_.block[0] * kernel_.block[1] * kernel_.block[2]);
    if (kernel_.min_blocks > 0) bounds += fmt::format(", {}", kernel_.min_blocks);
    const std::string cluster = kernel_.cluster > 1 ? fmt::format(" __cluster_dims__({}, 1, 1)", kernel_.cluster) : "";
    std::vector<std::string> list = parameters("__restrict__");
    std::ranges::move(map_parameters(), std::back_inserter(list));
    std::string text = fmt::format("extern \"C\" __global__ void __launch_bounds__({}){} {}(\n    {}) {{\n", bounds,
                                   cluster, kernel_.name, fmt::join(list, ",\n    "));
    text += launch_values(kernel_.block_index, "blockIdx.");
    text += launch_values(kernel_.thread_index, "threadIdx.");
    text += prologue() + statements + epilogue() + "}\n";
    return helpers_.needed_by(text) + text;
  }

 private:
  using WarpgroupPrinter::print;

  void note_assembly_operand(const kernel::Stmt& stmt) {
    const auto* load = std::get_if<kernel::Load>(&stmt.form);
    if (load != nullptr && !always(load->predicate)) in_assembly_.insert(load->buffer);
    if (const auto* copy = std::get_if<kernel::AsyncCopy>(&stmt.form)) in_assembly_.insert(copy->from);
  }

  /// The compiler sees by itself that a buffer is read-only, which lets loads pass stores, unless assembly uses it.
  bool needs_ldg(int number) const {
    const Buffer& buffer = kernel_.buffers[number];
    return buffer.space == Space::Global && !buffer.written &&
           (buffer.read_only_cache || in_assembly_.contains(number));
  }

  Code wrapped(const Code& value, Type type) override {
    const bool narrows = (type == Type::Int8 || type == Type::Int16) && value.type != type &&
                         value.type != Type::Bool && size_of(value.type) >= size_of(type);
    return narrows ? function_call("tc_to_" + type_name(type), {value}, type) : convert(value, type);
  }

  /// The compiler may see a minimum in it.
  Code chosen(const Code& choice, const Expr& select) override {
    return select->type == Type::Int32 ? function_call("tc_apart", {choice}, Type::Int32) : choice;
  }

  /// The assembler converts a choice between the bits 1 and 0 as if it were one between 1.0 and 0.0.
  Code bitcast(const Code& operand, Type type) override {
    if (!is_integer(operand.type) || (type != Type::Half && type != Type::Float))
      return CExpressionPrinter::bitcast(operand, type);
    return CExpressionPrinter::bitcast(convert(function_call("tc_apart", {operand}, Type::Int32), operand.type), type);
  }

  std::string saturation(Type from, Type to) const override { return saturating_conversion(from, to); }

  std::string_view qualifiers_of(std::string_view name, Type type) const override {
    return called_.contains({name, type}) ? kOutOfLine : CExpressionPrinter::qualifiers_of(name, type);
  }

  Code builtin(Builtin builtin, const std::vector<Code>& operands) override {
    const Type type = operands[0].type;
    std::string name(name_of(builtin));
    if (builtin >= Builtin::FastExp2) return function_call("tc_" + name, operands, type);
    if (type == Type::Float) name += 'f';
    if (!called_.contains({name_of(builtin), type})) return function_call(name, operands, type);
    const std::string_view letters = std::string_view("abcd").substr(0, operands.size());
    helpers_.define("tc_" + name,
                    fmt::format("{0} {1} tc_{2}({1} {3}) {{ return {2}({4}); }}", kOutOfLine, type_name(type), name,
                                fmt::join(letters, ", " + type_name(type) + ' '), fmt::join(letters, ", ")));
    return function_call("tc_" + name, operands, type);
  }

  /// Returns code that loads all lanes in one instruction.
  std::string fetch(const kernel::Load& load, const AccessType& access) {
    const Buffer& buffer = kernel_.buffers[load.buffer];
    const Code pointer = address(load.buffer, load.index);
    const std::string typed = fmt::format("(const {}*){}", access.name(), pointer.in(kUnary));
    if (always(load.predicate)) return needs_ldg(load.buffer) ? "__ldg(" + typed + ")" : '*' + typed;
    const Code predicate = code(load.predicate);
    const std::string otherwise = load.otherwise.empty() ? access.register_name() + "{}" : pack(load.otherwise, access);
    if (buffer.space == Space::Shared) return fmt::format("{} ? *{} : {}", predicate.in(kOr), typed, otherwise);
    const std::string function = fmt::format("tc_{}_{}_if", buffer.written ? "load" : "read", access.name());
    if (!helpers_.defines(function)) helpers_.define(function, predicated_load(function, access, !buffer.written));
    return fmt::format("{}({}, {}, {})", function, predicate.text, pointer.text, otherwise);
  }

  void print(const kernel::Load& load) override {
    const Buffer& buffer = kernel_.buffers[load.buffer];
    const bool ordinary = buffer.space != Space::Global || (always(load.predicate) && !needs_ldg(load.buffer));
    if (load.variables.size() == 1 && ordinary) return CPrinter::print(load);
    const AccessType access(buffer.type, load.variables.size());
    const std::string value = fetch(load, access);
    if (load.variables.size() == 1) {
      return define(load.variables[0], convert({value, kUnary, access.word}, storage_type(buffer.type)));
    }
    const std::string whole = names_.claim(buffer.name + "_lanes");
    line(fmt::format("const {} {} = {};", access.register_name(), whole, value));
    unpack(whole, access, load.variables);
  }

  void print(const kernel::Store& store) override {
    if (store.values.size() == 1) return CPrinter::print(store);
    const AccessType access(kernel_.buffers[store.buffer].type, store.values.size());
    const Code pointer = address(store.buffer, store.index);
    line_if(store.predicate,
            fmt::format("*({}*){} = {};", access.name(), pointer.in(kUnary), pack(store.values, access)));
  }

  std::string update(const kernel::Atomic& atomic, int lane) {
    const Expr& value = atomic.values[lane];
    const Type type = value->type;
    const Code pointer = address(atomic.buffer, atomic.index, lane);
    const bool sum = atomic.reducer == ReduceOp::Sum;
    if ((is_integer(type) && size_of(type) >= 4 && atomic.reducer != ReduceOp::Product) ||
        (type == Type::Double && sum)) {
      const char* function = sum ? "atomicAdd" : atomic.reducer == ReduceOp::Min ? "atomicMin" : "atomicMax";
      // CUDA adds only unsigned integers of 64 bits, which comes to the same.
      const std::string target = sum && type == Type::Int64 ? "(uint64*)" + pointer.in(kUnary) : pointer.text;
      return fmt::format("{}({}, {});", function, target, code(value).text);
    }
    return fmt::format("tc_atomic_update<{}>({}, [=]({} tc_old) {{ return {}; }});",
                       size_of(type) == 8 ? "uint64" : "uint32", pointer.text, type_name(type),
                       combined(atomic.reducer, value));
  }

  void print(const kernel::Atomic& atomic) override {
    const auto lanes = static_cast<int>(atomic.values.size());
    if (atomic.reducer != ReduceOp::Sum || atomic.values[0]->type != Type::Float) {
      for (int lane = 0; lane < lanes; ++lane) line_if(atomic.predicate, update(atomic, lane));
      return;
    }
    std::vector<Code> operands = codes(atomic.values);
    operands.insert(operands.begin(), address(atomic.buffer, atomic.index));
    const std::string function = "tc_atomic_add" + (lanes == 1 ? "" : std::to_string(lanes));
    line_if(atomic.predicate, function_call(function, operands, Type::Float).text + ';');
  }

  void print(const kernel::AsyncCopy& copy) override {
    std::vector<Code> operands{address(copy.to, copy.to_index), address(copy.from, copy.from_index)};
    if (!always(copy.predicate)) operands.push_back(code(copy.predicate));
    const int bytes = copy.lanes * size_of(kernel_.buffers[copy.from].type);
    call(fmt::format("tc_copy_async<{}>", bytes), operands);
  }

  void print(const kernel::AsyncCommit& /*commit*/) override { instruction("cp.async.commit_group"); }

  void print(const kernel::AsyncWait& wait) override {
    instruction(fmt::format("cp.async.wait_group {}", wait.pending));
  }

  void print(const kernel::For& loop) override {
    line("#pragma unroll 1");
    CPrinter::print(loop);
  }

  void print(const kernel::Barrier& /*barrier*/) override { line("__syncthreads();"); }

  void print(const kernel::CooperativeBarrier& barrier) {
    line(fmt::format("tc_cooperative_barrier({}, {}, {});", address(barrier.buffer, barrier.index).text,
                     kernel_.cooperative_blocks, is_first_thread()));
  }

  void print(const kernel::WarpBarrier& /*barrier*/) { line("__syncwarp();"); }

  void print(const kernel::NamedBarrier& barrier) {
    line(fmt::format(R"(asm volatile("bar.{} %0, {};" ::"r"({}) : "memory");)", barrier.waits ? "sync" : "arrive",
                     barrier.threads, convert(code(barrier.number), Type::Int32).text));
  }

  void define_by_shuffle(const Expr& variable, std::string_view function, const Expr& operand, int lane) {
    Code value = code(operand);
    if (size_of(value.type) < 4) value = convert(value, Type::Int32);
    define(variable, function_call(function, {{"~0u"}, value, {std::to_string(lane)}}, value.type));
  }

  void print(const kernel::Shuffle& shuffle) {
    define_by_shuffle(shuffle.variable, "__shfl_xor_sync", shuffle.value, shuffle.mask);
  }

  // The compiler knows that what comes from one lane is the same in all.
  void print(const kernel::Let& let) override {
    if (let.anchored) return define(let.variable, function_call("tc_here", {code(let.value)}, Type::Float));
    if (!let.uniform) return CPrinter::print(let);
    define_by_shuffle(let.variable, "__shfl_sync", let.value, 0);
  }

  void print(const kernel::Vote& vote) {
    define(vote.variable, function_call("__any_sync", {{"~0u"}, code(vote.condition)}, Type::Bool));
  }

  void print(const kernel::Pack& pack) {
    define(pack.variable, pack.values[0]->type == Type::Float
                              ? function_call("__float_as_uint", codes(pack.values), Type::UInt32)
                              : pack_word(pack.values, Type::UInt32, true));
  }

  void print(const kernel::LoadMatrices& load) {
    const AccessType access(Type::UInt32, load.variables.size());
    const std::string function =
        fmt::format("tc_load_matrices{}{}", access.words, load.transposed ? "_transposed" : "");
    if (!helpers_.defines(function)) helpers_.define(function, matrix_load(function, access, load.transposed));
    const auto [base, offset] = place(load.buffer, load.index);
    const std::string whole = names_.claim(kernel_.buffers[load.buffer].name + "_matrices");
    line(fmt::format("const {} {} = {}<{}>({}, {});", access.name(), whole, function, offset, buffer_name(load.buffer),
                     base ? base->text : "0"));
    unpack(whole, access, load.variables);
  }

  void print(const kernel::MultiplyMatrices& product) {
    const std::string function = fmt::format("tc_multiply_{}_matrices", product.factors.name());
    if (!helpers_.defines(function)) helpers_.define(function, matrix_product(function, product.factors));
    call(function, codes(kernel::operands_of(kernel::Stmt{product})));
  }

  void print_for_gpu(const kernel::Stmt& stmt) override {
    std::visit([this](const auto& form) { this->print(form); }, stmt.form);
  }

  std::set<Routine> called_;
  std::unordered_set<int> in_assembly_;
};

}  // namespace

std::string print(const kernel::Kernel& kernel) { return Printer(kernel).source(); }

}  // namespace tc::cuda
