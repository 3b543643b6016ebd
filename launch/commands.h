// The subcommands of `fabscope`. Each returns its exit status, and throws InputError for bad input.
#pragma once

#include <string>

#include "analysis/report.h"
#include "launch/child.h"
#include "workloads/job/options.h"

namespace fabscope {

/// The command line. Values stay as text until a command parses them, so that errors name the flag.
struct Arguments {
  std::string subject;  ///< The workload, folder or file.
  std::string second_subject;
  Options job;
  Options own;           ///< The command's other values.
  Command after_dashes;  ///< For mpirun, or the program to trace.
  std::vector<std::string> faults;
  std::vector<std::string> switch_counters;
  bool json = false;
};

int run_command(const Arguments& arguments);
int trace_command(const Arguments& arguments);
int analyze_command(const Arguments& arguments);
int compare_command(const Arguments& arguments);
int plan_command(const Arguments& arguments);
int model_command(const Arguments& arguments);
int doctor_command(const Arguments& arguments);

/// The job's flags, with what --lab implies: its rate as the line rate, and TCP.
Options job_options(const Arguments& arguments);

/// Prints a report, and returns 1 if it shows a failure, wrong data or damaged files, else 0.
int print_report(const Report& report, bool json);

}  // namespace fabscope
