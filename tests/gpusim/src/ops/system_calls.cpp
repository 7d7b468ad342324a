#include "ops/system_calls.h"

#include <cstdio>
#include <cstring>

#include "exec/grid.h"
#include "ops/access.h"

namespace gpusim {
namespace {

// One thread's view of a call.
struct Call {
  Warp& warp;
  const Instruction& instruction;
  u32 lane;

  const CallSite& site() const { return warp.grid.program.call_sites[instruction.target]; }

  u64 argument(size_t i) const {
    return read(kLocalWindow + site().arguments.at(i).offset, site().arguments.at(i).bytes);
  }

  u64 read(u64 address, u32 bytes) const {
    u64 value = 0;
    std::memcpy(
        &value,
        locate(warp, instruction, lane, {Space::kGeneric, address, bytes, 1}, Access::kLoad),
        bytes);
    return value;
  }

  std::string read_string(u64 address) const {
    if (address == 0) return "(null)";
    std::string text;
    while (const char c = static_cast<char>(read(address++, 1))) text += c;
    return text;
  }
};

void print(const Call& call) {
  const std::string pattern = call.read_string(call.argument(0));
  u64 cursor = call.argument(1);
  s32 consumed = 0;
  const auto next = [&](u32 bytes) {
    ++consumed;
    cursor = align_up(cursor, bytes) + bytes;
    return call.read(cursor - bytes, bytes);
  };

  std::string text;
  for (size_t i = 0; i < pattern.size(); ++i) {
    const size_t end = pattern[i] == '%' ? pattern.find_first_not_of("-+ #0123456789.*hlzjt", i + 1)
                                         : std::string::npos;
    if (end == std::string::npos) {
      text += pattern[i];
      continue;
    }
    std::string spec;
    for (; i < end; ++i)
      spec += pattern[i] == '*' ? std::to_string(static_cast<s32>(next(4)))
                                : std::string(1, pattern[i]);
    const bool wide = spec.find_first_of("lzjt") != std::string::npos;
    const char conversion = pattern[end];
    spec += conversion;
    if (conversion == '%')
      text += '%';
    else if (conversion == 's')
      text += format(spec.c_str(), call.read_string(next(8)).c_str());
    else if (std::strchr("aAeEfFgG", conversion) != nullptr)
      text += format(spec.c_str(), std::bit_cast<double>(next(8)));
    else if (std::strchr("cdiouxXp", conversion) == nullptr)
      text += spec;
    else if (wide || conversion == 'p')
      text += format(spec.c_str(), next(8));
    else
      text += format(spec.c_str(), static_cast<u32>(next(4)));
  }
  std::fwrite(text.data(), 1, text.size(), stdout);
  for (const Slot& result : call.site().results)
    std::memcpy(call.warp.local_memory(call.lane) + result.offset, &consumed, sizeof consumed);
}

void vprintf_call(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (u32 lane : LanesOf(lanes)) print({warp, instruction, lane});
}

void assertion_failed(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Call call{warp, instruction, first_lane(lanes)};
  throw Fault{
      cudaErrorAssert, call.lane,
      format("%s:%lu: %s: Assertion `%s` failed.", call.read_string(call.argument(1)).c_str(),
             call.argument(2), call.read_string(call.argument(3)).c_str(),
             call.read_string(call.argument(0)).c_str())};
}

}  // namespace

Handler find_system_call(std::string_view name) {
  if (name == "vprintf") return vprintf_call;
  return name == "__assertfail" ? assertion_failed : nullptr;
}

}  // namespace gpusim
