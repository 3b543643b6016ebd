// A sender's rate under DCQCN (Zhu et al., SIGCOMM 2015), with the paper's parameters. Those that
// are rates or sizes grow with the line rate from its 40 Gbit/s.
#pragma once

#include "emulator/simulated/events.h"

namespace fabscope::simulated {

class Dcqcn {
 public:
  /// A receiver sends a queue pair at most one congestion notification (CNP) in this time.
  static constexpr Time cnp_interval = 50'000'000;

  /// Rates are shares of the line rate.
  [[nodiscard]] double rate() const { return rate_; }

  void on_cnp(Time now) {
    catch_up(now);
    if (last_cnp_ != never) alpha_ *= std::pow(1 - gain, (now - last_cnp_) / period);
    target_ = rate_;
    rate_ = std::max(rate_ * (1 - alpha_ / 2), min_rate);
    alpha_ = (1 - gain) * alpha_ + gain;
    last_cnp_ = now;
    timer_stages_ = byte_stages_ = 0;
    sent_ = 0;
  }

  /// `time` is a packet's at the line rate.
  void on_sent(Time now, Time time) {
    catch_up(now);
    if ((sent_ += time) < byte_counter) return;
    sent_ = 0;
    ++byte_stages_;
    increase();
  }

 private:
  static constexpr double gain = 1.0 / 256;
  static constexpr Time period = 55'000'000;
  static constexpr Time byte_counter = 2'000'000'000;  // 10 MB
  static constexpr int fast_recovery_stages = 5;
  static constexpr double additive_step = 0.001;  // 40 Mbit/s
  static constexpr double hyper_step = 0.005;
  static constexpr double min_rate = 0.0025;

  void catch_up(Time now) {
    while (rate_ < 1 && now >= last_cnp_ + (timer_stages_ + 1) * period) {
      ++timer_stages_;
      increase();
    }
  }

  void increase() {
    const auto [fewer, more] = std::minmax(timer_stages_, byte_stages_);
    if (fewer > fast_recovery_stages) {
      target_ += hyper_step * static_cast<double>(fewer - fast_recovery_stages);
    } else if (more > fast_recovery_stages) {
      target_ += additive_step;
    }
    target_ = std::min(target_, 1.0);
    rate_ = (rate_ + target_) / 2;
    if (rate_ > 0.9999) rate_ = 1;
  }

  double rate_ = 1, target_ = 1, alpha_ = 1;
  Time last_cnp_ = never;
  Time sent_ = 0;
  std::int64_t timer_stages_ = 0, byte_stages_ = 0;
};

}  // namespace fabscope::simulated
