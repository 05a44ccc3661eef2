import os
import sys

import pytest

# Set before numpy loads: the tests run side by side, and spinning BLAS threads would starve them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# The sanitizers' own status, 1, would look like a comparison that failed.
os.environ.setdefault("ASAN_OPTIONS", "exitcode=99:allocator_may_return_null=1")
os.environ.setdefault("UBSAN_OPTIONS", "exitcode=99:halt_on_error=1:print_stacktrace=1")

# The binary then finds the onnxruntime that the tests themselves import.
os.environ["VIRTUAL_ENV"] = sys.prefix

pytest.register_assert_rewrite("support", "service")

from service import server  # noqa: E402, F401 (a fixture; it must be imported after the lines above)
