#include "analysis/trace/hdf5_file.h"

#include "workloads/core/operation.h"

namespace fabscope::trace {
namespace {

/// Up to this a column is stored plain in its header, which has a checksum of its own.
constexpr std::size_t max_plain_bytes = 256;
/// Deflate packs no tighter, so a longer table is damage and must not become an allocation.
constexpr std::size_t max_rows_per_byte = 1032;

/// HDF5 keeps text attributes in a heap with no checksum, and can crash or hang on damage there.
/// So they are read from this copy, which holds each name and each value with a NUL after it.
struct CopiedByte {
  static constexpr const char* table = "attribute_copy";

  std::uint8_t byte;

  static void columns(auto&& visit) { visit("utf8", &CopiedByte::byte); }
};

[[noreturn]] void throw_hdf5_error() {
  std::string reason;
  const auto keep_innermost = [](unsigned depth, const H5E_error2_t* error, void* out) {
    if (depth == 0) *static_cast<std::string*>(out) = error->desc;
    return herr_t{0};
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_innermost, &reason);
  // A failed system call comes with a screenful of addresses and sizes.
  const std::string_view lead = "error message = '";
  if (const std::size_t at = reason.find(lead); at != std::string::npos) {
    const std::size_t start = at + lead.size();
    throw std::runtime_error{reason.substr(start, reason.find('\'', start) - start)};
  }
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
  // Each chunk is read or written once, and a write that fails must not wait for a close.
  check(H5Pset_cache(access, 0, 0, 0, 0));
  return access;
}

Hdf5Id text_type(std::size_t bytes) {
  Hdf5Id type{H5Tcopy(H5T_C_S1)};
  check(H5Tset_size(type, bytes));
  check(H5Tset_cset(type, H5T_CSET_UTF8));
  if (bytes != H5T_VARIABLE) check(H5Tset_strpad(type, H5T_STR_NULLPAD));
  return type;
}

/// Making a property list costs as much as making a small column.
struct CreationLists {
  CreationLists() {
    // No index for so few names: they stay in the header.
    constexpr unsigned max_names = 255;
    for (const hid_t list : {+file, +group}) {
      check(H5Pset_link_phase_change(list, max_names, max_names));
      check(H5Pset_attr_phase_change(list, max_names, max_names));
    }
    for (const hid_t list : {+group, +empty, +plain, +packed})
      check(H5Pset_obj_track_times(list, false));
    for (const hid_t list : {+empty, +plain, +packed}) check(H5Pset_dset_no_attrs_hint(list, true));
    check(H5Pset_layout(plain, H5D_COMPACT));
    check(H5Pset_shuffle(packed));
    // Fletcher's sum takes zeros for ones, and passes a chunk that is all zeros. Deflate does not.
    check(H5Pset_deflate(packed, 1));
    check(H5Pset_fletcher32(packed));
  }

  Hdf5Id file{H5Pcreate(H5P_FILE_CREATE)}, group{H5Pcreate(H5P_GROUP_CREATE)};
  Hdf5Id empty{H5Pcreate(H5P_DATASET_CREATE)}, plain{H5Pcreate(H5P_DATASET_CREATE)},
      packed{H5Pcreate(H5P_DATASET_CREATE)};
};

const CreationLists& creation() {
  static const CreationLists lists;
  return lists;
}

Hdf5Id create_column(hid_t table, const char* name, hid_t type, hsize_t first_rows) {
  const hsize_t max_rows = first_rows < Hdf5File::batch_rows ? first_rows : H5S_UNLIMITED;
  const Hdf5Id space{H5Screate_simple(1, &first_rows, &max_rows)};
  hid_t layout = first_rows > 0 ? creation().plain : creation().empty;
  if (first_rows * H5Tget_size(type) > max_plain_bytes) {
    const hsize_t chunk = std::min<hsize_t>(first_rows, Hdf5File::batch_rows);
    layout = creation().packed;
    check(H5Pset_chunk(layout, 1, &chunk));
  }
  return Hdf5Id{H5Dcreate2(table, name, type, space, H5P_DEFAULT, layout, H5P_DEFAULT)};
}

std::size_t length_of(hid_t dataset) {
  const Hdf5Id space{H5Dget_space(dataset)};
  return static_cast<std::size_t>(check(H5Sget_simple_extent_npoints(space)));
}

/// Empty for a kind of attribute that we never write, which a user's tool may have added.
std::optional<Attribute> read_attribute(hid_t attribute, bool with_text) {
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
  if (!with_text || H5Tis_variable_str(type) <= 0) return std::nullopt;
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
  const Hdf5Id access = file_access();
  return Hdf5File{H5Fcreate(path.c_str(), H5F_ACC_TRUNC, creation().file, access)};
}

Hdf5File Hdf5File::open(const std::filesystem::path& path) {
  return Hdf5File{H5Fopen(path.c_str(), H5F_ACC_RDONLY, file_access())};
}

void Hdf5File::flush() { check(H5Fflush(file_, H5F_SCOPE_LOCAL)); }

void Hdf5File::write_attributes(const std::map<std::string, Attribute>& attributes) {
  const Hdf5Id scalar{H5Screate(H5S_SCALAR)};
  std::vector<CopiedByte> copy;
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
                            for (const char byte : entry.first + '\0' + text + '\0')
                              copy.push_back({static_cast<std::uint8_t>(byte)});
                          }},
               entry.second);
  }
  append(copy);
}

std::optional<std::map<std::string, Attribute>> Hdf5File::read_copied_texts() const {
  if (check(H5Lexists(file_, CopiedByte::table, H5P_DEFAULT)) == 0) return std::nullopt;
  std::vector<std::string> parts(1);
  visit<CopiedByte>([&](const CopiedByte& row) {
    if (row.byte == 0) {
      parts.emplace_back();
    } else {
      parts.back() += static_cast<char>(row.byte);
    }
  });
  std::map<std::string, Attribute> texts;
  for (std::size_t i = 0; i + 1 < parts.size(); i += 2) texts.emplace(parts[i], parts[i + 1]);
  return texts;
}

std::map<std::string, Attribute> Hdf5File::read_attributes() const {
  std::vector<std::string> names;
  const auto collect = [](hid_t /*file*/, const char* name, const H5A_info_t* /*info*/, void* out) {
    static_cast<std::vector<std::string>*>(out)->emplace_back(name);
    return herr_t{0};
  };
  check(H5Aiterate2(file_, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, collect, &names));
  const auto copied = read_copied_texts();
  auto attributes = copied.value_or(std::map<std::string, Attribute>{});
  for (const std::string& name : names) {
    if (attributes.contains(name)) continue;
    if (auto value = read_attribute(Hdf5Id{H5Aopen(file_, name.c_str(), H5P_DEFAULT)}, !copied)) {
      attributes.emplace(name, std::move(*value));
    }
  }
  return attributes;
}

Hdf5File::Appended Hdf5File::append_to(const char* name) {
  if (!tables_.insert(name).second) return {Hdf5Id{H5Gopen2(file_, name, H5P_DEFAULT)}, false};
  return {Hdf5Id{H5Gcreate2(file_, name, H5P_DEFAULT, creation().group, H5P_DEFAULT)}, true};
}

void Hdf5File::Appended::column(const char* name, hid_t type, const void* values,
                                hsize_t count) const {
  const Hdf5Id dataset =
      is_new ? create_column(table, name, type, count) : Hdf5Id{H5Dopen2(table, name, H5P_DEFAULT)};
  if (count == 0) return;
  if (is_new) return void(check(H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values)));
  const hsize_t start = length_of(dataset);
  const hsize_t end = start + count;
  check(H5Dset_extent(dataset, &end));
  const Hdf5Id target{H5Dget_space(dataset)};
  const Hdf5Id source{H5Screate_simple(1, &count, nullptr)};
  check(H5Sselect_hyperslab(target, H5S_SELECT_SET, &start, nullptr, &count, nullptr));
  check(H5Dwrite(dataset, type, source, target, H5P_DEFAULT, values));
}

void Hdf5File::Appended::texts(const char* name, std::span<const Text> texts) const {
  std::size_t width = 1;
  for (const Text text : texts) width = std::max(width, text.size());
  if (!is_new) width = widen(name, width);
  std::string cells(width * texts.size(), '\0');
  for (std::size_t i = 0; i < texts.size(); ++i) texts[i].copy(&cells[i * width], width);
  column(name, text_type(width), cells.data(), texts.size());
}

std::size_t Hdf5File::Appended::widen(const char* name, std::size_t width) const {
  const Hdf5Id narrow{H5Dopen2(table, name, H5P_DEFAULT)};
  if (const std::size_t old = H5Tget_size(Hdf5Id{H5Dget_type(narrow)}); old >= width) return old;
  check(H5Ldelete(table, name, H5P_DEFAULT));
  const Hdf5Id type = text_type(width);
  std::string cells;
  for (std::size_t first = 0, length = length_of(narrow); first < length; first += batch_rows) {
    const std::size_t count = std::min(batch_rows, length - first);
    cells.resize(width * count);
    read_column(narrow, type, first, count, cells.data());
    Appended{Hdf5Id{H5Gopen2(table, ".", H5P_DEFAULT)}, first == 0}.column(name, type, cells.data(),
                                                                           count);
  }
  return width;
}

void Hdf5File::amend(const char* table, const char* column, hsize_t row, std::int64_t value) {
  const Hdf5Id dataset{H5Dopen2(Hdf5Id{H5Gopen2(file_, table, H5P_DEFAULT)}, column, H5P_DEFAULT)};
  const Hdf5Id target{H5Dget_space(dataset)};
  check(H5Sselect_elements(target, H5S_SELECT_SET, 1, &row));
  check(H5Dwrite(dataset, H5T_NATIVE_INT64, Hdf5Id{H5Screate(H5S_SCALAR)}, target, H5P_DEFAULT,
                 &value));
}

Hdf5File::Rows Hdf5File::rows_within(const char* table, const char* column, TimeSpan span) const {
  const Table times = open_table(table, std::span{&column, 1});
  Rows rows{times.length, times.length};
  std::vector<std::int64_t> batch;
  for (std::size_t first = 0; first < times.length; first += batch_rows) {
    batch.resize(std::min(batch_rows, times.length - first));
    read_column(*times.columns.front(), H5T_NATIVE_INT64, first, batch.size(), batch.data());
    for (std::size_t i = 0; i < batch.size(); ++i) {
      if (span.holds(batch[i])) rows = {std::min(rows.first, first + i), first + i + 1};
    }
  }
  return rows;
}

Hdf5File::Table Hdf5File::open_table(const char* name, std::span<const char* const> columns) const {
  const auto is_absent = [&](hid_t parent, const char* child) {
    return allows_absences_ && check(H5Lexists(parent, child, H5P_DEFAULT)) == 0;
  };
  Table table;
  table.columns.resize(columns.size());
  if (is_absent(file_, name)) return table;
  const Hdf5Id group{H5Gopen2(file_, name, H5P_DEFAULT)};
  std::optional<std::size_t> length;
  for (std::size_t i = 0; i < columns.size(); ++i) {
    if (!columns[i] || is_absent(group, columns[i])) continue;
    const std::size_t own =
        length_of(table.columns[i].emplace(H5Dopen2(group, columns[i], H5P_DEFAULT)));
    if (std::exchange(length, own).value_or(own) != own)
      throw std::runtime_error{std::string{name} + "/" + columns[i] +
                               " is not as long as its table"};
  }
  table.length = length.value_or(0);
  hsize_t file_bytes = 0;
  check(H5Fget_filesize(file_, &file_bytes));
  if (table.length / max_rows_per_byte > file_bytes)
    throw std::runtime_error{std::string{name} + " has more rows than the file can hold"};
  return table;
}

void Hdf5File::read_column(hid_t dataset, hid_t type, hsize_t first, hsize_t count, void* values) {
  if (first == 0 && count == length_of(dataset))
    return void(check(H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values)));
  const Hdf5Id source{H5Dget_space(dataset)};
  check(H5Sselect_hyperslab(source, H5S_SELECT_SET, &first, nullptr, &count, nullptr));
  const Hdf5Id target{H5Screate_simple(1, &count, nullptr)};
  check(H5Dread(dataset, type, target, source, H5P_DEFAULT, values));
}

void Hdf5File::read_texts(hid_t dataset, hsize_t first, hsize_t count, char* texts,
                          TextPool& pool) {
  const std::size_t width = H5Tget_size(Hdf5Id{H5Dget_type(dataset)});
  std::string cells(width * count, '\0');
  read_column(dataset, text_type(width), first, count, cells.data());
  for (std::size_t i = 0; i < count; ++i) {
    const Text cell{&cells[i * width], width};
    const Text text = pool(cell.substr(0, cell.find('\0')));
    std::memcpy(texts + i * sizeof(Text), &text, sizeof(Text));
  }
}

}  // namespace fabscope::trace
