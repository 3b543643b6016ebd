// Tables of rows in an HDF5 file: a group per table and a dataset per column.
#pragma once

#include <hdf5.h>

#include <span>
#include <stdexcept>
#include <utility>

#include "analysis/trace/rank_trace.h"

namespace fabscope::trace {

/// Owns any HDF5 identifier.
class Hdf5Id {
 public:
  /// Throws, with HDF5's reason, if `id` shows a failure.
  explicit Hdf5Id(hid_t id);
  Hdf5Id(Hdf5Id&& other) noexcept : id_{std::exchange(other.id_, H5I_INVALID_HID)} {}
  Hdf5Id& operator=(Hdf5Id&&) = delete;
  ~Hdf5Id();

  operator hid_t() const { return id_; }  // NOLINT(google-explicit-constructor)

 private:
  hid_t id_;
};

/// Failures throw std::runtime_error.
class Hdf5File {
 public:
  static Hdf5File create(const std::filesystem::path& path);
  static Hdf5File open(const std::filesystem::path& path);

  void write_attributes(const std::map<std::string, Attribute>& attributes);
  [[nodiscard]] std::map<std::string, Attribute> read_attributes() const;

  /// Creates the table on the first call, even for no rows. A text column is as wide as the
  /// longest text of that call, so a table with text is written in one.
  template <typename Row>
  void append(const std::vector<Row>& rows) {
    Row::columns([&]<typename T>(const char* column, T Row::*member) {
      std::vector<T> values;
      values.reserve(rows.size());
      for (const Row& row : rows) values.push_back(row.*member);
      if constexpr (std::is_same_v<T, Text>) {
        append_texts(path_of<Row>(column), values);
      } else {
        append_column(path_of<Row>(column), native<T>(), values.data(), values.size());
      }
    });
  }

  /// From now on a table that is absent is empty, and a column that is absent keeps its default.
  void allow_absences() { allows_absences_ = true; }

  /// Up to `most` rows from `first` on.
  template <typename Row>
  std::vector<Row> read(TextPool& pool, std::size_t first = 0, std::size_t most = SIZE_MAX) const {
    std::vector<Row> rows;
    std::optional<std::size_t> length;
    Row::columns([&]<typename T>(const char* column, T Row::*member) {
      const std::optional<Hdf5Id> dataset = open_column(path_of<Row>(column), length);
      if (!dataset) return;
      rows.resize(std::min(most, *length - std::min(first, *length)));
      std::vector<T> values(rows.size());
      if constexpr (std::is_same_v<T, Text>) {
        read_texts(*dataset, first, values, pool);
      } else {
        read_column(*dataset, native<T>(), first, values.size(), values.data());
      }
      for (std::size_t i = 0; i < values.size(); ++i) rows[i].*member = values[i];
    });
    return rows;
  }

  /// Hands everything to the operating system, where closing would hide a failure.
  void flush();

 private:
  explicit Hdf5File(hid_t file) : file_{file} {}

  template <typename Row>
  static std::string path_of(const char* column) {
    return std::string{Row::table} + "/" + column;
  }

  template <typename T>
  static hid_t native() {
    if constexpr (std::is_same_v<T, std::uint8_t>) return H5T_NATIVE_UINT8;
    if constexpr (std::is_same_v<T, std::int32_t>) return H5T_NATIVE_INT32;
    if constexpr (std::is_same_v<T, std::int64_t>) return H5T_NATIVE_INT64;
    if constexpr (std::is_same_v<T, std::uint64_t>) return H5T_NATIVE_UINT64;
  }

  void append_column(const std::string& path, hid_t type, const void* values, std::size_t count);
  void append_texts(const std::string& path, std::span<const Text> texts);
  static std::size_t length_of(hid_t dataset);
  /// Throws unless it has the `length` of the table's other columns.
  std::optional<Hdf5Id> open_column(const std::string& path,
                                    std::optional<std::size_t>& length) const;
  static void read_column(hid_t dataset, hid_t type, hsize_t first, hsize_t count, void* values);
  static void read_texts(hid_t dataset, hsize_t first, std::span<Text> texts, TextPool& pool);

  bool allows_absences_ = false;
  Hdf5Id file_;
  std::set<std::string> columns_;
};

}  // namespace fabscope::trace
