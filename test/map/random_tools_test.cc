// The shrinker, and the supervisor of worker processes.

#include <gmock/gmock.h>

#include <cmath>
#include <filesystem>

#include "tc/base/system/process.h"
#include "tc/options/mapping_options.h"
#include "test/map/random/families.h"
#include "test/map/random/shrink.h"
#include "test/map/random/supervisor.h"
#include "test/map/trial.h"

namespace tc::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Clock = std::chrono::steady_clock;

Case elaborate_case() {
  Example example{R"(
    def g(float(6,40) T) -> (U) { U(i) max=! T(i, j) }
    def f(float(M,N) X, half(M) W, int32(N) I) -> (Y, Z) {
      T(i, j) = 2 * x + W(i) where i in 0:M, j in 0:N, x = X(i, I(j))
      U = g(T)
      Y(i, j) = U(i) > 0 ? tanh(T(i, j) - U(i)) : 1
      Z(j) +=! X(i, j)
    })"};
  example.signature.inputs = {
      {{Type::Float, {6, 40}, {-43, 1}, 4}}, {{Type::Half, {6}, {2}, 2}}, {Layout::dense(Type::Int32, {40})}};
  example.contents = {{.outliers = {NAN}}, {}, {{0, 39}}};
  return {example, MappingOptions().tile(4, 8).unroll(2).exactMath(true).settings()};
}

TEST(Shrinker, KeepsOnlyWhatTheFailureNeeds) {
  const auto fails = [](const Case& tried) {
    const Program program = Trial(tried.example).program();
    return tried.example.source.find("tanh") != std::string::npos && tried.settings.kernel.unroll == 2 &&
           std::ranges::any_of(program.statements, [](const Statement& statement) {
             return statement.value->has_reads &&
                    std::ranges::any_of(statement.axes, [](const Expr& axis) { return extent_of(axis).fixed() >= 13; });
           });
  };
  const Case small = shrunk(elaborate_case(), fails, Clock::time_point::max());
  EXPECT_EQ(small.example.source, "def f(float(13) T) -> (Y) {\n  Y(j) = tanh(T(j))\n}\n");
  EXPECT_EQ(small.settings, (Settings{.kernel = {.unroll = 2}}));
  EXPECT_EQ(small.example.signature.inputs.at(0).layout, Layout::dense(Type::Float, {13}));
  EXPECT_THAT(small.example.contents, ElementsAre(Content{}));
}

TEST(Shrinker, KeepsTheKindOfALayoutThatMatters) {
  const auto fails = [](const Case& tried) {
    return std::ranges::any_of(tried.example.signature.inputs, [](const Argument& input) {
      return input.layout.rank() == 2 && input.layout.strides[0] < -input.layout.shape[1];
    });
  };
  const Case small = shrunk(elaborate_case(), fails, Clock::time_point::max());
  ASSERT_EQ(small.example.signature.inputs.size(), 1);
  EXPECT_EQ(small.example.signature.inputs[0].layout, (Layout{Type::Float, {2, 1}, {-4, 0}}));
}

TEST(Shrinker, TakesAnyRandomProgramDownToOneShortStatement) {
  for (int seed = 0; seed < 23; seed += 2) {
    const Case small = shrunk(
        {random_example(seed, Scale::Small)}, [](const Case&) { return true; }, Clock::time_point::max());
    EXPECT_EQ(Trial(small.example).program().statements.size(), 1) << small.example.source;
    EXPECT_LE(small.example.source.size(), 120) << small.example.source;
  }
}

TEST(Shrinker, StopsAtItsDeadline) {
  const Case whole = elaborate_case();
  EXPECT_EQ(shrunk(
                whole, [](const Case&) { return true; }, Clock::now())
                .example.source,
            whole.example.source);
}

TEST(Supervisor, NamesTheSeedsThatFailCrashOrHangAndGoesOn) {
  const char* const worker = R"(while read seed; do
    printf c000000008programs; printf s000000006case\ $seed
    case $seed in
      1) exit 7;;
      3) printf f000000005larger000000005small;;
      4) read nothing;;
    esac
    printf .000000000
  done)";
  std::vector<std::string> reports;
  const Tally tally = supervise({.worker = {"sh", "-c", worker},
                                 .seconds_of_silence = 1.5,
                                 .on_failure = [&](const std::string& report) { reports.push_back(report); }},
                                {0, 6});
  EXPECT_EQ(tally.count("programs"), 6);
  EXPECT_THAT(reports, ElementsAre("seed 1 ends its process with status 7, after\ncase 1", "small",
                                   "seed 4 hangs, after\ncase 4"));
  EXPECT_EQ(tally.failures, reports);
}

TEST(Supervisor, RunsRandomProgramsInWorkersWithinATimeLimit) {
  const std::string runner = std::filesystem::read_symlink("/proc/self/exe").replace_filename("random_programs");
  const ProcessResult result = run_process({runner, "--first=9", "--count=3", "--cases=2", "--jobs=2"});
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.output, HasSubstr("emulator: 3 programs from seed 9, 6 cases, 0 failures"));
  EXPECT_THAT(run_process({runner, "--seconds=0"}).output, HasSubstr("emulator: 0 programs"));
}

}  // namespace
}  // namespace tc::test
