"""The `hotrow` command, which hands over to the program that this package holds."""

import os
import signal
import sys

from hotrow.local import PROGRAM


def main() -> None:
    # Python ignores these, and the program would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(PROGRAM, ["hotrow", *sys.argv[1:]])


if __name__ == "__main__":
    main()
