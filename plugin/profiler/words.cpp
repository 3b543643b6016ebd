#include "plugin/profiler/words.h"

#include <cctype>

namespace fabscope::plugin {
namespace {

/// NCCL's words are constants, so each has one address.
template <typename Look>
auto remembered(Recorder& recorder, const char* text, const Look& look_up) {
  struct Entry {
    const char* text;
    std::uint64_t recorder;
    decltype(look_up(std::string_view{})) meaning;
  };
  thread_local std::array<Entry, 32> recent{};
  Entry& entry = recent[std::bit_cast<std::uintptr_t>(text) * 0x9E37'79B9'7F4A'7C15 >> 59];
  if (entry.text != text || entry.recorder != recorder.serial()) [[unlikely]]
    entry = {text, recorder.serial(), look_up(text ? text : "")};
  return entry.meaning;
}

}  // namespace

Function function_called(Recorder& recorder, const char* nccl_name) {
  return remembered(recorder, nccl_name, [&](std::string_view text) {
    std::string kind{text};
    for (char& letter : kind) letter = static_cast<char>(std::tolower(letter));
    return Function{recorder.name(kind), kind == "send",
                    kind.starts_with("allgather") || kind == "broadcast",
                    kind == "allgather" || kind == "reducescatter" || kind == "alltoall" ||
                        kind == "gather" || kind == "scatter"};
  });
}

Datatype datatype_called(Recorder& recorder, const char* nccl_name) {
  return remembered(recorder, nccl_name, [&](std::string_view text) {
    // NCCL has no name for uint8, and calls it "Unknown".
    constexpr std::array<std::tuple<std::string_view, std::string_view, std::int64_t>, 13> types{
        {{"ncclInt8", "int8", 1},
         {"ncclUint8", "uint8", 1},
         {"Unknown", "uint8", 1},
         {"ncclInt32", "int32", 4},
         {"ncclUint32", "uint32", 4},
         {"ncclInt64", "int64", 8},
         {"ncclUint64", "uint64", 8},
         {"ncclFloat16", "half", 2},
         {"ncclFloat32", "float", 4},
         {"ncclFloat64", "double", 8},
         {"ncclBfloat16", "bfloat16", 2},
         {"ncclFloat8e4m3", "f8e4m3", 1},
         {"ncclFloat8e5m2", "f8e5m2", 1}}};
    for (const auto& [nccls, ours, bytes] : types) {
      if (nccls == text) return Datatype{recorder.name(ours), bytes};
    }
    return Datatype{0, 0};
  });
}

spool::Name name_of(Recorder& recorder, const char* text) {
  return remembered(recorder, text, [&](std::string_view own) { return recorder.name(own); });
}

}  // namespace fabscope::plugin
