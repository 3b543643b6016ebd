#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <optional>

#include "launch/process/scratch_folder.h"
#include "workloads/input/input_error.h"

namespace fabscope::testing {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

/// The message of the InputError that `body` throws; a failure if it throws none.
template <typename Body>
std::string refusal(Body&& body) {
  try {
    body();
  } catch (const InputError& error) {
    return error.what();
  }
  ADD_FAILURE() << "bad input was accepted";
  return "";
}

inline std::string write_file(const ScratchFolder& folder, const std::string& name,
                              const std::string& content) {
  const auto path = folder.path() / name;
  std::ofstream{path, std::ios::binary} << content;
  return path;
}

/// The reason to skip a test. CI lists in FABSCOPE_TESTS_NEED what it must not do without.
inline std::string lacking(const std::string& what, const std::string& why) {
  const char* needed = std::getenv("FABSCOPE_TESTS_NEED");
  if (needed && std::string{needed}.find(what) != std::string::npos) ADD_FAILURE() << why;
  return why;
}

/// Other people's files, which the repository does not hold.
inline const std::filesystem::path shared_data = FABSCOPE_SOURCE_DIR "/../shared/data";

}  // namespace fabscope::testing
