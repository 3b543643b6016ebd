#pragma once

namespace fabscope::plugin {

/// A table of net ABI `version`, 9 to 12, that records around `inner`, which is of the same one.
/// All that it does not need to see goes straight to `inner`, under that plugin's own name.
void* wrapping_net_table(int version, const void* inner);

}  // namespace fabscope::plugin
