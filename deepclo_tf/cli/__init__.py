"""The `deepclo` command: arguments in, text out."""

import sys
from collections.abc import Sequence

from deepclo_tf.cli import console, parser
from deepclo_tf.errors import InputError

_MISTAKE, _SYSTEM_FAILURE, _INTERRUPTED = 2, 1, 130


def main(arguments: Sequence[str] | None = None) -> int:
    given = vars(parser.build().parse_args(arguments))
    command = given.pop("command")
    try:
        with console.messages_on_stderr():
            print(command(given))
    except InputError as error:
        return _fail(f"error: {error}", _MISTAKE)
    except OSError as error:
        return _fail(
            f"error: {error}. What was saved is intact: repeat the command to go on.",
            _SYSTEM_FAILURE,
        )
    except KeyboardInterrupt:
        return _fail("interrupted. Repeat the command to go on from here.", _INTERRUPTED)
    return 0


def _fail(message: str, status: int) -> int:
    print(f"deepclo: {message}", file=sys.stderr)
    return status
