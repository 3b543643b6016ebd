target_sources(fabscope_analysis PRIVATE
  clocks.cpp
  diagnoser.cpp
  ends.cpp
  fabric_causes.cpp
  flows.cpp
  host_causes.cpp
  last_transfers.cpp
  output.cpp
  passages.cpp
  places.cpp
  port_causes.cpp
  replay.cpp
  signals.cpp
  stolen_time.cpp
  stoppage.cpp
  timeline.cpp)
