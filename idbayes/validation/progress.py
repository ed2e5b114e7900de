"""An elapsed-time display for long calls. Their countable steps show progress bars below it."""

import threading
from collections.abc import Callable
from functools import wraps

from tqdm import tqdm

from idbayes.validation import resources

REFRESH_INTERVAL_SECONDS = 0.5
_TIMER_LOCK = threading.Lock()  # Only the outermost call shows a timer.


def show_progress[**P, R](description: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Return a decorator that shows `description` and the elapsed time while a call runs.

    The timer appears only in a terminal or a notebook, and not if the call has
    ``progressbar=False``.
    """

    def add_timer(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def call_with_timer(*args: P.args, **kwargs: P.kwargs) -> R:
            if not (resources.is_interactive() and _TIMER_LOCK.acquire(blocking=False)):
                return function(*args, **kwargs)
            finished = threading.Event()
            is_enabled = kwargs.get("progressbar") is not False
            timer = threading.Thread(
                target=_run_timer, args=(description, finished, is_enabled), daemon=True
            )
            try:
                timer.start()
                return function(*args, **kwargs)
            finally:
                finished.set()
                _TIMER_LOCK.release()
                timer.join()

        return call_with_timer

    return add_timer


def _run_timer(description: str, finished: threading.Event, is_enabled: bool) -> None:
    if finished.wait(resources.PROGRESS_DELAY_SECONDS) or not is_enabled:
        return
    with tqdm(desc=description, bar_format="{desc}: {elapsed}", leave=False) as display:
        display.start_t -= resources.PROGRESS_DELAY_SECONDS
        while not finished.wait(REFRESH_INTERVAL_SECONDS):
            display.refresh()
