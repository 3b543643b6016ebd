target_sources(fabscope_analysis PRIVATE
  endurance.cpp fabric_sums.cpp figures.cpp flow_figures.cpp output.cpp)
