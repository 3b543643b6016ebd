#include <fmt/format.h>

#include "analysis/report.h"

namespace fabscope {

void allow_for_stolen_time(Report& report) {
  constexpr Seconds minimum{0.02};  // The kernel counts it in hundredths of a second.
  const Seconds stolen = report.setup.stolen.value_or(Seconds{0});
  if (stolen < minimum) return;
  const std::string fact = fmt::format("A hypervisor stopped a CPU for {} in all", to_text(stolen));
  if (report.job.jct && stolen > 0.02 * *report.job.jct)
    report.notes.push_back(fact + ", so the times include stalls that are not the fabric's.");
  std::erase_if(report.diagnosis.findings, [&](const Finding& finding) {
    using enum Cause;
    const bool is_by_rate = finding.cause == slow_link || finding.cause == oversubscription ||
                            finding.cause == path_imbalance;
    if (!report.setup.lab_burst || !is_by_rate || stolen < 0.75 * finding.lost) return false;
    report.notes.push_back(
        fmt::format("Not counted as a finding: {}. That cost {}, and the lab's links stood still "
                    "with a CPU for {}.",
                    finding.summary, to_text(finding.lost), to_text(stolen)));
    return true;
  });
  for (Finding& finding : report.diagnosis.findings) {
    if (stolen > finding.lost / 4) finding.evidence += " " + fact + ", which may be the cause.";
  }
}

}  // namespace fabscope
