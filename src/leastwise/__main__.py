"""Where the command starts."""

import atexit
import gc


def start() -> None:
    # Searching numba's many objects for garbage would add 0.1 s to the start, and 0.2 s to the exit.
    gc.set_threshold(300_000)
    atexit.register(gc.freeze)
    from ._cli.main import main

    main()


if __name__ == "__main__":
    start()
