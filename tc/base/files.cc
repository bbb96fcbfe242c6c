#include "tc/base/files.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <ftw.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "tc/base/error.h"

namespace tc {
namespace {

constexpr mode_t kFileMode = 0666;

void write_all(const Descriptor& file, std::string_view bytes, const std::string& path) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(file.number(), bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) throw_file_error("write", path, errno);
    if (count > 0) bytes.remove_prefix(count);
  }
}

/// With its final slash; empty for a bare name.
std::string directory_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

/// Where a chain of symbolic links ends, whether or not a file is there.
std::string follow_links(std::string path) {
  constexpr int kLongestChain = 40;
  std::array<char, PATH_MAX> target{};
  for (int i = 0; i < kLongestChain; ++i) {
    const ssize_t size = ::readlink(path.c_str(), target.data(), target.size());
    if (size <= 0) return path;
    path = (target[0] == '/' ? "" : directory_of(path)).append(target.data(), size);
  }
  throw_file_error("write", path, ELOOP);
}

std::pair<Descriptor, std::string> create_beside(const std::string& target, const std::string& path) {
  static std::atomic<unsigned> serial = 0;
  while (true) {
    std::string name = fmt::format("{}.tc-{}-{}.tmp", directory_of(target), ::getpid(), serial++);
    Descriptor file(::open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kFileMode));
    if (file.number() >= 0) return {std::move(file), std::move(name)};
    if (errno != EEXIST) throw_file_error("write", path, errno);
  }
}

bool is_at(const Descriptor& file, const std::string& path) {
  struct stat held {};
  struct stat named {};
  return ::fstat(file.number(), &held) == 0 && ::stat(path.c_str(), &named) == 0 && held.st_dev == named.st_dev &&
         held.st_ino == named.st_ino;
}

std::optional<std::string> read_up_to(const std::string& path,
                                      const std::function<std::size_t(std::string_view)>& wanted) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.number() < 0 && errno == ENOENT) return std::nullopt;
  struct stat status {};
  if (file.number() < 0 || ::fstat(file.number(), &status) != 0) throw_file_error("read", path, errno);
  // The size is only a hint: a pipe has none, and a file may grow.
  std::string bytes(std::min<std::size_t>(status.st_size + BUFSIZ, wanted({})), '\0');
  std::size_t size = 0;
  while (const ssize_t count = ::read(file.number(), bytes.data() + size, bytes.size() - size)) {
    if (count < 0 && errno != EINTR) throw_file_error("read", path, errno);
    if (count > 0) size += count;
    if (size == bytes.size()) bytes.resize(std::clamp(wanted(bytes), size, 2 * size));
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace

void throw_file_error(std::string_view action, std::string_view path, int cause) {
  throw Error(fmt::format("cannot {} '{}': {}", action, path, std::generic_category().message(cause)));
}

Descriptor::Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  std::swap(number_, other.number_);
  return *this;
}

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

std::optional<std::string> read_file_if_present(const std::string& path, std::size_t max_bytes) {
  return read_up_to(path, [=](std::string_view) { return max_bytes; });
}

std::string read_file(const std::string& path, std::size_t max_bytes) {
  return read_file(path, [=](std::string_view) { return max_bytes; });
}

std::string read_file(const std::string& path, const std::function<std::size_t(std::string_view)>& wanted) {
  std::optional<std::string> bytes = read_up_to(path, wanted);
  if (!bytes) throw_file_error("read", path, ENOENT);
  return std::move(*bytes);
}

void write_file(const std::string& path, std::string_view bytes) {
  const Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, kFileMode));
  if (file.number() < 0) throw_file_error("write", path, errno);
  write_all(file, bytes, path);
}

void write_file_atomically(const std::string& path, std::string_view bytes) {
  const std::string target = follow_links(path);
  struct stat old {};
  const bool exists = ::stat(target.c_str(), &old) == 0;
  // A rename would replace a device or a pipe, and would pass over a file's protection.
  if (exists && !S_ISREG(old.st_mode)) return write_file(path, bytes);
  if (exists && ::access(target.c_str(), W_OK) != 0) throw_file_error("write", path, errno);

  const auto [file, temporary] = create_beside(target, path);
  try {
    if (exists) ::fchmod(file.number(), old.st_mode & ALLPERMS);
    write_all(file, bytes, path);
    if (::fsync(file.number()) != 0 && errno != EINVAL) throw_file_error("write", path, errno);
    if (::rename(temporary.c_str(), target.c_str()) != 0) throw_file_error("replace", path, errno);
  } catch (...) {
    ::unlink(temporary.c_str());
    throw;
  }
}

bool is_directory(const std::string& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

void make_directories(const std::string& path) {
  if (is_directory(path)) return;
  std::size_t end = 0;
  do {
    end = path.find('/', end + 1);
    const std::string part = path.substr(0, end);
    if (::mkdir(part.c_str(), ACCESSPERMS) != 0) {
      const int cause = errno == EEXIST ? ENOTDIR : errno;
      if (!is_directory(part)) throw_file_error("make the directory", path, cause);
    }
  } while (end != std::string::npos);
}

TemporaryDirectory::TemporaryDirectory() {
  const char* chosen = std::getenv("TMPDIR");
  const std::string parent = chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
  path_ = parent + "/tc-XXXXXX";
  if (::mkdtemp(path_.data()) == nullptr) throw_file_error("make a temporary directory in", parent, errno);
}

TemporaryDirectory::~TemporaryDirectory() {
  constexpr int kOpenDirectories = 16;
  const auto remove = [](const char* path, const struct stat*, int, FTW*) {
    std::remove(path);
    return 0;
  };
  ::nftw(path_.c_str(), remove, kOpenDirectories, FTW_DEPTH | FTW_PHYS);
}

FileLock::FileLock(const std::string& path) {
  // A lock on a file that its last holder removed excludes nobody, so then we start again.
  do {
    const int access = is_directory(path) ? O_RDONLY : O_RDWR | O_CREAT;
    file_ = Descriptor(::open(path.c_str(), access | O_CLOEXEC, kFileMode));
    if (file_.number() < 0) throw_file_error("lock", path, errno);
    while (::flock(file_.number(), LOCK_EX) != 0) {
      if (errno != EINTR) throw_file_error("lock", path, errno);
    }
  } while (!is_at(file_, path));
}

// Closing is not enough: a process that another thread has forked meanwhile has the descriptor too.
FileLock::~FileLock() { ::flock(file_.number(), LOCK_UN); }

}  // namespace tc
