import signal

from tests.stacks import start_faceline_up


def test_up_stops_on_sigint_although_it_inherited_sigint_as_ignored(tmp_path):
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        with start_faceline_up(tmp_path, "--workers", 1):  # On exit, it sends SIGINT and waits.
            assert (tmp_path / "stack.env").exists()
    finally:
        signal.signal(signal.SIGINT, previous_handler)

    assert not (tmp_path / "stack.env").exists()
