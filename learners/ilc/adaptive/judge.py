"""The one trust region, for what no linear model can tell: an actuator that no longer answers its input, say."""

from typing import NamedTuple

import numpy as np

from ilc_env.statistics import filled, mean
from learners.ilc.adaptive.model import Model
from learners.ilc.adaptive.spectra import REFUTED, TINY

FULL_TRUST = 4.0  # so that one miss, from which the model learns, shortens no step
LEAST_TRUST = 1e-3
CUT = 4.0
HARM = 0.5  # of the accepted cost, for a full step. A shorter one may add only its share, or such rises would add up.
POOR, GOOD = 0.05, 0.25  # of the promised reduction; a machine that sticks by friction still brings more than the first
CLEAR = 4.0  # times, in power
RECENT = 4  # costs, over which progress is judged
DRIFT_KEPT = 0.9  # from one trial to the next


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
    moved: np.ndarray
    """The cost of the last trial's difference from the one that was accepted before it."""
    effect: np.ndarray
    """The cost by which the last step could have moved the outputs."""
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
        moved=zeros,
        effect=zeros,
        account=np.zeros((2, model.n_agents)),
        recent=np.full((model.n_agents, RECENT), np.nan),
        rejected=no,
        drifts=no,
        contradicted=no,
    )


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
    before, after, predicted, missed, moved, unmoved = model.cost(model.emphasis * (signals + compared) ** 2)
    floor, reach = model.cost(noise), model.cost(effect)
    loud = model.cost(noise**2 * model.output_weights[:, None]) / noise.shape[-1]  # coloured noise varies more
    margin = REFUTED * np.sqrt(8 * before * floor / noise[0].size + 4 * loud)  # of a difference in cost
    margin *= np.sqrt(np.mean(model.emphasis**2))  # few samples are a noisy measure
    promised, gained = np.add(judge.account, [unmoved - predicted, before - after])

    contradicted = tested & (predicted > CLEAR**2 * after) & (predicted > 2 * before + margin)
    # Drift and a failed step look alike, until a shorter step misses as the last did, by more than it could move.
    alike = model.cost(miss * judge.miss) > 0.8 * np.sqrt(missed * model.cost(judge.miss**2))
    again = alike & (2 * moved > judge.moved)  # what a step stirs up shrinks with it
    shorter = (CLEAR * reach <= judge.effect) | (judge.trust <= LEAST_TRUST)
    drifts = again & shorter & (np.minimum(missed, moved) > CLEAR * (reach + floor))
    drift = np.where(drifts, missed, DRIFT_KEPT * judge.drift)
    rejected = (after - before > HARM * np.minimum(judge.trust, 1) * before + margin) & ~drifts

    # Steps that are too small to judge add up until they can be.
    ratio = gained / np.maximum(promised, TINY)
    telling = promised > np.maximum(floor / 2, margin)
    trust = np.where(telling & (ratio < POOR), judge.trust / CUT, judge.trust)
    trust = np.where(rejected & tested, np.minimum(judge.trust, 1) / CUT, trust)
    trust = np.where(telling & (ratio > GOOD) & ~rejected, 2 * trust, trust)
    trust = np.clip(np.where(drifts, 2 * CUT * judge.trust, trust), LEAST_TRUST, FULL_TRUST)

    accepted = ran & ~rejected & ~contradicted
    recent = np.where(reach[:, None] > 0, np.roll(judge.recent, 1, axis=1), judge.recent)
    recent[:, 0] = filled(mean(model.emphasis * outputs**2, axis=-1), 0) @ model.output_weights
    return Judge(
        accepted_inputs=np.where(accepted[:, None], inputs, judge.accepted_inputs),
        accepted_outputs=np.where(accepted[:, None, None], outputs, judge.accepted_outputs),
        trust=trust,
        drift=drift,
        miss=np.where(ran[:, None, None], miss, judge.miss),
        moved=np.where(ran, moved, judge.moved),
        effect=np.where(ran, reach, judge.effect),
        account=np.where(telling | rejected | drifts, 0, [promised, gained]),
        recent=np.where(ran[:, None], recent, judge.recent),
        rejected=np.where(ran, rejected, judge.rejected),
        drifts=drifts,
        contradicted=np.where(ran, contradicted, judge.contradicted),
    )
