"""The `lockstep` command."""

import os
import signal
import sys

from ._local import binary, environment


def main() -> None:
    # Python ignores these two, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(binary(), ["lockstep", *sys.argv[1:]], environment())


if __name__ == "__main__":
    main()
