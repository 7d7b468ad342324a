#include "ptx/fatbin.h"

#include <dlfcn.h>
#include <elf.h>

#include <cstring>

#include "base/config.h"

namespace gpusim {
namespace {

struct Wrapper {
  u32 magic, version;
  const u8* data;
};

struct Header {
  u32 magic;
  u16 version, header_bytes;
  u64 payload_bytes;
};

struct Entry {
  u16 kind, version;
  u32 header_bytes;
  u64 payload_bytes;
  u32 compressed_bytes, unused0, code_version, architecture, name_offset, name_bytes;
  u64 flags, unused1, uncompressed_bytes;
};

constexpr u32 kFatbinMagic = 0xba55ed50;
constexpr u16 kPtx = 1, kElf = 2;
constexpr u64 kLz4 = 0x2000, kZstd = 0x8000;

template <class Signature>
Signature* decompressor(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_NOW);
  void* symbol = handle ? dlsym(handle, name) : nullptr;
  if (!symbol)
    fatal(format("the device code is compressed: install %s, or compile with --no-compress",
                 library));
  return reinterpret_cast<Signature*>(symbol);
}

std::string payload(const Entry& entry) {
  const char* data = reinterpret_cast<const char*>(&entry) + entry.header_bytes;
  if (!(entry.flags & (kLz4 | kZstd))) return {data, entry.payload_bytes};
  std::string out(entry.uncompressed_bytes, '\0');
  size_t bytes;
  if (entry.flags & kZstd) {
    static auto* zstd =
        decompressor<size_t(void*, size_t, const void*, size_t)>("libzstd.so.1", "ZSTD_decompress");
    bytes = zstd(out.data(), out.size(), data, entry.compressed_bytes);
  } else {
    static auto* lz4 =
        decompressor<int(const char*, char*, int, int)>("liblz4.so.1", "LZ4_decompress_safe");
    bytes = lz4(data, out.data(), entry.compressed_bytes, out.size());
  }
  if (bytes > out.size()) fatal("cannot decompress the embedded device code");
  out.resize(bytes);
  return out;
}

// The .nv.info section is a list of (format, attribute, size, payload) records.
void read_register_counts(const std::string& elf, FatbinContents& contents) {
  constexpr u8 kSizedFormat = 4, kRegisterCount = 0x2f;
  if (!elf.starts_with(ELFMAG)) return;
  const auto& header = *reinterpret_cast<const Elf64_Ehdr*>(elf.data());
  const auto* sections = reinterpret_cast<const Elf64_Shdr*>(elf.data() + header.e_shoff);
  const auto data = [&](u32 section) { return elf.data() + sections[section].sh_offset; };
  for (u32 i = 0; i < header.e_shnum; ++i) {
    if (std::strcmp(data(header.e_shstrndx) + sections[i].sh_name, ".nv.info")) continue;
    const u32 symbol_table = sections[i].sh_link;
    const auto* symbols = reinterpret_cast<const Elf64_Sym*>(data(symbol_table));
    for (const char* p = data(i); p < data(i) + sections[i].sh_size;) {
      const u8 record_format = p[0], attribute = p[1];
      const u16 bytes = record_format == kSizedFormat ? *reinterpret_cast<const u16*>(p + 2) : 0;
      const auto* words = reinterpret_cast<const u32*>(p + 4);
      if (attribute == kRegisterCount && bytes == 8)
        contents.registers[data(sections[symbol_table].sh_link) + symbols[words[0]].st_name] =
            words[1];
      p += 4 + bytes;
    }
  }
}

}  // namespace

FatbinContents read_fatbin(const void* wrapper, const std::string& wanted_symbol) {
  const u8* data = static_cast<const Wrapper*>(wrapper)->data;
  const auto& header = *reinterpret_cast<const Header*>(data);
  if (header.magic != kFatbinMagic) fatal("unrecognised fat binary format");

  FatbinContents contents;
  const Entry* best = nullptr;
  const u8* end = data + header.header_bytes + header.payload_bytes;
  for (const u8* p = data + header.header_bytes; p < end;) {
    const auto& entry = *reinterpret_cast<const Entry*>(p);
    if (entry.kind == kPtx && entry.architecture <= kArchitecture &&
        (!best || entry.architecture > best->architecture))
      best = &entry;
    if (entry.kind == kElf && entry.architecture == kArchitecture)
      read_register_counts(payload(entry), contents);
    p += entry.header_bytes + entry.payload_bytes;
  }
  if (!best)
    fatal("no PTX for sm_90 or older is embedded for " + demangle(wanted_symbol) +
          "\n  compile with -arch=sm_90 (CMake: CUDA_ARCHITECTURES 90, not 90-real) and without "
          "-rdc");
  contents.ptx = payload(*best);
  contents.ptx.resize(std::strlen(contents.ptx.c_str()));
  contents.architecture = best->architecture;
  return contents;
}

}  // namespace gpusim
