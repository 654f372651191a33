"""The default gates on a model's outputs. Trouble that the base had too trips none of them."""

import math
from statistics import NormalDist

from runner.results.benchmark import Benchmark
from runner.results.comparison import Gate
from runner.results.correctness import (
    DIVERGED,
    NO_MATCH,
    Accuracy,
    Agreement,
    Flips,
    NonFinite,
    OutputChange,
    unequal_share,
)
from runner.workflow.spec import BenchmarkSpec

MAX_DROP = 0.01
CHANCE = 0.025
"""How often an equally good model may lose that many samples: one tail of a 95% interval."""
MIN_RIGHT = math.ceil(-math.log2(CHANCE))
"""With fewer correct samples than this, even losing them all could be chance."""
MAX_UNEQUAL = 0.1
"""The share of indices or texts that may differ, since they have no SQNR. An error of a tenth matches 20 dB."""
OWN_NOISE_DB = 6.0
"""The noise allowed between two runs: they may be twice as far from each other as from their reference."""
WORSE_TROUBLE_DB = 10.0
_INTEGER = ("int8", "uint8")


def output_gates(result: Benchmark, rules: BenchmarkSpec) -> list[Gate]:
    """Return the gates on outputs that trip. A limit on the same figure takes the place of the default."""
    change = result.comparison.outputs if result.comparison else None
    is_identical = result.comparison is not None and result.comparison.identical
    gates = [] if is_identical else [_non_finite(result, change)]
    if "accuracy_drop" not in rules.limits:
        gates.append(_score(result, change, rules))
    if not (is_identical or is_scored(result)):
        gates += [_against_base(result, change)] if "base_sqnr" not in rules.limits else []
        gates += [_against_reference(result, change)] if "sqnr" not in rules.limits else []
    return [gate for gate in gates if gate]


def is_scored(result: Benchmark) -> bool:
    """Return whether a benchmark's accuracy could show a drop. Only then does accuracy decide instead of SQNR."""
    accuracy, change = result.accuracy, result.comparison.outputs if result.comparison else None
    if accuracy is None:
        return False
    before = change.base_top1 if change and change.flips else None if change else accuracy.reference_top1
    return before is not None and round(before * accuracy.samples) >= MIN_RIGHT and not accuracy.is_chance(before)


def is_unscored_change(result: Benchmark) -> bool:
    """Return whether the outputs changed, as by retraining, and no score tells whether they got worse."""
    change = result.comparison.outputs if result.comparison else None
    return change is not None and change.verdict == "different" and not is_scored(result)


def weigh_own_inputs(change: OutputChange, head: Accuracy, before: Accuracy, *, same_files: bool) -> None:
    """Make the base's score on its own inputs the one to beat, unless the new inputs are only a harder set.

    They are not a harder set if they are the same files prepared in another way, or if the head does clearly better on
    them than the base does. In that case the head was made for them, and the base was not.
    """
    flips, change.base_top1_before = change.flips, before.top1
    favours_the_head = flips is not None and is_beyond_chance(Flips(lost=flips.gained, gained=flips.lost))
    base_now = head.top1 if change.base_top1 is None else change.base_top1
    if head.has_labels_of(before) and before.top1 > base_now and (same_files or favours_the_head):
        change.set_scores(head, before)


def needs_the_bases_agreement(result: Benchmark, change: OutputChange) -> bool:
    return any(figure is not None and figure < DIVERGED for figure in (_closeness(change), _figure(result.agreement)))


def is_beyond_chance(flips: Flips) -> bool:
    """Apply McNemar's exact test: between equally good models, a sample that flips is as likely lost as gained."""
    from scipy.special import bdtr  # It takes longer to import than most commands take.

    return flips.lost > flips.gained and float(bdtr(flips.gained, flips.lost + flips.gained, 0.5)) <= CHANCE


def _non_finite(result: Benchmark, change: OutputChange | None) -> Gate | None:
    """Trip on new NaN or Inf. With no base, an Inf that the reference has too is intended, as in masked scores."""
    ours, theirs = result.non_finite or NonFinite(), (change and change.base_non_finite) or NonFinite()
    if change is None and (_figure(result.agreement) or 0) > NO_MATCH:
        theirs.inf = ours.inf
    if ours.nan <= 2 * theirs.nan and ours.inf <= 2 * theirs.inf:
        return None
    return Gate(name="NaN or Inf", kind="finite", value=ours.nan + ours.inf, unit="share", max=0.0, tripped=True)


def _score(result: Benchmark, change: OutputChange | None, rules: BenchmarkSpec) -> Gate | None:
    gate = Gate(name="lower accuracy", kind="score", value=None, unit="share", max=MAX_DROP, tripped=True)
    if (accuracy := result.accuracy) is None:
        gate.doubt = "unmeasured"  # The target scores it, and a pull request must not pass by dropping the labels.
        return gate if rules.labels and change and change.verdict not in ("same", "close") else None
    if (flips := change.flips if change else accuracy.against_reference) is None:
        gate.value = _drop_between_sets(accuracy, change) if change else None
        return gate if gate.value else None
    gate.value = round((flips.lost - flips.gained) / accuracy.samples, 12)
    return gate if gate.value > MAX_DROP and is_beyond_chance(flips) else None


def _drop_between_sets(accuracy: Accuracy, change: OutputChange) -> float | None:
    """Return the drop in accuracy between two different sets, if it is over the bound and beyond chance."""
    if change.base_top1 is None or not change.base_samples:
        return None
    sides = ((accuracy.top1, accuracy.samples), (change.base_top1, change.base_samples))
    pooled = sum(top1 * count for top1, count in sides) / sum(count for _, count in sides)
    error = math.sqrt(pooled * (1 - pooled) * sum(1 / count for _, count in sides))
    drop = round(change.base_top1 - accuracy.top1, 12)
    return drop if drop > max(MAX_DROP, error * NormalDist().inv_cdf(1 - CHANCE)) else None


def _against_base(result: Benchmark, change: OutputChange | None) -> Gate | None:
    if change and change.newly_random:
        return Gate(
            name="changed outputs", kind="base_outputs", value=None, unit="dB", tripped=True, doubt="unmeasured"
        )
    if change is None or change.weights_changed is not False or (figure := _closeness(change)) is None:
        return None
    ours, theirs = result.non_finite or NonFinite(), change.base_non_finite or NonFinite()
    own_noise = _figure(change.base_agreement)
    min_sqnr = DIVERGED if own_noise is None else min(DIVERGED, own_noise - OWN_NOISE_DB)
    if figure >= min_sqnr or ours.nan + ours.inf != theirs.nan + theirs.inf:  # That is mended, or has its own gate.
        return None
    return Gate(name="changed outputs", kind="base_outputs", value=figure, unit="dB", min=min_sqnr, tripped=True)


def _against_reference(result: Benchmark, change: OutputChange | None) -> Gate | None:
    """Trip on outputs far from the reference's. A NaN has its own gate.

    Generated inputs do not fit an integer model's ranges, so they say nothing about such a model.
    """
    agreement, figure = result.agreement, _figure(result.agreement)
    if agreement is None or figure is None or (result.non_finite and result.non_finite.nan):
        return None
    if agreement.generated_inputs and _is_integer(result, agreement):
        return None
    theirs = _figure(change.base_agreement) if change else None
    min_sqnr = theirs - WORSE_TROUBLE_DB if theirs is not None and theirs < DIVERGED else DIVERGED
    gate = Gate(name="wrong outputs", kind="agreement", value=figure, unit="dB", min=min_sqnr, tripped=True)
    return gate if figure < min_sqnr else None


def _is_integer(result: Benchmark, agreement: Agreement) -> bool:
    quantized = result.quantization is not None and result.quantization.options.get("type") != "fp16"
    stored = agreement.reference in ("dequantized", "integer")
    return quantized or stored or any(layer.macs and layer.precision in _INTEGER for layer in result.layers)


def _figure(agreement: Agreement | None) -> float | None:
    """Return the lowest SQNR. Indices count only if there is nothing else, since near a tie rounding moves them."""
    if agreement is None:
        return None
    figures = [output.sqnr for output in agreement.outputs if output.sqnr is not None]
    return min(figures, default=NO_MATCH if (unequal_share(agreement.outputs) or 0) > MAX_UNEQUAL else None)


def _closeness(change: OutputChange) -> float | None:
    return NO_MATCH if (change.unequal or 0) > MAX_UNEQUAL else change.sqnr
