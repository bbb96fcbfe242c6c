// The caches' entries as protobuf messages, and back.
#include "tc/cache/messages.h"

#include <algorithm>
#include <cmath>

#include "tc/cache/cuda_cache.h"
#include "tc/cache/manual_cache.h"
#include "tc/cache/options_cache.h"
#include "tc/options/options_proto.h"

namespace tc {
namespace {

using TensorProtos = google::protobuf::RepeatedPtrField<TensorInfoProto>;

// The file's numbers must not follow a change to these enums.
static_assert(int(Role::Input) == BufferProto::INPUT && int(Role::Output) == BufferProto::OUTPUT &&
              int(Role::Temporary) == BufferProto::TEMPORARY);
static_assert(int(ReduceOp::None) == BufferProto::NONE && int(ReduceOp::Sum) == BufferProto::SUM &&
              int(ReduceOp::Product) == BufferProto::PRODUCT && int(ReduceOp::Min) == BufferProto::MIN &&
              int(ReduceOp::Max) == BufferProto::MAX);
static_assert(int(Parameter::Kind::Size) == ParameterProto::SIZE &&
              int(Parameter::Kind::Scalar) == ParameterProto::SCALAR &&
              int(Parameter::Kind::Stride) == ParameterProto::STRIDE);

void require(bool holds, const char* what) {
  if (!holds) throw Error(std::string("a cache entry has ") + what);
}

void write(const KeyTensor& tensor, TensorInfoProto& proto) {
  const Layout& layout = tensor.layout;
  for (const std::int64_t size : layout.shape) proto.add_shape(size);
  for (const std::int64_t stride : layout.strides) proto.add_strides(stride);
  proto.set_alignment(layout.misalignment);
  proto.mutable_dtype()->set_code(dlpack_code_of(layout.type));
  proto.mutable_dtype()->set_bits(8 * size_of(layout.type));
  proto.mutable_dtype()->set_lanes(1);
  if (tensor.by_value) proto.set_by_value(true);
}

KeyTensor read(const TensorInfoProto& proto) {
  const DLDataTypeProto& dtype = proto.dtype();
  Layout layout{.type = type_from_dlpack(dtype.code(), dtype.bits(), dtype.lanes()),
                .misalignment = static_cast<int>(proto.alignment() % kVectorBytes)};
  layout.shape.assign(proto.shape().begin(), proto.shape().end());
  layout.strides.assign(proto.strides().begin(), proto.strides().end());
  return {normal_layout(std::move(layout)), proto.by_value()};
}

std::vector<KeyTensor> read(const TensorProtos& protos) {
  std::vector<KeyTensor> tensors;
  for (const TensorInfoProto& proto : protos) tensors.push_back(read(proto));
  return tensors;
}

void write(const std::array<std::int64_t, 3>& extents, CudaDimProto& proto) {
  proto.set_x(extents[0]);
  proto.set_y(extents[1]);
  proto.set_z(extents[2]);
}

std::array<std::int64_t, 3> read(const CudaDimProto& proto) {
  const auto size = [](bool given, std::uint64_t value) { return given ? static_cast<std::int64_t>(value) : 1; };
  return {size(proto.has_x(), proto.x()), size(proto.has_y(), proto.y()), size(proto.has_z(), proto.z())};
}

template <class Proto>
void write_problem(const Problem& problem, const std::string& version, Proto& proto) {
  proto.set_id(problem.id);
  for (const KeyTensor& tensor : problem.inputs) write(tensor, *proto.add_inputs());
  for (const KeyTensor& tensor : problem.outputs) write(tensor, *proto.add_outputs());
  proto.set_device_str(problem.deviceStr);
  proto.set_git_version(version);
}

template <class Proto>
Proto with_key(const CudaCache::Key& key) {
  Proto proto;
  write_problem(key.problem(), key.gitVersion, proto);
  to_protobuf(key.mappingOptions, *proto.mutable_kernel_options());
  return proto;
}

template <class Proto>
CudaCache::Key read_key(const Proto& proto) {
  return {.id = proto.id(),
          .mappingOptions = from_protobuf(proto.kernel_options()),
          .inputs = read(proto.inputs()),
          .outputs = read(proto.outputs()),
          .deviceStr = proto.device_str(),
          .gitVersion = proto.git_version()};
}

void write(const BufferSlot& slot, BufferProto& proto) {
  proto.set_name(slot.name);
  proto.set_role(static_cast<BufferProto::Role>(slot.role));
  write({slot.layout, slot.by_value}, *proto.mutable_tensor());
  proto.set_accumulator(static_cast<BufferProto::Accumulator>(slot.accumulator));
  if (slot.workspace_offset >= 0) proto.set_workspace_offset(slot.workspace_offset);
  if (slot.inout) proto.set_inout(true);
}

BufferSlot read(const BufferProto& proto) {
  return {.name = proto.name(),
          .role = static_cast<Role>(proto.role()),
          .layout = read(proto.tensor()).layout,
          .by_value = proto.tensor().by_value(),
          .accumulator = static_cast<ReduceOp>(proto.accumulator()),
          .workspace_offset = proto.has_workspace_offset() ? static_cast<std::int64_t>(proto.workspace_offset()) : -1,
          .inout = proto.inout()};
}

void write(const TensorMap& map, TensorMapProto& proto) {
  proto.set_parameter(map.array);
  proto.set_start(map.start);
  proto.mutable_extents()->Add(map.extents.begin(), map.extents.end());
  proto.mutable_strides()->Add(map.strides.begin(), map.strides.end());
  proto.set_lines(map.lines);
  proto.set_element_bytes(map.element_bytes);
}

TensorMap read(const TensorMapProto& proto) {
  TensorMap map{.array = proto.parameter(),
                .start = proto.start(),
                .extents = {proto.extents().begin(), proto.extents().end()},
                .strides = {proto.strides().begin(), proto.strides().end()},
                .lines = proto.lines(),
                .element_bytes = proto.element_bytes()};
  require(map.element_bytes >= 1 && map.element_bytes <= 8 && is_valid(map, map.element_bytes), "a bad tensor map");
  return map;
}

void write(const Formulas& formulas, FormulasProto& proto) {
  for (const Parameter& parameter : formulas.parameters) {
    ParameterProto& message = *proto.add_parameters();
    message.set_kind(static_cast<ParameterProto::Kind>(parameter.kind));
    message.set_id(parameter.id);
    message.set_dimension(parameter.dimension);
    message.set_name(parameter.name);
    message.set_least(parameter.values.low);
    message.set_most(parameter.values.high);
    message.set_divisor(parameter.divisor);
    message.set_likely(parameter.likely);
  }
  for (const auto& [op, first, second] : formulas.nodes) {
    for (const std::int64_t number : {static_cast<std::int64_t>(op), first, second}) proto.add_nodes(number);
  }
  proto.set_guard(formulas.guard);
  proto.mutable_results()->Add(formulas.results.begin(), formulas.results.end());
}

Formulas read(const FormulasProto& proto) {
  Formulas formulas{.guard = proto.guard(), .results = {proto.results().begin(), proto.results().end()}};
  for (const ParameterProto& message : proto.parameters()) {
    formulas.parameters.push_back({static_cast<Parameter::Kind>(message.kind()),
                                   static_cast<int>(message.id()),
                                   static_cast<int>(message.dimension()),
                                   message.name(),
                                   {message.least(), message.most()},
                                   message.divisor(),
                                   message.likely()});
  }
  for (int i = 0; i + 2 < proto.nodes_size(); i += 3)
    formulas.nodes.push_back({static_cast<Formulas::Op>(proto.nodes(i)), proto.nodes(i + 1), proto.nodes(i + 2)});
  require(formulas.is_sound(), "bad formulas");
  return formulas;
}

void write(const LaunchLoop& loop, LaunchListEntryProto::Loop& proto) {
  proto.set_first(loop.first);
  proto.set_end(loop.end);
  write(loop.bounds, *proto.mutable_bounds());
  proto.mutable_values()->Add(loop.values.begin(), loop.values.end());
  for (const auto& [pairs, numbers] :
       {std::pair(&loop.uses, proto.mutable_uses()), std::pair(&loop.swaps, proto.mutable_swaps())}) {
    for (const auto& [one, other] : *pairs) {
      numbers->Add(one);
      numbers->Add(other);
    }
  }
}

LaunchLoop read(const LaunchListEntryProto::Loop& proto) {
  LaunchLoop loop{proto.first(), proto.end(), read(proto.bounds()), {proto.values().begin(), proto.values().end()}};
  for (int i = 0; i + 1 < proto.uses_size(); i += 2) loop.uses.emplace_back(proto.uses(i), proto.uses(i + 1));
  for (int i = 0; i + 1 < proto.swaps_size(); i += 2) loop.swaps.emplace_back(proto.swaps(i), proto.swaps(i + 1));
  return loop;
}

template <class Proto>
Problem read_problem(const Proto& proto) {
  return {proto.id(), read(proto.inputs()), read(proto.outputs()), proto.device_str()};
}

}  // namespace

Problem problem_in(const CudaCacheEntryProto& proto) { return read_problem(proto); }
Problem problem_in(const LaunchListEntryProto& proto) { return read_problem(proto); }

CudaCache::CachedEntry::CachedEntry(const CudaCacheEntryProto& proto)
    : key(read_key(proto)),
      values{.cudaSource = proto.cuda_source(),
             .kernelSpecializedName = proto.specialized_name(),
             .kernelParameters = {proto.parameters().begin(), proto.parameters().end()},
             .grid = read(proto.grid_dims()),
             .block = read(proto.block_dims()),
             .binary = proto.binary(),
             .position = static_cast<int>(proto.position()),
             .sharedBytes = static_cast<std::int64_t>(proto.shared_bytes()),
             .canFail = proto.can_fail(),
             .cooperative = proto.cooperative(),
             .cluster = proto.cluster(),
             .launchValues = {proto.values().begin(), proto.values().end()}} {
  require(proto.maps_size() <= kMostTensorMaps, "too many tensor maps");
  require(values.cluster >= 1 && values.cluster <= kLargestCluster, "a bad size of cluster");
  for (const TensorMapProto& map : proto.maps()) values.maps.push_back(read(map));
}

CudaCacheEntryProto CudaCache::CachedEntry::toProtobuf() const {
  auto proto = with_key<CudaCacheEntryProto>(key);
  proto.set_cuda_source(values.cudaSource);
  proto.set_specialized_name(values.kernelSpecializedName);
  for (const int parameter : values.kernelParameters) proto.add_parameters(parameter);
  write(values.grid, *proto.mutable_grid_dims());
  write(values.block, *proto.mutable_block_dims());
  proto.set_binary(values.binary);
  proto.set_position(values.position);
  proto.set_shared_bytes(values.sharedBytes);
  proto.set_can_fail(values.canFail);
  if (values.cooperative) proto.set_cooperative(true);
  for (const TensorMap& map : values.maps) write(map, *proto.add_maps());
  if (values.cluster != 1) proto.set_cluster(static_cast<int>(values.cluster));
  proto.mutable_values()->Add(values.launchValues.begin(), values.launchValues.end());
  return proto;
}

CudaCache::ListEntry::ListEntry(const LaunchListEntryProto& proto)
    : key(read_key(proto)),
      list{.name = proto.name(), .workspace_bytes = static_cast<std::int64_t>(proto.workspace_bytes())},
      launchCount(static_cast<int>(proto.launch_count())) {
  if (proto.has_chosen_at()) chosenAt = proto.chosen_at();
  if (proto.has_formulas()) list.formulas = std::make_shared<const Formulas>(read(proto.formulas()));
  for (const BufferProto& buffer : proto.buffers()) list.buffers.push_back(read(buffer));
  for (const auto& loop : proto.loops()) list.loops.push_back(read(loop));
  for (const auto& pair : proto.in_place()) list.in_place.emplace_back(pair.input(), pair.output());
  require(std::ranges::is_sorted(list.buffers, {}, &BufferSlot::role), "its tensors out of order");
}

LaunchListEntryProto CudaCache::ListEntry::toProtobuf() const {
  auto proto = with_key<LaunchListEntryProto>(key);
  proto.set_name(list.name);
  for (const BufferSlot& slot : list.buffers) write(slot, *proto.add_buffers());
  if (chosenAt) proto.set_chosen_at(*chosenAt);
  if (list.formulas) write(*list.formulas, *proto.mutable_formulas());
  for (const LaunchLoop& loop : list.loops) write(loop, *proto.add_loops());
  proto.set_launch_count(launchCount);
  proto.set_workspace_bytes(list.workspace_bytes);
  for (const auto& [input, output] : list.in_place) {
    LaunchListEntryProto::InPlace& pair = *proto.add_in_place();
    pair.set_input(input);
    pair.set_output(output);
  }
  return proto;
}

CudaCache::CudaCache(const CudaCacheProto& proto) {
  for (const CudaCacheEntryProto& entry : proto.entries()) entries_.emplace_back(entry);
  for (const LaunchListEntryProto& entry : proto.launch_lists()) lists_.emplace_back(entry);
}

CudaCacheProto CudaCache::toProtobuf() const {
  CudaCacheProto proto;
  for (const CachedEntry& entry : entries_) *proto.add_entries() = entry.toProtobuf();
  for (const ListEntry& entry : lists_) *proto.add_launch_lists() = entry.toProtobuf();
  return proto;
}

OptionsCache::CachedEntry::CachedEntry(const OptionsCacheEntryProto& proto)
    : key{proto.id(), read(proto.inputs()), read(proto.outputs()), proto.device_str(), proto.name()},
      gitVersion(proto.git_version()),
      imported(proto.imported()),
      effort{proto.searched_seconds(), proto.searched_candidates()} {
  for (const OptionsCacheEntryProto::Search& search : proto.other_searches())
    otherEfforts[{search.exact_math(), search.allow_tf32()}] = {search.seconds(), search.candidates()};
  for (const OptionsCacheValuesProto& timed : proto.values()) {
    std::vector<double> runtimes(timed.recorded_microseconds().begin(), timed.recorded_microseconds().end());
    if (runtimes.empty()) runtimes.assign(timed.recorded_runtimes().begin(), timed.recorded_runtimes().end());
    require(std::ranges::all_of(runtimes, [](double time) { return time >= 0; }), "a runtime that is no duration");
    values.push_back({from_protobuf(timed.kernel_options()), std::move(runtimes)});
  }
}

OptionsCacheEntryProto OptionsCache::CachedEntry::toProtobuf() const {
  OptionsCacheEntryProto proto;
  write_problem(key, gitVersion, proto);
  if (!key.name.empty()) proto.set_name(key.name);
  if (imported) proto.set_imported(true);
  if (effort.seconds > 0) proto.set_searched_seconds(effort.seconds);
  if (effort.candidates > 0) proto.set_searched_candidates(effort.candidates);
  for (const auto& [arithmetic, most] : otherEfforts) {
    OptionsCacheEntryProto::Search& search = *proto.add_other_searches();
    search.set_exact_math(arithmetic.exact_math);
    search.set_allow_tf32(arithmetic.allow_tf32);
    search.set_seconds(most.seconds);
    search.set_candidates(most.candidates);
  }
  for (const Values& timed : values) {
    OptionsCacheValuesProto& message = *proto.add_values();
    to_protobuf(timed.mappingOptions, *message.mutable_kernel_options());
    for (const double time : timed.recordedRuntimes) {
      message.add_recorded_runtimes(std::llround(time));
      message.add_recorded_microseconds(time);
    }
  }
  return proto;
}

OptionsCache::OptionsCache(const OptionsCacheProto& proto) {
  for (const OptionsCacheEntryProto& entry : proto.entries()) entries_.emplace_back(entry);
}

OptionsCacheProto OptionsCache::toProtobuf() const {
  OptionsCacheProto proto;
  for (const CachedEntry& entry : entries_) *proto.add_entries() = entry.toProtobuf();
  return proto;
}

ManualCudaCache::CachedEntry::CachedEntry(const ManualCudaCacheEntryProto& proto)
    : key{proto.id(), read(proto.inputs()), read(proto.outputs())},
      values{proto.cuda_source(), proto.specialized_name(), {proto.parameters().begin(), proto.parameters().end()}} {
  require(proto.grid_dims_size() <= 3 && proto.block_dims_size() <= 3, "a launch of more than three dimensions");
  std::ranges::copy(proto.grid_dims(), values.grid.begin());
  std::ranges::copy(proto.block_dims(), values.block.begin());
}

ManualCudaCacheEntryProto ManualCudaCache::CachedEntry::toProtobuf() const {
  ManualCudaCacheEntryProto proto;
  proto.set_id(key.id);
  for (const KeyTensor& tensor : key.inputs) write(tensor, *proto.add_inputs());
  for (const KeyTensor& tensor : key.outputs) write(tensor, *proto.add_outputs());
  proto.set_cuda_source(values.source);
  proto.set_specialized_name(values.specializedName);
  for (const int parameter : values.parameters) proto.add_parameters(parameter);
  for (const std::int64_t size : values.grid) proto.add_grid_dims(size);
  for (const std::int64_t size : values.block) proto.add_block_dims(size);
  return proto;
}

ManualCudaCache::ManualCudaCache(const ManualCudaCacheProto& proto) {
  for (const ManualCudaCacheEntryProto& entry : proto.entries()) adopt(CachedEntry(entry));
}

ManualCudaCacheProto ManualCudaCache::toProtobuf() const {
  ManualCudaCacheProto proto;
  for (const CachedEntry& entry : entries_) *proto.add_entries() = entry.toProtobuf();
  return proto;
}

}  // namespace tc
