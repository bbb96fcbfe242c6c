#pragma once

#include <string_view>

#include "tc/options/mapping_options.h"

namespace google::protobuf {
class Message;
}

namespace tc {

class MappingOptionsProto;

/// Whether `bytes` are such a message, with no field that this version does not know.
bool parse_exactly(std::string_view bytes, google::protobuf::Message& message);

void to_protobuf(const MappingOptions& options, MappingOptionsProto& proto);

/// Throws `OptionsError` for values that no program could use.
MappingOptions from_protobuf(const MappingOptionsProto& proto);

}  // namespace tc
