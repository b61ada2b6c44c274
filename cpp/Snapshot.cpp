// A generic bulk reader and writer of IR.

#include "Interop.h"

void bindSnapshot(nanobind::module_ &m) {}
