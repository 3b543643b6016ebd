#pragma once

#include "workloads/core/workload.h"

namespace fabscope::option {

constexpr Option<std::string> matrix{
    "matrix",
    "A table of bytes, with a row for each sender and a column for each receiver",
    {.placeholder = "FILE"}};

}  // namespace fabscope::option

namespace fabscope {

/// `alltoall --matrix`: each rank sends each other what a table says.
std::unique_ptr<Workload> make_matrix(const WorkloadInput& input);

}  // namespace fabscope
