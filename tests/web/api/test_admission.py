from riskstream.web.api.admission import MIN_LIMIT, ConcurrencyLimiter


def filled(admission, caller):
    return sum(admission.admit(caller) for _ in range(2000))


def test_a_caller_who_fills_the_desk_leaves_others_their_share():
    admission = ConcurrencyLimiter(0.1)
    assert filled(admission, "greedy") == admission.limit
    assert filled(admission, "second") == admission.limit / 2
    assert admission.admit("third")
    assert not admission.admit("greedy")


def test_the_limit_shrinks_while_load_makes_answers_slow_and_grows_back():
    admission, at_first = ConcurrencyLimiter(0.1), ConcurrencyLimiter(0.1).limit
    admission.observe(slowest_s=5, deadline_s=0.1)
    assert admission.limit == at_first  # Nobody was waiting, so load was not the cause.
    held = filled(admission, "a")
    for _ in range(20):
        admission.observe(slowest_s=0.09, deadline_s=0.1)
    assert admission.limit == MIN_LIMIT
    for _ in range(5):
        assert not admission.admit("a")
        admission.observe(slowest_s=0.09, deadline_s=0.1)
    assert admission.limit == MIN_LIMIT / 2
    admission.observe(slowest_s=0.09, deadline_s=0.1)
    for _ in range(held):
        admission.release("a")
    assert filled(admission, "a") == MIN_LIMIT
    admission.observe(slowest_s=0.01, deadline_s=0.1)
    assert filled(admission, "a") > 0


def test_the_limit_shrinks_in_proportion_to_the_delay_and_a_pause_does_not_empty_it():
    limits = []
    for slowest_s in (0.074, 0.08, 5):
        limiter = ConcurrencyLimiter(0.1)
        filled(limiter, "a")
        limiter.observe(slowest_s, deadline_s=0.1)
        limits.append(round(limiter.limit))
    assert limits == [130, 120, 90]


def test_requests_that_are_on_their_way_count_against_their_own_caller_only():
    limiter = ConcurrencyLimiter(0.05)
    assert all(limiter.admit("busy") for _ in range(60))
    assert [limiter.refuses("busy", coming) for coming in (3, 4)] == [False, True]
    assert [limiter.refuses("quiet", coming) for coming in (31, 32)] == [False, True]
