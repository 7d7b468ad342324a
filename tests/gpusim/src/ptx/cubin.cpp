#include "ptx/cubin.h"

#include <elf.h>

#include <algorithm>
#include <span>

namespace gpusim {
namespace {

constexpr u8 kMaxThreadsAttribute = 0x05;
constexpr u8 kRequiredThreadsAttribute = 0x10;
constexpr u8 kStackBytesAttribute = 0x12;
constexpr u8 kRegistersAttribute = 0x2f;

// An .nv.info section is a list of (format, attribute, size, payload) records. This calls
// visit(attribute, words) for each one that has a payload.
template <class Visit>
void for_each_attribute(std::string_view section, Visit visit) {
  constexpr u8 kSizedFormat = 4;
  for (const char* p = section.begin(); p < section.end();) {
    const u16 bytes = p[0] == kSizedFormat ? *reinterpret_cast<const u16*>(p + 2) : 0;
    if (bytes > 0)
      visit(static_cast<u8>(p[1]), std::span(reinterpret_cast<const u32*>(p + 4), bytes / 4));
    p += 4 + bytes;
  }
}

}  // namespace

void read_cubin(const std::string& elf, ResourceTable& table) {
  constexpr std::string_view kKernelInfo = ".nv.info.";
  constexpr std::string_view kKernelShared = ".nv.shared.";
  if (!elf.starts_with(ELFMAG)) return;
  const auto& header = *reinterpret_cast<const Elf64_Ehdr*>(elf.data());
  const auto* sections = reinterpret_cast<const Elf64_Shdr*>(elf.data() + header.e_shoff);
  const auto data = [&](u32 section) { return elf.data() + sections[section].sh_offset; };
  for (u32 i = 0; i < header.e_shnum; ++i) {
    const std::string_view name = data(header.e_shstrndx) + sections[i].sh_name;
    const u64 size = sections[i].sh_size;
    if (name == ".nv.info") {
      const auto* symbols = reinterpret_cast<const Elf64_Sym*>(data(sections[i].sh_link));
      const char* names = data(sections[sections[i].sh_link].sh_link);
      for_each_attribute({data(i), size}, [&](u8 attribute, std::span<const u32> words) {
        if (attribute != kRegistersAttribute && attribute != kStackBytesAttribute) return;
        KernelResources& kernel = table[names + symbols[words[0]].st_name];
        (attribute == kRegistersAttribute ? kernel.registers : kernel.local_bytes) = words[1];
      });
    } else if (name.starts_with(kKernelInfo)) {
      KernelResources& kernel = table[std::string(name.substr(kKernelInfo.size()))];
      for_each_attribute({data(i), size}, [&](u8 attribute, std::span<const u32> words) {
        if (attribute == kMaxThreadsAttribute || attribute == kRequiredThreadsAttribute)
          kernel.max_threads = std::min(kMaxThreadsPerBlock, words[0] * words[1] * words[2]);
      });
    } else if (name.starts_with(kKernelShared) && size > kSharedReserved) {
      table[std::string(name.substr(kKernelShared.size()))].shared_bytes = size - kSharedReserved;
    }
  }
}

}  // namespace gpusim
