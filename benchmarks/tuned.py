"""Import this before torch, so that a benchmark runs in a process like the command's."""

import udctoolbox

udctoolbox.tune_process()
