import logging
import re
import subprocess
import sys

from hscdet.runtime import progress


def test_redirected_progress_is_plain_log_lines(monkeypatch, caplog, capsys):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    caplog.set_level(logging.INFO, "hscdet")
    assert list(progress.track_progress("ab", "Detecting", 2)) == ["a", "b"]
    messages = [re.sub(r", \d+ s$", "", message) for message in caplog.messages]
    assert messages == ["Detecting: image 1 of 2", "Detecting: image 2 of 2"]
    assert capsys.readouterr().err == ""


def test_progress_bar_starts_no_thread_and_sets_no_multiprocessing_start_method():
    script = """if True:
        import multiprocessing, sys, threading
        from hscdet.runtime.progress import log, track_progress
        sys.stderr.isatty = lambda: True
        log.setLevel("INFO")
        print(list(track_progress("ab", "Detecting", 2)), threading.active_count())
        print(multiprocessing.get_start_method(allow_none=True))
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True).splitlines() == ["['a', 'b'] 1", "None"]
