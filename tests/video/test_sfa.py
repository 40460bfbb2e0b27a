import numpy as np
import pytest
from scipy.linalg import eigh

from hscdet import InputError
from hscdet.video import SFA

TIME = np.linspace(0, 2 * np.pi, 1000)


def compute_absolute_correlation(first, second):
    return abs(np.corrcoef(first, second)[0, 1])


def test_linear_sfa_solves_the_generalised_eigenproblem(rng):
    frames = rng.normal(size=(500, 6)).cumsum(axis=0) @ rng.normal(size=(6, 6))
    differences, sfa = np.diff(frames, axis=0), SFA(3).fit(frames)
    eigenvalues, _ = eigh(differences.T @ differences / len(differences), np.cov(frames.T, bias=True))
    np.testing.assert_allclose(sfa.delta_, eigenvalues[:3])
    np.testing.assert_allclose(np.cov(sfa.transform(frames).T, bias=True), np.eye(3), atol=1e-8)


def test_only_quadratic_sfa_recovers_a_nonlinearly_mixed_source():
    """The example of Wiskott and Sejnowski."""
    frames = np.stack([np.sin(TIME) + np.cos(11 * TIME) ** 2, np.cos(11 * TIME)], axis=1)
    assert compute_absolute_correlation(SFA(1, degree=2).fit_transform(frames)[:, 0], np.sin(TIME)) > 0.9999
    assert compute_absolute_correlation(SFA(1).fit_transform(frames)[:, 0], np.sin(TIME)) < 0.95


@pytest.mark.parametrize("options", [{}, {"degree": 2}, {"degree": 2, "n_inputs": 4}])
def test_source_is_recovered_from_collinear_constant_and_badly_scaled_inputs(options):
    slow, fast = np.sin(TIME), np.sin(40 * TIME)
    frames = np.stack([1e6 * (slow + fast), 1e-3 * fast + 5, 2e6 * (slow + fast), np.full(1000, 0.1)], axis=1)
    assert compute_absolute_correlation(SFA(1, **options).fit_transform(frames)[:, 0], slow) > 0.999


@pytest.mark.parametrize(("frames", "rank"), [(np.full((50, 4), 0.1), 0), (np.ones((1, 4)), 0), (np.eye(3, 200), 2)])
def test_outputs_beyond_the_rank_are_zero(frames, rank):
    sfa = SFA(4).fit(frames)
    np.testing.assert_allclose(np.square(sfa.transform(frames)).mean(axis=0), np.arange(4) < rank)
    assert np.isinf(sfa.delta_).tolist() == [index >= rank for index in range(4)]


def test_partial_fit_continues_a_clip(rng):
    frames = rng.normal(size=(300, 3)).cumsum(axis=0)
    incremental = SFA(degree=2).partial_fit(frames[:100]).partial_fit(frames[100:])
    np.testing.assert_allclose(incremental.delta_, SFA(degree=2).fit(frames).delta_)


def test_difference_between_clips_is_not_counted(rng):
    frames = rng.normal(size=(300, 3)).cumsum(axis=0)
    first_clip, second_clip = frames[:100], frames[100:] + 1000
    separate = SFA().fit([first_clip, second_clip])
    incremental = SFA().partial_fit(first_clip).partial_fit(second_clip, new_clip=True)
    np.testing.assert_allclose(incremental.delta_, separate.delta_)
    assert separate.delta_[0] < SFA().fit(np.vstack([first_clip, second_clip])).delta_[0] / 100


def test_expansion_past_the_limit_is_refused():
    with pytest.raises(InputError, match="set n_inputs"):
        SFA(degree=2).fit(np.eye(5, 1024))
