#include "analysis/trace/hdf5_file.h"

#include <algorithm>

#include "workloads/operation.h"

namespace fabscope::trace {
namespace {

constexpr hsize_t max_chunk_rows = 1 << 16;
/// Below this a column is stored plain, as a filter would cost more than it saves.
constexpr std::size_t least_compressed_rows = 64;

[[noreturn]] void throw_hdf5_error() {
  std::string reason;
  const auto keep_innermost = [](unsigned depth, const H5E_error2_t* error, void* out) {
    if (depth == 0) *static_cast<std::string*>(out) = error->desc;
    return herr_t{0};
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_innermost, &reason);
  throw std::runtime_error{"HDF5 says: " + reason};
}

template <typename Status>
Status check(Status status) {
  if (status < 0) throw_hdf5_error();
  return status;
}

Hdf5Id file_access() {
  // After a failed write the library's exit handler can crash on the file that it could not close.
  H5dont_atexit();
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  Hdf5Id access{H5Pcreate(H5P_FILE_ACCESS)};
  // A trace never changes once it has its name, and many cluster file systems have no locks.
  check(H5Pset_file_locking(access, false, true));
  // The 1.10 format has checksums on its metadata, and compact indices.
  check(H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110));
  return access;
}

Hdf5Id text_type(std::size_t bytes) {
  Hdf5Id type{H5Tcopy(H5T_C_S1)};
  check(H5Tset_size(type, bytes));
  check(H5Tset_cset(type, H5T_CSET_UTF8));
  if (bytes != H5T_VARIABLE) check(H5Tset_strpad(type, H5T_STR_NULLPAD));
  return type;
}

Hdf5Id create_column(hid_t file, const std::string& path, hid_t type, std::size_t first_rows) {
  const hsize_t empty = 0;
  const hsize_t unlimited = H5S_UNLIMITED;
  const hsize_t chunk = std::clamp<hsize_t>(first_rows, 1, max_chunk_rows);
  const Hdf5Id space{H5Screate_simple(1, &empty, &unlimited)};
  const Hdf5Id link{H5Pcreate(H5P_LINK_CREATE)};
  const Hdf5Id layout{H5Pcreate(H5P_DATASET_CREATE)};
  check(H5Pset_create_intermediate_group(link, 1));
  check(H5Pset_chunk(layout, 1, &chunk));
  if (first_rows >= least_compressed_rows) {
    check(H5Pset_shuffle(layout));
    check(H5Pset_deflate(layout, 1));
  }
  check(H5Pset_fletcher32(layout));
  return Hdf5Id{H5Dcreate2(file, path.c_str(), type, space, link, layout, H5P_DEFAULT)};
}

/// Empty for a kind of attribute that we never write, which a user's tool may have added.
std::optional<Attribute> read_attribute(hid_t attribute) {
  const Hdf5Id type{H5Aget_type(attribute)};
  if (H5Sget_simple_extent_npoints(Hdf5Id{H5Aget_space(attribute)}) != 1) return std::nullopt;
  if (H5Tget_class(type) == H5T_INTEGER) {
    std::int64_t value = 0;
    check(H5Aread(attribute, H5T_NATIVE_INT64, &value));
    return value;
  }
  if (H5Tget_class(type) == H5T_FLOAT) {
    double value = 0;
    check(H5Aread(attribute, H5T_NATIVE_DOUBLE, &value));
    return value;
  }
  if (H5Tis_variable_str(type) <= 0) return std::nullopt;
  char* text = nullptr;
  check(H5Aread(attribute, type, &text));
  const std::unique_ptr<char, decltype(&H5free_memory)> owner{text, H5free_memory};
  return std::string{text ? text : ""};
}

}  // namespace

Hdf5Id::Hdf5Id(hid_t id) : id_{check(id)} {}

Hdf5Id::~Hdf5Id() {
  if (id_ >= 0) H5Idec_ref(id_);
}

Hdf5File Hdf5File::create(const std::filesystem::path& path) {
  return Hdf5File{H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, file_access())};
}

Hdf5File Hdf5File::open(const std::filesystem::path& path) {
  return Hdf5File{H5Fopen(path.c_str(), H5F_ACC_RDONLY, file_access())};
}

void Hdf5File::flush() { check(H5Fflush(file_, H5F_SCOPE_LOCAL)); }

void Hdf5File::write_attributes(const std::map<std::string, Attribute>& attributes) {
  const Hdf5Id scalar{H5Screate(H5S_SCALAR)};
  for (const auto& entry : attributes) {
    const auto write = [&](hid_t type, const void* value) {
      const Hdf5Id attribute{
          H5Acreate2(file_, entry.first.c_str(), type, scalar, H5P_DEFAULT, H5P_DEFAULT)};
      check(H5Awrite(attribute, type, value));
    };
    std::visit(Overloaded{[&](std::int64_t value) { write(H5T_NATIVE_INT64, &value); },
                          [&](double value) { write(H5T_NATIVE_DOUBLE, &value); },
                          [&](const std::string& value) {
                            const char* text = value.c_str();
                            write(text_type(H5T_VARIABLE), &text);
                          }},
               entry.second);
  }
}

std::map<std::string, Attribute> Hdf5File::read_attributes() const {
  std::vector<std::string> names;
  const auto collect = [](hid_t /*file*/, const char* name, const H5A_info_t* /*info*/, void* out) {
    static_cast<std::vector<std::string>*>(out)->emplace_back(name);
    return herr_t{0};
  };
  check(H5Aiterate2(file_, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, collect, &names));
  std::map<std::string, Attribute> attributes;
  for (const std::string& name : names) {
    if (auto value = read_attribute(Hdf5Id{H5Aopen(file_, name.c_str(), H5P_DEFAULT)})) {
      attributes.emplace(name, std::move(*value));
    }
  }
  return attributes;
}

void Hdf5File::append_column(const std::string& path, hid_t type, const void* values,
                             std::size_t count) {
  const Hdf5Id dataset = columns_.insert(path).second
                             ? create_column(file_, path, type, count)
                             : Hdf5Id{H5Dopen2(file_, path.c_str(), H5P_DEFAULT)};
  if (count == 0) return;
  const hsize_t start = length_of(dataset);
  const hsize_t added = count;
  const hsize_t end = start + added;
  check(H5Dset_extent(dataset, &end));
  const Hdf5Id target{H5Dget_space(dataset)};
  const Hdf5Id source{H5Screate_simple(1, &added, nullptr)};
  check(H5Sselect_hyperslab(target, H5S_SELECT_SET, &start, nullptr, &added, nullptr));
  check(H5Dwrite(dataset, type, source, target, H5P_DEFAULT, values));
  check(H5Dflush(dataset));
}

void Hdf5File::append_texts(const std::string& path, std::span<const Text> texts) {
  std::size_t width = 1;
  for (const Text text : texts) width = std::max(width, text.size());
  std::string cells(width * texts.size(), '\0');
  for (std::size_t i = 0; i < texts.size(); ++i) texts[i].copy(&cells[i * width], width);
  append_column(path, text_type(width), cells.data(), texts.size());
}

std::size_t Hdf5File::length_of(hid_t dataset) {
  const Hdf5Id space{H5Dget_space(dataset)};
  return static_cast<std::size_t>(check(H5Sget_simple_extent_npoints(space)));
}

std::optional<Hdf5Id> Hdf5File::open_column(const std::string& path,
                                            std::optional<std::size_t>& length) const {
  if (allows_absences_ && H5Lexists(file_, path.c_str(), H5P_DEFAULT) <= 0) return std::nullopt;
  Hdf5Id dataset{H5Dopen2(file_, path.c_str(), H5P_DEFAULT)};
  if (!length) length = length_of(dataset);
  if (*length != length_of(dataset))
    throw std::runtime_error{path + " is not as long as its table"};
  return dataset;
}

void Hdf5File::read_column(hid_t dataset, hid_t type, hsize_t first, hsize_t count, void* values) {
  if (count == 0) return;
  const Hdf5Id source{H5Dget_space(dataset)};
  check(H5Sselect_hyperslab(source, H5S_SELECT_SET, &first, nullptr, &count, nullptr));
  const Hdf5Id target{H5Screate_simple(1, &count, nullptr)};
  check(H5Dread(dataset, type, target, source, H5P_DEFAULT, values));
}

void Hdf5File::read_texts(hid_t dataset, hsize_t first, std::span<Text> texts, TextPool& pool) {
  const std::size_t width = H5Tget_size(Hdf5Id{H5Dget_type(dataset)});
  std::string cells(width * texts.size(), '\0');
  read_column(dataset, text_type(width), first, texts.size(), cells.data());
  for (std::size_t i = 0; i < texts.size(); ++i) {
    const Text cell{&cells[i * width], width};
    texts[i] = pool(cell.substr(0, cell.find('\0')));
  }
}

}  // namespace fabscope::trace
