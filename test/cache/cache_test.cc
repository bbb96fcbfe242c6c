#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <ctime>
#include <filesystem>

#include "proto/tc_cache.pb.h"
#include "tc/base/hash.h"
#include "tc/base/system/files.h"
#include "tc/cache/disk/directory.h"
#include "tc/cache/disk/records.h"
#include "tc/cache/maintenance.h"
#include "tc/cache/store.h"

namespace tc {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

const Layout kReversed{Type::BFloat16, {3, 5}, {-5, 1}, 6};

Problem problem(int number = 0) {
  return {fmt::format("def{}", number), {{kReversed}, {Layout::dense(Type::Float, {}), true}}, {}, "a device"};
}

MappingOptions tiled(int size) { return MappingOptions().tile(size); }

CompiledDef two_kernels(const std::string& binary = std::string("\0\xff", 2)) {
  return {{.name = "f",
           .buffers = {{"X", Role::Input, kReversed},
                       {"a", Role::Input, Layout::dense(Type::Float, {}), true},
                       {"Y", Role::Output, Layout::dense(Type::UInt8, {3}), false, ReduceOp::Max},
                       {"T", Role::Temporary, Layout::dense(Type::Bool, {7}), false, ReduceOp::None, 16}},
           .launches = {{"f_0", {4, 2, 1}, {32, 1, 1}, 128, {0, 1, 3}, true}, {"f_1", {1, 1, 1}, {8, 8, 2}, 0, {3, 2}}},
           .workspace_bytes = 32,
           .in_place = {{0, 2}}},
          {{"first source", binary}, {"second source", "second binary"}}};
}

std::string describe(const CompiledDef& def) {
  std::string text = fmt::format("{} {}", def.list.name, def.list.workspace_bytes);
  for (const auto& [input, output] : def.list.in_place) text += fmt::format(" {}={}", input, output);
  for (const BufferSlot& slot : def.list.buffers) {
    text += fmt::format("\n{} {} {} {} {} {}", slot.name, int(slot.role), to_string(slot.layout), slot.by_value,
                        int(slot.accumulator), slot.workspace_offset);
  }
  for (const Launch& launch : def.list.launches) {
    text += fmt::format("\n{} {} {} {} {} {}", launch.name, fmt::join(launch.grid, ","), fmt::join(launch.block, ","),
                        launch.shared_bytes, fmt::join(launch.arguments, ","), launch.can_fail);
  }
  for (const KernelCode& code : def.code) text += '\n' + code.source + ' ' + code.binary;
  return text;
}

CudaCache::Key key_of_version_one() {
  CudaCache::Key key = CudaCache::Key::of(problem(), tiled(4).forGroup(1, MappingOptions().mapper("reduction")));
  key.gitVersion = "one";
  return key;
}

/// Four records.
CacheFile sample() {
  CacheFile file;
  file.kernels.cacheDef(key_of_version_one(), two_kernels());
  OptionsCache::CachedEntry entry(problem(), "one");
  entry.values = {{tiled(4), {2.5, 2.25}}, {tiled(8), {1.75}}};
  file.options.adopt(entry);
  return file;
}

std::size_t records_in(const CacheFile& file) {
  return file.kernels.size() + file.kernels.lists().size() + file.options.size();
}

TEST(CudaCache, AnEntryKeepsItsPartsThroughProtobuf) {
  const CudaCache::CachedEntry entry("id", "name", {1, -2}, {3, 2, 1}, {32, 4, 1}, tiled(4), problem().inputs,
                                     {{kReversed}}, "source", "device");
  EXPECT_EQ(entry.key, (CudaCache::Key{"id", tiled(4), problem().inputs, {{kReversed}}, "device", compiler_version()}));
  EXPECT_EQ(entry.values, (CudaCache::CachedEntry::Values{"source", "name", {1, -2}, {3, 2, 1}, {32, 4, 1}}));
  const CudaCacheEntryProto proto = entry.toProtobuf();
  EXPECT_EQ(proto.cuda_source(), "source");
  EXPECT_EQ(proto.block_dims().y(), 4);
  EXPECT_EQ(CudaCache::CachedEntry(proto), entry);
}

TEST(CudaCache, ARepeatIsIgnoredAndAConflictRefused) {
  CudaCache cache;
  CudaCache::CachedEntry entry = sample().kernels.entries()[0];
  EXPECT_EQ(cache.retrieveKernel(entry.key), nullptr);
  cache.cacheKernel(entry);
  cache.cacheKernel(entry);
  EXPECT_EQ(*cache.retrieveKernel(entry.key), entry.values);
  entry.values.cudaSource = "other";
  EXPECT_THROW(cache.cacheKernel(entry), CacheEntrySameKeyDifferentValue);
  EXPECT_EQ(cache.size(), 1);
  EXPECT_EQ(std::tuple(cache.numberAttemptedRetrievals, cache.numberSuccessfulRetrievals, cache.numberCacheAttemps),
            std::tuple(2, 1, 3));
}

TEST(CudaCache, KernelsOfAnotherVersionMissAndAreReplaced) {
  CudaCache cache(sample().kernels.toProtobuf());
  const CudaCache::Key key = CudaCache::Key::of(problem(), key_of_version_one().mappingOptions);
  EXPECT_FALSE(cache.retrieveDef(key));
  cache.cacheDef(key, two_kernels());
  EXPECT_EQ(describe(cache.retrieveDef(key).value()), describe(two_kernels()));
  EXPECT_EQ(cache.size(), 2);
}

TEST(CudaCache, CanBeCutDownToTunedOrToRecentDefs) {
  CudaCache cache;
  for (const int size : {2, 4, 8, 16}) cache.cacheDef(CudaCache::Key::of(problem(), tiled(size)), two_kernels());
  cache.removeEntriesNotInOptionsCache(sample().options);
  EXPECT_EQ(cache.size(), 4);
  cache.keepLatestDefs(1);
  EXPECT_EQ(cache.size(), 2);
  EXPECT_TRUE(cache.retrieveDef(CudaCache::Key::of(problem(), tiled(8))));
}

TEST(OptionsCache, RanksByMedianWithThisVersionFirst) {
  OptionsCache cache(sample().options.toProtobuf());
  EXPECT_THAT(cache.getTopKOptions(problem()), ElementsAre(tiled(8), tiled(4)));
  for (const double time : {1, 30, 40}) cache.recordRuntime(problem(), tiled(2), time);
  cache.recordRuntime(problem(), tiled(4), 20);
  EXPECT_THAT(cache.getTopKOptions(problem()), ElementsAre(tiled(4), tiled(2), tiled(8)));
  EXPECT_THAT(cache.getTopKOptions(problem(1)), IsEmpty());
  cache.pruneKeepTopK(problem(), 1);
  EXPECT_THAT(cache.getTopKOptions(problem()), ElementsAre(tiled(4)));
}

TEST(OptionsCache, NeighboursAreOfOneDefAndDeviceNearestFirstAndDistinct) {
  const auto at = [](Layout layout, const char* id = "f", const char* device = "a device") {
    return Problem{id, {{std::move(layout)}}, {}, device};
  };
  const auto matrix = [](std::int64_t rows) { return Layout::dense(Type::Float, {rows, 8}); };
  OptionsCache cache;
  int size = 0;
  for (const Problem& tuned : {at(matrix(512)), at({Type::Float, {64, 8}, {1, 64}}), at(matrix(32)), at(matrix(64)),
                               at(matrix(65), "g"), at(matrix(65), "f", "another")}) {
    cache.recordRuntime(tuned, tiled(++size), 1);
  }
  cache.recordRuntime(at(matrix(256)), tiled(3), 1);
  std::vector<std::pair<MappingOptions, double>> found;
  for (const Neighbour& near : cache.nearest(at(matrix(64)), 9)) found.emplace_back(near.options, near.distance);
  EXPECT_THAT(found, ElementsAre(std::pair(tiled(3), 1), std::pair(tiled(2), 2), std::pair(tiled(1), 3)));
}

TEST(CacheFile, ACooperativeLaunchStaysCooperative) {
  CompiledDef def = two_kernels();
  def.list.launches[1].cooperative = true;
  CacheFile file;
  file.kernels.cacheDef(key_of_version_one(), def);
  const CompiledDef found = CacheFile::decode(file.encode(), "file").kernels.retrieveDef(key_of_version_one()).value();
  EXPECT_FALSE(found.list.launches[0].cooperative);
  EXPECT_TRUE(found.list.launches[1].cooperative);
}

TEST(CacheFile, ALaunchKeepsItsClustersAndOnlyTensorMapsThatFitIt) {
  const auto round_trip = [](const TensorMap& map) {
    CompiledDef def = two_kernels();
    def.list.launches[0].maps = {map};
    def.list.launches[0].cluster = 2;
    CacheFile file;
    file.kernels.cacheDef(key_of_version_one(), def);
    return CudaCache(file.kernels.toProtobuf()).retrieveDef(key_of_version_one());
  };
  const TensorMap good{0, -8, {5, 3}, {1, 8}, 16, 2};
  const CompiledDef found = round_trip(good).value();
  EXPECT_THAT(found.list.launches[0].maps, ElementsAre(good));
  EXPECT_EQ(found.list.launches[0].cluster, 2);
  EXPECT_EQ(found.list.launches[1].cluster, 1);
  EXPECT_FALSE(round_trip({3, 0, {5, 3}, {1, 8}, 16, 2})) << "no such argument";
  EXPECT_FALSE(round_trip({1, 0, {5, 3}, {1, 8}, 16, 4})) << "a scalar";
  EXPECT_FALSE(round_trip({0, 0, {5, 3}, {1, 8}, 16, 4})) << "another type";
  EXPECT_THROW(round_trip({0, 0, {5, 3}, {1}, 16, 2}), Error);
  EXPECT_THROW(round_trip({0, 0, {5, 3}, {1, 8}, 16, 0}), Error);
}

TEST(CacheFile, TheCheckedInFileOfFormatOneOpens) {
  const CacheFile file = CacheFile::read(TC_TEST_DATA "/format1.tcache");
  EXPECT_EQ(describe(file.kernels.retrieveDef(key_of_version_one()).value()), describe(two_kernels()));
  EXPECT_EQ(file.options.entries(), sample().options.entries());
}

TEST(CacheFile, AFileThatAnEarlierTensorcWroteOpensWhole) {
  const std::string bytes = read_file(TC_TEST_DATA "/format1_from_tensorc.tcache");
  const CacheFile file = CacheFile::decode(bytes, "file");
  EXPECT_EQ(records_in(file), split_records(bytes, "file").size());
  EXPECT_EQ(file.damaged_bytes, 0);
  ASSERT_EQ(file.kernels.lists().size(), 2);
  for (const CudaCache::ListEntry& list : file.kernels.lists()) EXPECT_TRUE(file.kernels.retrieveDef(list.key));
  const CudaCache::Key& tuned = file.kernels.lists()[0].key;
  EXPECT_THAT(file.options.getTopKOptions(tuned.problem()), ElementsAre(tuned.mappingOptions));
}

TEST(CacheFile, AChangedByteCostsAtMostTheRecordThatItIsIn) {
  const std::string bytes = sample().encode();
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    std::string damaged = bytes;
    damaged[at] ^= 3;
    const CacheFile file = CacheFile::decode(damaged, "file");
    ASSERT_EQ(records_in(file), at < 16 ? 4 : 3) << at;
    if (const auto def = file.kernels.retrieveDef(key_of_version_one())) {
      ASSERT_EQ(describe(*def), describe(two_kernels()));
    }
  }
}

TEST(CacheFile, DamagedRecordsThatAllOverlapArePassedOverInLinearTime) {
  constexpr std::size_t kHeader = 16, kRecordHeader = 24, kCount = 400'000;
  const std::string sound = sample().encode();
  std::string bytes = sound.substr(0, kHeader);
  for (std::uint64_t length = kCount * kRecordHeader; length > 0; length -= kRecordHeader) {
    bytes.append(sound, kHeader, 8).append(reinterpret_cast<const char*>(&length), 8).append(8, '?');
  }
  const std::clock_t start = std::clock();
  EXPECT_EQ(records_in(CacheFile::decode(bytes + sound.substr(kHeader), "file")), 4);
  EXPECT_LT(std::clock() - start, 10 * CLOCKS_PER_SEC);
}

TEST(CacheFile, TruncationCostsOnlyTheRecordsThatAreCut) {
  const std::string bytes = sample().encode();
  const std::vector<std::string_view> records = split_records(bytes, "file");
  for (std::size_t size = 0; size <= bytes.size(); ++size) {
    const auto whole =
        std::ranges::count_if(records, [&](std::string_view record) { return record.end() <= bytes.data() + size; });
    ASSERT_EQ(records_in(CacheFile::decode(bytes.substr(0, size), "file")), whole) << size;
  }
}

TEST(CacheFile, AFileOfAnotherKindOrFormatIsRefusedByNameAndLeftAlone) {
  std::string later("\x89TCACHE\n\2\0\0\0", 12);
  const std::uint64_t checksum = digest_of(later).low;
  for (int i = 0; i < 4; ++i) later += static_cast<char>(checksum >> 8 * i);
  const TemporaryDirectory folder;
  const std::string path = folder / "file";
  for (const std::string& bytes :
       {std::string("notes"), std::string(512, 'x') + sample().encode(), later + sample().encode().substr(16),
        sample().options.toProtobuf().SerializeAsString()}) {
    write_file(path, bytes);
    EXPECT_THAT([&] { CacheFile::update(path, [](CacheFile&) {}); }, ThrowsMessage<Error>(HasSubstr(path)));
    EXPECT_EQ(read_file(path), bytes);
  }
  ASSERT_EQ(::mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_THROW(CacheFile::read(folder / "pipe"), Error);
  EXPECT_THROW(CacheFile::update(folder.path(), [](CacheFile&) {}), Error);
}

TEST(CacheFile, RecordsOfALaterVersionAreKeptAndNotUsed) {
  CacheRecordProto record;
  *record.mutable_options() = sample().options.entries()[0].toProtobuf();
  record.mutable_options()->mutable_values(0)->mutable_kernel_options()->mutable_unknown_fields()->AddVarint(999, 1);
  const std::string bytes = join_records(std::vector<std::string>{record.SerializeAsString(), "\x78\x01"});
  const CacheFile file = CacheFile::decode(bytes, "file");
  EXPECT_EQ(records_in(file), 0);
  EXPECT_EQ(file.encode(), bytes);
}

int in_child(const std::function<void()>& work) {
  const int id = ::fork();
  if (id != 0) return id;
  try {
    work();
  } catch (...) {
    ::_exit(1);
  }
  ::_exit(0);
}

TEST(CacheFile, SixteenProcessesWritingOneFileLoseNothing) {
  const TemporaryDirectory folder;
  std::vector<int> children;
  for (int child = 0; child < 16; ++child) {
    children.push_back(in_child([&] {
      for (int i = 0; i < 3; ++i)
        CacheStore(CacheChoice::file(folder / "file"), problem(child)).store_kernels(tiled(i), two_kernels());
    }));
  }
  for (const int child : children) ::waitpid(child, nullptr, 0);
  EXPECT_EQ(CacheFile::read(folder / "file").kernels.size(), 16 * 3 * 2);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(CacheFile, AKilledWriterLeavesTheOldContentOrTheNew) {
  const TemporaryDirectory folder;
  const auto store = [&] { return CacheStore(CacheChoice::file(folder / "file"), problem()); };
  const auto write = [&](char fill) { store().store_kernels({}, two_kernels(std::string(1 << 18, fill))); };
  for (int round = 0; round < 10; ++round) {
    write('a');
    const int child = in_child([&] {
      while (true) write('b');
    });
    ::usleep(round * 700);
    ::kill(child, SIGKILL);
    ::waitpid(child, nullptr, 0);
    const std::string binary = store().find_kernels({}).value().code[0].binary;
    EXPECT_TRUE(binary == std::string(1 << 18, 'a') || binary == std::string(1 << 18, 'b'));
  }
}

/// Kills a child as it enters or leaves a system call for the `stop`th time. Returns its status, as `waitpid` has it.
int kill_at_system_call(int stop, const std::function<void()>& work) {
  const int child = in_child([&] {
    ensure(::ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) == 0, "tracing is forbidden");
    ::raise(SIGSTOP);
    work();
  });
  int status = 0;
  for (int stops = 0; ::waitpid(child, &status, 0) == child && WIFSTOPPED(status); ++stops) {
    if (stops < stop) {
      ::ptrace(PTRACE_SYSCALL, child, nullptr, nullptr);
    } else {
      ::kill(child, SIGKILL);
    }
  }
  return status;
}

TEST(CacheFile, AWriterKilledAtEachOfItsSystemCallsLeavesTheOldContentOrTheNew) {
  if (WIFEXITED(kill_at_system_call(0, [] {}))) GTEST_SKIP() << "processes cannot be traced here";
  const TemporaryDirectory folder;
  const auto write = [&] {
    CacheStore(CacheChoice::file(folder / "file"), problem()).store_kernels({}, two_kernels());
  };
  const std::string old_bytes = sample().encode();
  std::vector<std::string> seen;
  int status = 0, stop = 0;
  do {
    write_file(folder / "file", old_bytes);
    status = kill_at_system_call(stop++, write);
    if (seen.empty() || seen.back() != read_file(folder / "file")) seen.push_back(read_file(folder / "file"));
  } while (WIFSIGNALED(status));
  EXPECT_EQ(status, 0);
  ASSERT_EQ(seen.size(), 2);
  EXPECT_EQ(seen[0], old_bytes);
  EXPECT_EQ(records_in(CacheFile::decode(seen[1], "file")), 7);
}

struct GrowingFile : testing::Test {
  CacheStore store(int number, const std::string& name = "file") const {
    return {CacheChoice::file(folder / name), problem(number)};
  }
  std::string binary_of(int number, const MappingOptions& options = {}) const {
    const std::optional<CompiledDef> found = store(number).find_kernels(options);
    return found ? found->code[0].binary : "a miss";
  }
  void tune(int number, int size) const {
    store(number).update_options([&](OptionsCache& cache) {
      cache.pruneKeepTopK(problem(number), 0);
      cache.recordRuntime(problem(number), tiled(size), 1);
    });
  }
  /// Counted over the whole process, as the kernel does.
  static std::int64_t bytes_moved_by(const std::function<void()>& work) {
    const auto so_far = [] {
      const std::string text = read_file("/proc/self/io");
      return std::stoll(text.substr(text.find("rchar:") + 6)) + std::stoll(text.substr(text.find("wchar:") + 6));
    };
    const std::int64_t before = so_far();
    work();
    return so_far() - before;
  }

  const TemporaryDirectory folder;
  const std::string path = folder / "file";
};

TEST_F(GrowingFile, NoUseReadsOrWritesMoreThanItsOwnRecordsThoughOthersWriteToo) {
  const std::string binary(2000, 'x');
  CacheFile file;
  for (int i = 1; i <= 300; ++i) {
    file.kernels.cacheDef(CudaCache::Key::of(problem(), tiled(i)), two_kernels(binary));
    file.options.recordRuntime({problem().id, {{Layout::dense(Type::Float, {i})}}, {}, "a device"}, tiled(i), 1);
  }
  write_file(path, file.encode());
  EXPECT_EQ(binary_of(0, tiled(1)), binary);
  for (int round = 1; round <= 5; ++round) {
    ::waitpid(in_child([&] { store(round).store_kernels({}, two_kernels("theirs")); }), nullptr, 0);
    const std::int64_t bytes = bytes_moved_by([&] {
      EXPECT_EQ(binary_of(round), "theirs");
      tune(0, round);
      store(0).nearest_options(3);
      store(0).store_kernels(tiled(round), two_kernels("ours"), store(0).stamp());
      EXPECT_EQ(store(0).chosen_options(store(0).stamp()), tiled(round));
      EXPECT_EQ(binary_of(0, tiled(round)), "ours");
    });
    EXPECT_LT(bytes, 20'000);
  }
}

TEST_F(GrowingFile, WhatIsReplacedIsGoneForEveryReaderAndTakesBoundedRoom) {
  std::size_t first_size = 0;
  for (int round = 1; round <= 40; ++round) {
    const std::string binary(5000, static_cast<char>('a' + round % 2));
    tune(0, 1 + round % 3);
    store(0).store_kernels({}, two_kernels(binary));
    const CacheFile whole = CacheFile::read(path);
    ASSERT_EQ(records_in(whole), 4);
    ASSERT_THAT(whole.foreign, IsEmpty());
    ASSERT_EQ(whole.kernels.entries()[0].values.binary, binary);
    ASSERT_EQ(binary_of(0), binary);
    ASSERT_THAT(store(0).tuned_options(), ElementsAre(tiled(1 + round % 3)));
    if (round == 1) first_size = fs::file_size(path);
    ASSERT_LT(fs::file_size(path), 4 * first_size);
  }
  prune(CacheChoice::file(path));
  EXPECT_EQ(CacheFile::read(path).superseded_bytes, 0);
}

TEST_F(GrowingFile, AFileThatIsReplacedOrRemovedIsReadAnew) {
  // The files differ only in their first def, and the last is longer.
  for (const auto& [name, numbers] : {std::pair("a", std::vector{1, 5}), {"b", {2, 5}}, {"c", {3, 5, 6}}}) {
    for (const int number : numbers) store(number, name).store_kernels({}, two_kernels("found"));
  }
  for (const auto replace : {write_file, write_file_atomically}) {
    for (const auto& [name, number] : {std::pair("a", 1), {"b", 2}, {"c", 3}, {"a", 1}}) {
      replace(path, read_file(folder / name));
      EXPECT_EQ(binary_of(number), "found");
      EXPECT_EQ(binary_of(number % 3 + 1), "a miss");
    }
  }
  write_file(path, "notes");
  EXPECT_THROW(store(1).store_kernels({}, two_kernels()), Error);
  EXPECT_EQ(read_file(path), "notes");
  fs::remove(path);
  EXPECT_EQ(binary_of(1), "a miss");
  store(2).store_kernels({}, two_kernels("again"));
  EXPECT_EQ(binary_of(2), "again");
}

TEST_F(GrowingFile, AnUpdateThatIsCutAtAnyByteLosesNothingOlderAndTheNextMendsTheFile) {
  tune(0, 4);
  const std::size_t before = fs::file_size(path);
  tune(0, 8);
  const std::string bytes = read_file(path);
  for (std::size_t size = before; size < bytes.size(); ++size) {
    write_file(path, bytes.substr(0, size));
    ASSERT_THAT(store(0).tuned_options(), testing::Contains(tiled(4))) << size;
    tune(0, 16);
    ASSERT_THAT(store(0).tuned_options(), ElementsAre(tiled(16))) << size;
    ASSERT_EQ(CacheFile::read(path).damaged_bytes, 0) << size;
  }
}

TEST_F(GrowingFile, ProcessesThatKeepReplacingTheirEntriesLoseNoneOfEachOthers) {
  std::vector<int> children;
  for (int child = 0; child < 6; ++child) {
    children.push_back(in_child([&] {
      for (int size = 1; size <= 20; ++size) {
        tune(child, size);
        ensure(store(child).tuned_options() == std::vector{tiled(size)}, "an update is lost");
      }
    }));
  }
  for (const int child : children) {
    int status = -1;
    ::waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  for (int child = 0; child < 6; ++child) EXPECT_THAT(store(child).tuned_options(), ElementsAre(tiled(20)));
}

TEST_F(GrowingFile, AFileOfAnEarlierTensorcKeepsAllItsRecordsWhenItGrows) {
  const std::string bytes = read_file(TC_TEST_DATA "/format1_from_tensorc.tcache");
  write_file(path, bytes);
  const CacheFile old = CacheFile::decode(bytes, "file");
  store(0).store_kernels({}, two_kernels());
  EXPECT_EQ(records_in(CacheFile::read(path)), records_in(old) + 3);
  EXPECT_EQ(CacheStore(CacheChoice::file(path), old.options.entries()[0].key).history(), old.options.entries());
}

TEST(CacheDirectory, LosesWhatKilledWritersLeftLongAgoAndNothingElse) {
  const TemporaryDirectory folder;
  const fs::path shard = fs::path(CacheDirectory(folder.path()).kernels_file(problem())).parent_path();
  for (const char* name : {".tc-1-0.tmp", ".tc-2-0.tmp", "notes"}) write_file(shard / name, "bytes");
  for (const char* name : {".tc-1-0.tmp", "notes"}) {
    fs::last_write_time(shard / name, fs::file_time_type::clock::now() - std::chrono::hours(2));
  }
  CacheStore({.path = folder.path()}, problem()).store_kernels({}, two_kernels());
  EXPECT_FALSE(fs::exists(shard / ".tc-1-0.tmp"));
  EXPECT_TRUE(fs::exists(shard / ".tc-2-0.tmp") && fs::exists(shard / "notes"));
}

TEST(CacheDirectory, KeepsWhatItCannotUseThroughMergeAndPrune) {
  CacheFile file{.foreign = {"\x78\x01"}};
  file.options.recordRuntime({"an id/with a slash"}, tiled(4), 1);
  file.manual.adopt({{"f"}, {"source", "name"}});
  const TemporaryDirectory folder;
  for (int i = 0; i < 2; ++i) merge_into({.path = folder.path()}, {file});
  prune({.path = folder.path()});
  const CacheDirectory directory(folder.path());
  EXPECT_THAT(directory.files(), ElementsAre(directory.imports_file()));
  EXPECT_EQ(read_file(directory.imports_file()), file.encode());
}

TEST(CacheDirectory, FollowsItsOwnVariableThenXdgThenHome) {
  const int child = in_child([] {
    std::string found;
    ::clearenv();
    for (const auto& [name, value] :
         {std::pair("HOME", "/h"), {"XDG_CACHE_HOME", "relative"}, {"XDG_CACHE_HOME", "/x"}, {"TC_CACHE_DIR", "/t"}}) {
      ::setenv(name, value, 1);
      found += default_cache_directory() + ' ';
    }
    ensure(found == "/h/.cache/tensor-comprehensions /h/.cache/tensor-comprehensions /x/tensor-comprehensions /t ",
           found);
  });
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(CacheDirectory, IsPrivateAndIsNotUsedOnceOthersCanWriteToIt) {
  const TemporaryDirectory folder;
  const CacheChoice choice{.path = folder / "new/cache"};
  CacheStore(choice, problem()).store_kernels({}, two_kernels());
  EXPECT_TRUE(CacheStore(choice, problem()).find_kernels({}));
  EXPECT_EQ(fs::status(choice.path + "/kernels").permissions(), fs::perms::owner_all);
  fs::permissions(choice.path + "/kernels", fs::perms::all);
  EXPECT_THAT([&] { CacheStore(choice, problem()).find_kernels({}); }, ThrowsMessage<Error>(HasSubstr("other users")));
}

TEST(CacheDirectory, DropsTheLeastRecentlyUsedKernelsButNeverOptions) {
  const TemporaryDirectory folder;
  const CacheChoice choice{.path = folder.path(), .max_bytes = 16 * 25'000};
  const auto shard = [&](int number) {
    return fs::path(CacheDirectory(folder.path()).kernels_file(problem(number))).parent_path();
  };
  std::vector<int> neighbours;
  for (int number = 0; neighbours.size() < 3; ++number) {
    if (shard(number) == shard(0)) neighbours.push_back(number);
  }
  const auto store = [&](int i) {
    ::usleep(20'000);  // File times advance in steps.
    return CacheStore(choice, problem(neighbours[i]));
  };
  store(1).update_options([&](OptionsCache& cache) { cache.recordRuntime(problem(neighbours[1]), tiled(4), 1); });
  const CompiledDef def = two_kernels(std::string(10'000, 'x'));
  store(0).store_kernels({}, def);
  store(1).store_kernels({}, def);
  EXPECT_TRUE(store(0).find_kernels({}));
  store(2).store_kernels({}, def);
  EXPECT_TRUE(store(0).find_kernels({}));
  EXPECT_FALSE(store(1).find_kernels({}));
  EXPECT_TRUE(store(2).find_kernels({}));
  EXPECT_THAT(store(1).tuned_options(), ElementsAre(tiled(4)));
}

}  // namespace
}  // namespace tc
