"""The `mmdapps` command. Nothing heavy is imported until the arguments have been read."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence

from mmdapps.cli.arguments import parse
from mmdapps.cli.wording import Wording
lazy from mmdapps.cli.outputs import run
lazy from mmdapps.cli.terminal import print_text

BAD_INPUT, INTERRUPTED, CLOSED_PIPE = 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if argv is None:  # the process is ours, and would spend a fifth of its time collecting
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    wording = Wording()
    try:
        # Warnings wait, so that an error is the only line. Other libraries' are included.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            status = _run(list(sys.argv[1:] if argv is None else argv), wording)
        print(end="", flush=True)
        for message in dict.fromkeys(wording(str(warning.message)) for warning in caught):
            print_text(f"mmdapps: warning: {message}", sys.stderr)
        return status
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):
            return INTERRUPTED
        if argv is None:  # or Python would try the stream again on leaving, and complain
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if isinstance(error, BrokenPipeError):
            return CLOSED_PIPE
        if sys.flags.dev_mode:
            raise
        print_text(f"mmdapps: error: {wording.error(error)}", sys.stderr)
        return BAD_INPUT


def _run(argv: list[str], wording: Wording) -> int:
    try:
        wording.command, wording.given = parse(argv)
    except SystemExit:  # after --help or --version
        return 0
    return run(wording.command, wording.given, wording)
