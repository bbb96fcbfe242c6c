// The targets that take programs and options.
#include <array>
#include <limits>
#include <map>

#include "tc/base/arithmetic.h"
#include "tc/base/system/stack.h"
#include "tc/core/build.h"
#include "tc/core/devices.h"
#include "tc/gradient/gradient.h"
#include "tc/lang/body.h"
#include "test/fuzz/accepts.h"
#include "test/fuzz/targets.h"

namespace tc::fuzz {
namespace {

using Def = std::shared_ptr<const lang::CheckedDef>;

constexpr auto kSizes = std::to_array<std::int64_t>(
    {0, 1, 2, 3, 4, 7, 8, 16, 31, 33, 64, 100, 128, 257, 1000, 4096, 65537, 1 << 20, (1 << 30) + 1, 0x7fff'ffff});
constexpr auto kIntegers = std::to_array<std::int64_t>(
    {0, 1, 2, 3, 5, -1, -7, 64, 0x7fff'ffff, -0x8000'0000L, 1L << 40, std::numeric_limits<std::int64_t>::min()});

/// The bytes of the comment with which a text starts, over and over.
class Choices {
 public:
  explicit Choices(std::string_view text) {
    const std::string_view line = text.substr(0, text.find('\n'));
    if (line.starts_with('#') && line.size() > 1) bytes_ = line.substr(1);
  }

  template <class Items>
  auto among(const Items& items) {
    return items[static_cast<unsigned char>(bytes_[next_++ % bytes_.size()]) % items.size()];
  }

 private:
  std::string_view bytes_ = "ZUX";
  std::size_t next_ = 0;
};

std::shared_ptr<const Device> device_from(Choices& choices) {
  const std::string_view target = choices.among(std::to_array({"sm_90", "cpu", "sm_80", "sm_75"}));
  return target == "cpu" ? open_device("cpu") : open_device("cuda", target);
}

Layout layout_of(Type type, std::vector<std::int64_t> shape) {
  double elements = 1;
  for (const std::int64_t size : shape) elements *= static_cast<double>(size);
  if (elements > 0x1p56) throw Error("no memory holds the input");
  return Layout::dense(type, std::move(shape));
}

/// A value for a declared size, which is right if it is a sum or a product of symbols and numbers.
std::int64_t size_for(const lang::Term& term, std::map<std::string_view, std::int64_t>& symbols, Choices& choices) {
  if (term.form == lang::Term::Form::Integer) return term.integer;
  if (term.op != Op::Add && term.op != Op::Multiply)
    return symbols.emplace(term.token.text, choices.among(kSizes)).first->second;
  const std::int64_t a = std::min<std::int64_t>(size_for(*term.operands[0], symbols, choices), INT32_MAX);
  const std::int64_t b = std::min<std::int64_t>(size_for(*term.operands[1], symbols, choices), INT32_MAX);
  return term.op == Op::Add ? a + b : a * b;
}

Signature signature_for(const lang::CheckedDef& def, Choices& choices) {
  Signature signature;
  std::map<std::string_view, std::int64_t> symbols;
  for (std::size_t i = 0; i < def.inputs.size(); ++i) {
    const lang::Parameter& input = def.inputs[i];
    std::vector<std::int64_t> shape;
    for (const lang::Term* size : def.syntax().inputs[i].sizes)
      shape.insert(shape.end(), size->form == lang::Term::Form::Dots ? def.body->instance.dots : 1,
                   size_for(*size, symbols, choices));
    Argument& argument = signature.inputs.emplace_back(Argument{layout_of(input.type, shape)});
    if (!input.is_scalar()) continue;
    argument.by_value = is_floating(input.type);
    if (!argument.by_value) argument.constant = convert({Type::Int64, choices.among(kIntegers)}, input.type);
  }
  return signature;
}

Def last_def_of(std::string_view source, Choices& choices) {
  const auto module = lang::parse(source, "fuzz.tc");
  if (module->defs.empty()) throw Error("there is no def");
  const lang::Def& def = module->defs.back();
  lang::Instance instance{.dots = def.has_dots() ? choices.among(std::array{1, 0, 2}) : 0};
  while (instance.types.size() < def.type_variables.size())
    instance.types.push_back(
        choices.among(std::array{Type::Float, Type::Half, Type::Int8, Type::Double, Type::Float8E4M3}));
  return lang::check(module, lang::entry_name(def, instance));
}

/// The backward def takes the inputs, the saved outputs, and the gradient of each floating output.
void specialise_gradient(const lang::CheckedDef& def, Signature signature, const Program& program) {
  gradient::Gradient gradient;
  if (!accepts([&] { gradient = gradient::differentiate(def); })) return;
  const Def backward = lang::check(lang::parse(gradient.source, "gradient.tc"), gradient.backward);
  const std::span outputs = std::span(program.tensors).subspan(def.inputs.size(), def.outputs.size());
  for (const int position : gradient.saved) signature.inputs.push_back({outputs[position].layout});
  for (const Tensor& output : outputs) {
    if (is_floating(output.layout.type)) signature.inputs.push_back({output.layout});
  }
  accepts([&] { specialise_def(*backward, signature); });
}

bool compiles(std::string_view source, const Settings& settings, Choices& choices) {
  bool accepted = false;
  with_large_stack([&] {
    const auto device = device_from(choices);
    PrintedDef printed;
    accepted = accepts([&] {
      const Def def = last_def_of(source, choices);
      printed = print_def(specialise_def(*def, signature_for(*def, choices)), settings, *device);
    });
    for (const kernel::Kernel& kernel : printed.lowered.kernels) kernel::verify(kernel);
  });
  return accepted;
}

void check_forms_of(const MappingOptions& options) {
  ensure(MappingOptions(options.toProtobufSerializedString()) == options, "options change as bytes");
  ensure(MappingOptions::fromProtobufText(options.toProtobufText()) == options, "options change as text");
  ensure((options.toString() == MappingOptions().toString()) == (options == MappingOptions()), "options are not shown");
}

}  // namespace

bool read_source(std::string_view bytes) {
  bool accepted = false;
  with_large_stack([&] {
    Choices choices(bytes);
    Def def;
    if (!accepts([&] { def = last_def_of(bytes, choices); })) return;
    ensure(lang::check(lang::parse(def->canonical_text, "canonical.tc"), def->entry)->canonical_text ==
               def->canonical_text,
           "the canonical text changes");
    Signature signature;
    Program program;
    accepted = accepts([&] { program = specialise_def(*def, signature = signature_for(*def, choices)); });
    if (accepted) specialise_gradient(*def, signature, program);
  });
  return accepted;
}

bool compile_source(std::string_view bytes) {
  Choices choices(bytes);
  return compiles(bytes, {}, choices);
}

bool read_options(std::string_view bytes) {
  const std::string content(bytes);
  accepts([&] { SizeList{content}; });
  MappingOptions options;
  const bool accepted = accepts([&] { options = MappingOptions::fromProtobufText(content); }) ||
                        accepts([&] { options = MappingOptions(content); });
  check_forms_of(options);
  return accepted;
}

bool apply_options(std::string_view bytes) {
  constexpr std::array kPrograms{
      "def f(float(M,K) A, float(K,N) B) -> (C) { C(m,n) +=! A(m,k) * B(k,n) }",
      "def f(half(B,M,K) X, half(N,K) W) -> (half(B,M,N) Y) { Y(b,m,n) +=! X(b,m,k) * W(n,k) }",
      "def f(float(M,N) X) -> (Y) { T(m) max=! X(m,n)  Z(m) +=! exp(X(m,n) - T(m))  Y(m,n) = X(m,n) / Z(m) }",
      "def f(float(C,H,W) X, float(F,C,3,3) K) -> (Y) { Y(f,h,w) +=! X(c,h + r,w + s) * K(f,c,r,s) }",
      "def f(float(M,N) X) -> (Y) { Y(n,m) = X(m,n) + X(m + 1,n) }",
      "def f(float(N,D) X, int32(N) I) -> (float(D,D) Y) { Y(I(n),d) +=! X(n,d) }",
      "def f(half(M,64) Q, half(N,64) K) -> (Y) { S(m,n) +=! Q(m,d) * K(n,d)  Y(m,d) +=! exp(S(m,n)) * K(n,d) }",
  };
  MappingOptions options;
  if (!accepts([&] { options = MappingOptions::fromProtobufText(std::string(bytes)); })) return false;
  Choices choices(bytes);
  return compiles(choices.among(kPrograms), options.settings(), choices);
}

}  // namespace tc::fuzz
