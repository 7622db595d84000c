"""A wakeup ends one wait, whether it is set before that wait or during it."""

import threading

from turnlog.runtime.wakeup import Wakeup

NEVER = 3600


def test_setting_it_twice_before_a_wait_ends_that_wait_and_is_then_spent():
    wakeup = Wakeup()
    wakeup.set()
    wakeup.set()
    assert wakeup.is_set()
    wakeup.wait(NEVER)
    assert not wakeup.is_set()


def test_a_wait_that_runs_out_leaves_it_usable_by_another_thread():
    wakeup = Wakeup()
    wakeup.wait(0)
    assert not wakeup.is_set()
    waiter = threading.Thread(target=wakeup.wait, args=[NEVER], daemon=True)
    waiter.start()
    wakeup.set()
    waiter.join(30)
    assert not waiter.is_alive()
