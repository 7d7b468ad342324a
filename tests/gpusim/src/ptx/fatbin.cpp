#include "ptx/fatbin.h"

#include <dlfcn.h>

#include <cstring>
#include <vector>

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
  if ((entry.flags & (kLz4 | kZstd)) == 0) return {data, entry.payload_bytes};
  std::string out(entry.uncompressed_bytes, '\0');
  size_t bytes = 0;
  if ((entry.flags & kZstd) != 0) {
    static auto* zstd =
        decompressor<size_t(void*, size_t, const void*, size_t)>("libzstd.so.1", "ZSTD_decompress");
    bytes = zstd(out.data(), out.size(), data, entry.compressed_bytes);
  } else {
    static auto* lz4 =
        decompressor<int(const char*, char*, int, int)>("liblz4.so.1", "LZ4_decompress_safe");
    bytes = lz4(data, out.data(), static_cast<int>(entry.compressed_bytes),
                static_cast<int>(out.size()));
  }
  if (bytes > out.size()) fatal("cannot decompress the embedded device code");
  out.resize(bytes);
  return out;
}

std::vector<const Entry*> entries(const void* wrapper) {
  const u8* data = static_cast<const Wrapper*>(wrapper)->data;
  const auto& header = *reinterpret_cast<const Header*>(data);
  if (header.magic != kFatbinMagic) fatal("unrecognised fat binary format");
  std::vector<const Entry*> all;
  const u8* end = data + header.header_bytes + header.payload_bytes;
  for (const u8* p = data + header.header_bytes; p < end;
       p += all.back()->header_bytes + all.back()->payload_bytes)
    all.push_back(reinterpret_cast<const Entry*>(p));
  return all;
}

const Entry& best_ptx(const void* wrapper, const std::string& wanted_symbol) {
  const Entry* best = nullptr;
  for (const Entry* entry : entries(wrapper)) {
    if (entry->kind != kPtx || entry->architecture > kArchitecture) continue;
    if (best == nullptr || entry->architecture > best->architecture) best = entry;
  }
  if (best == nullptr)
    fatal("no PTX for sm_90 or older is embedded for " + demangle(wanted_symbol) +
          "\n  compile with -arch=sm_90 (CMake: CUDA_ARCHITECTURES 90, not 90-real) and without "
          "-rdc");
  return *best;
}

}  // namespace

int ptx_architecture(const void* wrapper, const std::string& wanted_symbol) {
  return static_cast<int>(best_ptx(wrapper, wanted_symbol).architecture);
}

std::string read_ptx(const void* wrapper, const std::string& wanted_symbol) {
  std::string ptx = payload(best_ptx(wrapper, wanted_symbol));
  ptx.resize(std::strlen(ptx.c_str()));
  return ptx;
}

ResourceTable read_resources(const void* wrapper) {
  ResourceTable table;
  for (const Entry* entry : entries(wrapper))
    if (entry->kind == kElf && entry->architecture == kArchitecture)
      read_cubin(payload(*entry), table);
  return table;
}

}  // namespace gpusim
