"""The `gradpack` command."""

import signal
import sys

from gradpack._native import run_command


def main() -> int:
    # Python's handler only notes Ctrl-C for the interpreter, which does not run until the command is done.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run_command(sys.argv)


if __name__ == "__main__":
    sys.exit(main())
