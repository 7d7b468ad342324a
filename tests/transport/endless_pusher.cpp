// Usage: endless_pusher ADDRESS DEVICE KEYS
// Adds one to every value of a table again and again, and prints a line after the first time.

#include <iostream>
#include <numeric>

#include "hotrow/hotrow.h"

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  hotrow::Client client(
      {.servers = {words.at(0)}, .device = words.at(1), .updates = hotrow::Updates::kAsync});
  const hotrow::Table table = client.table(
      "endless", {.dim = 64, .optimizer = hotrow::SGD{.lr = 1}, .initializer = hotrow::Zeros{}});
  std::vector<hotrow::Key> keys(std::stoul(words.at(2)));
  std::iota(keys.begin(), keys.end(), 0);
  const std::vector<float> gradients(keys.size() * 64, -1);
  client.push({{table, keys, gradients}});
  std::cout << "pushing\n" << std::flush;
  while (true) client.push({{table, keys, gradients}});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
