"""What the theory refuses."""

MAX_AGENTS = 5000  # the network's eigendecomposition is dense
MAX_ENTRIES = 3 * 10**7  # numbers in one array
MAX_WORK = 1e13  # arithmetic operations: some minutes


class NotExact(ValueError):
    """The rule, the problem or the network is outside what can be computed exactly. The message says why.

    Examples
    --------
    >>> import cooplab, learners, mamdp_env
    >>> try:
    ...     cooplab.analyze(mamdp_env.problems.boyan_chain([[0]]), learners.CentralizedLSTD())
    ... except NotExact as reason:
    ...     print(reason)
    CentralizedLSTD is not linear in its variables and its reward
    """


def require_small(*sizes: int) -> None:
    """Refuse to build arrays with these numbers of entries, if any is too large."""
    if max(sizes) > MAX_ENTRIES:
        raise NotExact(
            f"the theory would need {max(sizes):,} numbers, past its limit of {MAX_ENTRIES:,}; "
            "use fewer agents, features or states"
        )
