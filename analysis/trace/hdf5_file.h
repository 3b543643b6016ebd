// Tables of rows in an HDF5 file: a group per table and a dataset per column.
#pragma once

#include <hdf5.h>

#include <algorithm>
#include <cstring>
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
  /// A column is compressed in chunks of this many.
  static constexpr std::size_t batch_rows = 1 << 16;

  struct Rows {
    std::size_t first, end;
  };
  static constexpr Rows all_rows{0, SIZE_MAX};

  static Hdf5File create(const std::filesystem::path& path);
  static Hdf5File open(const std::filesystem::path& path);

  void write_attributes(const std::map<std::string, Attribute>& attributes);
  [[nodiscard]] std::map<std::string, Attribute> read_attributes() const;

  /// Creates the table on the first call, even for no rows. More can follow only if that call has
  /// `batch_rows` or more.
  template <typename Row>
  void append(const std::vector<Row>& rows) {
    const Appended table = append_to(Row::table);
    Row::columns([&]<typename T>(const char* column, T Row::*member) {
      std::vector<T> values;
      values.reserve(rows.size());
      for (const Row& row : rows) values.push_back(row.*member);
      if constexpr (std::is_same_v<T, Text>) {
        table.texts(column, values);
      } else {
        table.column(column, native<T>(), values.data(), values.size());
      }
    });
  }

  /// From now on a table that is absent is empty, and a column that is absent keeps its default.
  void allow_absences() { allows_absences_ = true; }

  /// Changes one cell of a table that has been written.
  void amend(const char* table, const char* column, hsize_t row, std::int64_t value);

  template <typename Row>
  std::vector<Row> read(TextPool& pool, Rows wanted = all_rows) const {
    const Table table = open_table<Row>({});
    std::vector<Row> rows;
    rows.reserve(std::min(table.length, wanted.end - wanted.first));
    scan<Row>(table, pool, wanted, [&](const Row& row) { rows.push_back(row); });
    return rows;
  }

  /// Visits each row, and holds a batch at a time. The `skipped` columns are not read.
  template <typename Row>
  void visit(const std::function<void(const Row&)>& on_row,
             std::span<const std::string_view> skipped = {}, Rows wanted = all_rows) const {
    TextPool pool;
    scan<Row>(open_table<Row>(skipped), pool, wanted, on_row);
  }

  /// From the first to the last that has a time within `span` in that column. If none has, the
  /// table's end.
  template <typename Row>
  [[nodiscard]] Rows rows_within(const char* column, TimeSpan span) const {
    return rows_within(Row::table, column, span);
  }

  /// Hands everything to the operating system, where closing would hide a failure.
  void flush();

 private:
  struct Table {
    std::vector<std::optional<Hdf5Id>> columns;  ///< Empty where it is absent or skipped.
    std::size_t length = 0;
  };

  struct Appended {
    void column(const char* name, hid_t type, const void* values, hsize_t count) const;
    void texts(const char* name, std::span<const Text> texts) const;

    /// Returns how wide the column is then.
    [[nodiscard]] std::size_t widen(const char* name, std::size_t width) const;

    Hdf5Id table;
    bool is_new;
  };

  explicit Hdf5File(hid_t file) : file_{file} {}

  template <typename Row>
  [[nodiscard]] Table open_table(std::span<const std::string_view> skipped) const {
    std::vector<const char*> names;
    Row::columns([&](const char* column, auto /*member*/) {
      names.push_back(std::ranges::count(skipped, column) > 0 ? nullptr : column);
    });
    return open_table(Row::table, names);
  }

  template <typename Row, typename Visit>
  static void scan(const Table& table, TextPool& pool, Rows wanted, const Visit& on_row) {
    constexpr std::size_t cached_rows = 128;
    std::vector<std::vector<char>> batch(table.columns.size());
    std::vector<Row> rows(std::min(table.length, cached_rows));
    const std::size_t end = std::min(wanted.end, table.length);
    for (std::size_t first = wanted.first, count = 0; first < end; first += count) {
      count = std::min(batch_rows - first % batch_rows, end - first);
      std::size_t index = 0;
      Row::columns([&]<typename T>(const char* /*column*/, T Row::* /*member*/) {
        const std::optional<Hdf5Id>& dataset = table.columns[index];
        std::vector<char>& cells = batch[index++];
        if (!dataset) return;
        cells.resize(count * sizeof(T));
        if constexpr (std::is_same_v<T, Text>) {
          read_texts(*dataset, first, count, cells.data(), pool);
        } else {
          read_column(*dataset, native<T>(), first, count, cells.data());
        }
      });
      for (std::size_t done = 0; done < count; done += cached_rows) {
        const std::span<Row> part{rows.data(), std::min(cached_rows, count - done)};
        assemble(part, batch, done);
        for (const Row& row : part) on_row(row);
      }
    }
  }

  template <typename Row>
  static void assemble(std::span<Row> rows, const std::vector<std::vector<char>>& batch,
                       std::size_t first) {
    auto cells = batch.begin();
    Row::columns([&]<typename T>(const char* /*column*/, T Row::*member) {
      if (const std::vector<char>& column = *cells++; !column.empty()) {
        const char* cell = &column[first * sizeof(T)];
        for (Row& row : rows) {
          std::memcpy(static_cast<void*>(&(row.*member)), cell, sizeof(T));
          cell += sizeof(T);
        }
      }
    });
  }

  template <typename T>
  static hid_t native() {
    if constexpr (std::is_same_v<T, std::uint8_t>) return H5T_NATIVE_UINT8;
    if constexpr (std::is_same_v<T, std::int32_t>) return H5T_NATIVE_INT32;
    if constexpr (std::is_same_v<T, std::int64_t>) return H5T_NATIVE_INT64;
    if constexpr (std::is_same_v<T, std::uint64_t>) return H5T_NATIVE_UINT64;
  }

  [[nodiscard]] Rows rows_within(const char* table, const char* column, TimeSpan span) const;
  Appended append_to(const char* name);
  /// A null name is skipped. Throws unless the columns have one length.
  [[nodiscard]] Table open_table(const char* name, std::span<const char* const> columns) const;
  /// Empty if the file has no such copy.
  [[nodiscard]] std::optional<std::map<std::string, Attribute>> read_copied_texts() const;
  static void read_column(hid_t dataset, hid_t type, hsize_t first, hsize_t count, void* values);
  /// Stores `count` Texts.
  static void read_texts(hid_t dataset, hsize_t first, hsize_t count, char* texts, TextPool& pool);

  bool allows_absences_ = false;
  Hdf5Id file_;
  std::set<std::string> tables_;
};

/// Writes a table of any length, and holds a batch of it.
template <typename Row>
class TableWriter {
 public:
  explicit TableWriter(Hdf5File& file) : file_{file} {}

  void add(const Row& row) {
    rows_.push_back(row);
    if (rows_.size() == Hdf5File::batch_rows) finish();
  }
  void add(std::span<const Row> rows) {
    for (const Row& row : rows) add(row);
  }
  void finish() {
    file_.append(rows_);
    rows_.clear();
  }

 private:
  Hdf5File& file_;
  std::vector<Row> rows_;
};

}  // namespace fabscope::trace
