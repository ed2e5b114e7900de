import time

import pytest

from idbayes.validation import progress, resources


@progress.show_progress("Inner")
def run_inner():
    time.sleep(0.1)
    return 3


@progress.show_progress("Outer")
def run_outer(progressbar=True):
    return run_inner()


@pytest.mark.parametrize(
    ("is_interactive", "progressbar"), [(True, True), (True, False), (False, True)]
)
def test_only_the_outermost_call_shows_a_timer(is_interactive, progressbar, monkeypatch, capsys):
    monkeypatch.setattr(resources, "PROGRESS_DELAY_SECONDS", 0)
    monkeypatch.setattr(resources, "is_interactive", lambda: is_interactive)
    assert run_outer(progressbar=progressbar) == 3
    output = capsys.readouterr().err
    assert ("Outer: 00:0" in output) == (is_interactive and progressbar) and "Inner" not in output


def test_failed_call_releases_the_timer(monkeypatch, capsys):
    monkeypatch.setattr(resources, "PROGRESS_DELAY_SECONDS", 0)
    monkeypatch.setattr(resources, "is_interactive", lambda: True)
    with pytest.raises(ZeroDivisionError):
        progress.show_progress("Failing")(lambda: 1 / 0)()
    run_inner()
    assert "Inner" in capsys.readouterr().err
