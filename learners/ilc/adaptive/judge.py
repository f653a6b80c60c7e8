"""The one trust region, for what no linear model can tell: an actuator that no longer answers its input, say."""

from typing import NamedTuple

import numpy as np

from ilc_env.statistics import filled, mean
from learners.ilc.adaptive.model import Model
from learners.ilc.adaptive.spectra import REFUTED, TINY, white_level

FULL_TRUST = 4.0  # so that one miss, from which the model learns, shortens no step
LEAST_TRUST = 0.01  # at which a machine keeps its input, until it changes
CUT = 4.0
HARM = 0.5  # of the accepted cost, for a full step. A shorter one may add only its share, or such rises would add up.
POOR, GOOD = 0.05, 0.25  # of the promised reduction; a machine that sticks by friction still brings more than the first
CLEAR = 4.0  # times, in power
NEAR_NOISE = 1.5**2  # in cost; what is left to learn is then about as small as the noise itself
PROGRESS = 1.1**2  # the least factor between two costs that counts as a fall
RECENT = 4  # costs, over which progress is judged
DRIFT_KEPT = 0.9  # from one trial to the next
PERSISTENT = 16  # times the power of what was not foreseen: such an error is no longer one that learning will remove
LEAST_WEIGHT = 0.01  # of the largest


class Judge(NamedTuple):
    """Where each machine stands. The next step starts from the accepted input, which is the last that did no harm."""

    accepted_inputs: np.ndarray
    accepted_outputs: np.ndarray
    trust: np.ndarray
    """If below 1, the share of a planned step that is taken."""
    drift: np.ndarray
    """The cost that the machine's own changing adds in a trial."""
    miss: np.ndarray
    """The last trial less its forecast."""
    scatter: np.ndarray
    """The largest cost by which two trials with the same input have differed, drift aside."""
    account: np.ndarray
    """The reduction in cost that was promised, and the one that came, since the trust was last set, `(2, agents)`."""
    recent: np.ndarray
    """The costs after the last few steps, `(agents, RECENT)`, the latest first."""
    rejected: np.ndarray
    """Whether the last trial was worse than the accepted one."""
    drifts: np.ndarray
    """Whether it showed that the machine itself has changed."""
    contradicted: np.ndarray
    """Whether the last trial was far better than its input allows."""

    @property
    def stagnant(self) -> np.ndarray:
        """Whether the cost has not fallen over the recent steps."""
        return PROGRESS * self.recent[:, 0] > self.recent[:, -1]


def fresh_judge(model: Model, inputs: np.ndarray) -> Judge:
    """Return the judge of a task that starts from these lifted `inputs`."""
    unknown = np.full((model.n_agents, model.plant.n_outputs, model.plant.horizon), np.nan)
    zeros = np.zeros(model.n_agents)
    no = zeros > 0
    return Judge(
        accepted_inputs=inputs.copy(),
        accepted_outputs=unknown,
        trust=zeros + FULL_TRUST,
        drift=zeros,
        miss=unknown,
        scatter=zeros,
        account=np.zeros((2, model.n_agents)),
        recent=np.full((model.n_agents, RECENT), np.nan),
        rejected=no,
        drifts=no,
        contradicted=no,
    )


def proven_noise(model: Model, judge: Judge, noise: np.ndarray) -> np.ndarray:
    """Return the cost of the `noise`, as far as it is white, was stated, or has shown in a repeat.

    What a step stirs up, as a rattle, can pass for noise, but leaves the other bands quiet.
    """
    expected = model.cost(np.maximum(2 * white_level(noise), model.noise))
    return np.minimum(model.cost(noise), np.maximum(expected, judge.scatter))


def repeats(model: Model, judge: Judge, noise: np.ndarray) -> np.ndarray:
    """Return the machines that run their accepted input again, to tell harm from drift, or a rattle from noise."""
    allowed = judge.recent[:, 0] / NEAR_NOISE
    unproven = (proven_noise(model, judge, noise) < allowed) & (allowed <= model.cost(noise))
    failed = judge.rejected & (judge.trust < 1)
    return failed | (unproven & judge.stagnant) | (judge.trust <= LEAST_TRUST)


def least_weight(model: Model, judge: Judge, noise: np.ndarray, errors: np.ndarray) -> float:
    """Return the share of the largest sample weight that every sample gets, given the `errors` that are expected.

    To leave an error just outside a window takes a sharp input, and that is where a model is wrong. So the other
    samples give way only as far as an error persists although it was foreseen, as it does under limits.
    """
    unforeseen = model.cost(filled(judge.miss, errors) ** 2 + noise).sum()
    return np.clip(PERSISTENT * unforeseen / (model.cost(errors**2).sum() + TINY), LEAST_WEIGHT, 1)


def judged(
    model: Model,
    judge: Judge,
    inputs: np.ndarray,
    outputs: np.ndarray,
    forecast: np.ndarray,
    answer: np.ndarray,
    effect: np.ndarray,
    noise: np.ndarray,
    tested: np.ndarray,
) -> Judge:
    """Compare a trial with the accepted one and with its `forecast`, over the samples that both have.

    `answer` is the step's part in the forecast. `effect` and `noise` are the spectra of what the step may do and of the
    noise. `tested` tells which machines have shown before how they answer a step.
    """
    ran = ~np.isnan(outputs).all(axis=(1, 2))
    compared = 0 * (outputs + judge.accepted_outputs)
    miss = outputs - forecast + compared
    signals = judge.accepted_outputs, outputs, forecast, miss, outputs - judge.accepted_outputs, forecast - answer
    # A step is judged by the weights that it was planned for.
    least = least_weight(model, judge, noise, forecast - answer)
    emphasis = np.maximum(model.emphasis, least * model.emphasis.max())
    emphasis /= emphasis.mean()
    before, after, predicted, missed, moved, unmoved = model.cost(emphasis * (signals + compared) ** 2)
    floor, reach = model.cost(noise), model.cost(effect)
    loud = model.cost(noise**2 * model.output_weights[:, None]) / noise.shape[-1]  # coloured noise varies more
    margin = REFUTED * np.sqrt(8 * before * floor / noise[0].size + 4 * loud)  # of a difference in cost
    margin *= np.sqrt(np.mean(emphasis**2))  # few samples are a noisy measure
    promised, gained = np.add(judge.account, [unmoved - predicted, before - after])

    contradicted = tested & (predicted > CLEAR**2 * after) & (predicted > 2 * before + margin)
    # A failed step and a change of the machine look alike, until the accepted input is run again.
    repeat = reach <= floor * repeats(model, judge, noise)
    rejected = ~repeat & (after - before > HARM * np.minimum(judge.trust, 1) * before + margin)
    changed = repeat & (np.abs(after - before) > HARM * before + margin)
    agreement = model.cost(miss * judge.miss)
    alike = agreement > 0.8 * np.sqrt(missed * model.cost(judge.miss**2))
    drifts = repeat & alike & (np.minimum(missed, moved) > CLEAR * floor)
    drift = np.where(drifts, missed, DRIFT_KEPT * judge.drift * (agreement >= 0))  # a drift does not turn back

    # Steps that are too small to judge add up until they can be.
    ratio = gained / np.maximum(promised, TINY)
    telling = promised > np.maximum(floor / 2, margin)
    unforeseen = CLEAR * missed > moved
    trust = np.where(telling & (ratio < POOR), judge.trust / CUT, judge.trust)
    trust = np.where(rejected & tested & unforeseen, np.minimum(judge.trust, 1) / CUT, trust)
    trust = np.where(telling & (ratio > GOOD) & ~rejected, 2 * trust, trust)
    trust = np.clip(np.where(changed, FULL_TRUST, trust), LEAST_TRUST, FULL_TRUST)

    waiting = repeat & (trust <= LEAST_TRUST)  # the accepted trial stays, so that a slow drift adds up
    accepted = ran & ~rejected & ~contradicted & ~waiting
    recent = np.where(reach[:, None] > 0, np.roll(judge.recent, 1, axis=1), judge.recent)
    whole = filled(outputs, judge.accepted_outputs)  # a gap may hide all of the error
    recent[:, 0] = filled(mean(model.emphasis * whole**2, axis=-1), 0) @ model.output_weights
    return Judge(
        accepted_inputs=np.where(accepted[:, None], inputs, judge.accepted_inputs),
        accepted_outputs=np.where(accepted[:, None, None], outputs, judge.accepted_outputs),
        trust=trust,
        drift=drift,
        miss=np.where(ran[:, None, None], miss, judge.miss),
        scatter=np.maximum(judge.scatter, (repeat & ~alike) * moved),
        account=np.where(telling | rejected | changed, 0, [promised, gained]),
        recent=np.where(ran[:, None], recent, judge.recent),
        rejected=np.where(ran, rejected, judge.rejected),
        drifts=drifts,
        contradicted=np.where(ran, contradicted, judge.contradicted),
    )
