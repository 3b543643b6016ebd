#include "tests/support/raw_trace.h"

#include <fmt/format.h>
#include <hdf5.h>

#include <memory>
#include <stdexcept>

namespace fabscope::testing {
namespace {

struct Id {
  explicit Id(hid_t id) : id{id} {
    if (id < 0) throw std::runtime_error{"HDF5 cannot open it"};
  }
  Id(const Id&) = delete;
  Id& operator=(const Id&) = delete;
  ~Id() { H5Idec_ref(id); }

  hid_t id;
};

std::size_t length(const Id& dataset) {
  return static_cast<std::size_t>(H5Sget_simple_extent_npoints(Id{H5Dget_space(dataset.id)}.id));
}

}  // namespace

RawTrace::RawTrace(const std::filesystem::path& folder, int rank)
    : file_{H5Fopen((folder / fmt::format("rank-{:05}.h5", rank)).c_str(), H5F_ACC_RDONLY,
                    H5P_DEFAULT)} {
  if (file_ < 0) throw std::runtime_error{fmt::format("there is no trace of rank {}", rank)};
}

RawTrace::~RawTrace() { H5Fclose(file_); }

std::vector<std::int64_t> RawTrace::numbers(const std::string& column) const {
  const Id dataset{H5Dopen2(file_, column.c_str(), H5P_DEFAULT)};
  std::vector<std::int64_t> values(length(dataset));
  if (!values.empty()) {
    H5Dread(dataset.id, H5T_NATIVE_INT64, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data());
  }
  return values;
}

std::vector<std::string> RawTrace::texts(const std::string& column) const {
  const Id dataset{H5Dopen2(file_, column.c_str(), H5P_DEFAULT)};
  const Id type{H5Dget_type(dataset.id)};
  const std::size_t width = H5Tget_size(type.id);
  std::string cells(length(dataset) * width, '\0');
  H5Dread(dataset.id, type.id, H5S_ALL, H5S_ALL, H5P_DEFAULT, cells.data());
  std::vector<std::string> values;
  for (std::size_t start = 0; start < cells.size(); start += width) {
    values.push_back(cells.substr(start, std::min(width, cells.find('\0', start) - start)));
  }
  return values;
}

std::int64_t RawTrace::attribute(const std::string& name) const {
  std::int64_t value = 0;
  H5Aread(Id{H5Aopen(file_, name.c_str(), H5P_DEFAULT)}.id, H5T_NATIVE_INT64, &value);
  return value;
}

std::vector<RawTrace::Transfer> RawTrace::transfers() const {
  std::vector<Transfer> rows(numbers("transfers/bytes").size());
  const auto read = [&](const std::string& name, std::int64_t Transfer::*member) {
    const std::vector<std::int64_t> values = numbers("transfers/" + name);
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i].*member = values.at(i);
  };
  read("bytes", &Transfer::bytes);
  read("direction", &Transfer::direction);
  read("peer", &Transfer::peer);
  read("origin", &Transfer::origin);
  read("operation", &Transfer::operation);
  read("phase", &Transfer::phase);
  read("ready_ns", &Transfer::ready_ns);
  read("posted_ns", &Transfer::posted_ns);
  read("completed_ns", &Transfer::completed_ns);
  return rows;
}

}  // namespace fabscope::testing
