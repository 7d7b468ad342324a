// These share small values among a job's workers, who must all call them at the same point.

#pragma once

#include <algorithm>
#include <cstring>
#include <numeric>
#include <span>
#include <vector>

#include "hotrow/client.h"

namespace hotrow::job {

// Returns every worker's values, in an order that depends only on how many each has. Each run of
// `together` values stays together.
template <class T>
std::vector<T> gather_values(Client& client, std::span<const T> own, std::size_t together = 1) {
  const std::size_t most = (64 << 10) / sizeof(T) / together * together;
  std::vector<T> all;
  for (bool more = true; more;) {
    const auto part = std::as_bytes(own.first(std::min(own.size(), most)));
    own = own.subspan(part.size() / sizeof(T));
    more = false;
    for (const std::string& bytes :
         client.all_gather({reinterpret_cast<const char*>(part.data()), part.size()})) {
      if (bytes.empty()) continue;
      const std::size_t start = all.size();
      all.resize(start + bytes.size() / sizeof(T));
      std::memcpy(&all[start], bytes.data(), bytes.size());
      more |= bytes.size() == most * sizeof(T);
    }
  }
  return all;
}

template <class T>
std::vector<T> gather_one_each(Client& client, const T& own) {
  return gather_values(client, std::span(&own, 1));
}

template <class Number>
Number sum_over_workers(Client& client, Number own) {
  const std::vector<Number> all = gather_one_each(client, own);
  return std::accumulate(all.begin(), all.end(), Number{0});
}

inline bool on_any_worker(Client& client, bool holds_here) {
  return std::ranges::max(gather_one_each<char>(client, holds_here ? 1 : 0)) != 0;
}

// Rank 0 runs work(progress), and all get its result. The others wait for as long as it keeps
// calling `progress`.
template <class T, class Work>
T on_first_rank(Client& client, const Work& work) {
  std::vector<T> result;
  if (client.rank() == 0) result.push_back(work(Progress([&] { client.barrier(); })));
  while (true) {
    const std::vector<T> gathered = gather_values<T>(client, result);
    if (!gathered.empty()) return gathered.front();
  }
}

}  // namespace hotrow::job
