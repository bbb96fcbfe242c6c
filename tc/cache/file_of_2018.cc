#include "tc/cache/file_of_2018.h"

#include <algorithm>
#include <cctype>

#include "proto/tc_cache.pb.h"
#include "tc/base/hash.h"
#include "tc/options/options_proto.h"

namespace tc {
namespace {

template <class Action>
void unless_unusable(FileOf2018& file, const Action& action) {
  try {
    action();
  } catch (const Error&) {
    ++file.unusable;
  }
}

std::optional<FileOf2018> decode_kernels(std::string_view bytes) {
  CudaCacheProto proto;
  if (!parse_exactly(bytes, proto) || !std::ranges::all_of(proto.entries(), &CudaCacheEntryProto::has_cuda_source))
    return {};
  FileOf2018 file;
  for (const CudaCacheEntryProto& entry : proto.entries()) {
    unless_unusable(file, [&] { file.content.kernels.adopt(CudaCache::CachedEntry(entry)); });
  }
  return file;
}

std::optional<FileOf2018> decode_options(std::string_view bytes) {
  OptionsCacheProto proto;
  const auto is_whole = [](const OptionsCacheEntryProto& entry) { return entry.has_id() && entry.values_size() > 0; };
  if (!parse_exactly(bytes, proto) || !std::ranges::all_of(proto.entries(), is_whole)) return {};
  FileOf2018 file;
  for (OptionsCacheEntryProto& entry : *proto.mutable_entries()) {
    // One by one, so that unusable options do not take the others with them.
    const auto all = std::move(*entry.mutable_values());
    for (const OptionsCacheValuesProto& values : all) {
      entry.clear_values();
      *entry.add_values() = values;
      unless_unusable(file, [&] { file.content.options.merge(OptionsCache::CachedEntry(entry)); });
    }
  }
  return file;
}

std::optional<FileOf2018> decode_last_options(std::string_view bytes) {
  CudaOptionsCacheProto proto;
  if (!parse_exactly(bytes, proto) || proto.keys_size() != proto.values_size() ||
      !std::ranges::all_of(proto.keys(), &CudaOptionsCacheProto::Key::has_backend_str)) {
    return {};
  }
  FileOf2018 file;
  for (int i = 0; i < proto.keys_size(); ++i) {
    // The key's fields have the numbers of an entry's.
    OptionsCacheEntryProto entry;
    entry.ParseFromString(proto.keys(i).SerializeAsString());
    OptionsCacheValuesProto& values = *entry.add_values();
    *values.mutable_recorded_runtimes() = proto.values(i).recorded_runtimes();
    unless_unusable(file, [&] {
      to_protobuf(MappingOptions(proto.values(i).kernel_options()), *values.mutable_kernel_options());
      file.content.options.merge(OptionsCache::CachedEntry(entry));
    });
  }
  return file;
}

}  // namespace

std::string name_in_id_of_2018(const std::string& id) {
  return std::ranges::all_of(id, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; }) ? id : "";
}

OptionsCache FileOf2018::to_import() const {
  OptionsCache imported;
  const auto add = [&](OptionsCache::CachedEntry entry) {
    if (entry.key.name.empty()) entry.key.name = name_in_id_of_2018(entry.key.id);
    // No def has such an id, so `compile` never takes these for tuned options.
    entry.key.id = "imported " + to_string(digest_of(entry.key.id));
    entry.imported = true;
    imported.merge(entry);
  };
  std::ranges::for_each(content.options.entries(), add);
  for (const CudaCache::CachedEntry& kernel : content.kernels.entries()) {
    OptionsCache::CachedEntry entry(kernel.key.problem(), kernel.key.gitVersion);
    entry.values.push_back({kernel.key.mappingOptions});
    add(std::move(entry));
  }
  return imported;
}

std::optional<FileOf2018> decode_file_of_2018(std::string_view bytes) {
  // The tag of field 1, with which each kind starts.
  if (!bytes.starts_with('\x0a')) return {};
  // The files have no header, so their kind shows only in which message explains every byte.
  for (const auto decode : {decode_kernels, decode_options, decode_last_options}) {
    if (std::optional<FileOf2018> file = decode(bytes)) return file;
  }
  return {};
}

}  // namespace tc
