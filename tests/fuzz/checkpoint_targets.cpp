#include <fmt/format.h>
#include <xxhash.h>

#include "host/checkpoint/exchange/exchange.h"
#include "host/checkpoint/verifier.h"
#include "hotrow/hotrow.h"
#include "tests/fuzz/targets.h"
#include "tests/support/elasticdl_files.h"

namespace hotrow::fuzz {
namespace {

namespace fs = std::filesystem;

const ClientOptions kSmallClient{.device = "cpu", .threads = 1, .memory = 8 << 20};

// Its parts stay in the scratch folder, under names that are the same in every run.
std::vector<std::string> manifests() {
  Client client(kSmallClient);
  const RowPolicy policy{.eviction = Eviction::kLeastRecent, .admission = 2};
  client.table("t", {.dim = 2, .optimizer = Adam{}, .policy = policy})
      .assign(std::vector<Key>{7}, std::vector<float>{1, 2});
  client.variable("v", Zeros{}, {.shape = Shape{2}});
  const fs::path saved = client.save(scratch() / "series").path;
  checkpoint::Manifest manifest =
      checkpoint::from_json(read_whole(saved / checkpoint::kManifestName), saved);
  manifest.id = 1;
  int number = 0;
  for (checkpoint::Part& part : manifest.parts) {
    const std::string bytes = read_whole(saved / part.file);
    part.file = fmt::format("{}{}.safetensors", checkpoint::file_prefix(manifest.id), number++);
    write_scratch("checkpoint/" + part.file, bytes);
  }
  const std::string text = to_json(manifest);
  return {text.substr(text.find('\n'))};
}

// The input gets its checksum, or nothing past that would be reached.
void open_manifest(std::string_view input) {
  const fs::path path = write_scratch(
      "checkpoint/manifest.json",
      fmt::format(R"({{"checksum": "{:016x}",{})", XXH3_64bits(input.data(), input.size()), input));
  Client client(kSmallClient);
  client.restore(path.parent_path());
  client.variable("v", Zeros{}, {.shape = Shape{2}}).read();
}

void import_and_verify(const std::string& source) {
  fs::remove_all(scratch() / "imported");
  const checkpoint::Checkpoint imported =
      checkpoint::import_weights(source, scratch() / "imported");
  expect(checkpoint::Verifier(checkpoint::Storage::anywhere()).find_damage(imported.path()).empty(),
         "an import is whole");
}

void import_tensor_file(std::string_view input) {
  import_and_verify(write_scratch("tensors", input));
}

std::vector<std::string> tensor_files() {
  using checkpoint::ElementType;
  std::vector<checkpoint::TensorInfo> tensors{{"t/keys", ElementType::kI64, {1}},
                                              {"t/vectors", ElementType::kBF16, {1, 4}},
                                              {"w", ElementType::kF32, {2}}};
  const std::string npy = "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }\n";
  return {make_header(tensors, {{"model", "lr"}}) + std::string(24, '\1'),
          std::string("\x93NUMPY\1\0", 8) + static_cast<char>(npy.size()) + '\0' + npy +
              std::string(24, '\1')};
}

void import_elasticdl(std::string_view input) {
  import_and_verify(write_scratch("version-9/variables-0-of-1.ckpt", input));
}

std::vector<std::string> elasticdl_files() {
  return {test::final_layout(9, {4, -2}, {1, 2, 3, 4}, "a")};
}

}  // namespace

const Target kManifest{"manifest", open_manifest, manifests};
const Target kTensorFile{"tensor-file", import_tensor_file, tensor_files};
const Target kElasticDl{"elasticdl", import_elasticdl, elasticdl_files};

}  // namespace hotrow::fuzz
