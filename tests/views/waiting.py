import time

PATIENCE = 120  # seconds; a busy machine is slow


def until(condition):
    """Waits for a function to give something true, and returns that."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result
