#include "tc/base/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>

#include "tc/base/error.h"

namespace tc {
namespace {

constexpr int kNullDevice = -1, kInherited = -2;
constexpr int kSignalled = 128;

struct Channel {
  Descriptor ours, theirs;
};

/// A socket serves as a pipe that can be written without the risk of SIGPIPE.
Channel open_channel(const std::vector<std::string>& command) {
  ensure(!command.empty(), "a command is empty");
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_file_error("run", command[0], errno);
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

/// `descriptors` are what the child gets as its own from 0 on: standard input, output and error, and then any others.
int spawn(const std::vector<std::string>& command, std::vector<int> descriptors) {
  // In a host whose standard streams are closed, ours have the numbers that the child's are about to take.
  const int count = static_cast<int>(descriptors.size());
  std::vector<Descriptor> moved;
  for (int& number : descriptors) {
    if (number < 0 || number >= count) continue;
    number = moved.emplace_back(::fcntl(number, F_DUPFD_CLOEXEC, count)).number();
    if (number < 0) throw_file_error("run", command[0], errno);
  }
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < count; ++i) {
    if (descriptors[i] == kNullDevice) ::posix_spawn_file_actions_addopen(&actions, i, "/dev/null", O_RDWR, 0);
    if (descriptors[i] >= 0) ::posix_spawn_file_actions_adddup2(&actions, descriptors[i], i);
  }
  // The host program's blocked and ignored signals are not the child's business.
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  sigset_t signals;
  ::sigemptyset(&signals);
  ::posix_spawnattr_setsigmask(&attributes, &signals);
  ::sigaddset(&signals, SIGPIPE);
  ::sigaddset(&signals, SIGCHLD);
  ::posix_spawnattr_setsigdefault(&attributes, &signals);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);

  pid_t id = -1;
  const int failure = ::posix_spawnp(&id, words[0], &actions, &attributes, words.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) throw_file_error("run", command[0], failure);
  return id;
}

/// If the host program ignores SIGCHLD the status is lost, and counts as 0.
int wait_for(int id) {
  int status = 0;
  while (::waitpid(id, &status, 0) < 0 && errno == EINTR) {
  }
  return WIFSIGNALED(status) ? kSignalled + WTERMSIG(status) : WEXITSTATUS(status);
}

bool becomes_ready(const Descriptor& channel, short event, ChildProcess::Deadline deadline) {
  using std::chrono::milliseconds;
  constexpr milliseconds kLongestPoll{60'000};
  while (true) {
    const milliseconds left = std::chrono::ceil<milliseconds>(deadline - std::chrono::steady_clock::now());
    pollfd request{channel.number(), event, 0};
    const int ready = ::poll(&request, 1, static_cast<int>(std::clamp(left, milliseconds{0}, kLongestPoll).count()));
    if (ready > 0) return true;
    if (left <= milliseconds{0} || (ready < 0 && errno != EINTR)) return false;
  }
}

bool may_retry() { return errno == EINTR || errno == EAGAIN; }

}  // namespace

ProcessResult run_process(const std::vector<std::string>& command, const std::function<bool()>& may_wait) {
  constexpr std::chrono::milliseconds kPause{20};
  Channel output = open_channel(command);
  const int id = spawn(command, {kNullDevice, output.theirs.number(), output.theirs.number()});
  output.theirs = {};
  ProcessResult result;
  std::array<char, BUFSIZ> piece{};
  while (true) {
    while (may_wait && !becomes_ready(output.ours, POLLIN, std::chrono::steady_clock::now() + kPause)) {
      if (!may_wait()) ::kill(-id, SIGTERM);
    }
    const ssize_t count = ::read(output.ours.number(), piece.data(), piece.size());
    if (count == 0 || (count < 0 && errno != EINTR)) break;
    if (count > 0) result.output.append(piece.data(), count);
  }
  result.status = wait_for(id);
  return result;
}

ChildProcess::ChildProcess(const std::vector<std::string>& command, Errors errors, const Descriptor& shared) {
  Channel input = open_channel(command);
  Channel output = open_channel(command);
  static_assert(kSharedDescriptor == STDERR_FILENO + 1);
  id_ = spawn(command,
              {input.theirs.number(), output.theirs.number(), errors == Errors::Inherit ? kInherited : kNullDevice,
               shared.number() >= 0 ? shared.number() : kInherited});
  input_ = std::move(input.ours);
  output_ = std::move(output.ours);
}

ChildProcess::~ChildProcess() { kill(); }

bool ChildProcess::write(std::string_view bytes, Deadline deadline) {
  while (!bytes.empty()) {
    if (status_ || !becomes_ready(input_, POLLOUT, deadline)) return false;
    const ssize_t count = ::send(input_.number(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count < 0 && !may_retry()) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

std::optional<std::string> ChildProcess::read(std::size_t size, Deadline deadline) {
  // The text grows with what arrives, since a size that came from a faulty child may be absurd.
  constexpr std::size_t kPiece = 1 << 18;
  std::string bytes;
  while (bytes.size() < size) {
    if (!becomes_ready(output_, POLLIN, deadline)) return std::nullopt;
    const std::size_t have = bytes.size();
    bytes.resize(have + std::min(kPiece, size - have));
    const ssize_t count = ::recv(output_.number(), bytes.data() + have, bytes.size() - have, MSG_DONTWAIT);
    if (count == 0 || (count < 0 && !may_retry())) return std::nullopt;
    bytes.resize(have + std::max<ssize_t>(count, 0));
  }
  return bytes;
}

int ChildProcess::wait() {
  input_ = {};
  if (!status_) status_ = wait_for(id_);
  return *status_;
}

int ChildProcess::kill() {
  if (!status_) ::kill(id_, SIGKILL);
  return wait();
}

}  // namespace tc
