"""The same artifact and inputs give the same bits for any thread count."""

import tensorkiln as kiln

# Odd counts divide the tasks unevenly, and the last is more than most kernels have tasks.
THREAD_COUNTS = (2, 3, 4, 5, 7, 13, 64)


def assert_same_bits(outputs, expected, context):
    for place, (got, wanted) in enumerate(zip(outputs, expected, strict=True)):
        is_same = got.shape == wanted.shape and got.tobytes() == wanted.tobytes()
        assert is_same, f"output {place} has other bits {context}"


def run_on_any_threads(artifact, feed, counts=THREAD_COUNTS):
    """The outputs on one thread, which every other count must repeat."""
    first = kiln.load(artifact, threads=1).run(feed)
    for threads in counts:
        assert_same_bits(kiln.load(artifact, threads=threads).run(feed), first, f"on {threads} threads")
    return first
