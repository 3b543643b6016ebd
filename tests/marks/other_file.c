#include "plugin/include/fabscope.h"

void end_in_another_file(void) { fabscope_phase_end(); }
