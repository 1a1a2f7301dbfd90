"""Where the command starts."""

import atexit
import gc


def start() -> None:
    # Searching numba's many objects for garbage would add 0.1 s to the start, and 0.2 s to the exit.
    gc.disable()
    from ._cli.main import main

    gc.freeze()
    gc.set_threshold(300_000)
    gc.enable()
    atexit.register(gc.freeze)
    main()


if __name__ == "__main__":
    start()
