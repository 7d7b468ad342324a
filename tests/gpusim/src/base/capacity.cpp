#include "base/capacity.h"

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "base/config.h"

namespace gpusim {
namespace {

PerDevice<u64> reserved_on;

struct WholePages : Backing {
  explicit WholePages(int device) : reservation(device) {}

  Reservation reservation;
};

// A page that holds small blocks. It stays reserved while any of them lives.
struct SharedPage {
  explicit SharedPage(int device) : reservation(device) {}

  // The offset of the first gap that can hold that many bytes.
  std::optional<u64> gap_for(u64 bytes) const {
    if (used + bytes > kPageBytes) return std::nullopt;
    u64 offset = 0;
    for (const auto& [begin, size] : blocks) {
      if (begin - offset >= bytes) break;
      offset = begin + size;
    }
    return offset + bytes <= kPageBytes ? std::optional(offset) : std::nullopt;
  }

  Reservation reservation;
  std::map<u64, u64> blocks;  // Their sizes, by offset.
  u64 used = 0;
};

class SmallBlock : public Backing {
 public:
  SmallBlock(std::shared_ptr<SharedPage> page, u64 offset, u64 bytes)
      : page_(std::move(page)), offset_(offset), bytes_(bytes) {
    page_->blocks[offset] = bytes;
    page_->used += bytes;
  }
  ~SmallBlock() override {
    page_->blocks.erase(offset_);
    page_->used -= bytes_;
  }

 private:
  std::shared_ptr<SharedPage> page_;
  u64 offset_, bytes_;
};

std::shared_ptr<Backing> reserve_small_block(int device, u64 bytes) {
  static auto& pages_on = *new PerDevice<std::vector<std::weak_ptr<SharedPage>>>;
  auto& pages = pages_on[device];
  std::erase_if(pages, [](const auto& page) { return page.expired(); });
  for (const auto& entry : pages) {
    const auto page = entry.lock();
    if (const auto offset = page->gap_for(bytes))
      return std::make_shared<SmallBlock>(page, *offset, bytes);
  }
  const auto page = std::make_shared<SharedPage>(device);
  if (!page->reservation.resize(kPageBytes)) return nullptr;
  pages.push_back(page);
  return std::make_shared<SmallBlock>(page, 0, bytes);
}

}  // namespace

u64 reserved_bytes(int device) { return reserved_on[device]; }

u64 unreserved_bytes(int device) { return config().memory_bytes - reserved_on[device]; }

bool Reservation::resize(u64 bytes) {
  if (bytes > bytes_ + unreserved_bytes(device_)) return false;
  reserved_on[device_] += bytes - bytes_;
  bytes_ = bytes;
  return true;
}

std::shared_ptr<Backing> reserve_block(int device, u64 bytes) {
  if (bytes > config().memory_bytes) return nullptr;  // Rounding it up could overflow.
  if (bytes <= kPageBytes / 2)
    return reserve_small_block(device, align_up(std::max<u64>(bytes, 1), kBlockAlignment));
  const auto pages = std::make_shared<WholePages>(device);
  return pages->reservation.resize(align_up(bytes, kPageBytes)) ? pages : nullptr;
}

}  // namespace gpusim
