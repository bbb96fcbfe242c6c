#include "tc/cli/npy.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>

#include "tc/base/error.h"

namespace tc::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
/// NumPy has one space here. The second tells our files from others, and changes nothing for a reader.
constexpr std::string_view kOwnEnding = "),  }";
/// NumPy's own.
constexpr std::size_t kMaxRank = 64;

/// By `Type`. NumPy has no bfloat16 and no 8-bit floats, so its users save those as raw bytes.
constexpr std::array<std::string_view, 15> kTypeCodes{"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4",
                                                      "u8", "V1", "V1", "f2", "V2", "f4", "f8"};

struct Header {
  Type type = Type::Float;
  bool big_endian = false;
  bool column_major = false;
  std::vector<std::int64_t> shape;
};

/// Reads a Python dictionary such as {'descr': '<f4', 'fortran_order': False, 'shape': (5, 7), }.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    std::vector<std::string_view> keys;
    parse_list("{", "}", [&] { keys.push_back(parse_entry()); });
    skip_space();
    if (!rest_.empty()) malformed();
    for (const std::string_view key : {"descr", "fortran_order", "shape"}) {
      if (std::ranges::count(keys, key) != 1) throw Error(fmt::format("its header must have one '{}'", key));
    }
    return header_;
  }

 private:
  [[noreturn]] static void malformed() { throw Error("its header is malformed"); }

  void skip_space() { rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n"))); }

  bool accept(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) malformed();
  }

  void parse_list(std::string_view open, std::string_view close, const auto& parse_item) {
    expect(open);
    while (!accept(close)) {
      parse_item();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view parse_string() {
    const bool single = accept("'");
    if (!single) expect("\"");
    const std::string_view text = rest_.substr(0, rest_.find(single ? '\'' : '"'));
    if (text.size() == rest_.size()) malformed();
    if (std::ranges::any_of(text, [](char c) { return c < ' ' || c > '~'; })) malformed();
    rest_.remove_prefix(text.size() + 1);
    return text;
  }

  /// Returns the key.
  std::string_view parse_entry() {
    const std::string_view key = parse_string();
    expect(":");
    if (key == "descr") {
      parse_type();
    } else if (key == "fortran_order") {
      header_.column_major = accept("True");
      if (!header_.column_major) expect("False");
    } else if (key == "shape") {
      parse_list("(", ")", [&] { header_.shape.push_back(parse_size()); });
      if (header_.shape.size() > kMaxRank) throw Error(fmt::format("it has more than {} dimensions", kMaxRank));
    } else {
      malformed();
    }
    return key;
  }

  void parse_type() {
    if (accept("[")) throw Error("it holds records, not numbers");
    const std::string_view text = parse_string();
    const std::string_view code = text.substr(text.find_first_of("<>|=") == 0 ? 1 : 0);
    const auto* const found = std::ranges::find(kTypeCodes, code == "f1" ? "V1" : code);  // as ml_dtypes has it
    if (found == kTypeCodes.end()) throw Error(fmt::format("the language has no type for its dtype '{:.20}'", text));
    header_.type = static_cast<Type>(found - kTypeCodes.begin());
    header_.big_endian = text.starts_with('>');
  }

  std::int64_t parse_size() {
    std::int64_t size = 0;
    const auto [end, failure] = std::from_chars(rest_.begin(), rest_.end(), size);
    if (failure == std::errc::invalid_argument) malformed();
    if (failure != std::errc() || size < 0) throw Error("its shape has a size that is negative or too large");
    rest_.remove_prefix(end - rest_.begin());
    accept("L");  // as Python 2 wrote long integers
    return size;
  }

  std::string_view rest_;
  Header header_;
};

/// The header's text, which ends where the elements begin.
std::string_view header_text(std::string_view content) {
  if (content.starts_with("PK")) throw Error("it is an archive, as `numpy.savez` writes; use `numpy.save`");
  if (!content.starts_with(kMagic)) throw Error("it is not a .npy file");
  const auto take = [&](std::size_t bytes) {
    if (content.size() < bytes) throw Error("it ends within its header");
    const std::string_view taken = content.substr(0, bytes);
    content.remove_prefix(bytes);
    return taken;
  };
  const int version = static_cast<unsigned char>(take(kMagic.size() + 2)[kMagic.size()]);
  if (version < 1 || version > 3) throw Error(fmt::format("its format has the unknown version {}", version));
  const std::string_view field = take(version == 1 ? 2 : 4);
  std::uint32_t length = 0;
  std::memcpy(&length, field.data(), field.size());
  const std::string_view text = take(length);
  if (text.ends_with('\r')) throw Error("its line ends were converted as if it were text, which spoils the data");
  return text;
}

std::size_t bytes_needed(const Header& header, std::size_t available) {
  if (std::ranges::count(header.shape, 0) > 0) return 0;
  std::size_t bytes = size_of(header.type);
  bool overflows = false;
  for (const std::int64_t size : header.shape) overflows |= __builtin_mul_overflow(bytes, size, &bytes);
  if (overflows || bytes > available) {
    throw Error(fmt::format("its {} bytes of data are too few for {}({})", available, name_of(header.type),
                            fmt::join(header.shape, ",")));
  }
  return bytes;
}

Layout layout_of(Header header) {
  if (!header.column_major) return Layout::dense(header.type, header.shape);
  std::ranges::reverse(header.shape);
  Layout layout = Layout::dense(header.type, header.shape);
  std::ranges::reverse(layout.shape);
  std::ranges::reverse(layout.strides);
  return layout;
}

}  // namespace

std::size_t npy_length(std::string_view start) {
  constexpr std::size_t kLongestHeader = 1 << 20;
  try {
    const std::string_view text = header_text(start);
    const auto header_bytes = static_cast<std::size_t>(text.end() - start.data());
    return header_bytes + bytes_needed(HeaderParser(text).parse(), SIZE_MAX - header_bytes);
  } catch (const Error&) {
    return start.size() < kLongestHeader ? SIZE_MAX : 0;
  }
}

HostArray parse_npy(std::string content) {
  const std::string_view text = header_text(content);
  const Header header = HeaderParser(text).parse();
  content.erase(0, text.end() - content.data());
  content.resize(bytes_needed(header, content.size()));  // like NumPy, which lets another array follow
  if (header.big_endian) {
    const int width = size_of(header.type);
    for (auto at = content.begin(); at != content.end(); at += width) std::reverse(at, at + width);
  }
  if (header.type == Type::Bool) {
    for (char& byte : content) byte = static_cast<char>(byte != 0);
  }
  return {layout_of(header), std::move(content)};
}

std::string npy_header(const Layout& layout) {
  const bool ordered = size_of(layout.type) > 1 && layout.type != Type::BFloat16;
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}{}", ordered ? '<' : '|',
                                 kTypeCodes[static_cast<int>(layout.type)], fmt::join(layout.shape, ", "),
                                 layout.rank() == 1 ? "," : "", kOwnEnding);
  constexpr std::size_t kPrefix = kMagic.size() + 4, kAlignment = 64;
  text.append(kAlignment - 1 - (kPrefix + text.size()) % kAlignment, ' ').push_back('\n');
  const std::string version_and_length{1, 0, static_cast<char>(text.size() % 256),
                                       static_cast<char>(text.size() / 256)};
  return std::string(kMagic) + version_and_length + text;
}

bool has_own_npy_header(std::string_view start) {
  return start.starts_with(kMagic) && start.substr(0, start.find('}', kMagic.size() + 4) + 1).ends_with(kOwnEnding);
}

HostArray to_row_major(HostArray array) {
  const Layout& from = array.layout;
  const Layout to = Layout::dense(from.type, from.shape);
  if (from == to) return array;
  std::string bytes(array.bytes.size(), '\0');
  const int width = size_of(from.type);
  for (std::int64_t element = 0, count = to.elements(); element < count; ++element) {
    std::int64_t offset = 0, rest = element;
    for (int d = from.rank() - 1; d >= 0; rest /= from.shape[d--]) offset += rest % from.shape[d] * from.strides[d];
    std::memcpy(&bytes[element * width], &array.bytes[offset * width], width);
  }
  return {to, std::move(bytes)};
}

}  // namespace tc::cli
