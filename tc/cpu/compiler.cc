#include "tc/cpu/compiler.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/auxv.h>
#include <sys/utsname.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <cstdlib>
#include <sstream>
#include <vector>

#include "tc/base/error.h"
#include "tc/base/hash.h"
#include "tc/base/system/files.h"
#include "tc/base/system/process.h"
#include "tc/cpu/strict_arithmetic.h"

namespace tc::cpu {
namespace {

/// As with make, `$CC` may hold several words.
std::vector<std::string> compiler_command() {
  const char* chosen = std::getenv("CC");
  std::istringstream text(chosen != nullptr ? chosen : "");
  std::vector<std::string> words;
  for (std::string word; text >> word;) words.push_back(word);
  if (words.empty()) words.emplace_back("cc");
  return words;
}

ProcessResult run_compiler(const std::string& source_path, const std::string& library_path,
                           [[maybe_unused]] InstructionSet instructions, const std::function<bool()>& may_wait) {
  std::vector<std::string> command = compiler_command();
  // These undo what `$CC` may say.
  command.insert(command.end(), {"-fno-fast-math", "-fno-unsafe-math-optimizations", "-fno-finite-math-only"});
  // Buffers of different types share the arena and the workspace, hence no strict aliasing. The loops are vectorised
  // already, and GCC 12's vectoriser of loops gets the masks of neighbouring conditional loads wrong.
  command.insert(command.end(), {"-std=c11", "-O2", "-fno-tree-vectorize", "-ftree-slp-vectorize", "-ffp-contract=off",
                                 "-fno-math-errno", "-fno-trapping-math", "-fno-strict-aliasing", "-w", "-pipe",
                                 "-fPIC", "-shared", "-s", source_path, "-o", library_path, "-lm"});
  // GCC 12 rewrites some addresses as offsets from 0, takes them for null pointers, and drops the whole kernel.
  command.emplace_back("-fno-delete-null-pointer-checks");
#ifdef __x86_64__
  command.emplace_back("-mfpmath=sse");
  if (instructions != InstructionSet::Portable) command.emplace_back("-march=native");
  if (instructions == InstructionSet::Avx2) command.emplace_back("-mno-avx512f");
  if (instructions == InstructionSet::Avx512) command.emplace_back("-mprefer-vector-width=512");
#else
  command.emplace_back("-march=native");
#endif
  try {
    return run_process(command, may_wait);
  } catch (const Error& error) {
    throw Error(fmt::format("{}; kernels for the CPU need a C compiler: install one, or name it in $CC", error.what()));
  }
}

#ifdef __x86_64__
/// The vector, matrix and extended registers that the processor has, but that the system does not let programs use.
unsigned disabled_registers() {
  constexpr unsigned kSystemSavesState = 1U << 27, kRegisters = 0xe00e6;
  unsigned a = 0, b = 0, c = 0, d = 0, enabled = 0;
  __get_cpuid(1, &a, &b, &c, &d);
  if ((c & kSystemSavesState) != 0) __asm__("xgetbv" : "=a"(enabled), "=d"(d) : "c"(0));
  return __get_cpuid_count(0xd, 0, &a, &b, &c, &d) != 0 ? a & kRegisters & ~enabled : 0;
}
#endif

/// The processor's feature flags, and nothing that differs between its cores.
std::string features() {
#ifdef __x86_64__
  std::string text;
  for (const auto& [leaf, subleaf] : {std::pair{1U, 0U}, {7U, 0U}, {7U, 1U}, {0x80000001U, 0U}}) {
    unsigned a = 0, b = 0, c = 0, d = 0;
    __get_cpuid_count(leaf, subleaf, &a, &b, &c, &d);
    // Of leaf 7's last register only the bits for AVX-512 and AMX count: the others change with the microcode.
    constexpr unsigned kVectorBits = 0x03c0010c;
    text += leaf == 7 ? fmt::format("{} {} {} {};", subleaf == 1 ? a : 0, b, c, d & kVectorBits)
                      : fmt::format("{} {};", c, d);
    // The later dot products and conversions, AVX10 and APX.
    constexpr unsigned kLaterBits = 0x00280530;
    if (subleaf == 1 && (d & kLaterBits) != 0) text += fmt::format("{};", d & kLaterBits);
  }
  if (const unsigned disabled = disabled_registers()) text += fmt::format("without {};", disabled);
  return text;
#else
  return fmt::format("{} {}", ::getauxval(AT_HWCAP), ::getauxval(AT_HWCAP2));
#endif
}

}  // namespace

std::string compile(const std::string& source, InstructionSet instructions, const std::function<bool()>& may_wait) {
  const TemporaryDirectory directory;
  const std::string source_path = directory / "kernel.c";
  const std::string library_path = directory / "kernel.so";
  write_file(source_path, with_strict_arithmetic(source));
  const ProcessResult result = run_compiler(source_path, library_path, instructions, may_wait);
  if (result.status != 0) {
    constexpr std::size_t kLongestLog = 4000;
    throw Error(fmt::format("the C compiler '{}' failed with status {}:\n{}", compiler_command()[0], result.status,
                            result.output.substr(0, kLongestLog)));
  }
  std::string binary = read_file(library_path);
  if (const std::string_view flaw = flaw_in_arithmetic(binary); !flaw.empty()) {
    throw Error(fmt::format(
        "the C compiler '{}' {}, which would change results; set $CC to one without flags such as -ffast-math",
        fmt::join(compiler_command(), " "), flaw));
  }
  return binary;
}

std::string describe_processor(InstructionSet instructions) {
  utsname system{};
  ::uname(&system);
  return fmt::format("{} {} with features {:.8}", system.machine, name_of(instructions),
                     to_string(digest_of(features())));
}

}  // namespace tc::cpu
