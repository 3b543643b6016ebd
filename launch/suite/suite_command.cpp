#include "launch/commands.h"
#include "launch/screen/screen.h"

namespace fabscope {
namespace {

int run_suite(const Arguments& arguments) {
  if (arguments.subjects[0] == "screen") return screen_command(arguments);
  throw InputError{"there is no such suite. Use screen."};
}

}  // namespace

CommandSpec suite_command() {
  return {.name = "suite",
          .help = "Run a series of benchmarks, or screen hosts",
          .body = run_suite,
          .subjects = {{"NAME", "training, inference, screen, or a suite's TOML file"}},
          .flags = {{{"np", "N", "How many ranks"},
                     {"out", "DIR", "A new folder, or that of a suite to resume", Given::always},
                     {"profile", "NAME", "quick, or full for the drafts' durations [quick]"},
                     {"expect", "MARK", "A pass mark, such as 'jct.jct_ratio<=1.05'",
                      Given::repeatedly}},
                    host_flags(),
                    lab_flags(),
                    screen_flags()},
          .takes_job_flags = true,
          .after_dashes = mpirun_follows};
}

}  // namespace fabscope
