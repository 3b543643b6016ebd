#include "launch/probe/request.h"

#include <algorithm>
#include <cstdio>

#include "analysis/hosts/doctor/output.h"

namespace fabscope::doctor {
namespace {

std::filesystem::path parse_root(const std::string& text) {
  if (text.empty()) throw InputError{"the path is empty. Give a folder, or leave this out."};
  return text;
}

Seconds parse_watch(const std::string& text) {
  const Seconds time = parse_time(text);
  if (time.count() > 0 && time <= std::chrono::hours{24}) return time;
  throw InputError{"it must be more than 0 and at most 24h. Try 10s."};
}

}  // namespace

Request::Request(const Options& options, bool as_json)
    : root{options.get("root", parse_root).value_or("/")},
      watch{options.get("watch", parse_watch).value_or(Seconds{1})},
      json{as_json} {
  if (const auto level = options.choice("fail-on", {"warning", "error"})) {
    fail_on = *level == "error" ? Severity::error : Severity::warning;
  }
}

int Request::answer(const std::vector<Host>& hosts) const {
  const Diagnosis diagnosis = diagnose(hosts);
  const std::string text = json ? json_report(hosts, diagnosis) : text_report(hosts, diagnosis);
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw std::system_error{errno, std::generic_category(), "cannot write the output"};
  }
  const auto fails = [&](const Finding& finding) {
    return fail_on && finding.severity >= *fail_on;
  };
  return std::ranges::any_of(diagnosis.findings, fails) ? 3 : 0;
}

}  // namespace fabscope::doctor
