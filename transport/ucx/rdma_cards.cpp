#include "transport/ucx/rdma_cards.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <uct/api/uct.h>

#include <filesystem>
#include <fstream>
#include <span>

#include "host/base/environment.h"
#include "host/base/log.h"
#include "transport/ucx/context.h"

namespace hotrow::transport {
namespace {

// A UCX worker locks about 80 MB for each card, and then every payload buffer that it moves.
constexpr std::size_t kLockedBytesForRdma = std::size_t{1} << 30;
// UCT_MD_FLAG_REG_DMABUF, which the headers of UCX 1.13 lack.
constexpr std::uint64_t kRegistersDmabuf = UCS_BIT(10);

// Returns no entries if there is no such folder.
std::set<std::filesystem::path> entries_of(const std::filesystem::path& folder) {
  std::error_code absent;
  return {std::filesystem::directory_iterator(folder, absent), {}};
}

std::string first_line_of(const std::filesystem::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

// This asks the kernel, since a process with CAP_IPC_LOCK may pass its limit, but not if it has
// that only within a user namespace. No page is touched.
bool may_lock(std::size_t bytes) {
  void* room = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
  if (room == MAP_FAILED) return false;
  munmap(room, bytes);
  return true;
}

bool secure_locked_memory() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_MEMLOCK, &limit);  // If this fails, the trial below says so.
  }
  if (may_lock(kLockedBytesForRdma)) return true;
  log_warning(fmt::format(
      "using TCP and not RDMA, since this process may lock only {} KiB of memory and RDMA needs {} "
      "KiB; raise the limit, as with 'ulimit -l unlimited'",
      limit.rlim_max >> 10, kLockedBytesForRdma >> 10));
  return false;
}

// A card needs a peer-memory driver for this, or dmabuf with NVIDIA's open kernel module.
bool reaches_gpu_memory(uct_component_h component, const char* card) {
  uct_md_config_t* config = nullptr;
  check(uct_md_config_read(component, nullptr, nullptr, &config), "read a card's settings");
  const std::unique_ptr<uct_md_config_t, ReleaseWith<uct_config_release>> config_owner(config);
  uct_md_h domain = nullptr;
  if (uct_md_open(component, card, config, &domain) != UCS_OK) return false;
  const std::unique_ptr<uct_md, ReleaseWith<uct_md_close>> domain_owner(domain);
  uct_md_attr_t attributes{};
  check(uct_md_query(domain, &attributes), "describe a card");
  const bool has_open_module =
      first_line_of("/proc/driver/nvidia/version").find("Open Kernel Module") != std::string::npos;
  return (attributes.cap.reg_mem_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA)) != 0 ||
         ((attributes.cap.flags & kRegistersDmabuf) != 0 && has_open_module);
}

std::set<std::string> find_gpu_direct_cards() {
  uct_component_h* components = nullptr;
  unsigned count = 0;
  check(uct_query_components(&components, &count), "list its components");
  const std::unique_ptr<uct_component_h, ReleaseWith<uct_release_component_list>> owner(components);
  std::set<std::string> found;
  for (uct_component_h component : std::span(components, count)) {
    uct_component_attr_t attributes{};
    attributes.field_mask =
        UCT_COMPONENT_ATTR_FIELD_NAME | UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT;
    check(uct_component_query(component, &attributes), "describe a component");
    if (std::string_view(attributes.name) != "ib") continue;
    std::vector<uct_md_resource_desc_t> cards(attributes.md_resource_count);
    attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
    attributes.md_resources = cards.data();
    check(uct_component_query(component, &attributes), "list the RDMA cards");
    for (const uct_md_resource_desc_t& card : cards) {
      if (reaches_gpu_memory(component, card.md_name)) found.insert(card.md_name);
    }
  }
  return found;
}

}  // namespace

std::vector<std::string> active_rdma_ports() {
  std::vector<std::string> ports;
  for (const std::filesystem::path& card : entries_of("/sys/class/infiniband")) {
    for (const std::filesystem::path& port : entries_of(card / "ports")) {
      if (first_line_of(port / "state").ends_with(": ACTIVE"))
        ports.push_back(card.filename().string() + ":" + port.filename().string());
    }
  }
  return ports;
}

std::vector<std::string> ports_among(std::string_view devices, std::vector<std::string> ports) {
  if (devices.empty() || devices == "all") return ports;
  const bool excludes = devices.starts_with('^');
  const std::string list = fmt::format(",{},", devices.substr(excludes ? 1 : 0));
  const auto is_listed = [&](const std::string& name) {
    return list.find("," + name + ",") != std::string::npos;
  };
  std::erase_if(ports, [&](const std::string& port) {
    return (is_listed(port) || is_listed(port.substr(0, port.find(':')))) == excludes;
  });
  return ports;
}

std::vector<std::string> usable_rdma_ports() {
  std::vector<std::string> ports = ports_among(environment("UCX_NET_DEVICES"), active_rdma_ports());
  if (ports.empty()) return ports;
  static const bool may_lock_enough = secure_locked_memory();
  if (!may_lock_enough) ports.clear();
  return ports;
}

const std::set<std::string>& gpu_direct_cards() {
  static const std::set<std::string> cards = find_gpu_direct_cards();
  return cards;
}

}  // namespace hotrow::transport
