target_sources(fabscope_analysis PRIVATE
  disturbance.cpp fabric_sums.cpp figures.cpp flow_figures.cpp output.cpp soak.cpp)
