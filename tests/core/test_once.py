import threading
from concurrent.futures import ThreadPoolExecutor

from validator.core.once import computed_once


def test_threads_that_ask_together_share_one_computation():
    calls, together = [], threading.Barrier(4)

    @computed_once
    def table():
        calls.append(None)
        threading.Event().wait(0.1)
        return object()

    def ask(_):
        together.wait()
        return table()

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(ask, range(4)))) == len(calls) == 1
