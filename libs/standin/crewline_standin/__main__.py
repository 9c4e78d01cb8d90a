"""Serves recordings until it is stopped. The first line that it prints is its base URL."""

import argparse
import signal

from crewline_standin import Reply, StandIn


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m crewline_standin", description=__doc__)
    parser.add_argument("recordings", nargs="*", help="YAML files of conversations")
    parser.add_argument("--port", type=int, default=0, help="on loopback (default: a free one)")
    parser.add_argument("--pace", type=float, default=0, help="seconds between streamed frames")
    parser.add_argument("--reply", help="the text for requests that no recording matches")
    options = parser.parse_args()

    try:
        model = StandIn(options.port, record=False)
        if options.reply:
            model.script(Reply(options.reply, pace=options.pace), repeat=True)
        for path in options.recordings:
            model.load(path, options.pace)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    stop = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, stop)
    with model:
        print(model.url, flush=True)
        signal.sigwait(stop)


main()
