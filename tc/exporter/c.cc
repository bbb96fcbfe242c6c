#include <fmt/format.h>

#include <set>

#include "tc/codegen/c_names.h"
#include "tc/cpu/printer.h"
#include "tc/exporter/interface.h"

namespace tc::exporter {
namespace {

constexpr std::string_view kPrologue =
    R"(// The kernels rely on the arithmetic and the aliasing that the command in the header asks for.
#if defined __FAST_MATH__ || __FINITE_MATH_ONLY__ || defined __ASSOCIATIVE_MATH__ || defined __RECIPROCAL_MATH__
#error "compile this file without -ffast-math, -Ofast and their parts, which would change its results"
#endif
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#elif defined __GNUC__
#pragma GCC optimize("fp-contract=off", "no-strict-aliasing", "no-tree-loop-vectorize", "no-delete-null-pointer-checks")
#pragma GCC diagnostic ignored "-Wpsabi"
#endif

)";

/// It shares out blocks as `cpu::Grid` does.
constexpr std::string_view kRunning = R"(int omp_get_max_threads(void);
int omp_get_thread_num(void);

// Each thread starts on a range of blocks of its own, and then helps with the others' ranges.
static inline void tc_run_blocks(long long (*kernel)(void**, long long, long long, unsigned char*, int (*)(void)),
                                 void** parameters, long long blocks, int threads, unsigned char* scratch,
                                 long long pitch) {
  if (blocks <= 1 || threads == 1) {
    kernel(parameters, 0, blocks, scratch, 0);
    return;
  }
#ifdef _OPENMP
  struct { _Alignas(64) long long next; long long end; } ranges[threads];
  for (int t = 0; t < threads; ++t) {
    ranges[t].next = t == 0 ? 0 : ranges[t - 1].end;
    ranges[t].end = ranges[t].next + blocks / threads + (t < blocks % threads);
  }
  const long long batch = blocks / 32 / threads + 1;
#pragma omp parallel num_threads(threads)
  for (int turn = 0, thread = omp_get_thread_num(); turn < threads; ++turn) {
    long long* const next = &ranges[(thread + turn) % threads].next;
    const long long end = ranges[(thread + turn) % threads].end;
    while (__atomic_load_n(next, __ATOMIC_RELAXED) < end) {
      const long long first = __atomic_fetch_add(next, batch, __ATOMIC_RELAXED);
      kernel(parameters, first, first + batch < end ? first + batch : end, scratch + thread * pitch, 0);
    }
  }
#endif
}

)";

constexpr std::string_view kLocals = R"(  int tc_failure = 0, tc_team = 1;
  unsigned char* tc_pages = 0;
#ifdef _OPENMP
  tc_team = omp_get_max_threads();
#endif
)";

constexpr std::string_view kFlags =
    "-std=c11 -O2 -march=native -fopenmp -ffp-contract=off -fno-math-errno -fno-trapping-math -fno-strict-aliasing";

/// C has no namespaces, so each of the printer's names that an earlier kernel has used gets this kernel's number.
std::string with_own_names(std::string_view source, std::size_t number, std::set<std::string>& earlier) {
  std::set<std::string> own;
  std::string text;
  while (!source.empty()) {
    const std::string word(source.begin(),
                           std::max(std::ranges::find_if_not(source, is_word_character), source.begin() + 1));
    source.remove_prefix(word.size());
    text += word;
    if (!word.starts_with("tc_") && !word.ends_with("__v") && !word.ends_with("__u")) continue;
    if (earlier.contains(word)) text += fmt::format("__{}", number);
    own.insert(word);
  }
  earlier.merge(own);
  return text;
}

std::string describe_failures(const Interface& interface) {
  std::string text =
      "// It returns 0, or -1 for a null or misaligned address, or an output that overlaps another array.\n";
  if (std::ranges::none_of(interface.list().launches, &Launch::can_fail)) return text;
  return text + "// A positive result means that a subscript was out of bounds, and that the outputs are incomplete.\n";
}

std::string call_of(const Interface& interface, const Launch& launch) {
  std::vector<std::string> more;
  if (launch.can_fail) more.emplace_back("&tc_flag");
  const std::vector<std::string> blocks = interface.numbers(launch.grid);
  return fmt::format(
      "  if (!tc_failure) {{\n{}    tc_run_blocks({}, tc_parameters, {}, tc_team, tc_pages, {});\n  }}\n",
      interface.parameters_of(launch, std::move(more)), launch.name, fmt::join(blocks, " * "),
      cpu::scratch_pitch(launch.shared_bytes));
}

/// The threads' scratch memory follows the temporaries in the workspace, from the next whole page on.
struct Scratch {
  static constexpr std::int64_t kPage = cpu::scratch_pitch(1);

  Scratch(const Interface& interface, const Target& target) {
    const std::string start = interface.number(interface.list().workspace_bytes), threads = interface.macro("THREADS");
    std::int64_t pitch = 0;
    for (const Launch& launch : interface.list().launches)
      pitch = std::max(pitch, cpu::scratch_pitch(launch.shared_bytes));
    if (pitch > 0) {
      bytes = fmt::format(" + {} + (size_t){} * {}", kPage, threads, pitch);
      macros = fmt::format(
          "// The most threads that it uses, each with a part of the workspace. You may set it with -D, in all files.\n"
          "#ifndef {0}\n#define {0} {1}\n#endif\n",
          threads, target.processors);
      statements = fmt::format(
          "  if (tc_team > {0}) tc_team = {0};\n  tc_pages = (unsigned char*)workspace + {1};\n"
          "  tc_pages += -(uintptr_t)tc_pages % {2};\n",
          threads, start, kPage);
    }
    if (!interface.list().formulas)
      macros += fmt::format("#define {} ((size_t){}{})\n", interface.workspace_size(), start, bytes);
  }

  /// `bytes` is added to those of the temporaries.
  std::string bytes, macros, statements;
};

}  // namespace

Dialect as_c(const Interface& interface, const std::vector<std::string>& sources, const Target& target) {
  const std::vector<Launch>& launches = interface.list().launches;
  const Scratch scratch(interface, target);
  std::string code(kPrologue);
  std::set<std::string> names;
  for (std::size_t k = 0; k < sources.size(); ++k) {
    // The declaration keeps the definition in this file, and a kernel's pragmas are for itself alone.
    code += fmt::format(
        "static long long {}(void**, long long, long long, unsigned char*, int (*)(void));\n\n"
        "#pragma GCC push_options\n{}#pragma GCC pop_options\n\n",
        launches[k].name, with_own_names(sources[k], k, names));
  }
  code += kRunning;
  code += fmt::format("#include \"{}.h\"\n\n{}{} {{\n{}", interface.name(), interface.definitions(scratch.bytes),
                      interface.declaration(""), interface.checks("-1"));
  code += std::string(kLocals) + scratch.statements;
  if (std::ranges::any_of(launches, &Launch::can_fail)) code += "  int* tc_flag = &tc_failure;\n";
  code += interface.in_loops([&](std::size_t k) { return call_of(interface, launches[k]); });
  return {
      .extension = "c",
      .command = fmt::format("cc {}{} -c {}.c", kFlags,
                             target.instructions == InstructionSet::Avx512 ? " -mprefer-vector-width=512" : "",
                             interface.name()),
      .preamble = scratch.macros,
      .contract = describe_failures(interface) + "// Link with -fopenmp -lm. Without -fopenmp it runs on one core.\n",
      .code = code + "  return tc_failure;\n}\n"};
}

}  // namespace tc::exporter
