import threading

from redrive.runtime.inbox import Inbox


def ends(action):
    thread = threading.Thread(target=action, daemon=True)
    thread.start()
    thread.join(60)
    return not thread.is_alive()


def test_a_wait_ends_however_short_its_timeout_though_nothing_more_is_posted():
    inbox = Inbox()

    def turn():
        for number in range(30_000):
            inbox.post(int)
            inbox.wait(1)
            inbox.serve()
            inbox.wait(number % 4 * 5e-7)

    assert ends(turn)


def test_no_post_of_several_threads_is_slept_through():
    inbox, served = Inbox(), []

    def serve():
        while len(served) < 4 * 5000:
            inbox.wait(600)
            inbox.serve()

    for _ in range(4):
        threading.Thread(target=lambda: [inbox.post(served.append, number) for number in range(5000)]).start()
    assert ends(serve)
