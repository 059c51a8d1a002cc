import random

import pytest

from gpufs.profile.device_time import Sample, Span, Sums, apportion, join

STRAY = -1


def times(joined):
    return {key: round(share.nanoseconds) for key, share in joined.shares.items()}


def test_time_comes_from_spans_however_many_cores_were_sampled():
    spans = [Span(0, 100, 1, "k", 8), Span(100, 200, 2, "k", 8)]
    samples = [Sample(t, 10, "k", 7) for t in (5, 6, 7, 8)] + [Sample(150, 10, "k", 9)]
    joined = join(spans, samples, STRAY)
    assert times(joined) == {(1, "k"): 100, (2, "k"): 100}
    assert [list(share.places) for share in joined.shares.values()] == [[7], [9]]
    assert joined.estimated_ns == 0


def test_overlapping_launches_of_one_kernel_share_by_work_size():
    spans = [Span(0, 100, 1, "k", 10), Span(20, 100, 2, "k", 30)]
    for samples in ([], [Sample(50, 10, "k", 7)]):
        joined = join(spans, samples, STRAY)
        assert times(joined) == {(1, "k"): 20 + 20, (2, "k"): 60}
        assert joined.estimated_ns == 80


def test_overlapping_kernels_are_told_apart_by_samples():
    spans = [Span(0, 100, 1, "a", 1000), Span(0, 100, 2, "b", 1)]
    samples = [Sample(t, 10, kernel, 7) for t, kernel in enumerate("abbb")]
    assert times(join(spans, samples, STRAY)) == {(1, "a"): 25, (2, "b"): 75}


def test_a_span_of_unknown_kernel_takes_the_name_that_was_sampled():
    spans = [Span(0, 10, STRAY, "", 0), Span(10, 30, STRAY, "", 0)]
    assert times(join(spans, [Sample(5, 1, "k", 7)], STRAY)) == {(STRAY, "k"): 10, (STRAY, ""): 20}


def test_samples_outside_any_span_count_wall_time_once():
    samples = [Sample(t + core, 10, "k", 7) for t in range(0, 1000, 10) for core in (0, 3)]
    joined = join([], samples, STRAY)
    assert times(joined)[STRAY, "k"] == joined.estimated_ns == pytest.approx(1000, rel=0.01)


def test_the_total_is_the_time_in_which_anything_ran():
    chance = random.Random(2)
    for _ in range(200):
        starts = [chance.randrange(200) for _ in range(8)]
        spans = [
            Span(s, s + chance.randrange(40), s % 3, "ab"[s % 2], chance.randrange(3))
            for s in starts
        ]
        busy = {moment for span in spans for moment in range(span.start, span.end)}
        samples = [Sample(t, 1, chance.choice(["a", "b", ""]), 1) for t in busy if t % 7 == 0]
        shares = join(spans, samples, STRAY).shares.values()
        assert sum(share.nanoseconds for share in shares) == pytest.approx(len(busy))


def test_apportioning_loses_nothing():
    assert apportion(100, {"a": 1, "b": 1, "c": 1}) == {"a": 33, "b": 34, "c": 33}


def test_summed_commands_take_the_samples_that_fell_in_no_span():
    samples = [Sample(5, 10, "k", 7), Sample(15, 10, "k", 8), Sample(25, 10, "other", 9)]
    joined = join([], samples, STRAY, Sums({(1, "k"): 300, (2, "k"): 100}, window=1000))
    assert times(joined) == {(1, "k"): 300, (2, "k"): 100, (STRAY, "other"): 10}
    assert joined.shares[2, "k"].places == {7: 50, 8: 50}


def test_summed_commands_that_must_have_overlapped_are_scaled_to_fit():
    joined = join(
        [Span(0, 60, 3, "k", 1)], [], STRAY, Sums({(1, "k"): 300, (2, "k"): 100}, window=100)
    )
    assert times(joined) == {(3, "k"): 60, (1, "k"): 30, (2, "k"): 10}
