#pragma once

#include <filesystem>

#include "workloads/input/options.h"

namespace fabscope {

/// A TOML workload file, before its values are interpreted.
struct JobFile {
  struct Phase {
    std::string workload;
    std::string name;    ///< Unique in the file.
    std::string origin;  ///< Of the `workload` key.
    Options options;
  };

  Options defaults;
  std::vector<Phase> phases;
};

/// Throws InputError with the key and its line. Paths are taken from the file's folder.
JobFile read_job_file(const std::filesystem::path& path);

}  // namespace fabscope
