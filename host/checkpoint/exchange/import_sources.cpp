// Works out what kind of thing a source is, and reads it.
#include <algorithm>
#include <array>

#include "host/base/log.h"
#include "host/base/require.h"
#include "host/base/text.h"
#include "host/checkpoint/exchange/exchange.h"
#include "host/checkpoint/exchange/foreign_tensor.h"

namespace hotrow::checkpoint {
namespace {

std::optional<std::string> stem_before(const std::string& name, std::string_view suffix) {
  if (!name.ends_with(suffix)) return std::nullopt;
  return name.substr(0, name.size() - suffix.size());
}

// Returns whether the tensor is the keys or the vectors of a table whose other tensor is there too.
bool is_of_table(const Header& header, const std::string& name) {
  const auto has = [&](const std::string& stem, std::string_view suffix) {
    const std::string other = (stem + std::string(suffix)).substr(1);
    return header.tensors.contains(other) || header.unsupported.contains(other);
  };
  if (const auto stem = stem_before("/" + name, kKeysSuffix)) return has(*stem, kVectorsSuffix);
  const auto stem = stem_before("/" + name, kVectorsSuffix);
  return stem && has(*stem, kKeysSuffix);
}

// "NAME/keys" and "NAME/vectors" make a table, as "keys" and "vectors" do. Vectors of int8 may have
// "NAME/scales" too. The rest are variables.
ForeignModel read_safetensors(const File& file, const std::string& unnamed_table) {
  const Buffer mapped = file.map();
  Header header;
  try {
    header = parse_header({mapped.data(), mapped.size()});
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(file.path().string() + ": " + error.what());
  }
  for (const auto& [name, type] : header.unsupported) {
    const std::string problem = fmt::format("'{}' in {} has dtype {}, which is not supported", name,
                                            file.path().string(), type);
    require(name != unnamed_table && !is_of_table(header, name), "{}; convert it first", problem);
    log_warning(problem + ", so it is left out");
  }
  ForeignModel model{.metadata = header.metadata};
  model.metadata.erase(kExportMark);
  for (const auto& [name, tensor] : header.tensors) {
    model.variables[name] = {fmt::format("'{}' in {}", name, file.path().string()), tensor.type,
                             tensor.shape, mapped.slice(tensor.offset, tensor.bytes())};
  }
  for (const auto& [name, tensor] : header.tensors) {
    const std::optional<std::string> stem = stem_before("/" + name, kKeysSuffix);
    if (!stem) continue;
    const auto vectors = model.variables.extract((*stem + std::string(kVectorsSuffix)).substr(1));
    if (vectors.empty()) continue;
    ForeignRows rows{model.variables.extract(name).mapped(), vectors.mapped()};
    if (rows.vectors.type == ElementType::kI8) {
      const auto scales = model.variables.extract((*stem + std::string(kScalesSuffix)).substr(1));
      if (!scales.empty()) rows.scales = scales.mapped();
    }
    model.tables[stem->empty() ? unnamed_table : stem->substr(1)].rows.push_back(std::move(rows));
  }
  std::erase_if(model.variables, [](const auto& entry) {
    if (entry.second.bytes.size() == 0)
      log_warning(entry.second.title + " is empty, and is left out");
    return entry.second.bytes.size() == 0;
  });
  return model;
}

// Each "NAME.vectors.npy" or "vectors.npy" makes a table, with the file of keys beside it.
ForeignModel read_npy_folder(const Folder& folder, const std::string& unnamed_table) {
  ForeignModel model;
  const Storage storage = Storage::anywhere();
  for (const std::string& name : folder.list()) {
    const std::optional<std::string> stem = stem_before(name, "vectors.npy");
    if (!stem) continue;
    const std::string table = stem->substr(0, stem->find_last_not_of("._-") + 1);
    model.tables[table.empty() ? unnamed_table : table].rows.push_back(
        {read_npy(storage.open_file(folder.path() / (*stem + "keys.npy"))),
         read_npy(storage.open_file(folder.path() / name))});
  }
  return model;
}

// Returns the N of "variables-I-of-N.ckpt".
std::optional<std::uint32_t> elasticdl_shards(const std::string& name) {
  const std::optional<std::string> stem = stem_before(name, ".ckpt");
  if (!stem || !name.starts_with("variables-")) return std::nullopt;
  return parse_number<std::uint32_t>(stem->substr(stem->rfind('-') + 1));
}

// Returns no files if the folder has none of ElasticDL's. Throws if it has only some shards' files.
std::vector<File> elasticdl_files(const Folder& folder) {
  std::uint32_t shards = 0;
  for (const std::string& name : folder.list()) {
    const std::uint32_t count = elasticdl_shards(name).value_or(shards);
    require(shards == 0 || count == shards, "{} holds files of both {} and {} shards",
            folder.path().string(), shards, count);
    shards = count;
  }
  std::vector<File> files;
  for (std::uint32_t shard = 0; shard < shards; ++shard) {
    const std::string name = fmt::format("variables-{}-of-{}.ckpt", shard, shards);
    files.push_back(Storage::anywhere().open_file(folder.path() / name));
  }
  return files;
}

// As ElasticDL does, it passes over a version that lacks files.
std::vector<File> newest_elasticdl_files(const Folder& folder) {
  constexpr std::string_view kPrefix = "version-";
  std::map<std::uint64_t, std::string, std::greater<>> versions;
  for (const std::string& name : folder.list()) {
    if (!name.starts_with(kPrefix)) continue;
    if (const auto version = parse_number<std::uint64_t>(name.substr(kPrefix.size())))
      versions[*version] = name;
  }
  for (const auto& [version, name] : versions) {
    try {
      std::vector<File> files = elasticdl_files(folder.find_folder(name).value_or(folder));
      require(!files.empty(), "it holds no files");
      return files;
    } catch (const InvalidArgument& error) {
      log_warning(fmt::format("passing over {}: {}", name, error.what()));
    }
  }
  return elasticdl_files(folder);
}

ForeignModel read_folder(const Folder& folder, const std::string& unnamed_table) {
  const std::vector<File> files = newest_elasticdl_files(folder);
  if (!files.empty()) return read_elasticdl(files);
  if (const std::optional<File> file = folder.find_file(kExportName)) {
    return read_safetensors(*file, unnamed_table);
  }
  ForeignModel model = read_npy_folder(folder, unnamed_table);
  require(!model.tables.empty(),
          "{} holds neither ElasticDL's files, nor {}, nor keys.npy and vectors.npy",
          folder.path().string(), kExportName);
  return model;
}

bool starts_as_npy(const File& file) {
  std::array<char, kNpyMagic.size()> start{};
  if (file.size() >= start.size()) file.read(0, std::as_writable_bytes(std::span(start)));
  return std::ranges::equal(start, kNpyMagic);
}

}  // namespace

ForeignModel read_source(const std::string& source, const ImportOptions& options) {
  const Storage storage = Storage::anywhere();
  const Path path = storage.resolve(source);
  const std::string table = options.table.empty() ? path.stem().string() : options.table;
  const char* const keys_rule = "--keys goes only with a .npy file of vectors";
  if (const std::optional<Folder> folder = storage.find(path)) {
    require(options.keys.empty(), "{}", keys_rule);
    return read_folder(*folder, table);
  }
  std::vector<File> files;
  const File& file = files.emplace_back(storage.open_file(source));
  if (starts_as_npy(file) || path.extension() == ".npy") {
    ForeignRows rows{std::nullopt, read_npy(file)};
    if (!options.keys.empty()) rows.keys = read_npy(storage.open_file(options.keys));
    // Row numbers in place of those keys would be a silent mistake.
    const std::optional<std::string> stem = stem_before(path, "vectors.npy");
    require(rows.keys || !stem || !std::filesystem::exists(*stem + "keys.npy"),
            "{} has keys beside it: name them with --keys, or import the folder", source);
    ForeignModel model;
    model.tables[table].rows.push_back(std::move(rows));
    return model;
  }
  require(options.keys.empty(), "{}", keys_rule);
  if (path.extension() != ".ckpt") return read_safetensors(file, table);
  require(elasticdl_shards(path.filename()).value_or(1) == 1,
          "{} is one shard of several, so import its folder", source);
  return read_elasticdl(files);
}

}  // namespace hotrow::checkpoint
